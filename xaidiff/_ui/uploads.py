"""The only files that a visitor can have the server open: uploads, and the models' examples."""

import os
from collections.abc import Iterable
from pathlib import Path

import gradio as gr
from gradio.utils import get_upload_folder

from xaidiff._errors import InputError

KEPT_MINUTES = 30


class Uploads:
    def __init__(self, examples: Iterable[Path]) -> None:
        self._examples = {str(path): path for path in examples}
        # Served from where they are: the clean-up would delete a copy among the uploads.
        gr.set_static_paths(list(self._examples))

    def find(self, claimed: str | None) -> Path:
        """The file behind a path that a browser sent.

        Gradio checks a path only if the request marks it as a file. A refusal is decided on the
        text alone, so it tells nothing of what is on the disk.
        """
        if not claimed:
            raise InputError("No image was given.")
        if claimed in self._examples:
            return self._examples[claimed]
        path, folder = Path(os.path.normpath(claimed)), Path(get_upload_folder())
        if not any(map(path.is_relative_to, (folder.absolute(), folder.resolve()))):
            raise InputError("Only an uploaded picture or one of the examples can be used.")
        if not os.path.isfile(path) or not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"The picture is gone: uploads are deleted after {KEPT_MINUTES} minutes. "
                "Upload it again."
            )
        return path
