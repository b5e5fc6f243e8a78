"""The HTTP routes of the *workshop*: the web page's "Your model" tab.

In the tab, the person who started the server picks a classifier file and a folder of images, and
runs xaidiff commands on them. The four commands on offer are called *steps*, and one execution of a
step is a *run*. `WorkFolder` starts the runs and keeps their output in a folder.

The step "check" looks for mistakes in the classifier's settings, "audit" finds what the classifier
relies on, and "repair" fine-tunes a copy to ignore some of that. The step "fit" trains a network
that edits an image until the classifier gives it a *target* label. It saves that network with the
classifier in a folder, called a *bundle*. `trial.py` can then edit single images with that network,
which explains the classifier's answers.

These routes read any file on the server, and a model file can run code. So they have two guards:

- `page.py` adds them only if `is_private` says that no other machine can reach the server.
- Each request must carry a random token, which is printed in the terminal. That keeps out this
  machine's other users, and other web pages in the same browser.
"""

import io
import ipaddress
import json
import os
import secrets
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from xaidiff.app import on_zero_gpu
from xaidiff.app.assets import PAGE_FOLDER
from xaidiff.app.jobs import error_message
from xaidiff.app.workshop import trial
from xaidiff.app.workshop.form import FIELDS
from xaidiff.app.workshop.work_folder import STEPS, WorkFolder
from xaidiff.data.listing import is_image
from xaidiff.errors import InputError
from xaidiff.viz.html import render

_URL_PREFIX = "/your-model"
# The URLs hold the token, so a browser must neither cache them nor pass them to another site.
_PRIVACY_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
# The most folders, and the most files, that the file picker lists.
_MAX_LISTED = 500

# What the browser sent: a POST's JSON body, or a GET's query. Its "run" is the name of a run.
Parameters = dict[str, Any]


def is_private(host: str | None) -> bool:
    """Return whether only this machine can reach a server that listens on `host`.

    Args:
        host: A host name or an IP address. None stands for Gradio's default.
    """
    has_public_link = os.environ.get("GRADIO_SHARE", "").lower() == "true"
    # A Space is a web app that Hugging Face hosts, and ZeroGPU is its service of shared GPUs.
    is_hosted_by_hugging_face = os.environ.get("SPACE_ID") or on_zero_gpu()
    if has_public_link or is_hosted_by_hugging_face:
        return False
    host = host or os.environ.get("GRADIO_SERVER_NAME") or "127.0.0.1"
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Workshop:
    """The tab's server side.

    Attributes:
        token: The secret that every request must carry in its query.
    """

    def __init__(self, folder: Path) -> None:
        """The runs are kept in `folder`, which is created when the first one starts."""
        self.token = secrets.token_urlsafe(24)
        self._work = WorkFolder(folder)

    def routes(self) -> list[Route]:
        """Return the routes to add to the server. `workshop.js` calls them."""
        html = render(
            "workshop",
            fields=FIELDS,
            css=(PAGE_FOLDER / "workshop.css").read_text("utf-8"),
            js=(PAGE_FOLDER / "workshop.js").read_text("utf-8"),
        )
        return [
            self._route("", "GET", lambda _: HTMLResponse(html)),
            # The tab's form as it was last filled in, and the status of each run.
            self._route("/state", "GET", lambda _: self._work.state()),
            # A run's report, or its preview picture.
            self._route("/file", "GET", self._send_report),
            self._route("/download", "GET", lambda sent: _zip_response(self._output_folder(sent))),
            self._route("/paths", "POST", lambda sent: _list_folder(str(sent.get("typed", "")))),
            self._route("/start", "POST", self._start_run),
            self._route("/cancel", "POST", lambda _: self._work.cancel()),
            self._route("/delete", "POST", lambda sent: self._work.delete(sent.get("run"))),
            self._route("/pictures", "POST", self._list_pictures),
            self._route("/explain", "POST", self._explain_picture),
        ]

    def _route(self, path: str, method: str, handler: Callable[[Parameters], Any]) -> Route:
        """Return a route that checks the token, and then runs `handler` on a thread.

        The handler returns a `Response`, or a value to send as JSON.
        """

        async def endpoint(request: Request) -> Response:
            token = request.query_params.get("token", "")
            if not secrets.compare_digest(token.encode(), self.token.encode()):
                refusal = "Open the address that 'xaidiff app' printed: it holds the token."
                return _json_response({"error": refusal}, status=403)
            try:
                sent = await request.json() if method == "POST" else request.query_params
                answer = await run_in_threadpool(handler, dict(sent))
                response = answer if isinstance(answer, Response) else _json_response(answer)
            except Exception as error:
                response = _json_response({"error": error_message(error)}, status=400)
            response.headers.update(_PRIVACY_HEADERS)
            return response

        return Route(_URL_PREFIX + path, endpoint, methods=[method])

    def _start_run(self, sent: Parameters) -> dict[str, Any]:
        step = str(sent.get("step"))
        if step not in STEPS:
            raise InputError(f"step must be one of {', '.join(STEPS)}.")
        self._work.start(step, sent)
        return self._work.state()

    def _send_report(self, sent: Parameters) -> Response:
        run = self._work.run(sent.get("run"))
        path = self._work.report_path(run)
        if path is None:
            raise InputError("That has not been made yet.")
        return FileResponse(path)

    def _list_pictures(self, sent: Parameters) -> dict[str, Any]:
        return trial.list_pictures(
            bundle_folder=self._output_folder(sent),
            image_folder=self._image_folder(sent),
            start=int(sent.get("start", 0)),
        )

    def _explain_picture(self, sent: Parameters) -> dict[str, str]:
        return trial.explain_picture(
            bundle_folder=self._output_folder(sent),
            photo=self._image_folder(sent) / str(sent.get("name")),
            target=str(sent.get("target")),
            # λ, from 0 (stay close to the photo) to 1 (convince the classifier).
            lam=sent.get("lam"),
        )

    def _output_folder(self, sent: Parameters) -> Path:
        run = self._work.run(sent.get("run"))
        return self._work.path(run)

    def _image_folder(self, sent: Parameters) -> Path:
        run = self._work.run(sent.get("run"))
        # A run's "images" are command-line arguments, and the first is the folder of images.
        return Path(run["images"][0])


def _list_folder(typed_path: str) -> dict[str, Any]:
    """List the nearest existing folder at or above a path, for the tab's file picker.

    Images are left out, since the user picks only their folder.
    """
    path = Path(typed_path.strip("\"'")).expanduser().absolute()
    folder = next(parent for parent in (path, *path.parents) if os.path.isdir(parent)).resolve()
    # `os.walk` yields nothing for a folder that may not be read.
    _, subfolders, files = next(os.walk(folder), ("", [], []))
    return {
        "folder": str(folder),
        "folders": _first_visible(subfolders),
        "files": _first_visible(name for name in files if not is_image(name)),
    }


def _first_visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))[:_MAX_LISTED]


def _zip_response(folder: Path) -> Response:
    """Return a ZIP of the folder, without its hidden files."""
    if not folder.is_dir():
        raise InputError("There is nothing to download yet.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(folder.rglob("*")):
            relative = path.relative_to(folder.parent)
            is_hidden = any(part.startswith(".") for part in relative.parts)
            if path.is_file() and not is_hidden:
                # A name in a ZIP must be valid Unicode, but one on disk need not be.
                archive.write(path, os.fsencode(relative).decode(errors="replace"))
    return Response(buffer.getvalue(), media_type="application/zip")


def _json_response(content: Any, status: int = 200) -> Response:
    """Return JSON in pure ASCII, which can also carry a file name that is not valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
