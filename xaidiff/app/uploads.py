"""Besides the models' examples, a visitor can have the server open only uploads."""

import os
from pathlib import Path

from gradio.utils import get_upload_folder

from xaidiff.errors import InputError

KEPT_MINUTES = 30


def find_upload(claimed: str | None) -> Path:
    """The file behind a path that a browser sent.

    Gradio checks a path only if the request marks it as a file. A refusal is decided on the text
    alone, so it tells nothing of what is on the disk.
    """
    if not claimed:
        raise InputError("No image was given.")
    path, folder = Path(os.path.normpath(claimed)), Path(get_upload_folder())
    if not any(map(path.is_relative_to, (folder.absolute(), folder.resolve()))):
        raise InputError("Only an uploaded picture or one of the examples can be used.")
    if not os.path.isfile(path) or not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"The picture is gone: uploads are deleted after {KEPT_MINUTES} minutes. "
            "Upload it again."
        )
    return path
