"""The tab's routes. They read the server's files and load code, so each needs the token."""

import io
import ipaddress
import itertools
import os
import secrets
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from xaidiff._errors import InputError
from xaidiff._render.html import render
from xaidiff._ui import on_zero_gpu
from xaidiff._ui.catalogue import STATIC
from xaidiff._ui.jobs import explain_error
from xaidiff._ui.workshop import trying
from xaidiff._ui.workshop.steps import STEPS, Work

PATH = "/your-model"
_SUGGESTIONS = 50
_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}

Sent = dict[str, Any]


def is_private(host: str | None) -> bool:
    """Whether only this machine's users can reach the app."""
    shared = os.environ.get("GRADIO_SHARE", "").lower() == "true"
    if shared or os.environ.get("SPACE_ID") or on_zero_gpu():
        return False
    host = host or os.environ.get("GRADIO_SERVER_NAME") or "127.0.0.1"
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _suggestions(typed: str) -> list[str]:
    """The paths that start like this."""
    parent, start = os.path.split(typed)
    try:
        entries = sorted(os.scandir(os.path.expanduser(parent) or "."), key=lambda e: e.name)
    except (OSError, ValueError):
        return []
    fitting = (e for e in entries if e.name.startswith(start) and not e.name.startswith("."))
    found = (os.path.join(parent, e.name) + os.sep * e.is_dir() for e in fitting)
    return list(itertools.islice(filter(str.isprintable, found), _SUGGESTIONS))


def _archive(folder: Path) -> Response:
    if not folder.is_dir():
        raise InputError("There is nothing to download yet.")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder.parent)
            if path.is_file() and not any(part.startswith(".") for part in inside.parts):
                archive.write(path, inside)
    return Response(buffer.getvalue(), media_type="application/zip")


def _choice(sent: Sent, key: str, choices: Any) -> str:
    if not isinstance(value := sent.get(key), str) or value not in choices:
        raise InputError(f"{key} must be one of {', '.join(choices)}.")
    return value


class Workshop:
    def __init__(self, folder: Path) -> None:
        self.token, self._work = secrets.token_urlsafe(24), Work(folder)

    def _start(self, sent: Sent) -> Sent:
        self._work.start(_choice(sent, "step", STEPS), sent)
        return self._work.state()

    def _file(self, sent: Sent) -> Response:
        files = self._work.files()
        if not (path := files[_choice(sent, "name", files)]).is_file():
            raise InputError("That has not been made yet.")
        return FileResponse(path)

    def _download(self, sent: Sent) -> Response:
        folders = {"bundle": self._work.bundle, "repaired": self._work.repaired}
        return _archive(folders[_choice(sent, "name", folders)])

    def _route(self, path: str, method: str, answer: Callable[[Sent], Any]) -> Route:
        async def endpoint(request: Request) -> Response:
            token = request.query_params.get("token", "")
            if not secrets.compare_digest(token.encode(), self.token.encode()):
                refusal = "Open the address that 'xaidiff app' printed: it holds the token."
                return JSONResponse({"error": refusal}, 403)
            try:
                sent = dict(await request.json() if method == "POST" else request.query_params)
                made = await run_in_threadpool(answer, sent)
                response = made if isinstance(made, Response) else JSONResponse(made)
            except Exception as error:
                response = JSONResponse({"error": explain_error(error)}, 400)
            response.headers.update(_PRIVATE)
            return response

        return Route(PATH + path, endpoint, methods=[method])

    def routes(self) -> list[Route]:
        work = self._work
        texts = {kind: (STATIC / f"workshop.{kind}").read_text("utf-8") for kind in ("css", "js")}

        def explain(sent: Sent) -> Sent:
            name, target = (str(sent.get(key)) for key in ("name", "target"))
            return trying.explained(work, name, target, sent.get("lam"))

        return [
            self._route("", "GET", lambda _: HTMLResponse(render("workshop", **texts))),
            self._route("/state", "GET", lambda _: work.state()),
            self._route("/paths", "GET", lambda sent: _suggestions(sent.get("typed", ""))),
            self._route("/pictures", "GET", lambda _: trying.pictures(work)),
            self._route("/file", "GET", self._file),
            self._route("/download", "GET", self._download),
            self._route("/start", "POST", self._start),
            self._route("/cancel", "POST", lambda _: work.cancel()),
            self._route("/explain", "POST", explain),
        ]
