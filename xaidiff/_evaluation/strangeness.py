"""Strangeness: how far images lie from the training data, to a network that guides nothing."""

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._errors import InputError, first_line
from xaidiff._images.pixels import from_bytes

_MODEL = "facebook/dinov2-small"
_SIDE = 112
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_REFERENCES, _NEIGHBOURS = 2000, 3


class Strangeness:
    def __init__(self, training_pixels: Tensor, device: torch.device) -> None:
        try:
            from transformers import AutoModel

            self.network = AutoModel.from_pretrained(_MODEL, use_safetensors=True).to(device).eval()
        except Exception as error:  # a missing package, or any failure of the download
            raise InputError(
                f"Strangeness needs the transformers package and {_MODEL}: {first_line(error)}. "
                "Pass --no-strangeness to go without."
            ) from error
        self.device = device
        self.references = self._embed(from_bytes(training_pixels[:_REFERENCES]))

    @torch.no_grad()
    def _embed(self, x: Tensor) -> Tensor:
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        features = []
        for part in tqdm(x.cpu().split(25), desc="Embedding", leave=False, disable=None):
            pixels = F.interpolate((part + 1) / 2, _SIDE, mode="bicubic")
            features.append(self.network(((pixels - mean) / std).to(self.device)).pooler_output)
        return F.normalize(torch.cat(features))

    def _distance(self, x: Tensor) -> float:
        similarity = self._embed(x) @ self.references.T
        return 1 - similarity.topk(min(_NEIGHBOURS, len(self.references))).values.mean().item()

    def __call__(self, examples: Tensor, originals: Tensor) -> float:
        """The examples' mean cosine distance to their nearest references, over the originals'."""
        return self._distance(examples) / self._distance(originals)
