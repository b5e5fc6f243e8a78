"""What the panels of the web page's "Your model" tab share: their events, and their messages.

The tab is a Gradio app in which the user runs xaidiff's commands on their own classifier.
"""

import html
import logging
from collections.abc import Callable, Iterable
from typing import Any

import gradio as gr

from xaidiff.app.workshop.form import printable
from xaidiff.app.workshop.wording import in_tab_words
from xaidiff.errors import InputError, first_line

# The value of each component that an event reads, or the update for each that it changes.
Values = dict[Any, Any]

# Every event is brief or shows its own progress, and only the tab itself calls it.
EVENT_OPTIONS: dict[str, Any] = {
    "queue": False,
    "show_progress": "hidden",
    "api_visibility": "private",
}


def message_box() -> gr.HTML:
    """Return a place for an error, which is invisible while it is empty."""
    return gr.HTML(padding=False, elem_classes="xd-message")


def unseen_text() -> gr.Textbox:
    """Return a hidden text that reports its changes, as one with `visible=False` does not."""
    with gr.Column(elem_classes="xd-unseen"):
        return gr.Textbox()


def error_html(error: Exception) -> str:
    """Return the content of a `message_box` for this error."""
    if isinstance(error, InputError):
        message = in_tab_words(str(error))
    else:
        logging.getLogger(__name__).error("The “Your model” tab failed.", exc_info=error)
        message = f"Something went wrong: {first_line(error)}. The terminal has the details."
    return f'<p role="alert" class="xd-box xd-bad">{html.escape(printable(message))}</p>'


def listen(
    triggers: Iterable[Callable[..., Any]],
    handler: Callable[[Values], Values],
    inputs: Iterable[Any],
    outputs: Iterable[Any],
    errors: gr.HTML,
    **options: Any,
) -> Any:
    """Call `handler` on these events, and show any error of it in the message box `errors`.

    The handler gets the values as the browser sent them, and must check them itself. Gradio's own
    check would refuse, for example, the choice of a run that another window has deleted.

    Returns:
        Gradio's event, to which further ones can be chained.
    """
    inputs = list(inputs)

    def respond(*values: Any) -> Values:
        try:
            return {errors: ""} | handler(dict(zip(inputs, values, strict=True)))
        except Exception as error:
            return {errors: error_html(error)}

    return gr.on(
        list(triggers),
        respond,
        inputs,
        list(dict.fromkeys([*outputs, errors])),
        preprocess=False,
        **EVENT_OPTIONS | options,
    )
