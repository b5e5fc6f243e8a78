"""Saving an explanation to a folder and loading it again, for `Result.save` and `Result.load`.

A `Result` explains a classifier's answer on one image by several *examples*, each an image with its
measurements. An example's *kind* is its name in the result. Every result has the four `MAIN_KINDS`:
the "original", the "counterfactual" (a realistic image, close to the original, that gets the wanted
label), the "affirmative" (an edit of the counterfactual back to the original label) and the
"adversarial" example. A result may also have `ABLATIONS` (edits that need not stay close, or need
not get the wanted label) and *alternatives* (further counterfactuals).

The folder, which docs/reference/formats.md describes, holds:

- `<name>.png` for each example, and `<name>_enlarged.png` if it has a larger copy for display;
- `evidence.safetensors`: for each example, a map of how much each pixel's change added to the
  log-odds of the wanted label;
- `mask.png`: where the user allowed changes, if they gave a mask;
- `figure.png`: an overview;
- `result.json`, called the *record*. It has each example's measurements under the example's name,
  and under "why" the optional details of how each was found.

A save may replace an earlier result, but never any other file. A save is all or nothing: if it is
interrupted, it is undone (`roll_back`) when the folder is next used. A record in an older format is
upgraded when read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from xaidiff.config import Settings
from xaidiff.errors import InputError, first_line
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import png_bytes
from xaidiff.io.files import json_bytes, read_json
from xaidiff.io.migrate import check_format, newest_format, upgrade_record
from xaidiff.io.output import (
    check_overwrite,
    lock_folder,
    read_our_record,
    replace_files,
    roll_back,
)
from xaidiff.results import (
    ABLATIONS,
    MAIN_KINDS,
    Change,
    Example,
    Result,
    Verdict,
    examples_of,
)
from xaidiff.utils.words import Note, with_code
from xaidiff.viz.figure import figure_png

FORMAT = newest_format("result")  # the version of the record that this release writes
_RECORD_FILE = "result.json"
_EVIDENCE_FILE = "evidence.safetensors"
# The fields of `Example` that are not measurements. They go under "why", into files, or nowhere.
_NOT_MEASUREMENTS = (
    "found_by",  # the algorithm that made the image
    "changes",  # the named edits of a face, such as a smile, each a `Change`
    "summary",  # those edits in one sentence
    "style",  # a number that picks the look of what was drawn, such as the shape of eyeglasses
    "notes",  # remarks for the user on how the image was found
    "evidence",
    "alternatives",
    "enlarged",
    # The edit pasted into the user's uncropped photo. It is never saved, as it may show bystanders.
    "on_photo",
)


def _examples_by_name(result: Result) -> dict[str, Example]:
    """Return all examples, the alternatives too, by their names in the folder."""
    alternatives = {
        f"alternative_{number}": example for number, example in enumerate(result.alternatives, 1)
    }
    return examples_of(result) | alternatives


def _measurements(name: str, example: Example) -> dict[str, Any]:
    """Return an example's main entry in the record."""
    entry = {key: value for key, value in vars(example).items() if key not in _NOT_MEASUREMENTS}
    entry["image"] = f"{name}.png"
    # The verdict says whether the new label survives small perturbations, such as a blur.
    entry["verdict"] = asdict(example.verdict) if example.verdict else None
    return entry


def _details(name: str, example: Example) -> dict[str, Any]:
    """Return an example's entry under "why", without the values that are empty."""
    entry = {
        "found_by": example.found_by,
        "changes": [asdict(change) for change in example.changes],
        "summary": example.summary,
        "style": example.style,
        "notes": example.notes,
        "evidence": _EVIDENCE_FILE if example.evidence is not None else None,
        "enlarged": f"{name}_enlarged.png" if example.enlarged else None,
    }
    return {key: value for key, value in entry.items() if value}


def result_record(result: Result) -> dict[str, Any]:
    """Return the content of `result.json`."""
    record: dict[str, Any] = {
        "format": FORMAT,
        "model": result.model,  # the name of the classifier that was explained
        "multilabel": result.multilabel,  # whether the labels are independent yes/no questions
        "settings": asdict(result.settings),
        "mask": "mask.png" if result.mask else None,
        "notes": result.notes,
        # A note is a remark for the reader. A `Note` is a string that also has a code: the key of
        # its template in utils/words.json, the file of xaidiff's messages.
        "note_codes": {str(note): note.code for note in result.notes if isinstance(note, Note)},
    }
    return record | examples_record(_examples_by_name(result))


def examples_record(examples: Mapping[str, Example]) -> dict[str, Any]:
    """Return the part of `result.json` that describes these examples, which are keyed by name."""
    record = {}
    why = {}
    for name, example in examples.items():
        record[name] = _measurements(name, example)
        if details := _details(name, example):
            why[name] = details
    if why:
        record["why"] = why
    return record


def result_files(result: Result) -> dict[str, bytes]:
    """Return the folder's files by name. The record is last, since it marks a complete folder."""
    examples = _examples_by_name(result)
    files = {f"{name}.png": png_bytes(example.image) for name, example in examples.items()}
    evidence = {}
    for name, example in examples.items():
        if example.enlarged:
            files[f"{name}_enlarged.png"] = png_bytes(example.enlarged)
        if example.evidence is not None:
            evidence[name] = example.evidence
    if result.mask:
        files["mask.png"] = png_bytes(result.mask)
    if evidence:
        files[_EVIDENCE_FILE] = safetensors.numpy.save(evidence)
    files["figure.png"] = figure_png(result)
    files[_RECORD_FILE] = json_bytes(result_record(result))
    return files


def _example_names(record: Mapping[str, Any]) -> list[str]:
    """Return the names of the examples that a record has, in their usual order."""
    alternatives = [f"alternative_{number}" for number in range(1, len(record))]
    return [name for name in (*MAIN_KINDS, *ABLATIONS, *alternatives) if name in record]


def _file_names(record: Mapping[str, Any]) -> list[str]:
    """Return the names of the files that belong to a record.

    They are built from fixed names, and never read from the record. The record may come from a
    stranger, and the files that are named here get opened and deleted.
    """
    names = _example_names(record)
    why = record.get("why")
    details = {name: why[name] for name in names if isinstance(why, dict) and name in why}
    files = [f"{name}.png" for name in names]
    files += [f"{name}_enlarged.png" for name, entry in details.items() if "enlarged" in entry]
    files.append("figure.png")
    if record.get("mask"):
        files.append("mask.png")
    if any("evidence" in entry for entry in details.values()):
        files.append(_EVIDENCE_FILE)
    return [*files, _RECORD_FILE]


def _check_replaceable(folder: Path, file_names: Iterable[str]) -> list[str]:
    """Return the earlier result's files. Raise if `file_names` would replace any other file."""
    roll_back(folder)
    earlier_files = []
    # This gives {} unless the file has these keys, which show that xaidiff wrote it.
    if record := read_our_record(folder / _RECORD_FILE, "settings", *MAIN_KINDS):
        check_format("result", folder / _RECORD_FILE, record)
        earlier_files = [name for name in _file_names(record) if (folder / name).is_file()]
    check_overwrite(folder, file_names, earlier_files, "result")
    return earlier_files


def check_result_folder(folder: Path, kinds: Iterable[str], masked: bool) -> list[str]:
    """Check that a result can be saved to a folder, before the work of making it.

    Args:
        folder: Where it will be saved.
        kinds: The names of the examples that it will have.
        masked: Whether it will have a mask.

    Returns:
        The files of an earlier result in that folder, which the save will replace.

    Raises:
        InputError: If the save would replace any other file.
    """
    why = {kind: {"enlarged": True, "evidence": True} for kind in kinds}
    planned_record = {**why, "why": why, "mask": masked}
    return _check_replaceable(folder, _file_names(planned_record))


def write_result(result: Result, folder: Path) -> Path:
    """Save a result in place of any earlier one, and return the folder."""
    with lock_folder(folder):
        earlier_files = _check_replaceable(folder, _file_names(result_record(result)))
        replace_files(folder, result_files(result), earlier_files)
    return folder


def _read_image(folder: Path, name: str) -> Image.Image:
    """Read a PNG with the checks that any user's image gets, and keep a grey one grey."""
    file = folder / f"{name}.png"
    image = load_image(file)
    with Image.open(file) as stored:
        return image.convert(stored.mode)


def _read_notes(record: Mapping[str, Any], texts: Iterable[str]) -> tuple[str, ...]:
    """Give stored notes their codes back."""
    return tuple(with_code(text, record["note_codes"].get(text)) for text in texts)


def _read_example(
    folder: Path, record: Mapping[str, Any], name: str, evidence: Mapping[str, np.ndarray]
) -> Example:
    """Rebuild one example from the record and its files."""
    measurements = record[name]
    details = record.get("why", {}).get(name, {})
    fields = measurements | {
        "image": _read_image(folder, name),
        "verdict": Verdict(**measurements["verdict"]) if measurements["verdict"] else None,
        # The labels that flipped although the user did not ask for that.
        "also_changed": tuple(measurements["also_changed"]),
        "found_by": details.get("found_by"),
        "changes": tuple(Change(**change) for change in details.get("changes", ())),
        "summary": details.get("summary", ""),
        "style": details.get("style", 0),
        "notes": _read_notes(record, details.get("notes", ())),
        "evidence": evidence[name] if "evidence" in details else None,
        "enlarged": _read_image(folder, f"{name}_enlarged") if "enlarged" in details else None,
    }
    return Example(**fields)


def _result_from_record(folder: Path, record: Mapping[str, Any]) -> Result:
    """Rebuild a result from a record in the newest format, and from its files."""
    evidence = {}
    if _EVIDENCE_FILE in _file_names(record):
        evidence = safetensors.numpy.load((folder / _EVIDENCE_FILE).read_bytes())
    examples = {name: _read_example(folder, record, name, evidence) for name in MAIN_KINDS}
    alternatives = []
    for name in _example_names(record):
        if name in ABLATIONS:
            examples[name] = _read_example(folder, record, name, evidence)
        elif name not in MAIN_KINDS:
            alternatives.append(_read_example(folder, record, name, evidence))
    counterfactual = examples["counterfactual"]
    examples["counterfactual"] = replace(counterfactual, alternatives=tuple(alternatives))
    return Result(
        **examples,
        settings=Settings(**record["settings"]),
        model=record["model"],
        multilabel=record["multilabel"],
        notes=_read_notes(record, record["notes"]),
        mask=_read_image(folder, "mask") if record["mask"] else None,
    )


def read_result(folder: Path) -> Result:
    """Load the result that `write_result` saved to a folder.

    Raises:
        InputError: If the folder has no result, or one that is damaged or in too new a format.
    """
    path = folder / _RECORD_FILE
    if not path.exists():  # an interrupted save may have moved it aside
        roll_back(folder)
    record = read_json(path)
    try:
        return _result_from_record(folder, upgrade_record("result", path, record))
    except (KeyError, TypeError, AttributeError, OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
