"""The tab's work. Each run is a command in a process of its own, and all state is on disk."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from xaidiff.app.workshop import form as forms
from xaidiff.auditing.store import REASONS, REPORT
from xaidiff.errors import InputError
from xaidiff.io.files import write_json
from xaidiff.io.migrate import newest, upgraded, work_runs
from xaidiff.io.output import FIT_PREVIEW, REPAIR_REPORT, claim, our_record
from xaidiff.models.fitted import EDITOR
from xaidiff.utils.shell import shell_line

RECORD = "work.json"
STEPS = ("check", "audit", "repair", "fit")
# What a step shows: its path is that of the run's folder, followed by this.
_SHOWN = {"audit": f"/{REPORT}", "repair": REPAIR_REPORT, "fit": FIT_PREVIEW}
_LOG_LENGTH = 4000
_LAUNCHER = (sys.executable, "-X", "utf8", "-u", "-m", "xaidiff.cli.supervised")

Run = dict[str, Any]  # docs/formats.md describes the keys


def _alive(run: Run) -> psutil.Process | None:
    """Also one that an earlier start of the app left running."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(run["pid"])
        is_ours = abs(process.create_time() - run["started"]) < 2
        return process if is_ours and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def stamp(path: Path | None) -> int:
    return path.stat().st_mtime_ns // 10**6 if path and path.is_file() else 0


class Work:
    def __init__(self, root: Path) -> None:
        self._root, self._lock = root.absolute(), threading.RLock()

    @property
    def form(self) -> dict[str, str]:
        return our_record(self._root / RECORD, "form").get("form", {})

    def _store(self, form: Mapping[str, str]) -> None:
        ours = [RECORD, "runs"] if our_record(self._root / RECORD, "form") else []
        claim(self._root, [RECORD, "runs"], ours, "work folder")
        write_json(self._root / RECORD, {"format": newest("work"), "form": dict(form)})

    def _record(self, name: str, suffix: str = "json") -> Path:
        return self._root / "runs" / f"{name}.{suffix}"

    def runs(self) -> dict[str, Run]:
        """By name, the latest first."""
        with self._lock:
            if not (stored := our_record(self._root / RECORD, "form")):
                return {}
            if upgraded("work", self._root / RECORD, stored) != stored:
                for name, run in work_runs(self._root).items():
                    write_json(self._record(name), run)
                self._store(stored["form"])
            found = {p.stem: our_record(p, "step") for p in self._root.glob("runs/*.json")}
        names = sorted(filter(found.get, found), key=lambda name: -found[name]["started"])
        return {name: upgraded("run", self._record(name), found[name]) for name in names}

    def run(self, name: Any) -> Run:
        if not (run := self.runs().get(str(name))):
            raise InputError("That run is not here: it may have been deleted.")
        return run

    def path(self, run: Run, key: str = "out") -> Path:
        if self._root.resolve() not in (path := self._root / run[key]).resolve().parents:
            raise InputError(f"A run's record is damaged: {run[key]} is outside the work folder.")
        return path

    def shown(self, run: Run) -> Path | None:
        """The run's report or picture, if it has made one."""
        path = self.path(run, "shown") if run["shown"] else None
        return path if path and path.is_file() else None

    def _model(self, run: Run) -> list[str]:
        """The options that open the model which a run made, or else the one that it was given."""
        if (self.path(run) / "bundle.json").is_file():
            return [f"--model={self.path(run)}"]
        return [f"--model={self.path(run, 'bundle')}"] if run.get("bundle") else run["model"]

    def start(self, step: str, sent: Mapping[str, Any]) -> None:
        """With a `source`, that run gives the model and the images. A fit goes on in its folder."""
        with self._lock:
            if running := next(filter(_alive, self.runs().values()), None):
                raise InputError(f"The {running['step']} is still running. Wait, or cancel it.")
            form, name = forms.cleaned(sent), f"{step}-{secrets.token_hex(4)}"
            if step == "check":
                name = step  # only the latest is kept
            options = forms.step_options(step, form)
            if sent.get("source") or step == "repair":
                source = self.run(sent.get("source"))
                run = {key: source[key] for key in ("title", "images")}
                run["model"] = self._model(source)
                if step == "repair":
                    options.append(f"--audit={self.path(source)}")
            else:
                source, run = {}, forms.inputs(form)
            run |= {"format": newest("run"), "step": step, "out": f"runs/{name}"}
            if step == source.get("step") == "fit":
                name, run["out"] = sent["source"], source["out"]
            run["shown"] = run["out"] + _SHOWN[step] if step in _SHOWN else None
            if step != "check":
                options.append(f"--out={self.path(run)}")
            self._store(form)
            self._launch(name, run, [step, *run["images"], *run["model"], *options])

    def _launch(self, name: str, run: Run, arguments: list[str]) -> None:
        (status := self._record(name, "status")).parent.mkdir(exist_ok=True)
        cancel = self._record(name, "cancel")
        for earlier in (status, cancel):
            earlier.unlink(missing_ok=True)
        with self._record(name, "log").open("wb") as log:
            line = [*_LAUNCHER, str(status), str(cancel), *arguments]
            process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        run |= {"pid": process.pid, "started": psutil.Process(process.pid).create_time()}
        run |= {"log": f"runs/{name}.log", "command": shell_line("xaidiff", *arguments)}
        write_json(self._record(name), run)
        threading.Thread(target=process.wait, daemon=True).start()

    def cancel(self) -> None:
        """Ask the running step to stop, so that a fit saves first. A second call ends it."""
        for name, run in self.runs().items():
            process, request = _alive(run), self._record(name, "cancel")
            if process and request.exists():
                with contextlib.suppress(psutil.Error):
                    process.terminate()
            elif process:
                request.touch()

    def delete(self, name: Any) -> None:
        with self._lock:
            run = self.run(name)
            if any(map(_alive, self.runs().values())):
                raise InputError("A step is still running, and may need it. Wait, or cancel that.")
            shutil.rmtree(self.path(run), ignore_errors=True)
            records = [self._record(name, suffix) for suffix in ("status", "cancel", "json")]
            for file in filter(None, [self.shown(run), self.path(run, "log"), *records]):
                file.unlink(missing_ok=True)

    def _described(self, name: str, run: Run) -> dict[str, Any]:
        def text(path: Path) -> str:
            return path.read_bytes().decode(errors="replace") if os.path.isfile(path) else ""

        is_alive, out = _alive(run), self.path(run)
        code = text(self._record(name, "status")) or str(run.get("code"))
        ended = {"0": "done", "1": "failed", "2": "failed"}.get(code, "stopped")
        # Of the lines of progress, only a last one is of interest.
        log = re.sub(r".* left\n(?=\s*\S)", "", text(self.path(run, "log")).replace("\r", ""))
        reasons = our_record(out / REASONS, "reasons").get("reasons", [])
        return {
            "name": name,
            "step": run["step"],
            "title": f"{run['title']}, {datetime.fromtimestamp(run['started']):%d %b %H:%M}",
            "state": "running" if is_alive else ended,
            "command": run["command"],
            "log": forms.with_fields(log.strip())[-_LOG_LENGTH:],
            "shown": stamp(self.shown(run)),
            "fitted": stamp(out / EDITOR),
            "reasons": [{key: each[key] for key in ("number", "words")} for each in reasons],
        }

    def state(self) -> dict[str, Any]:
        runs = [self._described(name, run) for name, run in self.runs().items()]
        return {"form": self.form, "runs": runs}
