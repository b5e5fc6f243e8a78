"""The features in which an evaluation compares images: those of the network DINOv2.

An image's *embedding* is the class token of `facebook/dinov2-small` (Oquab et al., 2023), after its
last layer norm. That network only scores finished edits, and never guides one. It is downloaded on
first use, and needs the package transformers, from the `hub` extra.
"""

import functools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor, nn

from xaidiff.errors import InputError, first_line
from xaidiff.images.pixels import image_to_uint8, per_channel, pixel_key
from xaidiff.io.manifest import ModelFiles
from xaidiff.utils.device import fast_precision


@dataclass(frozen=True)
class EmbeddingConfig:
    """The network, and how an image is prepared for it."""

    model: str = "facebook/dinov2-small"
    # The whole image is resized to a square of this side. The model's own processor would also crop
    # its border away, and so could hide a part of an edit.
    side: int = 224
    # ImageNet's statistics, with which the network was trained.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    # The number of embeddings that are remembered. Each takes 1.5 kB.
    remembered: int = 5000


EMBEDDING = EmbeddingConfig()


class Encoder:
    """Computes embeddings on one device, and remembers the latest ones.

    The network takes most of an evaluation's time. Whoever compares several tools, or several
    settings, shows it the same originals and the same real images each time.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network = network
        self._device = device
        self._known: OrderedDict[bytes, Tensor] = OrderedDict()  # the least recently used first

    def embed(self, images: Sequence[Image.Image]) -> Tensor:
        """Return the images' embeddings, of shape (images, features), on the CPU."""
        keys = [pixel_key(image_to_uint8(image)) for image in images]
        new = {
            key: image for key, image in zip(keys, images, strict=True) if key not in self._known
        }
        if new:
            self._known.update(zip(new, self._run(list(new.values())), strict=True))
        embeddings = torch.stack([self._known[key] for key in keys])
        for key in keys:
            self._known.move_to_end(key)
        while len(self._known) > EMBEDDING.remembered:
            self._known.popitem(last=False)
        return embeddings

    def _run(self, images: Sequence[Image.Image]) -> Tensor:
        size = (EMBEDDING.side, EMBEDDING.side)
        resized = [image.convert("RGB").resize(size, Image.Resampling.BICUBIC) for image in images]
        pixels = torch.stack([image_to_uint8(image) for image in resized]).to(self._device) / 255
        pixels = (pixels - per_channel(pixels, EMBEDDING.mean)) / per_channel(pixels, EMBEDDING.std)
        with fast_precision(self._device):
            tokens = self._network(pixels).pooler_output
        # The tokens are a view of the last layer's whole output, which a copy does not keep alive.
        return tokens.float().cpu().clone()


@functools.cache
def load_encoder(device: torch.device) -> Encoder:
    """Return DINOv2 on a device. It is loaded only once.

    Raises:
        InputError: If transformers is not installed, or the weights cannot be fetched.
    """
    try:
        from transformers import Dinov2Model
    except ImportError as error:
        raise InputError(
            f"{EMBEDDING.model} needs the hub extra: pip install 'xaidiff[hub]'."
        ) from error
    try:
        files = ModelFiles(EMBEDDING.model)
        files.require("config.json")
        folder = files.require("model.safetensors").parent
        network = Dinov2Model.from_pretrained(folder, use_safetensors=True)
    except (InputError, OSError) as error:
        cause = first_line(error.__cause__ or error).rstrip(".")
        raise InputError(f"{EMBEDDING.model} (88 MB) could not be downloaded: {cause}.") from error
    return Encoder(network.eval().requires_grad_(False).to(device), device)
