"""Start, stop and delete the commands that the web page's "Your model" tab runs.

The tab offers four xaidiff commands, called *steps*, for the user's own image classifier:

    check   Looks for mistakes in the classifier's settings, such as its input's normalisation.
    audit   Finds the *reasons* that the classifier relies on, such as a watermark.
    repair  Fine-tunes a copy of the classifier to ignore some of an audit's reasons.
    fit     Trains an *editor*: a network that edits images until the classifier's answer changes.

A repair or a fit writes a *bundle*: a folder with a classifier and helper networks such as the
editor. A later step can take that bundle as its model.

One execution of a step is a `Run`, and only one runs at a time. The runs are kept in the *work
folder*, which is the same wherever the app starts. Its `work.json` holds the tab's form as it was
last filled in, and the list of *earlier folders*. Those are work folders that lie wherever the app
was once started, as they did by default before release 0.10. Their runs are listed too, and stay
where they are.

Each JSON file has a "format" number: `newest_format` gives today's, and `upgrade_record` converts
an older record. `read_our_record(path, key)` reads such a file, and returns {} if the file is
missing, is damaged, or lacks `key`.
"""

import contextlib
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from xaidiff.app.workshop.form import read_form, read_inputs, step_options
from xaidiff.app.workshop.run import Run
from xaidiff.auditing.store import REPORT_FILE
from xaidiff.errors import InputError
from xaidiff.io.files import write_json
from xaidiff.io.migrate import newest_format, recover_old_runs, upgrade_record
from xaidiff.io.output import FIT_PREVIEW, REPAIR_REPORT, check_overwrite, read_our_record
from xaidiff.utils.shell import shell_line

_FOLDER_NAME = "xaidiff-work"
_WORK_RECORD = "work.json"
# To get the path of a step's report, add its suffix to the path of its output folder. A fit has no
# report, but a picture that previews the editor's edits.
_REPORT_SUFFIXES = {"audit": f"/{REPORT_FILE}", "repair": REPAIR_REPORT, "fit": FIT_PREVIEW}
# UTF-8 and unbuffered output, so that the log can be read while it grows.
_LAUNCHER = (sys.executable, "-X", "utf8", "-u", "-m", "xaidiff.cli.supervised")


class WorkFolder:
    """The work folder, and the runs in it and in the earlier folders. Any thread may use it."""

    def __init__(self, root: Path) -> None:
        """The folder `root` is created when the first run starts."""
        self.root = root.absolute()
        self._lock = threading.RLock()
        self._earlier = [Path(folder) for folder in _read_work(self.root).get("earlier", [])]

    @classmethod
    def default(cls) -> "WorkFolder":
        """Return the user's own work folder, and add the current folder's to its earlier ones."""
        work = cls(Path.home() / _FOLDER_NAME)
        here = Path.cwd() / _FOLDER_NAME
        if _read_work(here) and here.resolve() not in map(Path.resolve, work.folders()):
            work._earlier.append(here)
            # If the home folder cannot be written to, the first run will say so.
            with contextlib.suppress(InputError):
                work._store_form(work.form())
        return work

    def folders(self) -> list[Path]:
        """Return the work folder, and then the earlier folders that still exist."""
        return [self.root, *(folder for folder in self._earlier if _read_work(folder))]

    def form(self) -> dict[str, str]:
        """Return the form as it was when the last run started."""
        forms = (_read_work(folder).get("form") for folder in self.folders())
        return next(filter(None, forms), {})

    def runs(self) -> dict[str, Run]:
        """Return every run by its name, the latest first."""
        with self._lock:
            runs = [run for folder in self.folders() for run in _read_runs(folder)]
        by_name: dict[str, Run] = {}
        for run in sorted(runs, key=lambda run: -run.record["created"]):
            by_name.setdefault(run.name, run)  # each folder may have a run called "check"
        return by_name

    def run(self, name: Any) -> Run:
        """Return the run with this name, which may come from a browser."""
        run = self.runs().get(str(name))
        if run is None:
            raise InputError("That result is not here: it may have been deleted.")
        return run

    def start(self, step: str, values: Mapping[str, Any], source: str | None = None) -> Run:
        """Start a run, and return at once.

        Args:
            step: "check", "audit", "repair" or "fit".
            values: The form's fields.
            source: The name of an earlier run, whose model and images are used in place of the
                form's. A repair's source is its audit.

        Raises:
            InputError: If another run has not ended, or the form is incomplete.
        """
        with self._lock:
            self._require_idle()
            form = read_form(values)
            record: dict[str, Any] = {"step": step, "options": step_options(step, form)}
            record |= {"bundle": None, "unwanted": [], "created": time.time()}
            root = self.root
            if source is None:
                record |= read_inputs(form)._asdict()
            else:
                earlier = self.run(source)
                root = earlier.root  # a record's paths stay inside its own work folder
                record |= _inputs_from(earlier)
                if step == "repair":
                    record["options"].append(f"--audit={earlier.path()}")
                    record["unwanted"] = _chosen_reasons(earlier, form["unwanted"])

            # All checks have the same name, so only the latest is kept.
            name = "check" if step == "check" else f"{step}-{secrets.token_hex(4)}"
            record |= {"out": f"runs/{name}", "log": f"runs/{name}.log"}
            self._store_form(form)
            return _launch(Run(root, name, record))

    def resume(self, name: str, values: Mapping[str, Any]) -> Run:
        """Go on with an audit as it began, or with a fit for the form's number of minutes."""
        with self._lock:
            self._require_idle()
            run = self.run(name)
            if run.step == "fit":
                options = step_options("fit", read_form(values))
                run = replace(run, record=run.record | {"options": options})
            return _launch(run)

    def stop(self) -> None:
        """Ask the running command to stop, so that a fit can save first. A second call kills it."""
        for run in self.runs().values():
            process = run.process()
            if process is None:
                continue
            if run.file("cancel").exists():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            else:
                run.file("cancel").touch()

    def users_of(self, run: Run) -> list[Run]:
        """Return the other runs whose model is the bundle that this run wrote."""
        others = (other for other in self.runs().values() if other.name != run.name)
        return [other for other in others if run.path() in other.folders()]

    def delete(self, name: str) -> None:
        """Remove a run and its files. A bundle stays until the last run that uses it is deleted."""
        with self._lock:
            self._require_idle()
            run = self.run(name)
            unneeded = run.folders()
            for other in _read_runs(run.root):
                if other.name != run.name:
                    unneeded -= other.folders()
            for folder in unneeded:
                shutil.rmtree(folder, ignore_errors=True)
            files = [run.report(), run.path("log"), *map(run.file, ("status", "cancel", "json"))]
            for file in filter(None, files):
                file.unlink(missing_ok=True)

    def _require_idle(self) -> None:
        for run in self.runs().values():
            if run.process():
                raise InputError(f"The {run.step} is still running. Wait for it, or stop it.")

    def _store_form(self, form: Mapping[str, str]) -> None:
        _write_work(self.root, form, earlier=self._earlier)


def format_time(run: Run) -> str:
    """Return the day and the minute at which a run first started."""
    return f"{datetime.fromtimestamp(run.record['created']):%d %b %H:%M}"


def _read_work(root: Path) -> dict[str, Any]:
    """Return a work folder's record, or {} if it has none."""
    record = read_our_record(root / _WORK_RECORD, "form")
    return record and upgrade_record("work", root / _WORK_RECORD, record)


def _write_work(root: Path, form: Mapping[str, str], earlier: list[Path]) -> None:
    """Write a work folder's record. Raise if it has a `work.json` or `runs` that is not ours."""
    names = [_WORK_RECORD, "runs"]
    check_overwrite(root, names, names if _read_work(root) else [], "work folder")
    record = {"format": newest_format("work"), "form": dict(form)}
    write_json(root / _WORK_RECORD, record | {"earlier": [str(folder) for folder in earlier]})


def _read_runs(root: Path) -> list[Run]:
    """Return the runs of one work folder."""
    work = read_our_record(root / _WORK_RECORD, "form")
    if not work:
        return []
    if work["format"] == 1:  # its runs have no records yet
        for name, record in recover_old_runs(root).items():
            write_json(root / "runs" / f"{name}.json", record)
        _write_work(root, work["form"], earlier=[])
    runs = []
    for path in root.glob("runs/*.json"):
        if record := read_our_record(path, "step"):
            runs.append(Run(root, path.stem, upgrade_record("run", path, record)))
    return runs


def _inputs_from(run: Run) -> dict[str, Any]:
    """Return the part of a record that names the images and the model, to go on from this run.

    The model is the bundle that this run wrote. If it wrote none, it is the one it was given.
    """
    inputs = {key: run.record[key] for key in ("title", "images", "model", "bundle")}
    if run.has_bundle():
        made_by = "repaired" if run.step == "repair" else "with the editor of"
        inputs["title"] += f", {made_by} {format_time(run)}"
        inputs["bundle"] = run.record["out"]
    return inputs


def _chosen_reasons(audit: Run, numbers: str) -> list[str]:
    """Return the descriptions of an audit's reasons whose numbers are listed, as in "1,3"."""
    chosen = numbers.split(",")
    return [words for number, words in audit.reasons().items() if str(number) in chosen]


def _launch(run: Run) -> Run:
    """Start the run's command, and write its record."""
    record = dict(run.record)
    model = record["model"]
    # A fit goes on from its own bundle, which has the classifier even if the user's file has gone.
    if run.has_bundle():
        model = [f"--model={run.path()}"]
    elif record["bundle"]:
        model = [f"--model={run.path('bundle')}"]
    arguments = [run.step, *record["images"], *model, *record["options"]]
    record["shown"] = None
    if run.step != "check":  # a check only prints
        record["shown"] = record["out"] + _REPORT_SUFFIXES[run.step]
        arguments.append(f"--out={run.path()}")

    run.file("json").parent.mkdir(exist_ok=True)
    # An earlier process of the same run may have left these.
    record.pop("code", None)
    run.file("status").unlink(missing_ok=True)
    run.file("cancel").unlink(missing_ok=True)

    command = [*_LAUNCHER, str(run.file("status")), str(run.file("cancel")), *arguments]
    with run.path("log").open("wb") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    record |= {
        "format": newest_format("run"),
        "pid": process.pid,
        "started": psutil.Process(process.pid).create_time(),
        "command": shell_line("xaidiff", *arguments),
    }
    write_json(run.file("json"), record)
    # Without a wait, the ended process would stay behind as a zombie.
    threading.Thread(target=process.wait, daemon=True).start()
    return replace(run, record=record)
