"""`Models`: the networks of one bundle on one device, as methods and metrics get them.

A `Bundle` is a classifier with the networks that explain it, as read from a folder, and it stays on
the CPU. `xaidiff.Explainer`, the class that users call, makes `Models` from the bundle and moves
them to its device. Each *method* (an algorithm that edits an image until it gets another label) and
each *metric* (a measurement of the edited image) then takes `Models` as its only access to
networks. A method that a user adds does so too. "The paper" is Vaeth et al. (2024), which xaidiff
implements.

Images are float tensors of shape (images, channels, height, width), with black at -1 and white at
1. Noise levels are on the same scale.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.images.pixels import pixel_key
from xaidiff.images.zoom import Upscaler
from xaidiff.loaders.freezing import copy_to_device
from xaidiff.models.bundle import Bundle
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.editor import FittedEditor
from xaidiff.models.networks.enlarger import Enlarger
from xaidiff.models.networks.fine_prior import FinePrior
from xaidiff.models.sampler_settings import SamplerSettings

# The cache of log-odds is emptied when it holds this many. A sweep over λ asks about a hundred
# images, and comes back to many of them.
_MAX_CACHED_IMAGES = 1024


@dataclass(frozen=True)
class Models:
    """The networks that a method or a metric may use, all on one device.

    Attributes:
        classifier: The classifier that is explained, which the paper calls p_cl.
        prior: The unconditional diffusion model of the images, which the paper calls p_gen.
            Its `denoise_any` removes Gaussian noise from images of any size.
        settings: The settings of xaidiff's methods that sample from the prior, such as their number
            of steps. A bundle may override the defaults.
        fine: The fine prior, if there is one: a small denoiser for low noise levels, at any size.
        editor: The editor, if there is one: a network that edits an image toward a wanted label in
            one pass. The command `xaidiff fit` trains it on a user's images.
        enlarger: The super-resolution network, if there is one.
        device: The device that all of them are on.

    Example:
        >>> def ascend(models, x, label):
        ...     x = x.clone().requires_grad_()
        ...     denoised = models.prior.denoise_any(x, x.new_full((len(x),), 0.1))
        ...     log_odds = models.classifier.log_odds(denoised)[:, label]
        ...     (gradient,) = torch.autograd.grad(log_odds.sum(), x)
        ...     return x.detach() + 0.01 * gradient.sign()
    """

    classifier: Classifier
    prior: Denoiser
    settings: SamplerSettings
    fine: FinePrior | None = None
    editor: FittedEditor | None = None
    enlarger: Enlarger | None = None
    device: torch.device = field(default=torch.device("cpu"))
    _log_odds_cache: dict[bytes, Tensor] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Models":
        """Return a bundle's networks, on the CPU.

        Args:
            bundle: A classifier with its prior and other networks, such as `Explainer.bundle`.

        Returns:
            Models that share their weights with the bundle.

        Raises:
            InputError: If one of the bundle's sampler settings cannot be used.
        """
        # A bundle keeps each of these two with its `header`, the metadata of its checkpoint.
        fine: Any = bundle.fine.network if bundle.fine else None
        editor = None
        if bundle.editor:
            editor_network: Any = bundle.editor.network
            editor = FittedEditor.from_header(editor_network, bundle.editor.header)
        return cls(
            classifier=bundle.classifier,
            prior=bundle.denoiser,
            settings=SamplerSettings.from_overrides(bundle.settings, bundle.denoiser.size),
            fine=fine,
            editor=editor,
            enlarger=bundle.enlarger,
        )

    @property
    def upscaler(self) -> Upscaler | None:
        """The enlarger as a function that doubles the sides of images, or None without one."""
        return self.enlarger.upscale if self.enlarger else None

    def to(self, device: torch.device) -> "Models":
        """Return these models on a device. The originals stay where they are.

        Args:
            device: The device for all weights.

        Returns:
            These models if they are there already, and otherwise copies.
        """
        if device == self.device:
            return self

        def copy(network: Any) -> Any:
            return None if network is None else copy_to_device(network, device)

        editor = self.editor
        return replace(
            self,
            classifier=self.classifier.to(device),
            prior=self.prior.to(device),
            fine=copy(self.fine),
            editor=replace(editor, network=copy(editor.network)) if editor else None,
            enlarger=copy(self.enlarger),
            device=device,
        )

    def denoise_fine(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Remove weak noise from images of any size, with the fine prior or else with the prior.

        Args:
            noisy: Images with Gaussian noise.
            sigma: The noise's standard deviation in each image, of shape (images,). The fine prior
                has learned those from 0.003 to 0.18.

        Returns:
            The expected clean images.

        Raises:
            InputError: If there is neither a fine prior nor a prior.
        """
        if self.fine:
            return self.fine.denoise(noisy, sigma)
        return self.prior.denoise_any(noisy, sigma)

    def typical_log_odds(self, signs: Tensor) -> float:
        """Return how sure the classifier usually is of these labels, in log-odds.

        Methods aim for lower log-odds if the classifier is never confident, even on real images.

        Args:
            signs: The wanted labels, of shape (1, labels): +1 for yes, -1 for no, and 0 for a label
                that does not matter.

        Returns:
            One of the medians that the editor's training recorded, or infinity without them. Each
            label has a median of the absolute log-odds over the training images that got "yes", and
            one over those that got "no". For independent yes/no labels (a `multilabel` classifier),
            the result is the lowest median among the wanted answers. For competing classes, it is
            one figure, whichever class is wanted.
        """
        if self.editor is None:
            return math.inf
        return self.editor.typical_for(signs[0], self.classifier.multilabel)

    def log_odds(self, x: Tensor) -> Tensor:
        """Return the classifier's log-odds for images, exactly as they are reported to the user.

        Each image runs alone, since batching can change the last digits, which could flip a close
        decision. Recent answers are cached, since the checks of a user's request, the method and
        the metrics all ask about the same photo. For a gradient, call `classifier.log_odds`
        instead, or its faster approximation `classifier.guiding_log_odds`.

        Args:
            x: Images on any device, which do not require a gradient.

        Returns:
            log(p / (1 - p)), of shape (images, labels), on the models' device.

        Raises:
            InputError: If the classifier fails, or returns NaN or positive infinity.
        """
        return torch.cat([self._cached_log_odds(image) for image in x.split(1)])

    def _cached_log_odds(self, image: Tensor) -> Tensor:
        key = pixel_key(image)  # a hash of its shape and values
        log_odds = self._log_odds_cache.get(key)
        if log_odds is None:
            if len(self._log_odds_cache) >= _MAX_CACHED_IMAGES:
                self._log_odds_cache.clear()
            log_odds = self.classifier.log_odds(image.to(self.device))
            self._log_odds_cache[key] = log_odds
        return log_odds
