"""Read a folder's images into memory as a classifier sees them, and classify them.

An *audit* finds what a classifier relies on. A *repair* fine-tunes the classifier to stop relying
on something. Both start here. An `Explainer` holds the classifier, and knows its *framing*: how a
photo is cropped, aligned and resized into the classifier's input. A `Framed` is a photo after that
step.

Files are named by their paths relative to the folder. `align` says whether to find and align a
face in each image, and with None the classifier's framing decides. Predictions are *signs*: an
(images, labels) tensor with +1 for each label that the classifier gives, and -1 for the others. A
*multilabel* classifier has independent yes/no labels, and not competing classes.

An `ImageSet` holds images of one size as bytes. Indexing it gives floats from -1 to 1, and its
`batch_rows` gives the indices of its images, split into batches.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import image_to_uint8
from xaidiff.methods.goal import predict_signs
from xaidiff.utils.progress import progress


def frame_file(explainer: Explainer, folder: Path, name: str, align: bool | None) -> Framed:
    """Read one file of a folder, and crop and resize it into the classifier's input.

    Raises:
        InputError: The file cannot be used. The message goes into reports, which get shared, so it
            gives the file's name without the folder's path.
    """
    if name.endswith("/"):  # this is how a listing names a subfolder that it could not open
        raise InputError("The folder cannot be read.")
    try:
        return explainer.frame(folder / name, align)
    except InputError as error:
        raise InputError(str(error).replace(str(folder / name), name)) from error


def readable_images(
    read: Callable[[str], Image.Image], names: Sequence[str], errors: dict[str, str], title: str
) -> Iterator[tuple[str, Image.Image]]:
    """Yield each file's name and image, under a progress bar with this title.

    If `read` raises an `InputError` for a file, the message is put into `errors` instead.
    """
    for name in progress(names, title):
        try:
            yield name, read(name)
        except InputError as error:
            errors[name] = str(error)


def nothing_readable_error(folder: Path, errors: Mapping[str, str]) -> InputError:
    """Return the error for a folder in which every file failed, with the first file's cause."""
    first_error = next(iter(errors.values()), "")
    return InputError(f"No image in {folder} can be read. {first_error}")


class ReadResult(NamedTuple):
    """What came of reading a list of files."""

    files: list[str]  # those that could be read
    images: ImageSet  # their framed images, in the same order
    errors: dict[str, str]  # for each unreadable file, the error's message


def read_images(
    explainer: Explainer, folder: Path, names: Sequence[str], align: bool | None
) -> ReadResult:
    """Read and frame the named files, and skip those that cannot be used.

    Raises:
        InputError: None of them can be used.
    """

    def read(name: str) -> Image.Image:
        return frame_file(explainer, folder, name, align).image

    errors: dict[str, str] = {}
    images = readable_images(read, names, errors, "Reading")
    pixels = {name: image_to_uint8(image) for name, image in images}
    if not pixels:
        raise nothing_readable_error(folder, errors)
    return ReadResult(list(pixels), ImageSet(torch.stack(list(pixels.values()))), errors)


def predict_batch(explainer: Explainer, batch: Tensor) -> Tensor:
    """Return the predicted signs for (images, channels, height, width) values from -1 to 1."""
    return predict_signs(explainer.batched_log_odds(batch), explainer.classifier.multilabel)


def predict_all(explainer: Explainer, images: ImageSet) -> Tensor:
    """Return the predicted signs for a whole set of images, with a progress bar."""
    batches = progress(images.batch_rows(), "Asking the model")
    return torch.cat([predict_batch(explainer, images[rows]) for rows in batches])
