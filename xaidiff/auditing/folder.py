"""Reading a sample of a folder into memory, and asking a classifier about it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.auditing.reasons.images import Images
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import image_bytes
from xaidiff.methods.goal import decide
from xaidiff.utils.progress import progress


def framed(explainer: Explainer, folder: Path, name: str, align: bool | None) -> Framed:
    """An error names the file as the folder does: reports get shared."""
    if name.endswith("/"):
        raise InputError("The folder cannot be read.")
    try:
        return explainer.frame(folder / name, align)
    except InputError as error:
        raise InputError(str(error).replace(str(folder / name), name)) from error


def read_images(
    explainer: Explainer, folder: Path, names: Sequence[str], align: bool | None
) -> tuple[list[str], Images, dict[str, str]]:
    """The names that could be read, their images, and why each of the others could not."""
    pixels, errors = {}, {}
    for name in progress(names, "Reading"):
        try:
            pixels[name] = image_bytes(framed(explainer, folder, name, align).image)
        except InputError as error:
            errors[name] = str(error)
    if not pixels:
        raise InputError(f"No image in {folder} can be read. {next(iter(errors.values()), '')}")
    return list(pixels), Images(torch.stack(list(pixels.values()))), errors


def decisions(explainer: Explainer, x: Tensor) -> Tensor:
    """+1 or -1 for each label."""
    return decide(explainer.batched_log_odds(x), explainer.classifier.multilabel)


def answers(explainer: Explainer, images: Images) -> Tensor:
    batches = progress(images.batches(), "Asking the model")
    return torch.cat([decisions(explainer, images[rows]) for rows in batches])
