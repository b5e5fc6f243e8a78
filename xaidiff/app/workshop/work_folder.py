"""Start, watch, cancel and delete the commands that the web page's "Your model" tab runs.

The tab offers four xaidiff commands, called *steps*, for the user's own image classifier:

    check   Looks for mistakes in the classifier's settings, such as its input's normalisation.
    audit   Finds the *reasons* that the classifier relies on, such as a watermark.
    repair  Fine-tunes a copy of the classifier to ignore some of an audit's reasons.
    fit     Trains an *editor*: a network that edits images until the classifier's answer changes.

A repair or a fit writes a *bundle*: a folder with a classifier, helper networks such as the editor,
and a file `bundle.json` that describes them. A command's *model* is a classifier or a bundle.

One execution of a step is a *run*. It has a process of its own, and only one runs at a time. All
state is on disk, so a run outlives the server, and a restarted server finds it again. That state
lies in the *work folder*, which holds:

    work.json         The tab's form, as it was last filled in.
    runs/NAME/        The command's output.
    runs/NAME.json    The run's record. `Run` lists its keys.
    runs/NAME.log     What the command printed.
    runs/NAME.status  Its exit status, once it has ended. The wrapper that runs the command,
                      `xaidiff.cli.supervised`, writes this.
    runs/NAME.cancel  An empty file that asks the command to stop.

Each JSON file has a "format" number: `newest_format` gives today's, and `upgrade_record` converts
an older record. `read_our_record(path, key)` reads such a file, and returns {} if the file is
missing, is damaged, or lacks `key`.
"""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from xaidiff.app.workshop.form import input_arguments, read_form, rewrite_for_form, step_options
from xaidiff.auditing.store import REASONS_FILE, REPORT_FILE
from xaidiff.errors import InputError
from xaidiff.io.files import write_json
from xaidiff.io.migrate import newest_format, recover_old_runs, upgrade_record
from xaidiff.io.output import FIT_PREVIEW, REPAIR_REPORT, check_overwrite, read_our_record
from xaidiff.models.fitted import EDITOR_FILE
from xaidiff.utils.shell import shell_line


@dataclass(frozen=True)
class RunsConfig:
    """How a run is recognised and shown."""

    # Characters from the end of a log that the tab shows.
    max_log_length: int = 4000
    # Seconds by which a process's start may differ from the recorded one. If the difference is
    # larger, the system has given the same process id to another process.
    start_time_tolerance: float = 2


RUNS = RunsConfig()

STEPS = ("check", "audit", "repair", "fit")

_WORK_RECORD = "work.json"
# To get the path of a step's report, add its suffix to the path of its output folder. A fit has no
# report, but a picture that previews the editor's edits.
_REPORT_SUFFIXES = {"audit": f"/{REPORT_FILE}", "repair": REPAIR_REPORT, "fit": FIT_PREVIEW}
# With any other exit status, or none, a run counts as "stopped".
_STATES_BY_EXIT_STATUS = {"0": "done", "1": "failed", "2": "failed"}
# UTF-8 and unbuffered output, so that the log can be read while it grows.
_LAUNCHER = (sys.executable, "-X", "utf8", "-u", "-m", "xaidiff.cli.supervised")

# A run's record. Its paths are relative to the work folder.
#   step, title, command   What was run.
#   images, model          The command-line arguments that name the images and the classifier.
#   out, log, shown        The paths of the output folder, the log, and the report (or None).
#   pid, started           The process's id, and its start as a Unix time.
#   bundle, code           Only in old records: the path of the model's bundle, and the exit status.
Run = dict[str, Any]


class WorkFolder:
    """The work folder, and the runs in it. Any thread may use it."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._lock = threading.RLock()

    def state(self) -> dict[str, Any]:
        """Return all that the tab shows, as JSON: the form, and a description of each run."""
        runs = [self._describe(name, run) for name, run in self.runs().items()]
        return {"form": self._read_work_record().get("form", {}), "runs": runs}

    def runs(self) -> dict[str, Run]:
        """Return the record of every run by name, the latest first."""
        with self._lock:
            work_record = self._read_work_record()
            if not work_record:
                return {}
            self._upgrade_folder(work_record)
            records = {}
            for path in self._root.glob("runs/*.json"):
                if record := read_our_record(path, "step"):
                    records[path.stem] = record
        names = sorted(records, key=lambda name: -records[name]["started"])
        return {
            name: upgrade_record("run", self._run_file(name, "json"), records[name])
            for name in names
        }

    def run(self, name: Any) -> Run:
        """Return the record of the run with this name, which may come from a browser."""
        run = self.runs().get(str(name))
        if run is None:
            raise InputError("That run is not here: it may have been deleted.")
        return run

    def path(self, run: Run, key: str = "out") -> Path:
        """Return one of the paths in a run's record. It must lie inside the work folder."""
        path = self._root / run[key]
        if self._root.resolve() not in path.resolve().parents:
            raise InputError(f"A run's record is damaged: {run[key]} is outside the work folder.")
        return path

    def report_path(self, run: Run) -> Path | None:
        """Return the run's report or preview picture, if it has made one yet."""
        if not run["shown"]:
            return None
        path = self.path(run, "shown")
        return path if path.is_file() else None

    def start(self, step: str, sent: Mapping[str, Any]) -> None:
        """Start a run, and return at once.

        Args:
            step: One of `STEPS`.
            sent: The form's fields. It may also name an earlier run as "source", whose model and
                images are then used in place of the form's. A repair's source is its audit. A fit
                whose source is a fit goes on training in the same folder.

        Raises:
            InputError: If another run has not ended, or the form is incomplete.
        """
        with self._lock:
            if running := self._running_run():
                raise InputError(f"The {running['step']} is still running. Wait, or cancel it.")
            form = read_form(sent)
            options = step_options(step, form)

            source = None
            if sent.get("source") or step == "repair":
                source = self.run(sent.get("source"))
                run = {
                    "title": source["title"],
                    "images": source["images"],
                    "model": self._model(source),
                }
                if step == "repair":
                    options.append(f"--audit={self.path(source)}")
            else:
                run = input_arguments(form)

            if source and step == "fit" and source["step"] == "fit":
                name = sent["source"]
                out = source["out"]
            else:
                # All checks have the same name, so only the latest is kept.
                name = "check" if step == "check" else f"{step}-{secrets.token_hex(4)}"
                out = f"runs/{name}"
            run |= {"format": newest_format("run"), "step": step, "out": out, "shown": None}
            if step != "check":  # a check only prints
                run["shown"] = out + _REPORT_SUFFIXES[step]
                options.append(f"--out={self.path(run)}")

            self._write_work_record(form)
            self._launch(name, run, [step, *run["images"], *run["model"], *options])

    def cancel(self) -> None:
        """Ask the running command to stop, so that a fit can save first.

        A second call terminates the command's process.
        """
        for name, run in self.runs().items():
            process = _live_process(run)
            if process is None:
                continue
            cancel_file = self._run_file(name, "cancel")
            if cancel_file.exists():
                with contextlib.suppress(psutil.Error):
                    process.terminate()
            else:
                cancel_file.touch()

    def delete(self, name: Any) -> None:
        """Remove a run's output, report, log and record."""
        with self._lock:
            run = self.run(name)
            if self._running_run():
                raise InputError("A step is still running, and may need it. Wait, or cancel that.")
            shutil.rmtree(self.path(run), ignore_errors=True)
            files = [self.report_path(run), self.path(run, "log")]
            files += [self._run_file(name, suffix) for suffix in ("status", "cancel", "json")]
            for file in files:
                if file is not None:
                    file.unlink(missing_ok=True)

    def _run_file(self, name: str, suffix: str) -> Path:
        return self._root / "runs" / f"{name}.{suffix}"

    def _running_run(self) -> Run | None:
        return next((run for run in self.runs().values() if _live_process(run)), None)

    def _read_work_record(self) -> dict[str, Any]:
        return read_our_record(self._root / _WORK_RECORD, "form")

    def _write_work_record(self, form: Mapping[str, str]) -> None:
        """Store the form. Raise if the folder has a `work.json` or `runs` that is not xaidiff's."""
        names = [_WORK_RECORD, "runs"]
        our_names = names if self._read_work_record() else []
        check_overwrite(self._root, names, our_names, "work folder")
        write_json(self._root / _WORK_RECORD, {"format": newest_format("work"), "form": dict(form)})

    def _upgrade_folder(self, work_record: dict[str, Any]) -> None:
        """If the work folder has an older format, find its runs and give each a record."""
        if upgrade_record("work", self._root / _WORK_RECORD, work_record) == work_record:
            return
        for name, run in recover_old_runs(self._root).items():
            write_json(self._run_file(name, "json"), run)
        self._write_work_record(work_record["form"])

    def _model(self, run: Run) -> list[str]:
        """Return the command-line options that name the model for a later run to start from.

        That model is the bundle which this run wrote. If the run wrote none, it is the model that
        the run was given.
        """
        if (self.path(run) / "bundle.json").is_file():
            return [f"--model={self.path(run)}"]
        if run.get("bundle"):
            return [f"--model={self.path(run, 'bundle')}"]
        return run["model"]

    def _launch(self, name: str, run: Run, arguments: list[str]) -> None:
        """Start `xaidiff` with these arguments, and write the run's record."""
        (self._root / "runs").mkdir(exist_ok=True)
        status_file = self._run_file(name, "status")
        cancel_file = self._run_file(name, "cancel")
        # An earlier run of the same name may have left these.
        status_file.unlink(missing_ok=True)
        cancel_file.unlink(missing_ok=True)

        command = [*_LAUNCHER, str(status_file), str(cancel_file), *arguments]
        with self._run_file(name, "log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        record = run | {
            "pid": process.pid,
            "started": psutil.Process(process.pid).create_time(),
            "log": f"runs/{name}.log",
            "command": shell_line("xaidiff", *arguments),
        }
        write_json(self._run_file(name, "json"), record)
        # Without a wait, the ended process would stay behind as a zombie.
        threading.Thread(target=process.wait, daemon=True).start()

    def _describe(self, name: str, run: Run) -> dict[str, Any]:
        """Return what the tab shows of one run."""
        if _live_process(run):
            state = "running"
        else:
            exit_status = _read_text(self._run_file(name, "status")) or str(run.get("code"))
            state = _STATES_BY_EXIT_STATUS.get(exit_status, "stopped")

        log = _read_text(self.path(run, "log")).replace("\r", "")
        # A line of progress ends in " left". It is dropped if anything was printed after it.
        log = re.sub(r".* left\n(?=\s*\S)", "", log)

        out = self.path(run)
        reasons = read_our_record(out / REASONS_FILE, "reasons").get("reasons", [])
        return {
            "name": name,
            "step": run["step"],
            "title": f"{run['title']}, {datetime.fromtimestamp(run['started']):%d %b %H:%M}",
            "state": state,
            "command": run["command"],
            # Options in the log, such as --size, are replaced by the labels of the form's fields.
            "log": rewrite_for_form(log.strip())[-RUNS.max_log_length :],
            # From these two times, the tab sees when there is a new report or a new editor.
            "shown": modification_time(self.report_path(run)),
            "fitted": modification_time(out / EDITOR_FILE),
            # An audit's reasons, each with its number and its description ("words").
            "reasons": [
                {"number": reason["number"], "words": reason["words"]} for reason in reasons
            ],
        }


def modification_time(path: Path | None) -> int:
    """Return when a file last changed, in milliseconds since 1970, or 0 if there is no file."""
    if path is None or not path.is_file():
        return 0
    return path.stat().st_mtime_ns // 10**6


def _live_process(run: Run) -> psutil.Process | None:
    """Return the run's process if it is still alive, even if an earlier server started it."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(run["pid"])
        is_same_process = abs(process.create_time() - run["started"]) < RUNS.start_time_tolerance
        if is_same_process and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def _read_text(path: Path) -> str:
    """Return a file's text, or "" if there is no such file."""
    if not os.path.isfile(path):
        return ""
    return path.read_bytes().decode(errors="replace")
