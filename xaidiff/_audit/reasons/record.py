"""`reasons.json`, and each reason's masks and edited images for a training loop of one's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from xaidiff._audit.reasons.causes import Cause, Place
from xaidiff._audit.reasons.edits import Edits
from xaidiff._audit.reasons.trials import Share, worst_group
from xaidiff._audit.store import EXPORTS, REASONS
from xaidiff._files import json_bytes
from xaidiff._images.pixels import png_bytes, to_image
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.fitted import signature
from xaidiff._output import our_record, replace_files

FORMAT = 1
METHOD = 2  # of testing and wording reasons; docs/formats.md says how 1 differs


@dataclass(frozen=True)
class Reason:
    number: int
    words: str
    label: str
    cause: Cause
    edits: Edits  # all that are about its label; it was found in one half and tested on the other
    flips: Share
    control: Share
    swapped: Share | None = None  # when its place is filled from a real image
    accuracy: dict[str, Share] = field(default_factory=dict)
    most: Sequence[Image.Image] = ()  # real images
    least: Sequence[Image.Image] = ()

    @property
    def flips_alone(self) -> float:
        return self.flips.value

    @property
    def worst_group(self) -> str | None:
        return worst_group(self.accuracy)

    def as_json(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "words": self.words,
            "flips_alone": self.flips_alone,
            "kind": self.cause.kind,
            "label": self.label,
            "flips": self.flips._asdict(),
            "control": self.control._asdict(),
            "swapped": self.swapped and self.swapped._asdict(),
            "accuracy": {name: share._asdict() for name, share in self.accuracy.items()},
            "worst_group": self.worst_group,
        }

    def exports(self) -> Iterator[tuple[str, Image.Image]]:
        cause, edits = self.cause, self.edits
        if isinstance(cause, Place):
            yield "mask.png", to_image(2 * cause.region[0] - 1)
        edited = (edits.x + cause.part(edits)).clamp(-1, 1)
        for file, image, mask in zip(edits.files, edited, cause.mask(edits), strict=True):
            yield f"edited/{file}.png", to_image(image)
            if not isinstance(cause, Place):
                yield f"masks/{file}.png", to_image(2 * mask - 1)


def model_record(classifier: TorchClassifier) -> dict[str, Any]:
    return signature(classifier, classifier.channels, classifier.size)


def write_reasons(
    folder: Path, reasons: Sequence[Reason], sampled: Sequence[str], classifier: TorchClassifier
) -> None:
    files = {
        f"{EXPORTS}/{reason.number}/{name}": png_bytes(image)
        for reason in reasons
        for name, image in reason.exports()
    }
    record: dict[str, Any] = {"format": FORMAT, "reasons": [reason.as_json() for reason in reasons]}
    record["method"] = METHOD
    record |= {"model": model_record(classifier), "sampled": list(sampled), "exported": [*files]}
    inside, earlier = (folder / EXPORTS).resolve(), our_record(folder / REASONS).get("exported", ())
    outdated = [name for name in earlier if (folder / name).resolve().is_relative_to(inside)]
    replace_files(folder, files | {REASONS: json_bytes(record)}, outdated)
