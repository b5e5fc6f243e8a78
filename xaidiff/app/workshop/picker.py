"""A text box for a path on the server, with a list of a folder's entries to choose from.

The web page's "Your model" tab uses it for the user's model and images. Gradio's own
`FileExplorer` would not do: it never leaves one root folder, and lists every image of a data set.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import gradio as gr

from xaidiff.app.workshop.controls import Values, listen, message_box
from xaidiff.app.workshop.form import FIELDS, PATH_KINDS, printable, typed_path
from xaidiff.data.listing import is_image

# The most folders, and the most files, that are listed.
_MAX_LISTED = 500


class PathPicker:
    """The controls for one field of the form.

    Attributes:
        box: The text box, which holds the field's value.
    """

    def __init__(self, field: str, info: str, near: gr.Textbox | None = None) -> None:
        """Browsing starts at the field's own path, or else at the path in the box `near`."""
        self._lists_files = PATH_KINDS[field] == "file"
        takes_folder = field != "labels"  # a model may be a file or a folder
        with gr.Column(min_width=300, elem_id=f"xd-{field}", elem_classes="xd-picker"):
            self.box = gr.Textbox(label=FIELDS[field], info=info, max_lines=1, submit_btn="Browse…")
            with gr.Column(visible=False) as self._dialog:
                self._entries = gr.Radio(elem_classes="xd-list")
                with gr.Row():
                    use = gr.Button("Use this folder", size="md", visible=takes_folder)
                    close = gr.Button("Close", size="md")
            errors = message_box()
        self._folder = gr.Textbox(visible=False)

        boxes = [self.box, near] if near else [self.box]
        outputs = [self.box, self._dialog, self._entries, self._folder]

        def open_dialog(values: Values) -> Values:
            typed = next(filter(None, values.values()), ".")
            return self._show_folder(typed_path(typed.strip()))

        listen([self.box.submit], open_dialog, boxes, outputs, errors)
        listen([self._entries.input], self._open_entry, [self._entries], outputs, errors)
        listen(
            [use.click], lambda v: self._choose(v[self._folder]), [self._folder], outputs, errors
        )
        listen(
            [close.click], lambda _: {self._dialog: gr.update(visible=False)}, [], outputs, errors
        )

    def _open_entry(self, values: Values) -> Values:
        path = typed_path(values[self._entries] or ".")
        return self._show_folder(path) if os.path.isdir(path) else self._choose(printable(path))

    def _choose(self, path: str) -> Values:
        return {self.box: path, self._dialog: gr.update(visible=False)}

    def _show_folder(self, path: str) -> Values:
        """List the nearest existing folder at or above a path. Images are left out."""
        folder = next(above for above in (Path(path), *Path(path).parents) if os.path.isdir(above))
        # `os.walk` yields nothing for a folder that may not be read.
        _, subfolders, files = next(os.walk(folder), ("", [], []))
        entries = [("↑ Up", folder.parent)]
        entries += [(f"{name}/", folder / name) for name in _first_visible(subfolders)]
        if self._lists_files:
            names = _first_visible(name for name in files if not is_image(name))
            entries += [(name, folder / name) for name in names]
        choices = [(printable(label), printable(str(entry))) for label, entry in entries]
        shown_folder = printable(str(folder))
        return {
            self._dialog: gr.update(visible=True),
            self._entries: gr.update(choices=choices, value=None, label=shown_folder),
            self._folder: shown_folder,
        }


def _first_visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))[:_MAX_LISTED]
