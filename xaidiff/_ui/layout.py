"""The page's components and where they stand."""

from typing import Any

import gradio as gr

from xaidiff._methods.samplers import DEFAULT_LAM, SAMPLERS, find_sampler
from xaidiff._render.html import render
from xaidiff._results import MAIN_KINDS
from xaidiff._ui.actions import CAREFUL, Prediction
from xaidiff._ui.registry import Entry, Registry, title
from xaidiff._ui.uploads import KEPT_MINUTES

_MOST_CHECKBOXES = 6

_EXAMPLES_JS = """element.addEventListener("click", ({ target }) => {
  const index = target.closest("[data-example]")?.dataset.example;
  if (index !== undefined) trigger("select", { example: Number(index) });
});"""
_DIGIT_JS = """xdPainter("digit", element,
  { colour: "#000", brush: 0.09, onStroke: () => trigger("input") });"""
_REGION_JS = 'xdPainter("region", element, { colour: "#f0f", brush: 0.16 }); xdResetRegion();'


def _html(value: str = "", js: str | None = None, **more: Any) -> gr.HTML:
    return gr.HTML(value, js_on_load=js, apply_default_css=False, **more)


def target_properties(
    entry: Entry, prediction: Prediction
) -> tuple[dict[str, Any], dict[str, Any]]:
    """For the checkboxes and the list. A few yes/no labels use the first, the rest the second."""
    classifier, default = entry.engine.classifier, [value for _, value in prediction.targets[:1]]
    boxes = classifier.multilabel and len(classifier.labels) <= _MOST_CHECKBOXES
    offered: dict[str, Any] = {"choices": prediction.targets, "value": default}
    unused: dict[str, Any] = {"choices": [], "value": []}
    if boxes:
        return offered | {"visible": True}, unused | {"visible": False, "multiselect": True}
    if not classifier.multilabel:
        offered["value"] = next(iter(default), None)
    several = {"visible": True, "multiselect": classifier.multilabel}
    return unused | {"visible": False}, offered | several


def comparison_properties(entry: Entry) -> dict[str, Any]:
    name = title(entry.companion) if entry.companion else ""
    return {"label": f"Set beside: {name}", "visible": bool(name), "value": False}


class Layout:
    def __init__(self, registry: Registry, prediction: Prediction) -> None:
        entry = registry.entry(registry.first)
        with gr.Row(elem_id="xd-header"):
            _html(
                "<h1>xaidiff</h1> <p>What would have to change for the classifier to "
                "change its mind?</p>",
                scale=2,
            )
            self.model = gr.Radio(
                [(title(each.engine), name) for name, each in registry.entries.items()],
                value=registry.first,
                label="Model",
                container=False,
                visible=len(registry.entries) > 1,
                min_width=340,
                elem_id="xd-model",
            )
        with gr.Row():
            with gr.Column(min_width=290, elem_id="xd-left"):
                self._picture(entry, prediction)
                self._advanced(entry)
            with gr.Column(scale=4, min_width=560, elem_id="xd-right"):
                self._controls(entry, prediction)
                self._results()
        with gr.Accordion("What am I looking at?", open=False):
            _html(render("teach"))
        _html(
            f'<p class="xd-meaning">Uploads and results are deleted from the server after '
            f"{KEPT_MINUTES} minutes. Nothing is tracked.</p>"
        )
        # Carriers for values that the page's scripts fill in.
        self.ticket, self.payload = gr.Number(0, visible=False), gr.Textbox(visible=False)

    def _picture(self, entry: Entry, prediction: Prediction) -> None:
        self.photo = gr.Image(
            str(entry.examples[0]) if entry.examples else None,
            label="Picture",
            show_label=False,
            sources=["upload", "webcam", "clipboard"],
            type="filepath",
            format="png",
            height=230,
            buttons=[],
            elem_id="xd-photo",
        )
        # Gradio would decode the file itself, and mishandle alpha, 16 bits and cut-off files.
        self.photo.preprocess = lambda payload: payload and payload.path  # type: ignore[method-assign]
        self.examples = _html(entry.examples_html, _EXAMPLES_JS)
        with gr.Column(visible=entry.engine.bundle.framing == "digit") as self.drawing:
            self.pad = _html(render("painter", name="digit", label="Or draw a digit."), _DIGIT_JS)
        self.seen = _html(prediction.html, 'watch("value", xdResetRegion);')
        self.face = gr.Radio([], label="Which face?", visible=False, elem_id="xd-face")
        self.compare = gr.Checkbox(container=False, **comparison_properties(entry))

    def _advanced(self, entry: Entry) -> None:
        with gr.Accordion("What if only here?", open=False):
            _html(
                render("painter", name="region", label="Paint a region, then Explain."), _REGION_JS
            )
            self.locked = gr.Radio(
                [("Only it may change", False), ("It is locked", True)],
                value=False,
                label="The painted region",
                container=False,
            )
        with gr.Accordion("Seed, method and more", open=False):
            self.seed = gr.Number(0, label="Seed", step=1)
            self.method = gr.Radio(
                [(find_sampler(method).title, method) for method in SAMPLERS],
                value="fast",
                label="Method",
                info="The paper's is far slower, and computes one λ at a time.",
            )
            self.distance = gr.Radio([("L1", "l1"), ("L2", "l2")], value="l1", label="Distance")
            self.careful = gr.Checkbox(label=f"Careful: {CAREFUL} times the steps")
            self.hold = gr.Checkbox(True, label="Hold the other labels (fast method)")
            self.ablations = gr.Checkbox(label="Add the two ablations")
            self.align = gr.Checkbox(True, label="Align the picture")

    def _controls(self, entry: Entry, prediction: Prediction) -> None:
        boxes, listed = target_properties(entry, prediction)
        with gr.Row(elem_id="xd-controls"):
            self.boxes = gr.CheckboxGroup(
                label="Target", scale=4, min_width=300, elem_id="xd-target", **boxes
            )
            self.listed = gr.Dropdown(label="Target", scale=4, elem_id="xd-class", **listed)
            self.lam = gr.Slider(
                0,
                1,
                DEFAULT_LAM,
                step=0.1,
                label="λ: closer ↔ more valid",
                buttons=[],
                scale=3,
                min_width=260,
                elem_id="xd-lam",
            )
            self.lam.preprocess = lambda value: value  # the library words the range error
            self.explain = gr.Button(
                "Explain", variant="primary", min_width=110, elem_id="xd-explain"
            )

    def _results(self) -> None:
        _html(render("board", kinds=MAIN_KINDS), elem_id="xd-board")
        self.channel = _html(
            js='watch("value", () => xdBoard.receive(props.value));',
            html_template="<i></i>",
            elem_id="xd-channel",
        )
        with gr.Column(elem_id="xd-preview"):
            self.lay_back = gr.Button(
                "Lay this edit onto my photo, at its own resolution", size="md"
            )
            self.preview = gr.ImageSlider(
                format="png", visible=False, interactive=False, max_height=560, buttons=["download"]
            )
