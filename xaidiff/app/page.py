"""Serving the page. Gradio takes the uploads, queues the work and carries the API.

The page keeps its request in the browser (`static/modules/session.js`), and calls these routes.
"""

import html
import os
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import gradio as gr
import torch
from starlette.responses import FileResponse
from starlette.routing import Route

from xaidiff.app import on_zero_gpu
from xaidiff.app.actions import Actions
from xaidiff.app.assets import as_script, markup, scripts, styles
from xaidiff.app.catalogue import catalogue
from xaidiff.app.jobs import explain_error
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.app.uploads import KEPT_MINUTES
from xaidiff.app.workshop.routes import Workshop, is_private
from xaidiff.errors import InputError, first_line
from xaidiff.explainer import Explainer
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import MAIN_KINDS
from xaidiff.viz.result_folder import result_record
from xaidiff.web.files import cached_offer

QUEUE_SIZE = 16
# The jobs take turns on one thread. On ZeroGPU each has a process of its own.
_HEAVY: dict[str, Any] = {
    "concurrency_id": "sampling",
    "concurrency_limit": 2 if on_zero_gpu() else 8,
}
_OWN: dict[str, Any] = {"api_visibility": "undocumented"}


@contextmanager
def _told_to_visitor() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        # Gradio shows this message as HTML.
        message = html.escape(str(error), quote=False)
        raise gr.Error(message, print_exception=False) from error


def _answer(action: Callable[[Request], dict], sent: dict) -> dict:
    """Errors are answers too, so that the page can tell them from a lost connection."""
    try:
        return action(Request.read(sent))
    except Exception as error:
        return {"error": explain_error(error)}


def _add_routes(actions: Actions) -> None:
    def look(sent: dict) -> dict:
        return _answer(actions.look, sent)

    def paper_result(sent: dict) -> dict:
        return _answer(actions.paper_result, sent)

    def limits(sent: dict) -> dict:
        return _answer(actions.playground.limits, sent)

    def draw(sent: dict, edits: list, style: int, quick: bool) -> dict:
        return _answer(lambda asked: actions.playground.draw(asked, edits, style, quick), sent)

    def download(sent: dict, token: str, kind: str) -> dict:
        return _answer(lambda request: actions.download(request, str(token), kind), sent)

    def stream(sent: dict) -> dict:  # type: ignore[misc]  # Gradio reads the type of one message
        try:
            with closing(actions.explain(Request.read(sent))) as messages:
                yield from messages
        except Exception as error:
            yield {"error": explain_error(error), "done": True}

    # Outside the queue, whose limit counts every event: waiting explanations must not block these.
    for light in (look, paper_result, limits, draw, download):
        gr.api(light, queue=False, **_OWN)
    gr.api(stream, **_HEAVY, **_OWN)


def _add_api(actions: Actions, default: str) -> None:
    def explain(
        image: str | None, target: str, lam: float, seed: int, method: str, model: str
    ) -> list[Any]:
        """Explain an image. `target` is "eyeglasses=yes" or a class, or several, one a line."""
        with _told_to_visitor():
            lines = tuple((target or "").splitlines())
            asked = Request(
                model, photo=image or "", target=lines, lam=lam, seed=seed, method=method
            )
            result = actions.explain_once(asked)
        return [result_record(result), *(getattr(result, kind).image for kind in MAIN_KINDS)]

    with gr.Column(visible=False):
        inputs = [
            gr.File(label="image"),
            gr.Textbox(label="target"),
            gr.Number(DEFAULT_LAM, label="lam"),
            gr.Number(0, label="seed"),
            gr.Textbox("fast", label="method"),
            gr.Textbox(default, label="model"),
        ]
        images = [gr.Image(label=kind, format="png") for kind in MAIN_KINDS]
        outputs = [gr.JSON(label="result"), *images]
        gr.Button().click(explain, inputs, outputs, api_name="explain", **_HEAVY)


def build_page(actions: Actions) -> gr.Blocks:
    with gr.Blocks(
        title="xaidiff", analytics_enabled=False, delete_cache=(60, 60 * KEPT_MINUTES)
    ) as page:
        start = "xdImport('app.js').then(({ start }) => start(xdCatalogue));"
        gr.HTML(markup(), js_on_load=start, apply_default_css=False, padding=False)
        _add_routes(actions)
        _add_api(actions, actions.registry.first)
    return page.queue(max_size=QUEUE_SIZE, api_open=False)


def serve(
    explainers: Sequence[Explainer],
    host: str | None = None,
    port: int | None = None,
    browser: bool = False,
    block: bool = True,
    workshop: Workshop | None = None,
) -> gr.Blocks:
    """Without a host it listens on localhost, or where a Space's GRADIO_SERVER_NAME says.

    The workshop is left out wherever others could reach it.
    """
    workshop = workshop if is_private(host) else None
    if cores := os.environ.get("CPU_CORES"):  # a Space sees all of its host's cores
        torch.set_num_threads(max(1, int(float(cores))))
    page = build_page(Actions(registry := OfferedModels(explainers)))
    site, files = cached_offer([explainer.bundle for explainer in explainers]) or (None, {})
    offered = catalogue(registry) | {"workshop": bool(workshop), "site": site}
    routes = [
        Route(f"/mirror/{name}", lambda _, path=path: FileResponse(path))
        for name, path in files.items()
    ]
    script = as_script("xdCatalogue", offered) + scripts()
    fonts = ("system-ui", "sans-serif")  # Gradio's defaults are fetched from Google
    try:
        page.launch(
            server_name=host,
            server_port=port,
            prevent_thread_lock=True,
            app_kwargs={"routes": routes + (workshop.routes() if workshop else [])},
            share=False,
            quiet=bool(workshop),  # Gradio would print an address without the token
            theme=gr.themes.Default(primary_hue="blue", font=fonts, font_mono=("monospace",)),
            head=f"<style>{styles()}</style><script>{script}</script>",
            max_file_size=IMAGE_LIMITS.max_megabytes * 10**6,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            state_session_capacity=500,
        )
    except OSError as error:
        raise InputError(f"Cannot start the app: {first_line(error)}") from error
    address = f"{page.local_url}?token={workshop.token}" if workshop else str(page.local_url)
    if workshop:
        print(f"* Open {address} (for you alone: it has the “Your model” tab)", flush=True)
    if browser:
        webbrowser.open(address)
    if block:
        page.block_thread()
    return page
