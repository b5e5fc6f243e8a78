"""The guard of the *workshop*, the web page's "Your model" tab, and the routes behind it.

In the tab, the person who started the server picks a classifier and a folder of images, and runs
xaidiff commands on them. One execution of a command is a *run*, and `WorkFolder` keeps the runs.

The tab reads any file on the server, and a model file can run code. So it has two guards:

- `page.py` adds its routes only if `is_private` says that no other machine can reach the server.
- Each request must carry a random token, which is printed in the terminal. That keeps out this
  machine's other users, and other web pages in the same browser.

The tab is a Gradio app of its own, under /your-model/TOKEN/. So its config, its API, its queue and
its files all lie behind the one check in `Workshop._guard`. The token is in the path and not in a
cookie, which a browser would also send to any other server on this machine.

Gradio keeps the files of its components in one folder for all apps, and the unguarded main page
serves that folder. So no component of the tab may hold a file. A run's report and its download have
routes of their own here, and other pictures travel as data URLs.
"""

import functools
import io
import ipaddress
import os
import secrets
import zipfile
from pathlib import Path

import gradio as gr
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import Message, Receive, Scope, Send

from xaidiff.app import on_zero_gpu
from xaidiff.app.workshop.form import printable
from xaidiff.app.workshop.tab import CSS, SCRIPT, build_tab, build_theme
from xaidiff.app.workshop.wording import report_in_tab_words
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.errors import InputError
from xaidiff.viz.html import render

_URL_PREFIX = "/your-model"
# The URLs hold the token, so a browser must neither cache them nor pass them to another site.
_PRIVACY_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}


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
        token: The secret that every request must carry.
    """

    def __init__(self, folder: Path | None = None) -> None:
        """The runs are kept in `folder`, or else in the user's own work folder."""
        self.token = secrets.token_urlsafe(24)
        self._folder = folder

    def routes(self) -> list[BaseRoute]:
        """Return the routes to add to the server. The disk is not touched before this call."""
        self._work = WorkFolder(self._folder) if self._folder else WorkFolder.default()
        return [Route(_URL_PREFIX, self._enter), Mount(_URL_PREFIX + "/{token}", self._guard)]

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(), self.token.encode())

    def _enter(self, request: Request) -> Response:
        """Lead from the main page's link, /your-model?token=TOKEN, to the tab."""
        if not self._is_token(request.query_params.get("token", "")):
            return _refusal()
        return RedirectResponse(f"{_URL_PREFIX}/{self.token}/", headers=_PRIVACY_HEADERS)

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on to the tab's app, if its path has the token."""
        if not self._is_token(scope["path_params"]["token"]):
            await _refusal()(scope, receive, send)
            return

        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_PRIVACY_HEADERS)
            await send(message)

        await self._app(scope, receive, send_privately)

    @functools.cached_property
    def _app(self) -> Starlette:
        """The tab's app. It is built at the first visit, so that the server starts no later.

        It gets no start-up event, and so Gradio's queue never runs: the tab's events bypass it.
        """
        routes: list[BaseRoute] = [
            Route("/runs/{name}/report", self._send_report),
            Route("/runs/{name}/download", self._send_download),
        ]
        app = Starlette(routes=routes, exception_handlers={InputError: _not_found})
        return gr.mount_gradio_app(
            app,
            build_tab(self._work, main_page=f"/?token={self.token}"),
            path="",
            theme=build_theme(),
            css=CSS,
            js=SCRIPT,
            footer_links=[],
            max_file_size=1,  # byte. The tab takes no uploads.
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            ssr_mode=False,
        )

    def _send_report(self, request: Request) -> Response:
        """Send a run's report, or a fit's picture of its edits."""
        path = self._work.run(request.path_params["name"]).report()
        if path is None:
            raise InputError("That has not been made yet.")
        # No script in the file may run, since it could read the token from its own URL.
        headers = {"Content-Security-Policy": "sandbox"}
        if path.suffix != ".html":
            return FileResponse(path, headers=headers)
        return HTMLResponse(
            report_in_tab_words(path.read_text("utf-8", "replace")), headers=headers
        )

    def _send_download(self, request: Request) -> Response:
        """Send a ZIP of a run's output folder, without its hidden files."""
        folder = self._work.run(request.path_params["name"]).path()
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
        headers = {"Content-Disposition": f'attachment; filename="{folder.name}.zip"'}
        return Response(buffer.getvalue(), media_type="application/zip", headers=headers)


def _refusal() -> Response:
    """Return the page for a wrong token, which is most often that of an earlier start."""
    return HTMLResponse(render("old_address"), status_code=403, headers=_PRIVACY_HEADERS)


def _not_found(_request: Request, error: Exception) -> Response:
    return PlainTextResponse(printable(str(error)), status_code=404)
