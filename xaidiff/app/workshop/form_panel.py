"""The upper half of the web page's "Your model" tab: the form, and the buttons that start a step.

The form describes the user's own classifier and its images. The *steps* are xaidiff commands:
"check" tests the classifier's settings, "audit" finds what it relies on, and "fit" trains an
*editor*, a network that edits images until the classifier's answer changes.
"""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from xaidiff.app.workshop.controls import Values, listen, message_box
from xaidiff.app.workshop.form import CHECKBOXES, FIELDS, STEPS, printable
from xaidiff.app.workshop.picker import PathPicker

# The usual normalisations, each with the mean and the standard deviation that it fills in.
_NORMALISATIONS = {
    "0 to 1": ("0", "1"),
    "-1 to 1": ("0.5", "0.5"),
    "0 to 255": ("0", "1/255"),
    "ImageNet's": ("0.485,0.456,0.406", "0.229,0.224,0.225"),
    "The model's own": ("", ""),
}
_DEFAULTS = {"count": "500", "minutes": "5"}


class FormPanel:
    """The form's controls.

    Attributes:
        fields: The control of each field, by the field's name.
        buttons: The button that starts each step, by the step's name.
        errors: The message box below those buttons.
    """

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self.buttons: dict[str, gr.Button] = {}
        gr.Markdown("## 1. Name your model and its images")
        self._add_paths()
        self._add_description()
        gr.Markdown("## 2. Choose what to do")
        self._add_steps()
        self.errors = message_box()

        numbers = [self.fields["mean"], self.fields["std"]]
        choice = self._normalisation
        listen([choice.input], self._fill_in_numbers, [choice], numbers, self.errors)
        typing = [box.input for box in numbers]
        listen(
            typing, self._mark_choice, numbers, [choice], self.errors, trigger_mode="always_last"
        )

    @property
    def components(self) -> list[Any]:
        """All that `restore` may change."""
        return [*self.fields.values(), self._normalisation]

    def restore(self, form: Mapping[str, str]) -> Values:
        """Return the updates that put a stored form into the controls."""
        updates: Values = {}
        for name, control in self.fields.items():
            text = printable(form.get(name, _DEFAULTS.get(name, "")))
            updates[control] = bool(text) if name in CHECKBOXES else text
        return updates | self._mark_choice(updates)

    def _add_text(self, name: str, info: str, **options: Any) -> None:
        self.fields[name] = gr.Textbox(label=FIELDS[name], info=info, max_lines=1, **options)

    def _add_checkbox(self, name: str, info: str) -> None:
        self.fields[name] = gr.Checkbox(label=FIELDS[name], info=info)

    def _add_paths(self) -> None:
        with gr.Row():
            model = PathPicker(
                "model",
                "A .pt2, TorchScript or ONNX file, or a Hugging Face id. Opening a file can run "
                "code, so use only those that you trust.",
            ).box
            folder = PathPicker(
                "folder",
                "For true labels, sort the images into a subfolder for each class, or name a table "
                "of them.",
                near=model,
            ).box
        with gr.Row():
            with gr.Column(min_width=300):
                self._add_text(
                    "classes",
                    "In the model's order. For a SigLIP or CLIP id, any labels in your own words.",
                    placeholder="ill, well",
                )
            table = PathPicker(
                "labels",
                "Optional: a CSV file of file names, with their labels or groups.",
                near=folder,
            )
        self.fields |= {"model": model, "folder": folder, "labels": table.box}

    def _add_description(self) -> None:
        with gr.Row():
            self._normalisation = gr.Radio(
                list(_NORMALISATIONS),
                label="Normalisation",
                info="The range of the pixels that your own code gives the model. Some models "
                "state their own, as those from Hugging Face do.",
                scale=2,
                min_width=300,
            )
            self._add_text("mean", "Subtracted from pixels in 0 to 1.", min_width=130)
            self._add_text("std", "They are then divided by this.", min_width=130)
        with gr.Accordion("More settings: size, outputs, yes/no labels, crop, faces", open=False):
            with gr.Row():
                self._add_text("size", "If the file does not say it.", placeholder="224, or 96x128")
                self.fields["outputs"] = gr.Radio(
                    [("Find out", ""), "logits", "probabilities"],
                    label=FIELDS["outputs"],
                    info="What the model returns.",
                )
            with gr.Row():
                self._add_checkbox("multilabel", "Each class is a decision of its own.")
                self._add_checkbox("crop", "Otherwise a photo is squashed to fit.")
                self._add_checkbox("bgr", "The channels are BGR, as from OpenCV.")
                self._add_checkbox("align", "Crop each photo to its face, as in CelebA.")

    def _add_steps(self) -> None:
        with gr.Row(equal_height=True):
            with gr.Column(min_width=220, variant="panel", elem_classes="xd-step"):
                gr.Markdown(
                    "**Are these settings right?** Start here. The check measures the accuracy, "
                    "and tries whether another normalisation or order of the classes does better."
                )
                self._add_button("check")
            with gr.Column(scale=2, min_width=300, variant="panel", elem_classes="xd-step"):
                gr.Markdown(
                    "**What does the model rely on?** An audit shows its mistakes and its reasons, "
                    "such as a watermark. You can then repair a copy, to ignore a bad reason."
                )
                with gr.Row():
                    self._add_text("count", "Leave it empty for all.", min_width=120)
                    self._add_text(
                        "groups", "Optional: a column of the table, such as sex.", min_width=120
                    )
                self._add_button("audit")
            with gr.Column(min_width=220, variant="panel", elem_classes="xd-step"):
                gr.Markdown(
                    "**What would change its mind?** An editor learns to edit your images until "
                    "the model's answer changes."
                )
                self._add_text("minutes", "Stopping keeps what it has learned.")
                self._add_button("fit")
        self._add_checkbox(
            "no-check",
            "An audit, a repair and a fit begin with a short check, and stop if other settings do "
            "far better.",
        )

    def _add_button(self, step: str) -> None:
        self.buttons[step] = gr.Button(STEPS[step], variant="primary", size="md")

    def _fill_in_numbers(self, values: Values) -> Values:
        mean, std = _NORMALISATIONS[values[self._normalisation]]
        return {self.fields["mean"]: mean, self.fields["std"]: std}

    def _mark_choice(self, values: Values) -> Values:
        """Choose the normalisation that has the typed numbers, or none."""
        typed = (values[self.fields["mean"]], values[self.fields["std"]])
        names = {numbers: name for name, numbers in _NORMALISATIONS.items() if any(numbers)}
        return {self._normalisation: names.get(typed)}
