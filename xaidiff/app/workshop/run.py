"""One *run* of the web page's "Your model" tab: its record, its files and its state.

A run is one execution of an xaidiff command, called a *step*, in a process of its own. The step
"check" tests a classifier's settings, "audit" finds the *reasons* that it relies on, "repair"
fine-tunes a copy to ignore some of them, and "fit" trains an *editor*, a network that edits images.
A repair or a fit writes a *bundle*: a folder with a classifier and its helper networks.

All state is on disk, so a run outlives the server, and a restarted server finds it again. In the
*work folder*, the run called NAME has:

    runs/NAME/        The command's output.
    runs/NAME.json    The run's record.
    runs/NAME.log     What the command printed.
    runs/NAME.status  Its exit status, once it has ended. The wrapper that runs the command,
                      `xaidiff.cli.supervised`, writes this.
    runs/NAME.cancel  An empty file that asks the command to stop.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from xaidiff.auditing.store import REASONS_FILE
from xaidiff.errors import InputError
from xaidiff.io.manifest import MANIFEST
from xaidiff.io.output import read_our_record
from xaidiff.models.fitted import EDITOR_FILE

# A run is "stopping" once it has been asked to stop. It is "cut off" if it ended unasked and left
# no exit status, as after a crash or when the machine was switched off.
State = Literal["running", "stopping", "done", "failed", "stopped", "cut off"]

_STATES_BY_EXIT_STATUS: dict[str, State] = {
    "0": "done",
    "1": "failed",
    "2": "failed",
    "130": "stopped",
}
# The seconds by which a process's start may differ from the recorded one. If the difference is
# larger, the system has given the same process id to another process.
_START_TIME_TOLERANCE = 2


@dataclass(frozen=True)
class Run:
    """A run in the work folder `root`.

    Attributes:
        record: The content of its JSON file. The paths in it are relative to `root`.
            step, command    What was run.
            title            The names of the model and of the folder of images.
            images, model    The command-line arguments that name the images and the classifier.
            options          The step's own arguments, such as the number of images to audit.
            bundle           The path of an earlier run's bundle that is this run's model, or None.
            unwanted         For a repair, the descriptions of the reasons that it removes.
            out, log, shown  The paths of the output folder, the log, and the report (or None).
            created          When the run first started, as a Unix time.
            pid, started     The id and the start of its latest process.
            code             Only in old records: the exit status.
    """

    root: Path
    name: str
    record: dict[str, Any]

    @property
    def step(self) -> str:
        return self.record["step"]

    def file(self, suffix: str) -> Path:
        """Return the path of runs/NAME.SUFFIX."""
        return self.root / "runs" / f"{self.name}.{suffix}"

    def path(self, key: str = "out") -> Path:
        """Return one of the paths in the record. It must lie inside the work folder."""
        path = self.root / self.record[key]
        if self.root.resolve() not in path.resolve().parents:
            raise InputError(
                f"{self.file('json')} is damaged: {self.record[key]} is outside the work folder."
            )
        return path

    def folders(self) -> set[Path]:
        """Return the folders that this run needs: its output, and its model's bundle."""
        return {self.path(key) for key in ("out", "bundle") if self.record[key]}

    def report(self) -> Path | None:
        """Return the report, or a fit's picture of its edits, if the run has made it yet."""
        if not self.record["shown"]:
            return None
        path = self.path("shown")
        return path if path.is_file() else None

    def log(self) -> str:
        return _read_text(self.path("log")).replace("\r", "")

    def reasons(self) -> dict[int, str]:
        """Return the description of each reason that an audit has found, by its number."""
        reasons = read_our_record(self.path() / REASONS_FILE, "reasons").get("reasons", [])
        return {reason["number"]: reason["words"] for reason in reasons}

    def has_bundle(self) -> bool:
        return (self.path() / MANIFEST).is_file()

    def editor_time(self) -> int:
        """Return when a fit last saved its editor, or 0 if it has none."""
        return modification_time(self.path() / EDITOR_FILE)

    def process(self) -> psutil.Process | None:
        """Return the run's process if it is still alive, even if an earlier server started it."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.record["pid"])
            is_same = abs(process.create_time() - self.record["started"]) < _START_TIME_TOLERANCE
            if is_same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def state(self) -> State:
        was_asked_to_stop = self.file("cancel").exists()
        if self.process():
            return "stopping" if was_asked_to_stop else "running"
        exit_status = _read_text(self.file("status")) or str(self.record.get("code"))
        otherwise: State = "stopped" if was_asked_to_stop else "cut off"
        return _STATES_BY_EXIT_STATUS.get(exit_status, otherwise)


def modification_time(path: Path | None) -> int:
    """Return when a file last changed, in milliseconds since 1970, or 0 if there is no file."""
    if path is None or not path.is_file():
        return 0
    return path.stat().st_mtime_ns // 10**6


def _read_text(path: Path) -> str:
    """Return a file's text, or "" if there is no such file."""
    if not os.path.isfile(path):
        return ""
    return path.read_bytes().decode(errors="replace")
