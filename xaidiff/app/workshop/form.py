"""Translate between the form of the web page's "Your model" tab and the command line.

The tab runs one of four xaidiff commands, called *steps*, on the user's own image classifier and a
folder of images. "check" looks for mistakes in the classifier's settings, such as its input size or
normalisation. "audit" finds the *reasons* that the classifier relies on, such as a watermark.
"repair" fine-tunes a copy to ignore some of those reasons. "fit" trains a network that edits images
until the classifier changes its answer.

A *form* is a dict from each field's name to its text, in which an empty text means "not filled in".
`work_folder.py` uses this module to turn a form into a command's arguments, and to rewrite the
command's messages so that they name the form's fields and not the options.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from xaidiff.errors import InputError

# Each field's name and its label in the tab. The field "size" stands for the option --size, and so
# on. The exceptions are "model", which is --classifier, and "folder", which is positional.
FIELDS = {
    "model": "Model file",
    "folder": "Folder of images",
    "labels": "Table of true labels",
    "classes": "Classes",
    "size": "Size",
    "mean": "Mean",
    "std": "Standard deviation",
    # Whether the classifier returns logits or probabilities.
    "outputs": "Outputs",
    "multilabel": "Yes/no labels",
    "crop": "Crop the centre",
    "bgr": "Blue first",
    "align": "Align faces",
    # Skips the test of the classifier on labelled images with which a step begins.
    "no-check": "Ignore a poor accuracy",
    "count": "Images to audit",
    # The numbers, in the audit's report, of the reasons that a repair should remove.
    "unwanted": "Unwanted reasons",
    # Labelled images on which a repair is measured.
    "test": "Test folder",
    # How long "fit" trains.
    "minutes": "Minutes",
}
# The fields whose options take no value.
_CHECKBOXES = ("multilabel", "crop", "bgr", "align", "no-check")
# The fields that hold a path, and what must lie there.
_PATH_KINDS = {"model": "file", "folder": "folder", "labels": "file", "test": "folder"}
# The fields that describe the classifier's input and output. Every step gets them.
_CLASSIFIER_FIELDS = (
    "classes",
    "size",
    "mean",
    "std",
    "outputs",
    "multilabel",
    "crop",
    "bgr",
    "align",
)
# The further fields of each step.
_STEP_FIELDS = {
    "check": (),
    "audit": ("count", "no-check"),
    "repair": ("unwanted", "test", "no-check"),
    "fit": ("minutes", "no-check"),
}


def read_form(sent: Mapping[str, Any]) -> dict[str, str]:
    """Build a form from what the browser sent, with every field present and its paths absolute."""
    form = {name: str(sent.get(name) or "").strip() for name in FIELDS}
    for name in _PATH_KINDS:
        path = form[name]
        if not path:
            continue
        if not os.path.exists(path):
            path = path.strip("\"'")  # a file manager copies a path in quotes
        form[name] = os.path.abspath(os.path.expanduser(path))
    return form


def input_arguments(form: Mapping[str, str]) -> dict[str, Any]:
    """Return what every step needs from the form.

    Returns:
        "images" and "model" are lists of command-line arguments. "title" is the heading that the
        tab shows, made of the names of the model file and the folder.

    Raises:
        InputError: If the model or the folder is not filled in, or a path does not exist.
    """
    for name in ("model", "folder"):
        if not form[name]:
            raise InputError(f"Fill in “{FIELDS[name]}” first.")
        _check_path(form, name)
    return {
        "title": f"{os.path.basename(form['model'])} on {os.path.basename(form['folder'])}",
        "images": [form["folder"], *_options(form, ["labels"])],
        "model": [f"--classifier={form['model']}", *_options(form, _CLASSIFIER_FIELDS)],
    }


def step_options(step: str, form: Mapping[str, str]) -> list[str]:
    """Return the options that only this step takes."""
    if step == "repair" and not form["unwanted"]:
        raise InputError("Tick the reasons that the model should ignore.")
    return _options(form, _STEP_FIELDS[step])


def rewrite_for_form(log: str) -> str:
    """Return a command's output with each option, such as --size, replaced by its field's label."""
    # The tab's user has no use for the pointer to --help, or for argparse's word "argument".
    log = re.sub(r" \(see 'xaidiff \w+ --help'\)|(?<=error:) argument", "", log)

    labels = dict(FIELDS)
    labels["classifier"] = labels.pop("model")
    # An option counts only as a whole word, and not as a part of a path or of a longer option.
    option_pattern = rf"(?<![\w/-])--({'|'.join(labels)})(?![\w-])"
    return re.sub(option_pattern, lambda match: f"“{labels[match[1]]}”", log)


def _options(form: Mapping[str, str], names: Sequence[str]) -> list[str]:
    """Return an option for each of these fields that is filled in."""
    options = []
    for name in names:
        if not form[name]:
            continue
        if name in _PATH_KINDS:
            _check_path(form, name)
        options.append(f"--{name}" if name in _CHECKBOXES else f"--{name}={form[name]}")
    return options


def _check_path(form: Mapping[str, str], name: str) -> None:
    """Raise an `InputError` unless the field names a file or a folder, as it should."""
    kind = _PATH_KINDS[name]
    path = form[name]
    exists = os.path.isdir(path) if kind == "folder" else os.path.isfile(path)
    if not exists:
        raise InputError(f"“{FIELDS[name]}”: there is no {kind} {path}.")
