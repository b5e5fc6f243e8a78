"""Results, and their folder on disk."""

import io
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from PIL import Image

from xaidiff._errors import InputError, first_line
from xaidiff._files import PathLike, check_format, json_bytes, read_json
from xaidiff._images.loading import load_image
from xaidiff._output import claim, our_record, replace_files, roll_back
from xaidiff._settings import Settings

FORMAT = 1
RECORD = "result.json"
MAIN_KINDS = ("original", "counterfactual", "affirmative", "adversarial")
ABLATIONS = ("without_closeness", "without_validity")


@dataclass(frozen=True)
class Verdict:
    """Whether an example is a genuine change or only fools the classifier, and why."""

    genuine: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Example:
    """An 8-bit image and the measurements of exactly that image."""

    image: Image.Image = field(repr=False)
    closeness: float  # distance from the original, in grey levels
    validity: float  # the probability of the labels it aims at
    valid: bool  # whether the classifier gives all of them
    fidelity: float  # negative ELBO in bits/dim; lower is more realistic
    verdict: Verdict | None  # None on the original
    closeness_to_counterfactual: float
    labelled_as: str  # "original", "target" or "neither": the paper's stripe
    probabilities: dict[str, float]
    also_changed: tuple[str, ...]  # labels outside the target that differ from the original's


@dataclass(frozen=True)
class Progress:
    """What `on_progress` receives. Raising an exception in the callback cancels the work."""

    stage: str  # the example being made, or "measuring"
    fraction: float  # of the whole call, 0 to 1
    image: Image.Image | None  # the example as it stands


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _file_names(kinds: Iterable[str], masked: bool) -> list[str]:
    return [*(f"{name}.png" for name in (*kinds, "figure", *["mask"] * masked)), RECORD]


def claim_result(folder: Path, kinds: Iterable[str], masked: bool) -> list[str]:
    """Fail if such a result would replace anything but an earlier one. Return that one's files."""
    roll_back(folder)
    ours = []
    if record := our_record(folder / RECORD, "settings", *MAIN_KINDS):
        check_format(folder / RECORD, record, FORMAT)
        stored = (kind for kind in MAIN_KINDS + ABLATIONS if kind in record)
        names = _file_names(stored, bool(record.get("mask")))
        ours = [name for name in names if (folder / name).is_file()]
    claim(folder, _file_names(kinds, masked), ours, "result")
    return ours


@dataclass(frozen=True, kw_only=True)
class Result:
    """One explanation. The two ablations are None unless they were asked for."""

    original: Example
    counterfactual: Example
    affirmative: Example
    adversarial: Example
    without_closeness: Example | None = None
    without_validity: Example | None = None
    settings: Settings
    model: str
    multilabel: bool
    notes: tuple[str, ...] = ()  # what the reader should know, such as "No face was found"
    mask: Image.Image | None = field(default=None, repr=False)  # white where change was allowed

    def _examples(self) -> dict[str, Example]:
        found = {kind: getattr(self, kind) for kind in MAIN_KINDS + ABLATIONS}
        return {kind: example for kind, example in found.items() if example is not None}

    def _record(self) -> dict[str, Any]:
        examples = {
            kind: {
                **{f.name: getattr(example, f.name) for f in fields(example)},
                "image": f"{kind}.png",
                "verdict": example.verdict and asdict(example.verdict),
            }
            for kind, example in self._examples().items()
        }
        return {
            "format": FORMAT,
            "model": self.model,
            "multilabel": self.multilabel,
            "settings": asdict(self.settings),
            "mask": self.mask and "mask.png",
            "notes": self.notes,
            **examples,
        }

    def _files(self) -> dict[str, bytes]:
        """The result's folder. `result.json` is last, so that it marks a complete one."""
        from xaidiff._render.figure import figure

        images = {kind: example.image for kind, example in self._examples().items()}
        images |= {"figure": figure(self)} | ({"mask": self.mask} if self.mask else {})
        files = {f"{name}.png": png_bytes(image) for name, image in images.items()}
        return files | {RECORD: json_bytes(self._record())}

    def save(self, folder: PathLike) -> Path:
        """Write each example's PNG, `figure.png` and `result.json`, and return the folder.

        An earlier result there is replaced as a whole. No other file is.
        """
        path = Path(folder)
        outdated = claim_result(path, self._examples(), self.mask is not None)
        replace_files(path, self._files(), outdated)
        return path

    @classmethod
    def load(cls, folder: PathLike) -> "Result":
        """Read a folder that `save` wrote."""
        path = Path(folder) / RECORD
        if not path.exists():
            roll_back(path.parent)
        record = read_json(path)
        check_format(path, record, FORMAT)

        def image(name: str) -> Image.Image:
            file = path.with_name(f"{name}.png")
            loaded = load_image(file)
            with Image.open(file) as stored:
                return loaded.convert(stored.mode)

        def example(kind: str) -> Example:
            stored = record[kind]
            verdict = stored["verdict"] and Verdict(**stored["verdict"])
            others = tuple(stored["also_changed"])
            return Example(
                **stored | {"image": image(kind), "verdict": verdict, "also_changed": others}
            )

        try:
            kinds = MAIN_KINDS + tuple(kind for kind in ABLATIONS if kind in record)
            return cls(
                **{kind: example(kind) for kind in kinds},
                settings=Settings(**record["settings"]),
                model=record["model"],
                multilabel=record["multilabel"],
                notes=tuple(record["notes"]),
                mask=record["mask"] and image("mask"),
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}.") from error
