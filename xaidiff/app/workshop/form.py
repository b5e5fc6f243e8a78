"""The tab's fields, and the command line's options that they stand for."""

import os
import re
from collections.abc import Mapping
from typing import Any

from xaidiff.errors import InputError

# A field has its option's name, but `model` is --classifier.
FIELDS = {
    "model": "Model file",
    "folder": "Folder of images",
    "labels": "Table of true labels",
    "classes": "Classes",
    "size": "Size",
    "mean": "Mean",
    "std": "Standard deviation",
    "outputs": "Outputs",
    "multilabel": "Yes/no labels",
    "crop": "Crop the centre",
    "bgr": "Blue first",
    "align": "Align faces",
    "no-check": "Ignore a poor accuracy",
    "count": "Images to audit",
    "unwanted": "Unwanted reasons",
    "test": "Test folder",
    "minutes": "Minutes",
}
_SWITCHES = ("multilabel", "crop", "bgr", "align", "no-check")
_OF_MODEL = ("classes", "size", "mean", "std", "outputs", "multilabel", "crop", "bgr", "align")
_OF_STEP = {
    "check": (),
    "audit": ("count", "no-check"),
    "repair": ("unwanted", "test", "no-check"),
    "fit": ("minutes", "no-check"),
}
_IS_FOLDER = {"model": False, "folder": True, "labels": False, "test": True}


def cleaned(sent: Mapping[str, Any]) -> dict[str, str]:
    """A file manager copies a path in quotes."""
    form = {name: str(sent.get(name) or "").strip() for name in FIELDS}
    for name in filter(form.get, _IS_FOLDER):
        path = form[name] if os.path.exists(form[name]) else form[name].strip("\"'")
        form[name] = os.path.abspath(os.path.expanduser(path))
    return form


def _options(form: Mapping[str, str], *names: str) -> list[str]:
    for name in filter(form.get, set(names) & _IS_FOLDER.keys()):
        kind, exists = ("folder", os.path.isdir) if _IS_FOLDER[name] else ("file", os.path.isfile)
        if not exists(form[name]):
            raise InputError(f"“{FIELDS[name]}”: there is no {kind} {form[name]}.")
    given = filter(form.get, names)
    return [f"--{name}" if name in _SWITCHES else f"--{name}={form[name]}" for name in given]


def inputs(form: Mapping[str, str]) -> dict[str, Any]:
    """A run's title, and the arguments for its images and for its model."""
    for name in ("model", "folder"):
        if not _options(form, name):
            raise InputError(f"Fill in “{FIELDS[name]}” first.")
    return {
        "title": " on ".join(os.path.basename(form[name]) for name in ("model", "folder")),
        "images": [form["folder"], *_options(form, "labels")],
        "model": [f"--classifier={form['model']}", *_options(form, *_OF_MODEL)],
    }


def step_options(step: str, form: Mapping[str, str]) -> list[str]:
    if step == "repair" and not form["unwanted"]:
        raise InputError("Tick the reasons that the model should ignore.")
    return _options(form, *_OF_STEP[step])


def with_fields(log: str) -> str:
    """A command's messages name options. The tab's user sees fields."""
    fields = FIELDS | {"classifier": FIELDS["model"]}
    options = "|".join(name for name in fields if name != "model")
    log = re.sub(r" \(see 'xaidiff \w+ --help'\)|(?<=error:) argument", "", log)
    return re.sub(rf"(?<![\w/-])--({options})(?![\w-])", lambda m: f"“{fields[m[1]]}”", log)
