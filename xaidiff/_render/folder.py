"""A result's folder: writing it, and reading it back."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from xaidiff._errors import InputError, first_line
from xaidiff._files import check_format, json_bytes, read_json
from xaidiff._images.loading import load_image
from xaidiff._images.pixels import png_bytes
from xaidiff._output import claim, our_record, replace_files, roll_back
from xaidiff._render.figure import figure
from xaidiff._results import ABLATIONS, MAIN_KINDS, Example, Explanation, Verdict, examples_of
from xaidiff._settings import Settings

FORMAT = 1
RECORD = "result.json"


def result_record(result: Explanation) -> dict[str, Any]:
    examples = {
        kind: {
            **vars(example),
            "image": f"{kind}.png",
            "verdict": example.verdict and asdict(example.verdict),
        }
        for kind, example in examples_of(result).items()
    }
    return {
        "format": FORMAT,
        "model": result.model,
        "multilabel": result.multilabel,
        "settings": asdict(result.settings),
        "mask": result.mask and "mask.png",
        "notes": result.notes,
        **examples,
    }


def result_files(result: Explanation) -> dict[str, bytes]:
    """`result.json` is last, so that it marks a complete folder."""
    images = {kind: example.image for kind, example in examples_of(result).items()}
    images |= {"figure": figure(result)} | ({"mask": result.mask} if result.mask else {})
    files = {f"{name}.png": png_bytes(image) for name, image in images.items()}
    return files | {RECORD: json_bytes(result_record(result))}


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


def write_result(result: Explanation, folder: Path) -> Path:
    outdated = claim_result(folder, examples_of(result), result.mask is not None)
    replace_files(folder, result_files(result), outdated)
    return folder


def read_result(folder: Path) -> Explanation:
    path = folder / RECORD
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
        return Explanation(
            **{kind: example(kind) for kind in kinds},
            settings=Settings(**record["settings"]),
            model=record["model"],
            multilabel=record["multilabel"],
            notes=tuple(record["notes"]),
            mask=record["mask"] and image("mask"),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
