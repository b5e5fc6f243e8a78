"""Format versions, and upgrades for the files that earlier releases stored.

Whatever xaidiff has saved must keep opening. Each saved thing is described by a *record*, a JSON
object whose key "format" is a version number from 1. A reader passes its record through
`upgrade_record`, and so only ever sees the newest format: no other module knows an old one. Nothing
here writes to disk.

The kinds of record are:

- "result": one explanation. It holds *examples*: the original image, and edits of it that change
  or restore the classifier's answer.
- "bundle": a folder with a classifier and the generative networks that make those edits.
- "audit": the settings of a search, over a folder of images, for what a classifier relies on.
- "reasons": the things that an audit found the classifier to rely on, such as a watermark.
- "summary": an audit's figures, such as the accuracy and each group's error rates.
- "gallery": a static web page of precomputed results. A *site* is a gallery that also runs the
  networks in the browser.
- "work" and "run": "work" is the saved state of the *workshop*, the web app's tab for the user's
  own classifier. A "run" is one command, or *step*, that was started there: check (validate the
  setup), fit (train a network that edits images), audit, or repair (fine-tune the classifier to
  ignore some reasons).
- "space": the list of files that `xaidiff deploy` uploaded to a Hugging Face Space.

To change a format, append to that kind's list in `_UPGRADES` a function that takes a record of the
last format and returns one of the next. The functions at the end of this module upgrade stored
data of other kinds, which has no format number.
"""

import ast
import hashlib
import json
import re
import shlex
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from xaidiff.errors import InputError

Record = dict[str, Any]

# Tuning settings of diffusion sampling that only a bundle of format 1 may have. Nothing reads them
# any more, so the upgrade drops them by name.
_RETIRED_SAMPLER_SETTINGS = (
    "sigma_min",
    "unguided_below",
    "views",
    "soften",
    "focus",
    "faint",
    "survey",
    "erase_reach",
    "erase_log_odds",
    "erase_share",
    "erase_noise",
    "farthest",
    "realism",
)
# A verdict judges whether an example's new label is robust. In a result of format 1, its sentence
# began with one of these headlines. Each maps to the code, or "kind", that later formats store.
_VERDICT_KINDS = {
    "It only fools the classifier": "fools",
    "Judge it by eye": "fragile",
    "Not yet": "not_yet",
    "As expected": "expected",
    "Nothing changed": "unchanged",
    "Unavailable": "unavailable",
}
# The folders that each step of the workshop wrote in format 1, as glob patterns.
_OLD_OUTPUT_FOLDERS = {"fit": "bundle", "audit": "audit-*", "repair": "repaired-*"}


def _without(record: Record, keys: Collection[str]) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def _unchanged(record: Record) -> Record:
    """Upgrade to a format that only allows more, so that an older record is valid as it is."""
    return record


def _result_to_format_2(record: Record) -> Record:
    """Give each example a structured verdict, and its fidelity relative to the original's.

    Fidelity is a score of realism, in bits per dimension. Lower is more realistic.
    """
    examples = {}
    for name, example in record.items():
        if isinstance(example, dict) and "verdict" in example:
            examples[name] = example | {
                "verdict": _verdict_to_format_2(example["verdict"]),
                "fidelity_rise": example["fidelity"] - record["original"]["fidelity"],
            }
    return record | examples | {"note_codes": {}}


def _verdict_to_format_2(verdict: Record | None) -> Record | None:
    """Parse a verdict's kind and count from its sentence.

    A verdict says how many of five small perturbations the example's new label survived.
    """
    if not verdict:
        return verdict
    sentence = verdict["reason"]
    headline = sentence.partition(":")[0]
    kind = "genuine" if verdict["genuine"] else _VERDICT_KINDS.get(headline, "failed")
    count = re.search(r"(\d) of 5", sentence)
    return verdict | {"kind": kind, "survived": int(count[1]) if count else None}


def _bundle_to_format_2(record: Record) -> Record:
    """Drop retired settings, and "full_size": pictures now always have the classifier's size."""
    sampler = record.get("sampler")
    if isinstance(sampler, dict):
        record = record | {"sampler": _without(sampler, _RETIRED_SAMPLER_SETTINGS)}
    return _without(record, ["full_size"])


def _audit_to_format_2(record: Record) -> Record:
    """Drop the networks' hash ("fingerprint") and the default number of denoising steps.

    A resumed audit compares its settings with the stored ones, and those two depended on the
    release.
    """
    return {"settings": _without(record.get("settings", {}), ["fingerprint", "steps"])}


def _audit_to_format_3(record: Record) -> Record:
    """Record that the audit's default editing algorithm tried no face edits, such as a smile."""
    return record | {"features": False}


def _reasons_to_format_2(record: Record) -> Record:
    """Give each reason its "cue": the stored description from which a repair can rebuild it.

    Format 1 stored that only for a "place", a fixed part of the image, as a mask. Other reasons
    get no cue, and can be shown but not repaired.
    """
    reasons = []
    for old in record["reasons"]:
        # "flips_alone" and "swapped" are no longer used. "sign" is +1, unless the reason makes the
        # classifier answer "no" for a label that is a yes/no question. "shares" says, for each
        # prediction, what share of the images with that prediction show the reason.
        new: Record = _without(old, ["flips_alone", "swapped"]) | {
            "sign": 1,
            "shares": {},
            "cue": None,
        }
        if old["kind"] == "place":
            # "where" is the path of the picture that shows where the reason lies.
            new["where"] = f"reasons/{old['number']}/mask.png"
            new["cue"] = {"type": "Place", "values": {}, "tensors": None}
        reasons.append(new)
    return record | {"reasons": reasons}


def _gallery_to_format_2(record: Record) -> Record:
    """Add the list of the further files that a site has. A plain gallery has none."""
    return record | {"files": []}


def _gallery_to_format_3(record: Record) -> Record:
    """Note whether it holds a user's own weights. Any weights in an earlier site may be theirs."""
    has_weights = any(str(name).startswith("models/") for name in record["files"])
    return record | {"own_weights": has_weights}


def _run_to_format_3(record: Record) -> Record:
    """Add "shown", the path of the run's report or preview, inside its output folder ("out")."""
    by_step = {"audit": "report.html", "repair": "repair.html", "fit": ".training/editor.png"}
    name = by_step.get(record["step"])
    return record | {"shown": f"{record['out']}/{name}" if name else None}


def _run_to_format_4(record: Record) -> Record:
    """Add what only the run's command line said: its own options, and the bundle of its model.

    A repair's "unwanted" reasons are known only by their numbers. "created" is the first start.
    """
    command = record["command"]
    unwanted = re.search(r" --unwanted=([\d,]+)", command)
    numbers = unwanted[1].split(",") if unwanted else []
    upgraded: Record = {"bundle": None} | record
    # The work folder may have moved since, so only the end of the bundle's path still holds.
    bundle = re.fullmatch(r"--model=.*runs[/\\]((fit|repair)-\w{8})", record["model"][0])
    if bundle:
        upgraded["bundle"] = f"runs/{bundle[1]}"
        upgraded["title"] += ", repaired" if bundle[2] == "repair" else ", with an editor"
    return upgraded | {
        "options": re.findall(r"(?<= )--(?:count=\d+|no-check)", command),
        "unwanted": [f"Reason {number} of its audit." for number in numbers],
        "created": record["started"],
    }


def _work_to_format_3(record: Record) -> Record:
    """Add the list of other work folders whose runs the tab shows too."""
    return record | {"earlier": []}


# For each kind, the upgrades from format 1 to 2, from 2 to 3, and so on. A kind that is not listed
# is still in format 1.
_UPGRADES: dict[str, list[Callable[[Record], Record]]] = {
    "audit": [_audit_to_format_2, _audit_to_format_3],
    "bundle": [_bundle_to_format_2],
    "gallery": [_gallery_to_format_2, _gallery_to_format_3],
    # Format 3 allows the cues "Mark", "Shading" and "Stripes", and the key "ubiquitous".
    "reasons": [_reasons_to_format_2, _unchanged],
    # Format 3 allows the verdict "too_far" (the edit has replaced the picture), and format 4 a list
    # of the changes to a face.
    "result": [_result_to_format_2, _unchanged, _unchanged],
    # Runs had no records in format 1: `recover_old_runs` makes theirs, in format 2.
    "run": [_unchanged, _run_to_format_3, _run_to_format_4],
    # The record is the same in format 2, but the runs beside it need `recover_old_runs`.
    "work": [_unchanged, _work_to_format_3],
}


def newest_format(kind: str) -> int:
    """Return the format in which this release writes that kind of record."""
    return len(_UPGRADES.get(kind, ())) + 1


def check_format(kind: str, path: Path, record: Record) -> int:
    """Return a record's format. `path` is where it was read from, for error messages.

    Raises:
        InputError: If it has no format, or one from a later release.
    """
    version = record.get("format")
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no format version.")
    if version > newest_format(kind):
        raise InputError(
            f"{path} has format {version}, and this release reads up to {newest_format(kind)}. "
            "Upgrade xaidiff."
        )
    return version


def upgrade_record(kind: str, path: Path, record: Record) -> Record:
    """Return the record in the newest format. It raises what `check_format` raises."""
    version = check_format(kind, path, record)
    for upgrade in _UPGRADES.get(kind, [])[version - 1 :]:
        record = upgrade(record)
    return record | {"format": newest_format(kind)}


def upgrade_audit_row(row: Record) -> Record:
    """Upgrade one image's row of an audit's table, by dropping columns that are no longer used."""
    return _without(row, ["changes_with_size", "alternatives", "whole_image"])


def recover_old_runs(root: Path) -> dict[str, Record]:
    """Make a record of format 2 for each run in a workshop folder of format 1, by the run's name.

    In format 1, each of the user's classifiers ("models") had a subfolder of `root`. That held the
    output folders of its fit, audits and repairs, and a status file, such as `fit.json`, for the
    latest run of each step. The folders stay where they are.
    """
    runs: dict[str, Record] = {}
    for model_folder in sorted(path.parent for path in root.glob("*/fit.json")):
        runs |= _runs_of_model(model_folder)
    return runs


def _runs_of_model(model_folder: Path) -> dict[str, Record]:
    """Make the records for one model's subfolder. Their paths are relative to its parent."""
    # The fit's command was `xaidiff fit IMAGES OPTIONS...`, and its options name the model.
    fit_status = json.loads((model_folder / "fit.json").read_bytes())
    _, _, images, *options = shlex.split(fit_status["command"])
    model_options = [word for word in options if not word.startswith(("--out=", "--minutes="))]

    runs: dict[str, Record] = {}
    for step, pattern in _OLD_OUTPUT_FOLDERS.items():
        status_path = model_folder / f"{step}.json"
        status = json.loads(status_path.read_bytes()) if status_path.is_file() else {}
        command = shlex.split(status.get("command", ""))
        label_options = [word for word in command if word.startswith("--labels=")]
        for out in filter(Path.is_dir, model_folder.glob(pattern)):
            # A command ended with its output folder. "code" is the process's exit code.
            if command and Path(command[-1]).name == out.name:
                process = {"code": 0} | status
                log = f"{step}.log"
            else:  # an earlier run, whose status has been overwritten
                process = {"pid": 0, "started": out.stat().st_mtime, "command": "", "code": 0}
                log = f"{out.name}.log"
            runs[f"{model_folder.name}-{out.name}"] = process | {
                "format": 2,
                "step": step,
                "title": f"{Path(model_options[0]).name} on {Path(images).name}",
                "images": [images, *label_options],
                "model": model_options,
                "bundle": f"{model_folder.name}/bundle",
                "out": f"{model_folder.name}/{out.name}",
                "log": f"{model_folder.name}/{log}",
            }
    return runs


def upgrade_save_plan(plan: Record, folder: Path, plan_path: Path) -> Record:
    """Upgrade the plan that an interrupted save left: the list of the files that it was moving.

    A plan's "new" maps each new file to its checksum, but an old plan has only the names. The new
    files were all written before the plan was. So a file in `folder` that is younger than the plan
    is someone else's, and gets a checksum that matches nothing.
    """
    if isinstance(plan["new"], dict):
        return plan

    def checksum(file: Path) -> str:
        is_ours = file.is_file() and file.stat().st_mtime <= plan_path.stat().st_mtime
        return hashlib.sha256(file.read_bytes()).hexdigest() if is_ours else ""

    return plan | {"new": {name: checksum(folder / name) for name in plan["new"]}}


def recover_space_record(names: Collection[str], read: Callable[[str], bytes]) -> Record | None:
    """Make the record for a Space that an earlier release deployed without one.

    Args:
        names: The files in the Space.
        read: Returns the content of one of them.

    Returns:
        The record, or None if the Space is not ours. Its list "files" is empty, because a later
        deployment may delete whatever is listed there. The files that look like ours go under
        "recognised", which allows them to be replaced but not deleted.
    """
    app_script = read("app.py") if "app.py" in names else b""
    if b"written by `xaidiff deploy`" in app_script:
        sdk = "gradio"
        files = _files_of_old_app(app_script, names)
    elif {"gallery.json", "results.js"} <= set(names):
        if not read("results.js").startswith(b"window.xdStored = "):
            return None
        sdk = "static"
        files = _files_of_old_gallery(json.loads(read("gallery.json")))
    else:
        return None
    return {"format": 1, "sdk": sdk, "files": [], "recognised": sorted(set(files) & set(names))}


def _files_of_old_app(app_script: bytes, names: Collection[str]) -> list[str]:
    """Return the files that a deployed Gradio app consisted of."""
    # The script calls `main([...])`, with "--model=bundles/NAME" for each uploaded bundle.
    call = re.search(rb"main\((\[.*\])\)", app_script)
    arguments = ast.literal_eval(call[1].decode()) if call else []
    bundles = [f"{word.removeprefix('--model=')}/" for word in arguments if "=bundles/" in word]
    folders = ("xaidiff/", "checkpoints/", "assets/", *bundles)
    in_folders = [name for name in names if name.startswith(folders)]
    return ["app.py", "requirements.txt", "LICENSE", *in_folders]


def _files_of_old_gallery(record: Record) -> list[str]:
    """Return the files that a deployed gallery consisted of."""
    gallery = upgrade_record("gallery", Path("gallery.json"), record)
    page = ["gallery.json", "index.html", "page.css", "page.js", "results.js"]
    images = [f"images/{name}" for name in gallery["images"]]
    return [*page, *images, *gallery["files"]]


def upgrade_checkpoint_header(header: Record) -> Record:
    """Upgrade the metadata in a classifier's weights file. Any other header is left as it is.

    The header's "classifier" holds the arguments of `Classifier`, xaidiff's wrapper around a user's
    network. The header's "network" describes the architecture. An old header lacks the argument
    "outputs", which says whether the network gives logits or probabilities, and "alone", which says
    whether it must get one image at a time. Where these stay unset, `Classifier` finds them out by
    trying the network.
    """
    if "classifier" not in header or "outputs" in header["classifier"]:
        return header
    network = dict(header["network"])
    added: Record = {"interpolation": "lanczos"}
    # A classifier's header has the key "images" only if the command `xaidiff train` made it.
    made_by_xaidiff_train = "images" in header
    if made_by_xaidiff_train:
        added |= {"outputs": "logits", "alone": False}
    elif not header["classifier"].get("multilabel"):
        # "multilabel" means independent sigmoid outputs. False was the default even for those, so a
        # stored False says nothing.
        added["multilabel"] = None
    if network["architecture"] == "onnx":
        onnx_outputs = network.pop("outputs", None)
        if onnx_outputs == "probabilities":
            added["outputs"] = "probabilities"
    return header | {"network": network, "classifier": header["classifier"] | added}


# The fallback arguments for a classifier with such an old header, if trying the network does not
# show what its outputs are. Its first output is then read as logits, as earlier releases read it.
OLD_CLASSIFIER_DEFAULTS = {"outputs": "logits", "alone": False}
