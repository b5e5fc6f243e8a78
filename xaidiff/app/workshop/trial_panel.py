"""The controls with which the web page's "Your model" tab tries an editor on single images.

An *editor* is a network that edits an image until the user's classifier gives it a *target* label.
A run of `xaidiff fit` trains one. λ sets how strong the edit is, from 0 (stay close to the image)
to 1 (convince the classifier). `trial.py` does the work.
"""

import gradio as gr

from xaidiff.app.workshop.controls import (
    EVENT_OPTIONS,
    Values,
    error_html,
    listen,
    message_box,
    unseen_text,
)
from xaidiff.app.workshop.form import printable
from xaidiff.app.workshop.trial import explain_picture, list_pictures
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.errors import InputError
from xaidiff.registry import DEFAULT_LAM


class TrialPanel:
    """A choice of the user's images, and the explanation of the chosen one."""

    def __init__(self, work: WorkFolder, chosen_run: gr.Radio, editor: gr.Textbox) -> None:
        """`editor` identifies the editor to try, if any. The trial starts anew when it changes."""
        self._work = work
        self._chosen_run = chosen_run
        self._editor = editor
        self._name = unseen_text()  # of the chosen image
        self._page = gr.Number(0, visible=False)
        # The page's pictures, as the gallery takes them.
        self._pictures = gr.JSON([], visible=False)
        with gr.Column(visible=False, variant="panel") as self._panel:
            gr.Markdown("**Try it.** Choose one of your images, to see what changes the answer.")
            self._gallery = gr.Gallery(
                show_label=False,
                object_fit="contain",
                allow_preview=False,
                interactive=False,
                buttons=[],
                elem_id="xd-pictures",
            )
            more = gr.Button("Other images", size="md")
            with gr.Row(visible=False) as self._settings:
                self._target = gr.Dropdown(label="Target", info="The answer to reach.")
                self._lam = gr.Slider(
                    0, 1, DEFAULT_LAM, step=0.1, label="λ", info="From closer to more convincing."
                )
            errors = self._errors = message_box()
            self._cards = gr.HTML(padding=False, elem_id="xd-cards")

        pages = [self._panel, self._page, self._pictures, self._name, self._settings, self._cards]
        shown = [
            listen(
                [editor.change],
                self._start,
                [editor, chosen_run],
                pages,
                errors,
                trigger_mode="always_last",
            ),
            listen([more.click], self._turn_page, [self._page, chosen_run], pages, errors),
        ]
        for event in shown:
            # Given pictures by the server, a gallery would store them where the main page can serve
            # them. So they are handed to it in the browser.
            event.then(None, self._pictures, self._gallery, js="(pictures) => [pictures]")

        def chosen_name(event: gr.SelectData) -> str:
            return event.value["caption"]

        self._gallery.select(chosen_name, None, self._name, **EVENT_OPTIONS)
        listen(
            [self._name.change, self._target.input, self._lam.change],
            self._explain,
            [chosen_run, self._name, self._target, self._lam],
            [self._settings, self._target, self._cards],
            errors,
            trigger_mode="always_last",
            show_progress="minimal",
            show_progress_on=self._cards,
        )

    def _start(self, values: Values) -> Values:
        has_editor = bool(values[self._editor])
        updates = {
            self._panel: gr.update(visible=has_editor),
            self._settings: gr.update(visible=False),
            self._pictures: [],
            self._name: "",
            self._cards: "",
        }
        try:
            return updates | (self._show_page(values, 0) if has_editor else {})
        except InputError as error:  # the images may have moved since the fit
            return updates | {self._errors: error_html(error)}

    def _turn_page(self, values: Values) -> Values:
        return self._show_page(values, values[self._page] + 1)

    def _show_page(self, values: Values, page: int) -> Values:
        pictures = [
            {"image": {"url": picture.url}, "caption": printable(picture.name)}
            for picture in list_pictures(self._work.run(values[self._chosen_run]), page)
        ]
        return {self._page: page, self._pictures: pictures}

    def _explain(self, values: Values) -> Values:
        if not values[self._name]:
            return {}
        trial = explain_picture(
            self._work.run(values[self._chosen_run]),
            name=values[self._name],
            target=values[self._target],
            lam=values[self._lam],
        )
        return {
            self._settings: gr.update(visible=True),
            self._target: gr.update(choices=trial.targets, value=trial.target),
            self._cards: printable(trial.cards),
        }
