"""The tab's routes. They read the server's files and load code, so each needs the token."""

import io
import ipaddress
import json
import os
import secrets
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from xaidiff.app import on_zero_gpu
from xaidiff.app.assets import STATIC
from xaidiff.app.jobs import explain_error
from xaidiff.app.workshop import trying
from xaidiff.app.workshop.form import FIELDS
from xaidiff.app.workshop.steps import STEPS, Work
from xaidiff.data.listing import is_image
from xaidiff.errors import InputError
from xaidiff.viz.html import render

PATH = "/your-model"
_LISTED = 500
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


def _listing(typed: str) -> Sent:
    """For the file picker: the nearest folder to a path, and what it holds."""
    path = Path(typed.strip("\"'")).expanduser().absolute()
    folder = next(each for each in (path, *path.parents) if os.path.isdir(each)).resolve()
    _, folders, files = next(os.walk(folder), ("", [], []))
    listed = {"folders": folders, "files": [name for name in files if not is_image(name)]}
    return {"folder": str(folder)} | {
        kind: sorted(name for name in names if not name.startswith("."))[:_LISTED]
        for kind, names in listed.items()
    }


def _archive(folder: Path) -> Response:
    if not folder.is_dir():
        raise InputError("There is nothing to download yet.")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder.parent)
            if path.is_file() and not any(part.startswith(".") for part in inside.parts):
                archive.write(path, os.fsencode(inside).decode(errors="replace"))
    return Response(buffer.getvalue(), media_type="application/zip")


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")


class Workshop:
    def __init__(self, folder: Path) -> None:
        self.token, self._work = secrets.token_urlsafe(24), Work(folder)

    def _start(self, sent: Sent) -> Sent:
        if (step := str(sent.get("step"))) not in STEPS:
            raise InputError(f"step must be one of {', '.join(STEPS)}.")
        self._work.start(step, sent)
        return self._work.state()

    def _out(self, sent: Sent) -> Path:
        return self._work.path(self._work.run(sent.get("run")))

    def _images(self, sent: Sent) -> Path:
        return Path(self._work.run(sent.get("run"))["images"][0])

    def _file(self, sent: Sent) -> Response:
        if not (path := self._work.shown(self._work.run(sent.get("run")))):
            raise InputError("That has not been made yet.")
        return FileResponse(path)

    def _pictures(self, sent: Sent) -> Sent:
        return trying.pictures(self._out(sent), self._images(sent), int(sent.get("start", 0)))

    def _explain(self, sent: Sent) -> Sent:
        photo = self._images(sent) / str(sent.get("name"))
        return trying.explained(self._out(sent), photo, str(sent.get("target")), sent.get("lam"))

    def _route(self, path: str, method: str, answer: Callable[[Sent], Any]) -> Route:
        async def endpoint(request: Request) -> Response:
            token = request.query_params.get("token", "")
            if not secrets.compare_digest(token.encode(), self.token.encode()):
                refusal = "Open the address that 'xaidiff app' printed: it holds the token."
                return _json({"error": refusal}, 403)
            try:
                sent = dict(await request.json() if method == "POST" else request.query_params)
                made = await run_in_threadpool(answer, sent)
                response = made if isinstance(made, Response) else _json(made)
            except Exception as error:
                response = _json({"error": explain_error(error)}, 400)
            response.headers.update(_PRIVATE)
            return response

        return Route(PATH + path, endpoint, methods=[method])

    def routes(self) -> list[Route]:
        work = self._work
        texts = {kind: (STATIC / f"workshop.{kind}").read_text("utf-8") for kind in ("css", "js")}
        page = render("workshop", fields=FIELDS, **texts)

        return [
            self._route("", "GET", lambda _: HTMLResponse(page)),
            self._route("/state", "GET", lambda _: work.state()),
            self._route("/file", "GET", self._file),
            self._route("/download", "GET", lambda sent: _archive(self._out(sent))),
            self._route("/paths", "POST", lambda sent: _listing(str(sent.get("typed", "")))),
            self._route("/start", "POST", self._start),
            self._route("/cancel", "POST", lambda _: work.cancel()),
            self._route("/delete", "POST", lambda sent: work.delete(sent.get("run"))),
            self._route("/pictures", "POST", self._pictures),
            self._route("/explain", "POST", self._explain),
        ]
