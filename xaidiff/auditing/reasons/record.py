"""Write an audit's reasons to `reasons.json`, and read them back for a repair.

An *audit* finds what a classifier relies on, and each thing that it finds is a *reason*. The audit
tests a reason by moving it from one real image into another, and seeing whether the prediction
flips. A reason's *cue* is the Python object that detects and moves it: a `Part` (a kind of content,
wherever it lies), a `Place` (fixed pixels), a painted `Mark`, a plain `Border`, smooth `Shading`,
fine `Stripes`, or a `Property` of the whole image, such as blur. A *repair* fine-tunes the
classifier to ignore a reason, and needs exactly the cue that the audit tested. So the cue is stored
whole: its class name and plain fields in the JSON, and its tensors in a safetensors file.

`docs/reference/formats.md` specifies the files. The JSON has a format number, and `upgrade_record`
converts earlier formats as they are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from xaidiff.auditing.reasons.regions import Place
from xaidiff.auditing.reasons.trials import Cue
from xaidiff.auditing.shares import Share
from xaidiff.auditing.store import REASONS_FILE, REASONS_FOLDER
from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import image_to_uint8
from xaidiff.io.files import json_bytes, read_json
from xaidiff.io.migrate import newest_format, upgrade_record
from xaidiff.io.output import read_our_record, replace_files
from xaidiff.models.networks.weights import encode_checkpoint, read_tensors

_CUE_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in get_args(Cue)}


@dataclass(frozen=True)
class Reason:
    """One entry of `reasons.json`. A `Share` is a proportion with its 95% interval.

    Attributes:
        number: The reason's rank, from 1. Users choose the reasons to repair by this number.
        words: A sentence that describes it.
        kind: The family of its cue, such as "part", "place" or "brightness".
        label: The name of the label whose prediction the cue changes.
        sign: +1 if the cue makes the classifier predict that label, and -1 if it makes the
            classifier deny the label.
        flips: Take the images that lack the prediction which `label` and `sign` describe. This is
            the share of them that get that prediction when the cue is moved into them.
        control: The same share when the moved pixels or property come from an image that has the
            same prediction as the receiving image. It shows how often the mere act of editing flips
            a prediction.
        cue: The entry from `serialise_cue`, or None if an audit of an earlier format stored none.
        area: For a region of pixels or for shading, the mean share of an image that it covers.
        where: For those too, the path of a grey PNG of how often each pixel belongs to it.
        shares: For each prediction, the share of its images that have the cue.
        accuracy: The classifier's accuracy on the images "with" and "without" the cue, and on those
            groups split by their true label, as in "with, yes" and "without, no".
        worst_group: The name of the group with the lowest accuracy, among those split by true
            label, if there are true labels.
        ubiquitous: Whether nearly every image has the cue, whatever its prediction. The images then
            form no groups, so `accuracy` is empty and `worst_group` is None.
    """

    number: int
    words: str
    kind: str
    label: str
    sign: int
    flips: Share
    control: Share
    cue: dict[str, Any] | None
    area: float | None = None
    where: str | None = None
    shares: dict[str, Share] = field(default_factory=dict)
    accuracy: dict[str, Share] = field(default_factory=dict)
    worst_group: str | None = None
    ubiquitous: bool = False


def serialise_cue(cue: Cue, tensors_path: str) -> tuple[dict[str, Any], bytes]:
    """Return a cue's JSON entry, and the content of the safetensors file with its tensors.

    The caller is to write that file at `tensors_path`, inside the audit's folder.
    """
    tensors = {name: value for name, value in vars(cue).items() if isinstance(value, Tensor)}
    values = {name: value for name, value in vars(cue).items() if name not in tensors}
    entry = {"type": type(cue).__name__, "values": values, "tensors": tensors_path}
    return entry, encode_checkpoint(tensors, {})


def read_cue(audit_folder: Path, reason: Reason) -> Cue:
    """Rebuild a stored reason's cue.

    Raises:
        InputError: The audit did not store the cue, or its files are damaged.
    """
    if reason.cue is None:
        # A "fit" is the training of an image-editing network, with the command `xaidiff fit`.
        raise InputError(
            f"The release that made {audit_folder} did not store reason {reason.number} whole. Run "
            "the audit again, which needs no fit, and choose from its reasons."
        )
    try:
        cue_class = _CUE_CLASSES[reason.cue["type"]]
        values = reason.cue["values"]
        if reason.cue["tensors"]:
            tensors, _ = read_tensors(audit_folder / reason.cue["tensors"])
            return cue_class(**values, **tensors)
        # A place from an audit of format 1 has no tensors, only the picture of its mask.
        mask_pixels = image_to_uint8(Image.open(audit_folder / str(reason.where)))
        return Place(where=mask_pixels[None] / 255)
    except (KeyError, TypeError, OSError, InputError) as error:
        raise InputError(
            f"Reason {reason.number} of {audit_folder} is damaged: {first_line(error)}. "
            "Run the audit again."
        ) from error


def write_reasons(
    audit_folder: Path,
    reasons: Sequence[Reason],
    files: Mapping[str, bytes],
    model_signature: Mapping[str, Any],
    notes: Sequence[str],
) -> None:
    """Write the reasons and their files in place of an earlier run's: all of them, or none.

    Args:
        audit_folder: Where to write.
        reasons: The reasons, in order.
        files: The content of their files, by path within the folder.
        model_signature: The classifier's outputs on fixed images, by which a repair recognises it.
        notes: Sentences on what the audit's search for reasons could not do.
    """
    record = {
        "format": newest_format("reasons"),
        "reasons": [asdict(reason) for reason in reasons],
        "model": model_signature,
        "notes": notes,
        "exported": list(files),
    }
    # Only files that the earlier record lists are deleted, and only inside the reasons' folder.
    reasons_folder = (audit_folder / REASONS_FOLDER).resolve()
    # `read_our_record` returns {} unless the file is a record that xaidiff wrote.
    earlier_files = read_our_record(audit_folder / REASONS_FILE).get("exported", ())
    outdated = [
        name
        for name in earlier_files
        if (audit_folder / name).resolve().is_relative_to(reasons_folder)
    ]
    replace_files(audit_folder, {**files, REASONS_FILE: json_bytes(record)}, outdated)


def read_reasons(audit_folder: Path) -> tuple[list[Reason], dict[str, Any]]:
    """Return an audit's reasons, and the audited classifier's outputs on fixed images.

    Raises:
        InputError: The folder has no `reasons.json`, or a damaged one.
    """
    path = audit_folder / REASONS_FILE
    if not path.is_file():
        raise InputError(
            f"{audit_folder} has no {REASONS_FILE}. Run 'xaidiff audit' with that --out first."
        )
    try:
        record = upgrade_record("reasons", path, read_json(path))
        reasons = TypeAdapter(list[Reason]).validate_python(record["reasons"])
        return reasons, record["model"]
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
