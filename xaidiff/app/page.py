"""The Gradio server behind `xaidiff app`, which serves the web page that explains a classifier.

The page is our own HTML and JavaScript inside a single `gr.HTML` component, and it keeps its state
in the browser. Gradio only takes the uploads, queues the work and carries the calls. The routes are
thin wrappers around `Actions`, the class that does the work, and come in four groups:

- The page's own calls. Each gets the page's whole state (the chosen model, photo and settings) as
  `sent`, which `Request.read` checks.
- `/explain`, a documented API for other programs. It returns one explanation: the original image, a
  counterfactual (a realistic edit that gets the *target*, which is the label that the caller asks
  for), an affirmative (an edit of the counterfactual that gets the original label again), an
  adversarial example, and their metrics. `MAIN_KINDS` names these four images.
- `/mirror/...`, the model files for the *mirror*: a live camera view that runs in the browser.
- The *workshop*: the "Your model" tab, which runs commands on the user's own files.

A *model*, or `Explainer`, is a classifier with the generative networks that edit images for it. Its
`bundle` holds the networks. `lam` is λ, which runs from 0 (stay close to the photo) to 1 (convince
the classifier). A *Space* is a web app that Hugging Face hosts, and *ZeroGPU* is its service of
shared GPUs.
"""

import html
import os
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr
import torch
from starlette.responses import FileResponse
from starlette.routing import BaseRoute, Route

from xaidiff.app import on_zero_gpu
from xaidiff.app.actions import Actions
from xaidiff.app.assets import global_variable_script, page_css, page_html, page_javascript
from xaidiff.app.catalogue import build_catalogue
from xaidiff.app.jobs import error_message
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.app.typed_labels import TypedLabels
from xaidiff.app.uploads import UPLOAD_LIFETIME_MINUTES
from xaidiff.app.workshop.routes import Workshop, is_private
from xaidiff.errors import InputError, first_line
from xaidiff.explainer import Explainer
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import MAIN_KINDS
from xaidiff.viz.result_folder import result_record
from xaidiff.web.files import read_cached_export


@dataclass(frozen=True)
class ServerConfig:
    """The limits that Gradio enforces."""

    # Explanations that may wait in the queue. Further visitors are told that the server is busy.
    queue_size: int = 16
    # Explanations that may be under way at once. They take turns on one thread.
    max_running: int = 8
    # Explanations that may be under way at once on ZeroGPU, where each has its own process.
    max_running_on_zero_gpu: int = 2
    # How often Gradio looks for expired uploads to delete, in seconds.
    clean_up_interval: int = 60
    # Browser sessions that Gradio remembers.
    max_sessions: int = 500


SERVER = ServerConfig()

# Gradio runs this once the HTML is in place. `serve` defines both globals in the page's head.
_START_SCRIPT = "xdImport('app.js').then(({ start }) => start(xdCatalogue));"


def serve(
    explainers: Sequence[Explainer],
    host: str | None = None,
    port: int | None = None,
    browser: bool = False,
    block: bool = True,
    workshop: Workshop | None = None,
    typed_labels: TypedLabels | None = None,
) -> gr.Blocks:
    """Start the server, and return Gradio's app.

    Args:
        explainers: The models to offer. The page opens with the first.
        host: Where to listen. By default localhost, or where GRADIO_SERVER_NAME says on a Space.
        port: By default, the first free one from 7860.
        browser: Whether to open the page in a browser.
        block: Whether to return only when the server stops.
        workshop: The "Your model" tab. It is left out if other machines could reach the server.
        typed_labels: What serves "Type your own labels". Without it, such requests are refused.

    Raises:
        InputError: If the server cannot listen there.
    """
    if not is_private(host):
        workshop = None
    # A Space sees all cores of its host machine, but may use only as many as this variable says.
    if cores := os.environ.get("CPU_CORES"):
        torch.set_num_threads(max(1, int(float(cores))))

    models = OfferedModels(explainers, typed_labels)
    page = build_page(Actions(models))

    # The mirror needs models that are exported for the browser. It is offered only for models that
    # ship with xaidiff, and only if the command `xaidiff site` has left their export in the cache.
    browser_models = None
    routes: list[BaseRoute] = []
    if export := read_cached_export([explainer.bundle for explainer in explainers]):
        browser_models, files = export
        routes += [_file_route(f"/mirror/{name}", path) for name, path in files.items()]
    if workshop:
        routes += workshop.routes()

    # The catalogue is the data that the page starts with. Its "site" describes the models that can
    # run in the browser.
    catalogue = build_catalogue(models) | {"workshop": bool(workshop), "site": browser_models}
    script = global_variable_script("xdCatalogue", catalogue) + page_javascript()
    # Gradio's default fonts would be fetched from Google.
    theme = gr.themes.Default(
        primary_hue="blue", font=("system-ui", "sans-serif"), font_mono=("monospace",)
    )
    try:
        page.launch(
            server_name=host,
            server_port=port,
            prevent_thread_lock=True,
            app_kwargs={"routes": routes},
            share=False,
            quiet=bool(workshop),  # Gradio would print a URL without the workshop's secret token
            theme=theme,
            head=f"<style>{page_css()}</style><script>{script}</script>",
            max_file_size=IMAGE_LIMITS.max_megabytes * 10**6,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            state_session_capacity=SERVER.max_sessions,
        )
    except OSError as error:
        raise InputError(f"Cannot start the app: {first_line(error)}") from error

    url = str(page.local_url)
    if workshop:
        url += f"?token={workshop.token}"
        print(f"* Open {url} (for you alone: it has the “Your model” tab)", flush=True)
    if browser:
        webbrowser.open(url)
    if block:
        page.block_thread()
    return page


def build_page(actions: Actions) -> gr.Blocks:
    """Return the Gradio app, with the page's own calls and the `/explain` API."""
    with gr.Blocks(
        title="xaidiff",
        analytics_enabled=False,
        delete_cache=(
            SERVER.clean_up_interval,
            60 * UPLOAD_LIFETIME_MINUTES,
        ),  # how often, and at what age
    ) as page:
        gr.HTML(page_html(), js_on_load=_START_SCRIPT, apply_default_css=False, padding=False)
        _add_page_calls(actions)
        _add_public_api(actions)
    return page.queue(max_size=SERVER.queue_size, api_open=False)


def _file_route(url_path: str, file: Path) -> Route:
    return Route(url_path, lambda _request: FileResponse(file))


def _explanation_limit() -> dict[str, Any]:
    """Return the options that put a route under the shared limit on running explanations."""
    limit = SERVER.max_running_on_zero_gpu if on_zero_gpu() else SERVER.max_running
    return {"concurrency_id": "sampling", "concurrency_limit": limit}


def _respond(action: Callable[[Request], dict], sent: dict) -> dict:
    """Run an action on what the browser sent.

    An error is returned as data, so that the page can tell it from a lost connection.
    """
    try:
        return action(Request.read(sent))
    except Exception as error:
        return {"error": error_message(error)}


def _add_page_calls(actions: Actions) -> None:
    """Add the routes that the page's `server.js` calls. Gradio names each after its function."""

    # Classifies a photo.
    def look(sent: dict) -> dict:
        return _respond(actions.look, sent)

    # Looks up an explanation of a sample photo that was computed in advance, by the slow algorithm
    # of Vaeth et al. (2024), "Generative Example-Based Explanations".
    def paper_result(sent: dict) -> dict:
        return _respond(actions.paper_result, sent)

    # Gives the ranges of the sliders with which a visitor edits a face (the *playground*).
    def limits(sent: dict) -> dict:
        return _respond(actions.playground.limits, sent)

    # Draws the sliders' edits, and classifies them. `style` picks a variant of drawn things, such
    # as the frames of eyeglasses. `quick` skips the slowest steps of drawing.
    def draw(sent: dict, edits: list, style: int, quick: bool) -> dict:
        return _respond(lambda request: actions.playground.draw(request, edits, style, quick), sent)

    # Makes a file from the earlier explanation whose id is `token`, which `stream` sent in its
    # first message. `kind` is the type of file, such as "figure" or "archive".
    def download(sent: dict, token: str, kind: str) -> dict:
        return _respond(lambda request: actions.download(request, str(token), kind), sent)

    # Says how large a download typed labels need.
    def labels_status() -> dict:
        return _respond(lambda _: actions.models.require_typed_labels().status(), {})

    # Makes the model for some typed labels, and reports the progress of its download.
    def prepare_labels(sent: dict) -> dict:
        typed_labels = actions.models.require_typed_labels
        return _respond(lambda request: typed_labels().prepare(request.model), sent)

    # Streams an explanation. Gradio takes the return annotation as the type of one message.
    # For a slow classifier, the page asks for one "part" at a time, to add to those of its "token".
    def stream(sent: dict) -> dict:  # type: ignore[misc]
        try:
            request = Request.read(sent)
            part, token = str(sent.get("part", "")), str(sent.get("token", ""))
            with closing(actions.explain(request, part, token)) as messages:
                yield from messages
        except Exception as error:
            yield {"error": error_message(error), "done": True}

    # The quick calls bypass the queue. Its size limit counts every call, so waiting explanations
    # would otherwise block them.
    for quick_call in (look, paper_result, limits, draw, download, labels_status, prepare_labels):
        gr.api(quick_call, queue=False, api_visibility="undocumented")
    gr.api(stream, api_visibility="undocumented", **_explanation_limit())


def _add_public_api(actions: Actions) -> None:
    """Add `/explain`. Hidden components give it typed inputs and outputs in Gradio's API docs."""

    def explain(
        image: str | None, target: str, lam: float, seed: int, method: str, model: str
    ) -> list[Any]:
        """Explain an image. `target` is "eyeglasses=yes" or a class, or several, one a line."""
        request = Request(
            model=model,
            photo=image or "",
            target=tuple((target or "").splitlines()),
            lam=lam,
            seed=seed,
            method=method,
        )
        try:
            result = actions.explain_once(request)
        except InputError as error:
            message = html.escape(str(error), quote=False)  # Gradio shows it as HTML
            raise gr.Error(message, print_exception=False) from error
        images = [getattr(result, kind).image for kind in MAIN_KINDS]
        return [result_record(result), *images]

    with gr.Column(visible=False):
        inputs = [
            gr.File(label="image"),
            gr.Textbox(label="target"),
            gr.Number(DEFAULT_LAM, label="lam"),
            gr.Number(0, label="seed"),
            # The editing algorithm. "fast" picks one that suits the model and the photo.
            gr.Textbox("fast", label="method"),
            gr.Textbox(actions.models.default_name, label="model"),
        ]
        image_outputs = [gr.Image(label=kind, format="png") for kind in MAIN_KINDS]
        outputs = [gr.JSON(label="result"), *image_outputs]
        gr.Button().click(explain, inputs, outputs, api_name="explain", **_explanation_limit())
