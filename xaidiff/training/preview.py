"""The picture of an editor's current edits, which `fit` draws beside the bundle's folder."""

import io
import os
import sys
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from xaidiff.errors import InputError
from xaidiff.io.files import write_bytes
from xaidiff.io.output import FIT_PREVIEW, beside, claim, starts_with_mark

_AUTHOR = "xaidiff fit"


def claim_preview(bundle: Path) -> Path:
    """The picture's path. It is an error if a file that `fit` did not draw lies there."""
    path = beside(bundle, FIT_PREVIEW)
    if os.path.lexists(path) and not starts_with_mark(path, _AUTHOR):
        claim(path.parent, [path.name], (), "fit")
    return path


def write_preview(path: Path, sheet: Image.Image) -> Path | None:
    """Returns None if it cannot be written. That must not cost the fit its weights."""
    notes, file = PngInfo(), io.BytesIO()
    notes.add_text("Software", _AUTHOR)
    sheet.save(file, "PNG", pnginfo=notes)
    try:
        write_bytes(path, file.getvalue())
    except InputError as error:
        print(f"The edits were not drawn. {error}", file=sys.stderr)
        return None
    return path
