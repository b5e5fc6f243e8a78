"""A bundle's networks on one device: all that a method or a metric may ask."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.images.pixels import pixel_key
from xaidiff.images.zoom import Upscaler
from xaidiff.loaders.freezing import on_device
from xaidiff.models.bundle import Bundle
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.editor import FittedEditor
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.sampler_settings import SamplerSettings

_REMEMBERED = 16


@dataclass(frozen=True)
class Models:
    classifier: Classifier  # p_cl
    prior: Denoiser  # p_gen
    settings: SamplerSettings
    fine: FinePrior | None = None
    editor: FittedEditor | None = None
    enlarger: Enlarger | None = None
    device: torch.device = field(default=torch.device("cpu"))
    _answers: dict[bytes, Tensor] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, bundle: Bundle) -> "Models":
        """On the CPU."""
        editor: Any = bundle.editor
        fine: Any = bundle.fine
        return cls(
            bundle.classifier,
            bundle.denoiser,
            SamplerSettings.of(bundle.settings, bundle.denoiser.size),
            fine and fine.network,
            editor and FittedEditor.of(editor.network, editor.header),
            bundle.enlarger,
        )

    @property
    def upscaler(self) -> Upscaler | None:
        return self.enlarger and self.enlarger.doubled

    def to(self, device: torch.device) -> "Models":
        if device == self.device:
            return self

        def moved(network: Any) -> Any:
            return network and on_device(network, device)

        return replace(
            self,
            classifier=self.classifier.to(device),
            prior=self.prior.to(device),
            fine=moved(self.fine),
            editor=self.editor and replace(self.editor, network=moved(self.editor.network)),
            enlarger=moved(self.enlarger),
            device=device,
        )

    def denoise_fine(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Under low noise."""
        return (
            self.fine.denoise(noisy, sigma) if self.fine else self.prior.denoise_any(noisy, sigma)
        )

    def typical(self, signs: Tensor) -> float:
        """The log-odds of real images with these labels, as far as `fit` has seen any."""
        if self.editor is None:
            return math.inf
        return self.editor.typical_for(signs[0], self.classifier.multilabel)

    def log_odds(self, x: Tensor) -> Tensor:
        """Each image alone, since a batch can change the last digits and so a close decision."""
        return torch.cat([self._margins_of_one(one) for one in x.split(1)])

    def _margins_of_one(self, x: Tensor) -> Tensor:
        """The latest are kept: the checks, the search and the metrics all ask about one photo."""
        if (answer := self._answers.get(key := pixel_key(x))) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[key] = answer = self.classifier.log_odds(x.to(self.device))
        return answer
