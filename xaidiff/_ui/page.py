"""Joining the page's components to its actions, and serving it."""

import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError, first_line
from xaidiff._images.loading import MAX_MEGABYTES
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._render.folder import result_record
from xaidiff._results import MAIN_KINDS
from xaidiff._ui.actions import Actions, Choices, Picture, drawn
from xaidiff._ui.layout import Layout, comparison_properties, target_properties
from xaidiff._ui.registry import Registry
from xaidiff._ui.uploads import KEPT_MINUTES

QUEUE_SIZE = 16
_STATIC = Path(__file__).with_name("static")
_QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
_HEAVY: dict[str, Any] = {"concurrency_id": "sampling", "concurrency_limit": 1}
# Outside the queue, whose limit counts every event: waiting explanations must not block these.
_LIGHT: dict[str, Any] = {"queue": False, **_QUIET}


@contextmanager
def _told_to_visitor() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        # Gradio shows this message as HTML.
        message = html.escape(str(error), quote=False)
        raise gr.Error(message, print_exception=False) from error


def _restart(ui: Layout, actions: Actions, triggers: Sequence[Callable[..., Any]], js: str) -> Any:
    """Empty the board at once, and tell the server to stop this visitor's running work."""

    def interrupt(ticket: float, request: gr.Request) -> Any:
        actions.tickets.note(request.session_hash, ticket or 0)
        return gr.update(value=None, visible=False)

    return gr.on(
        triggers,
        interrupt,
        ui.ticket,
        ui.preview,
        js=f"() => {js}",
        trigger_mode="multiple",
        **_LIGHT,
    )


def _wire_picture(ui: Layout, actions: Actions) -> None:
    def look(model: str, photo: str | None, align: bool, face: int | None = None) -> list[Any]:
        prediction = actions.look(Picture(model, photo, align, face))
        boxes, listed = target_properties(actions.registry.entry(model), prediction)
        numbers = list(range(1, prediction.faces + 1))
        faces = gr.update(choices=numbers, value=face, visible=prediction.faces > 1)
        return [prediction.html, gr.update(**boxes), gr.update(**listed), faces]

    def switch(model: str) -> list[Any]:
        entry = actions.registry.entry(model)
        return [
            str(entry.examples[0]) if entry.examples else None,
            entry.examples_html,
            gr.update(visible=entry.engine.bundle.framing == "digit"),
            gr.update(**comparison_properties(entry)),
        ]

    def pick(model: str, event: gr.EventData) -> Any:
        return dict(enumerate(map(str, actions.registry.entry(model).examples))).get(event.example)

    def draw(url: str) -> Any:
        with _told_to_visitor():
            return drawn(url)

    latest = {"trigger_mode": "always_last", **_LIGHT}
    picture, seen = [ui.model, ui.photo, ui.align], [ui.seen, ui.boxes, ui.listed, ui.face]
    changes = [ui.photo.change, ui.align.input, ui.model.input]
    _restart(ui, actions, [*changes, ui.face.input], "xdBoard.clear()")
    switched = ui.model.input(
        switch, ui.model, [ui.photo, ui.examples, ui.drawing, ui.compare], **latest
    )
    switched.then(look, picture, seen, **latest)  # two models may share their first example
    gr.on([ui.photo.change, ui.align.input], look, picture, seen, **latest)
    ui.face.input(look, [*picture, ui.face], seen, **latest)
    ui.examples.select(pick, ui.model, ui.photo, **latest)
    ui.pad.input(draw, ui.payload, ui.photo, js="() => xdPainters.digit.picture()", **latest)


def _wire_explanation(ui: Layout, actions: Actions) -> None:
    picture = [ui.model, ui.photo, ui.align, ui.face]
    settings = [
        ui.lam,
        ui.seed,
        ui.method,
        ui.distance,
        ui.careful,
        ui.hold,
        ui.ablations,
        ui.compare,
    ]

    def stream(
        request: gr.Request,
        ticket: float,
        painted: str,
        locked: bool,
        boxes: Any,
        listed: Any,
        *rest: Any,
    ) -> Iterator[dict[str, Any]]:
        target = [*(boxes or []), *([listed] if isinstance(listed, str) else listed or [])]
        choices = replace(Choices(target, *rest[len(picture) :]), painted=painted, locked=locked)
        chosen = Picture(*rest[: len(picture)])
        yield from actions.explain(request.session_hash, ticket or 0, chosen, choices)

    def preview(request: gr.Request, ticket: float, edit: str, *chosen: Any) -> Any:
        with _told_to_visitor():
            before, after, lam = actions.preview(Picture(*chosen), edit)
        if actions.tickets.is_stale(request.session_hash, ticket or 0):
            return gr.skip()
        label = f"Preview at λ = {lam:g}. The metrics do not describe this picture."
        return gr.update(value=(before, after), label=label, visible=True)

    _restart(ui, actions, [ui.explain.click], "xdBoard.start()").then(
        stream,
        [ui.ticket, ui.payload, ui.locked, ui.boxes, ui.listed, *picture, *settings],
        ui.channel,
        js='(_, __, ...rest) => [xdBoard.ticket(), xdPainters.region?.picture() ?? "", ...rest]',
        trigger_mode="multiple",
        **_HEAVY | _QUIET,
    ).failure(None, js="() => xdBoard.failed()", **_QUIET)
    ui.lam.change(None, ui.lam, js="(lam) => { xdBoard.slide(lam); }", **_QUIET)
    ui.lay_back.click(
        preview,
        [ui.ticket, ui.payload, *picture],
        ui.preview,
        js="(_, __, ...rest) => [xdBoard.ticket(), xdBoard.edit(), ...rest]",
        **_LIGHT,
    )


def _add_api(actions: Actions) -> None:
    def explain(
        image: str | None, target: str, lam: float, seed: int, method: str, model: str
    ) -> list[Any]:
        """Explain an image. `target` is "eyeglasses=yes" or a class, or several, one a line."""
        with _told_to_visitor():
            choices = Choices((target or "").splitlines(), lam, seed, method)
            result = actions.explain_once(Picture(model, image), choices)
        return [result_record(result), *(getattr(result, kind).image for kind in MAIN_KINDS)]

    with gr.Column(visible=False):
        inputs = [
            gr.File(label="image"),
            gr.Textbox(label="target"),
            gr.Number(DEFAULT_LAM, label="lam"),
            gr.Number(0, label="seed"),
            gr.Textbox("fast", label="method"),
            gr.Textbox(actions.registry.first, label="model"),
        ]
        images = [gr.Image(label=kind, format="png") for kind in MAIN_KINDS]
        outputs = [gr.JSON(label="result"), *images]
        gr.Button().click(explain, inputs, outputs, api_name="explain", **_HEAVY)


def build_page(actions: Actions) -> gr.Blocks:
    def leave(request: gr.Request) -> None:
        actions.leave(request.session_hash)

    examples = actions.registry.entry(actions.registry.first).examples
    prediction = actions.look(
        Picture(actions.registry.first, str(examples[0]) if examples else None)
    )
    with gr.Blocks(
        title="xaidiff", analytics_enabled=False, delete_cache=(60, 60 * KEPT_MINUTES)
    ) as page:
        ui = Layout(actions.registry, prediction)
        _wire_picture(ui, actions)
        _wire_explanation(ui, actions)
        _add_api(actions)
        page.unload(leave)
    return page.queue(max_size=QUEUE_SIZE, api_open=False)


def serve(
    engines: Sequence[Engine],
    host: str | None = None,
    port: int | None = None,
    browser: bool = False,
    block: bool = True,
) -> gr.Blocks:
    """Without a host it listens on localhost, or where a Space's GRADIO_SERVER_NAME says."""
    if cores := os.environ.get("CPU_CORES"):  # a Space sees all of its host's cores
        torch.set_num_threads(max(1, int(float(cores))))
    page = build_page(Actions(Registry(engines)))
    scripts = "\n".join(path.read_text("utf-8") for path in sorted(_STATIC.glob("*.js")))
    fonts = ("system-ui", "sans-serif")  # Gradio's defaults are fetched from Google
    try:
        page.launch(
            server_name=host,
            server_port=port,
            inbrowser=browser,
            prevent_thread_lock=not block,
            share=False,
            theme=gr.themes.Default(primary_hue="blue", font=fonts, font_mono=("monospace",)),
            css_paths=_STATIC / "page.css",
            head=f"<script>{scripts}</script>",
            max_file_size=MAX_MEGABYTES * 10**6,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            state_session_capacity=500,
        )
    except OSError as error:
        raise InputError(f"Cannot start the app: {first_line(error)}") from error
    return page
