"""Check that a path which a browser sent names an uploaded photo, and no other file on the server.

The web page uploads a photo to Gradio once, and gets its path on the server back. It sends that
path with every later request, as a plain string. Gradio does not check paths that arrive as plain
strings. So without `find_upload` a visitor could make the server open any image on its disk.
"""

import os
from pathlib import Path

from gradio.utils import get_upload_folder

from xaidiff.errors import InputError

# After so many minutes the server deletes an upload, and whatever it has cached about it.
UPLOAD_LIFETIME_MINUTES = 30


def find_upload(sent_path: str | None) -> Path:
    """Return the uploaded file at this path.

    Raises:
        InputError: If the path is empty, lies outside Gradio's upload folder, or names no file.
    """
    if not sent_path:
        raise InputError("No image was given.")
    path = Path(os.path.normpath(sent_path))
    folder = Path(get_upload_folder())

    # This refusal depends on the path's text alone, so it reveals nothing about other files.
    if not (path.is_relative_to(folder.absolute()) or path.is_relative_to(folder.resolve())):
        raise InputError("Only an uploaded picture or one of the examples can be used.")
    # A symbolic link that leads out of the folder counts as missing.
    if not os.path.isfile(path) or not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"The picture is gone: uploads are deleted after {UPLOAD_LIFETIME_MINUTES} minutes. "
            "Upload it again."
        )
    return path
