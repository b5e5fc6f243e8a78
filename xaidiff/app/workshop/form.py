"""Turn the form of the web page's "Your model" tab into command-line arguments.

The tab runs one of four xaidiff commands, called *steps*, on the user's own image classifier and a
folder of images. "check" looks for mistakes in the classifier's settings, such as its input size or
normalisation. "audit" finds the *reasons* that the classifier relies on, such as a watermark.
"repair" fine-tunes a copy to ignore some of those reasons. "fit" trains a network that edits images
until the classifier changes its answer.

A *form* is a dict from each field's name to its text, in which an empty text means "not filled in".
A *bundle* is a folder in which xaidiff has saved a classifier together with its settings.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xaidiff.data.labels_csv import read_labels
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError, first_line
from xaidiff.io.manifest import MANIFEST
from xaidiff.loaders.description import arguments_from_metadata
from xaidiff.loaders.unreadable import MODEL_SUFFIXES
from xaidiff.target import normalise_text
from xaidiff.utils.shell import parse_names

# Each step's name, and the label of the button that starts it.
STEPS = {"check": "Check", "audit": "Audit", "repair": "Repair", "fit": "Fit an editor"}

# Each field's name and its label in the tab. The field "size" stands for the option --size, and so
# on. The exceptions are "model", which is --classifier, and "folder", which is positional.
FIELDS = {
    "model": "Model",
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
    # Skips the test of the classifier on labelled images with which the longer steps begin.
    "no-check": "Go on despite a failed check",
    "count": "Images to audit",
    # A column of the table, such as "sex", by which an audit compares the error rates.
    "groups": "Column of groups",
    # The numbers, in the audit's report, of the reasons that a repair should remove.
    "unwanted": "Unwanted reasons",
    # Labelled images on which a repair is measured.
    "test": "Test folder",
    # How long "fit" trains.
    "minutes": "Minutes",
}
# The fields whose options take no value.
CHECKBOXES = ("multilabel", "crop", "bgr", "align", "no-check")
# The fields that hold a path, and what must lie there. "model" may also be a folder or a hub id.
PATH_KINDS = {"model": "file", "folder": "folder", "labels": "file", "test": "folder"}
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
    "audit": ("count", "groups", "no-check"),
    "repair": ("unwanted", "test", "no-check"),
    "fit": ("minutes", "no-check"),
}


class Inputs(NamedTuple):
    """What a step works on."""

    title: str  # the names of the model and the folder
    images: list[str]  # the command-line arguments that name the images
    model: list[str]  # those that name and describe the classifier


def printable(text: str) -> str:
    r"""Return a text that a browser can be sent, though it may hold a name that is not Unicode.

    Each undecodable byte is written as, for example, `\xe9`. `typed_path` reads that back.
    """
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def typed_path(text: str) -> str:
    """Return the absolute path that a text in the browser stands for."""
    if not os.path.exists(text):
        text = text.strip("\"'")  # a file manager copies a path in quotes
    if not os.path.exists(text) and os.name != "nt":
        text = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), text)
    return os.path.abspath(os.path.expanduser(text))


def read_form(values: Mapping[str, Any]) -> dict[str, str]:
    """Build a form from the controls' values, with every field present and its paths absolute."""
    form = {name: str(values.get(name) or "").strip() for name in FIELDS}
    for name in PATH_KINDS:
        if form[name] and not (name == "model" and _is_hub_id(form[name])):
            form[name] = typed_path(form[name])
    return form


def read_inputs(form: Mapping[str, str]) -> Inputs:
    """Return what every step needs from the form.

    Raises:
        InputError: If the model, the folder or the normalisation is not filled in, or a path does
            not exist.
    """
    for name in ("model", "folder"):
        if not form[name]:
            raise InputError(f"Fill in “{FIELDS[name]}” first.")
    model = Path(form["model"])
    if model.is_absolute() and not os.path.isdir(model):
        _check_path(form, "model")
    _check_path(form, "folder")

    if os.path.isfile(model / MANIFEST):  # a bundle has its own settings
        model_options = [f"--model={model}"]
    else:
        _require_normalisation(form)
        model_options = [f"--classifier={form['model']}", *_options(form, _CLASSIFIER_FIELDS)]
    # Two models often have the same file name, so the title has the folder's name too.
    model_name = f"{model.parent.name}/{model.name}".lstrip("/")
    return Inputs(
        title=f"{model_name} on {os.path.basename(form['folder'])}",
        images=[
            form["folder"],
            *_options(form, [] if _table_has_only_groups(form) else ["labels"]),
        ],
        model=model_options,
    )


def step_options(step: str, form: Mapping[str, str]) -> list[str]:
    """Return the options that only this step takes."""
    if step == "repair" and not form["unwanted"]:
        raise InputError("Tick the reasons that the model should ignore.")
    options = _options(form, _STEP_FIELDS[step])
    if step == "audit" and _table_has_only_groups(form):
        options += _options(form, ["labels"])
    return options


def _table_has_only_groups(form: Mapping[str, str]) -> bool:
    """Return whether the table has groups but no labels. Only an audit accepts such a table."""
    if not (form["groups"] and form["labels"] and form["folder"]):
        return False
    _check_path(form, "labels")
    folder = Path(form["folder"])
    classes = {normalise_text(name) for name in parse_names(form["classes"])}
    table = read_labels(
        Path(form["labels"]), list_images(folder), folder, [form["groups"]], classes
    )
    return not table.labels


def _is_hub_id(text: str) -> bool:
    """Return whether a text has the form of a Hugging Face id, OWNER/NAME, and is no path."""
    if os.path.exists(text) or Path(text).suffix.lower() in MODEL_SUFFIXES:
        return False
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None


def _require_normalisation(form: Mapping[str, str]) -> None:
    """Raise an `InputError` unless the user or the model has said how pixels are normalised.

    With a wrong guess, the classifier would still answer, and every result would mislead.
    """
    if (form["mean"] and form["std"]) or _states_normalisation(Path(form["model"])):
        return
    raise InputError(
        f"{Path(form['model']).name} does not say how its input is normalised. Choose the "
        f"“Normalisation” that your own code uses, or fill in both “{FIELDS['mean']}” and "
        f"“{FIELDS['std']}”. If you are unsure, choose one and press “{STEPS['check']}”, which "
        "compares it with the others on your labelled images."
    )


def _states_normalisation(model: Path) -> bool:
    """Return whether a model says how its input is normalised. None of its code is run."""
    if not os.path.isfile(model):
        return True  # a pretrained model's loader refuses one that does not
    if model.suffix.lower() != ".onnx":
        return False
    import onnx

    try:
        entries = onnx.load(model, load_external_data=False).metadata_props
    except Exception as error:  # protobuf has errors of its own
        raise InputError(f"{model.name} cannot be read as a model: {first_line(error)}") from error
    return "mean" in arguments_from_metadata({entry.key: entry.value for entry in entries})


def _options(form: Mapping[str, str], names: Sequence[str]) -> list[str]:
    """Return an option for each of these fields that is filled in."""
    options = []
    for name in names:
        if not form[name]:
            continue
        if name in PATH_KINDS:
            _check_path(form, name)
        options.append(f"--{name}" if name in CHECKBOXES else f"--{name}={form[name]}")
    return options


def _check_path(form: Mapping[str, str], name: str) -> None:
    """Raise an `InputError` unless the field names a file or a folder, as it should."""
    kind = PATH_KINDS[name]
    path = form[name]
    exists = os.path.isdir(path) if kind == "folder" else os.path.isfile(path)
    if not exists:
        raise InputError(f"“{FIELDS[name]}”: there is no {kind} {path}.")
