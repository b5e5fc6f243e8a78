"""The tab's work. Each step is a command in a process of its own, and all state is on disk."""

import contextlib
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from xaidiff._audit.store import REASONS
from xaidiff._errors import InputError
from xaidiff._files import make_folder, write_json
from xaidiff._models.fitted import EDITOR
from xaidiff._output import claim, our_record

FORMAT, RECORD = 1, "work.json"
STEPS = ("check", "fit", "audit", "repair")
_MODEL_FIELDS = ("model", "folder", "classes", "size", "mean", "std", "multilabel")
_FIELDS = (*_MODEL_FIELDS, "labels", "minutes", "unwanted")
_AUDITED, _LOG_LENGTH = 200, 4000


def _alive(status: Mapping[str, Any]) -> psutil.Process | None:
    """Also one that an earlier start of the app left running."""
    with contextlib.suppress(psutil.Error, KeyError):  # a step that never ran has no status
        process = psutil.Process(status["pid"])
        is_ours = abs(process.create_time() - status["started"]) < 2
        return process if is_ours and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def _stamp(path: Path) -> int:
    return path.stat().st_mtime_ns // 10**6 if path.is_file() else 0


class Work:
    def __init__(self, root: Path) -> None:
        self._root, self._lock = root.absolute(), threading.Lock()
        self._waiting: set[int] = set()  # the processes whose end is not yet on record

    @property
    def form(self) -> dict[str, str]:
        return dict.fromkeys(_FIELDS, "") | our_record(self._root / RECORD, "form").get("form", {})

    @property
    def folder(self) -> Path:
        """Each model and set of images has its own, so choosing another loses nothing."""
        form = self.form
        chosen = json.dumps([form.get("version"), *(form[name] for name in _MODEL_FIELDS)])
        return self._root / hashlib.sha256(chosen.encode()).hexdigest()[:8]

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def audit(self) -> Path:
        """An audit describes one editor, so each fit gets a new one."""
        return self.folder / f"audit-{_stamp(self.bundle / EDITOR)}"

    @property
    def repaired(self) -> Path:
        return self.folder / self._status("repair").get("out", "repaired")

    def _status(self, step: str) -> dict[str, Any]:
        return our_record(self.folder / f"{step}.json", "pid", "started")

    def _arguments(self, step: str, out: str) -> list[str]:
        form = self.form

        def flags(*names: str) -> list[str]:
            return [f"--{name}={form[name]}" for name in names if form[name]]

        model = [f"--classifier={form['model']}", *flags("classes", "size", "mean", "std")]
        model += ["--multilabel"] * bool(form["multilabel"])
        fitted = [f"--model={self.bundle}", *flags("labels")]
        return [step, form["folder"]] + {
            "check": model,
            "fit": [*model, *flags("minutes"), f"--out={self.bundle}"],
            "audit": [*fitted, f"--count={_AUDITED}", f"--out={self.audit}"],
            "repair": [
                *fitted,
                f"--audit={self.audit}",
                *flags("unwanted"),
                f"--out={self.folder / out}",
            ],
        }[step]

    def _store(self, sent: Mapping[str, Any]) -> None:
        form = {name: str(sent.get(name) or "").strip() for name in _FIELDS}
        for name, words in (("model", "a model file"), ("folder", "a folder of images")):
            if not form[name]:
                raise InputError(f"Choose {words} first.")
        for name in filter(form.get, ("model", "folder", "labels")):
            form[name] = os.path.abspath(os.path.expanduser(form[name]))
        form["version"] = str(_stamp(Path(form["model"])))
        ours = [RECORD] if our_record(self._root / RECORD, "form") else []
        claim(self._root, [RECORD], ours, "work folder")
        write_json(self._root / RECORD, {"format": FORMAT, "form": form})

    def start(self, step: str, sent: Mapping[str, Any]) -> None:
        with self._lock:
            if running := next((s for s in STEPS if _alive(self._status(s))), None):
                raise InputError(f"The {running} is still running. Wait for it, or cancel it.")
            self._store(sent)
            if step == "repair" and not self.form["unwanted"]:
                raise InputError("Tick the reasons that the model should ignore.")
            folder, out = make_folder(self.folder), time.strftime("repaired-%Y%m%d-%H%M%S")
            arguments = self._arguments(step, out)
            with (folder / f"{step}.log").open("wb") as log:
                process = subprocess.Popen(
                    [sys.executable, "-X", "utf8", "-u", "-m", "xaidiff", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            status = {"format": FORMAT, "pid": process.pid, "out": out}
            status["started"] = psutil.Process(process.pid).create_time()
            status["command"] = shlex.join(["xaidiff", *arguments])
            self._waiting.add(process.pid)
            write_json(folder / f"{step}.json", status)

        def wait() -> None:
            write_json(folder / f"{step}.json", status | {"code": process.wait()})
            self._waiting.discard(process.pid)

        threading.Thread(target=wait, daemon=True).start()

    def cancel(self) -> None:
        """A fit saves first, and the other steps lose nothing that they had finished."""
        for step in STEPS:
            if process := _alive(self._status(step)):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGTERM)

    def _share(self, step: str, status: Mapping[str, Any]) -> float | None:
        with contextlib.suppress(ValueError, ZeroDivisionError):
            if step == "fit":
                return (time.time() - status["started"]) / 60 / float(self.form["minutes"])
        return len([*self.audit.glob("items/*")]) / _AUDITED if step == "audit" else None

    def _step(self, step: str) -> dict[str, Any]:
        waiting = set(self._waiting)
        if not (status := self._status(step)):
            return {"state": "new", "command": "", "log": "", "share": None}
        ended = {0: "done", 1: "failed", 2: "failed"}.get(status.get("code", -1), "stopped")
        running = "code" not in status and (status["pid"] in waiting or _alive(status))
        log = self.folder / f"{step}.log"
        return {
            "state": "running" if running else ended,
            "command": status["command"],
            "log": log.read_text("utf-8", "replace")[-_LOG_LENGTH:] if log.is_file() else "",
            "share": self._share(step, status) if running else None,
        }

    def files(self) -> dict[str, Path]:
        """Those that the tab shows."""
        return {
            "edits": self.bundle / ".training" / "editor.png",
            "audit": self.audit / "report.html",
            "repair": self.repaired / "repair.html",
        }

    def state(self) -> dict[str, Any]:
        reasons = our_record(self.audit / REASONS, "reasons").get("reasons", [])
        return {
            "form": self.form,
            "steps": {step: self._step(step) for step in STEPS},
            "fitted": _stamp(self.bundle / EDITOR),
            "files": {name: _stamp(path) for name, path in self.files().items()},
            "reasons": [{key: each[key] for key in ("number", "words")} for each in reasons],
        }
