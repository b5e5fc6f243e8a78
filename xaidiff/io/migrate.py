"""Bringing what earlier releases stored up to today's formats.

A step takes a record of one format and returns that of the next. No other module knows an old one.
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


_RETIRED_SETTINGS = (
    *("sigma_min", "unguided_below", "views", "soften", "focus", "faint", "survey"),
    *("erase_reach", "erase_log_odds", "erase_share", "erase_noise", "farthest", "realism"),
)
_VERDICT_KINDS = {
    "It only fools the classifier": "fools",
    "Judge it by eye": "fragile",
    "Not yet": "not_yet",
    "As expected": "expected",
    "Nothing changed": "unchanged",
    "Unavailable": "unavailable",
}


def _result_2(record: Record) -> Record:
    """A verdict has a kind and a count, and an example its rise in fidelity."""

    def example(stored: Record) -> Record:
        if verdict := stored["verdict"]:
            headline = verdict["reason"].partition(":")[0]
            count = re.search(r"(\d) of 5", verdict["reason"])
            kind = "genuine" if verdict["genuine"] else _VERDICT_KINDS.get(headline, "failed")
            verdict = verdict | {"kind": kind, "survived": count and int(count[1])}
        rise = stored["fidelity"] - record["original"]["fidelity"]
        return stored | {"verdict": verdict, "fidelity_rise": rise}

    examples = (key for key, each in record.items() if isinstance(each, dict) and "verdict" in each)
    return record | {key: example(record[key]) for key in examples} | {"note_codes": {}}


def _bundle_2(record: Record) -> Record:
    """Pictures always have the classifier's size, and some sampler settings are gone."""
    if isinstance(sampler := record.get("sampler"), dict):
        kept = {key: value for key, value in sampler.items() if key not in _RETIRED_SETTINGS}
        record = record | {"sampler": kept}
    return {key: value for key, value in record.items() if key != "full_size"}


def _audit_2(record: Record) -> Record:
    """The fingerprint and the default steps were the release's own, and cannot be compared."""
    settings = record.get("settings", {})
    kept = {key: value for key, value in settings.items() if key not in ("fingerprint", "steps")}
    return {"settings": kept}


def _audit_3(record: Record) -> Record:
    """It says whether the method `fast` tries a face's features. An earlier audit's did not."""
    return record | {"features": False}


def _reasons_2(record: Record) -> Record:
    """A reason is stored whole. Of the earlier ones only a place was, as its mask."""

    def reason(old: Record) -> Record:
        new = {key: value for key, value in old.items() if key not in ("flips_alone", "swapped")}
        new |= {"sign": 1, "shares": {}, "cue": None}
        if old["kind"] == "place":
            new["where"] = f"reasons/{old['number']}/mask.png"
            new["cue"] = {"type": "Place", "values": {}, "tensors": None}
        return new

    return record | {"reasons": [reason(each) for each in record["reasons"]]}


def _gallery_3(record: Record) -> Record:
    """It says whether it holds a user's own weights. Any weights of an earlier site may be."""
    has_weights = any(str(name).startswith("models/") for name in record["files"])
    return record | {"own_weights": has_weights}


def _run_3(record: Record) -> Record:
    """A run names its report or picture, which used to lie inside the run's folder."""
    inside = {"audit": "report.html", "repair": "repair.html", "fit": ".training/editor.png"}
    name = inside.get(record["step"])
    return record | {"shown": name and f"{record['out']}/{name}"}


_STEPS: dict[str, list[Callable[[Record], Record]]] = {
    "audit": [_audit_2, _audit_3],
    "bundle": [_bundle_2],
    "gallery": [lambda record: record | {"files": []}, _gallery_3],  # `files` are a site's
    "reasons": [_reasons_2],
    "result": [_result_2, dict, dict],  # 3 adds the verdict "too_far", and 4 a face's changes
    "run": [dict, _run_3],  # `work_runs` makes the records of format 1
    "work": [dict],  # the form is as it was, and `work_runs` finds the runs
}


def newest(kind: str) -> int:
    """The format in which this release writes that kind of record."""
    return len(_STEPS.get(kind, ())) + 1


def checked_format(kind: str, path: Path, record: Record) -> int:
    """That of a record, if this release can read it. `path` is where it was read from."""
    version = record.get("format")
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no format version.")
    if version > newest(kind):
        raise InputError(
            f"{path} has format {version}, and this release reads up to {newest(kind)}. "
            "Upgrade xaidiff."
        )
    return version


def upgraded(kind: str, path: Path, record: Record) -> Record:
    """The record in the newest format."""
    for step in _STEPS.get(kind, [])[checked_format(kind, path, record) - 1 :]:
        record = step(record)
    return record | {"format": newest(kind)}


def audit_row(row: Record) -> Record:
    """A row has no version. These columns are no longer measured."""
    retired = ("changes_with_size", "alternatives", "whole_image")
    return {key: value for key, value in row.items() if key not in retired}


def work_runs(root: Path) -> dict[str, Record]:
    """The runs in the tab's work of format 1, by name. Their folders stay where they are.

    Each model had a folder with its bundle, audits and repairs, and each step's latest status.
    """
    runs = {}
    outs = {"fit": "bundle", "audit": "audit-*", "repair": "repaired-*"}
    for home in sorted(path.parent for path in root.glob("*/fit.json")):
        fit = json.loads((home / "fit.json").read_bytes())
        _, _, folder, *options = shlex.split(fit["command"])
        model = [each for each in options if not each.startswith(("--out=", "--minutes="))]
        for step, pattern in outs.items():
            path = home / f"{step}.json"
            status = json.loads(path.read_bytes()) if path.is_file() else {}
            words = shlex.split(status.get("command", ""))
            for out in filter(Path.is_dir, home.glob(pattern)):
                run = {"pid": 0, "started": out.stat().st_mtime, "command": "", "code": 0}
                log = f"{out.name}.log"
                if words and Path(words[-1]).name == out.name:
                    run, log = {"code": 0} | status, f"{step}.log"
                runs[f"{home.name}-{out.name}"] = run | {
                    "format": 2,
                    "step": step,
                    "title": f"{Path(model[0]).name} on {Path(folder).name}",
                    "images": [folder, *(each for each in words if each.startswith("--labels="))],
                    "model": model,
                    "bundle": f"{home.name}/bundle",
                    "out": f"{home.name}/{out.name}",
                    "log": f"{home.name}/{log}",
                }
    return runs


def save_plan(plan: Record, folder: Path, path: Path) -> Record:
    """The plan of an interrupted save, which was read from `path`. It has no version.

    An old one lists its new files without checksums. They were all written before the plan was.
    """
    if isinstance(plan["new"], dict):
        return plan

    def checksum(file: Path) -> str:
        is_ours = file.is_file() and file.stat().st_mtime <= path.stat().st_mtime
        return hashlib.sha256(file.read_bytes()).hexdigest() if is_ours else ""

    return plan | {"new": {name: checksum(folder / name) for name in plan["new"]}}


def unlisted_space(names: Collection[str], read: Callable[[str], bytes]) -> Record | None:
    """The list of files for a Space that was deployed without one, or None if it is not ours.

    `names` are the Space's files. Those that we recognise may be replaced, but never deleted.
    """
    if "app.py" in names and b"written by `xaidiff deploy`" in (app := read("app.py")):
        sdk, files = "gradio", ["app.py", "requirements.txt", "LICENSE"]
        arguments = re.search(rb"main\((\[.*\])\)", app)
        words = ast.literal_eval(arguments[1].decode()) if arguments else []
        bundles = [f"{word.removeprefix('--model=')}/" for word in words if "=bundles/" in word]
        folders = ("xaidiff/", "checkpoints/", "assets/", *bundles)
        files += [name for name in names if name.startswith(folders)]
    elif {"gallery.json", "results.js"} <= set(names):
        if not read("results.js").startswith(b"window.xdStored = "):
            return None
        gallery = upgraded("gallery", Path("gallery.json"), json.loads(read("gallery.json")))
        sdk, files = "static", ["gallery.json", "index.html", "page.css", "page.js", "results.js"]
        files += [*(f"images/{name}" for name in gallery["images"]), *gallery["files"]]
    else:
        return None
    return {"format": 1, "sdk": sdk, "files": [], "recognised": sorted(set(files) & set(names))}


def checkpoint_header(header: Record) -> Record:
    """That of a classifier's weights. It has no version: old ones do not say how to read it."""
    if "classifier" not in header or "outputs" in header["classifier"]:
        return header
    network = dict(header["network"])
    added: Record = {"interpolation": "lanczos"}
    if "images" in header:  # `xaidiff train` made it
        added |= {"outputs": "logits", "alone": False}
    elif not header["classifier"].get("multilabel"):  # that was also the default for sigmoids
        added["multilabel"] = None
    if network["architecture"] == "onnx" and network.pop("outputs", None) == "probabilities":
        added["outputs"] = "probabilities"
    return header | {"network": network, "classifier": header["classifier"] | added}


# For such a classifier if its outputs are in doubt: the first of them, as logits.
UNEXAMINED = {"outputs": "logits", "alone": False}
