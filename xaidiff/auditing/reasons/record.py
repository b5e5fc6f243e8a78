"""A reason as it is stored: whole, so that nothing has to find it again."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from xaidiff.auditing.reasons.finding import Cue
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.regions import Border, Part, Place
from xaidiff.auditing.shares import Share
from xaidiff.auditing.store import EXPORTS, REASONS
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import image_bytes
from xaidiff.io.files import json_bytes, read_json
from xaidiff.io.migrate import newest, upgraded
from xaidiff.io.output import our_record, replace_files
from xaidiff.models.networks.weights import encode, read_tensors

_CUES: dict[str, Any] = {kind.__name__: kind for kind in (Part, Place, Border, Property)}


@dataclass(frozen=True)
class Reason:
    """docs/formats.md describes the fields."""

    number: int
    words: str
    kind: str
    label: str
    sign: int
    flips: Share
    control: Share
    cue: dict[str, Any] | None  # how to build it; None if its audit did not store that
    area: float | None = None
    where: str | None = None
    shares: dict[str, Share] = field(default_factory=dict)
    accuracy: dict[str, Share] = field(default_factory=dict)
    worst_group: str | None = None


def stored_cue(cue: Cue, file: str) -> tuple[dict[str, Any], bytes]:
    """Its entry in the record, and the file of its tensors."""
    tensors = {name: value for name, value in vars(cue).items() if isinstance(value, Tensor)}
    plain = {name: value for name, value in vars(cue).items() if name not in tensors}
    return {"type": type(cue).__name__, "values": plain, "tensors": file}, encode(tensors, {})


def read_cue(audit: Path, reason: Reason) -> Cue:
    """One with no tensors is the place in its `where`."""
    if reason.cue is None:
        raise InputError(
            f"The release that made {audit} did not store reason {reason.number} whole. Run the "
            "audit again, which needs no fit, and choose from its reasons."
        )
    try:
        kind, values = _CUES[reason.cue["type"]], reason.cue["values"]
        if reason.cue["tensors"]:
            return kind(**values, **read_tensors(audit / reason.cue["tensors"])[0])
        return Place(image_bytes(Image.open(audit / str(reason.where)))[None] / 255)
    except (KeyError, TypeError, OSError, InputError) as error:
        cause = f"Reason {reason.number} of {audit} is damaged: {first_line(error)}"
        raise InputError(f"{cause}. Run the audit again.") from error


def write_reasons(
    audit: Path, reasons: Sequence[Reason], files: Mapping[str, bytes], **more: Any
) -> None:
    record = {"format": newest("reasons"), "reasons": [asdict(reason) for reason in reasons]}
    record |= {**more, "exported": [*files]}
    inside, earlier = (audit / EXPORTS).resolve(), our_record(audit / REASONS).get("exported", ())
    outdated = [name for name in earlier if (audit / name).resolve().is_relative_to(inside)]
    replace_files(audit, {**files, REASONS: json_bytes(record)}, outdated)


def read_reasons(audit: Path) -> tuple[list[Reason], dict[str, Any]]:
    """The reasons, and the signature of the model that has them."""
    if not (path := audit / REASONS).is_file():
        raise InputError(f"{audit} has no {REASONS}. Run 'xaidiff audit' with that --out first.")
    try:
        record = upgraded("reasons", path, read_json(path))
        return TypeAdapter(list[Reason]).validate_python(record["reasons"]), record["model"]
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
