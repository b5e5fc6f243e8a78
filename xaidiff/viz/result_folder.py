"""A result's folder: writing it, and reading it back."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.numpy
from PIL import Image

from xaidiff.config import Settings
from xaidiff.errors import InputError, first_line
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import png_bytes
from xaidiff.io.files import json_bytes, read_json
from xaidiff.io.migrate import checked_format, newest, upgraded
from xaidiff.io.output import claim, locked, our_record, replace_files, roll_back
from xaidiff.results import (
    ABLATIONS,
    MAIN_KINDS,
    Change,
    Example,
    Result,
    Verdict,
    examples_of,
)
from xaidiff.utils.words import Note, coded
from xaidiff.viz.figure import figure, png_of

FORMAT = newest("result")
RECORD, _EVIDENCE = "result.json", "evidence.safetensors"
# These fields are no measurements. They are kept under "why" or in files, or not at all.
_ADDED = (
    *("found_by", "changes", "summary", "style", "notes"),
    *("evidence", "alternatives", "enlarged", "on_photo"),
)


def _named(result: Result) -> dict[str, Example]:
    others = {f"alternative_{n}": other for n, other in enumerate(result.alternatives, 1)}
    return examples_of(result) | others


def result_record(result: Result) -> dict[str, Any]:
    examples, why = {}, {}
    for name, example in _named(result).items():
        measures = {key: value for key, value in vars(example).items() if key not in _ADDED}
        verdict = example.verdict and asdict(example.verdict)
        examples[name] = measures | {"image": f"{name}.png", "verdict": verdict}
        added = {
            "found_by": example.found_by,
            "changes": [asdict(change) for change in example.changes],
            "summary": example.summary,
            "style": example.style,
            "notes": example.notes,
            "evidence": example.evidence is not None and _EVIDENCE,
            "enlarged": example.enlarged and f"{name}_enlarged.png",
        }
        if added := {key: value for key, value in added.items() if value}:
            why[name] = added
    return {
        "format": FORMAT,
        "model": result.model,
        "multilabel": result.multilabel,
        "settings": asdict(result.settings),
        "mask": result.mask and "mask.png",
        "notes": result.notes,
        "note_codes": {str(note): note.code for note in result.notes if isinstance(note, Note)},
        **examples,
        **({"why": why} if why else {}),
    }


def result_files(result: Result) -> dict[str, bytes]:
    """`result.json` is last, so that it marks a complete folder."""
    examples = _named(result)
    images = {name: example.image for name, example in examples.items()}
    images |= {f"{name}_enlarged": e.enlarged for name, e in examples.items() if e.enlarged}
    images |= {"mask": result.mask} if result.mask else {}
    files = {f"{name}.png": png_bytes(image) for name, image in images.items()}
    if maps := {name: e.evidence for name, e in examples.items() if e.evidence is not None}:
        files[_EVIDENCE] = safetensors.numpy.save(maps)
    return files | {"figure.png": png_of(figure(result)), RECORD: json_bytes(result_record(result))}


def _stored_names(record: Mapping[str, Any]) -> list[str]:
    others = (f"alternative_{number}" for number in range(1, len(record)))
    return [name for name in (*MAIN_KINDS, *ABLATIONS, *others) if name in record]


def _files_of(record: Mapping[str, Any]) -> list[str]:
    """Names are never taken from the record itself, which may be a stranger's."""
    names, why = _stored_names(record), record.get("why")
    added = {name: why[name] for name in names if isinstance(why, dict) and name in why}
    images = [*names, *(f"{name}_enlarged" for name in added if "enlarged" in added[name])]
    images += ["figure", *["mask"] * bool(record.get("mask"))]
    evidence = any("evidence" in each for each in added.values())
    return [*(f"{name}.png" for name in images), *[_EVIDENCE] * evidence, RECORD]


def _claim(folder: Path, names: Iterable[str]) -> list[str]:
    """Fail if these files would replace anything but an earlier result. Return that one's files."""
    roll_back(folder)
    ours = []
    if record := our_record(folder / RECORD, "settings", *MAIN_KINDS):
        checked_format("result", folder / RECORD, record)
        ours = [name for name in _files_of(record) if (folder / name).is_file()]
    claim(folder, names, ours, "result")
    return ours


def claim_result(folder: Path, kinds: Iterable[str], masked: bool) -> list[str]:
    """The same for a result that is yet to be made."""
    why = {kind: {"enlarged": True, "evidence": True} for kind in kinds}
    return _claim(folder, _files_of({**why, "why": why, "mask": masked}))


def write_result(result: Result, folder: Path) -> Path:
    with locked(folder):
        outdated = _claim(folder, _files_of(result_record(result)))
        replace_files(folder, result_files(result), outdated)
    return folder


def read_result(folder: Path) -> Result:
    path = folder / RECORD
    if not path.exists():
        roll_back(path.parent)
    record = read_json(path)

    def notes(texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(coded(text, record["note_codes"].get(text)) for text in texts)

    def image(name: str) -> Image.Image:
        file = path.with_name(f"{name}.png")
        loaded = load_image(file)
        with Image.open(file) as stored:
            return loaded.convert(stored.mode)

    def example(name: str) -> Example:
        stored, added = record[name], record.get("why", {}).get(name, {})
        return Example(
            **stored
            | {
                "image": image(name),
                "verdict": stored["verdict"] and Verdict(**stored["verdict"]),
                "also_changed": tuple(stored["also_changed"]),
                "found_by": added.get("found_by"),
                "changes": tuple(Change(**change) for change in added.get("changes", ())),
                "summary": added.get("summary", ""),
                "style": added.get("style", 0),
                "notes": notes(added.get("notes", ())),
                "evidence": maps[name] if "evidence" in added else None,
                "enlarged": image(f"{name}_enlarged") if "enlarged" in added else None,
            }
        )

    try:
        record = upgraded("result", path, record)
        with_maps = _EVIDENCE in _files_of(record)
        maps = safetensors.numpy.load((folder / _EVIDENCE).read_bytes()) if with_maps else {}
        examples = {name: example(name) for name in {*MAIN_KINDS, *_stored_names(record)}}
        others = tuple(examples.pop(n) for n in _stored_names(record) if n.startswith("alt"))
        examples["counterfactual"] = replace(examples["counterfactual"], alternatives=others)
        return Result(
            **examples,
            settings=Settings(**record["settings"]),
            model=record["model"],
            multilabel=record["multilabel"],
            notes=notes(record["notes"]),
            mask=record["mask"] and image("mask"),
        )
    except (KeyError, TypeError, AttributeError, OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
