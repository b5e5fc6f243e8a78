"""Write the picture that shows how an editor's training is going.

The editor is the network that `xaidiff fit` trains to edit images toward a target label. At each
save, `training.editor` draws some held-out images and their edits into one PNG. The PNG shows the
user's own images, so it lies beside the *bundle* (the folder of networks, which may be shared),
and not inside it. The PNG's metadata names `xaidiff fit` as its software. By that mark, a later run
knows that it may replace the file. A user's file of the same name is never replaced.
"""

import io
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from xaidiff.errors import InputError
from xaidiff.images.pixels import to_image
from xaidiff.io.files import write_bytes
from xaidiff.io.output import FIT_PREVIEW, check_overwrite, path_beside, starts_with_mark

PREVIEW_COLUMNS = 12  # the most images in one row of the picture
_SOFTWARE_MARK = "xaidiff fit"


def claim_preview(bundle_folder: Path) -> Path:
    """Return the path of the preview for a bundle, after checking that it may be written.

    Raises:
        InputError: A file that `xaidiff fit` did not draw lies there.
    """
    # The path is the folder's own, with the suffix `FIT_PREVIEW` added.
    path = path_beside(bundle_folder, FIT_PREVIEW)
    if os.path.lexists(path) and not starts_with_mark(path, _SOFTWARE_MARK):
        # The name is taken, so this raises the error that every command gives for that.
        check_overwrite(path.parent, [path.name], (), "fit")
    return path


def _contact_sheet(rows: Sequence[Tensor]) -> Image.Image:
    """Lay batches out as rows. A long batch is thinned evenly, and a short one padded with grey."""
    strips = []
    for images in rows:
        stride = math.ceil(len(images) / PREVIEW_COLUMNS)
        strips.append(torch.cat(list(images[::stride]), dim=2))
    width = max(strip.shape[2] for strip in strips)
    padded = [F.pad(strip, (0, width - strip.shape[2])) for strip in strips]
    return to_image(torch.cat(padded, dim=1))


def write_preview(path: Path, rows: Sequence[Tensor]) -> Path | None:
    """Write one row of the picture for each batch of images, whose values run from -1 to 1.

    Returns:
        The path, or None if the file cannot be written. Such a failure is printed and not raised,
        so that training goes on and still saves its weights.
    """
    metadata = PngInfo()
    metadata.add_text("Software", _SOFTWARE_MARK)
    buffer = io.BytesIO()
    _contact_sheet(rows).save(buffer, "PNG", pnginfo=metadata)
    try:
        write_bytes(path, buffer.getvalue())
    except InputError as error:
        print(f"The edits were not drawn. {error}", file=sys.stderr)
        return None
    return path
