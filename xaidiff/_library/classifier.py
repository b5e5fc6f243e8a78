"""`xaidiff.Classifier`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._models.classifier import TorchClassifier, checked_labels
from xaidiff._models.function import FunctionNetwork
from xaidiff._models.pretrained import find_pretrained


def _forwarded(name: str) -> Any:
    return property(
        lambda self: getattr(self._model, name),
        lambda self, value: setattr(self._model, name, value),
    )


class Classifier:
    """A network to explain, with what is needed to feed it and read it.

    `module` maps a batch of images to logits, one for each of `labels`. With `multilabel`, each
    is a yes/no decision of its own; otherwise they are competing classes. A single logit may
    also stand for two classes, the second being positive.

    Images are resized to `size` and normalised as (pixels in 0-1 - `mean`) / `std`. `channels`
    is 1 or 3, by default that of the first convolution. Set `mirror=False` if a mirror image
    can have another label, as with text or digits.

    The module is copied, so yours keeps its mode, weights, statistics, gradients and device.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        labels: Sequence[str],
        size: int | Sequence[int],
        multilabel: bool | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        channels: int | None = None,
        mirror: bool = True,
    ) -> None:
        self._model = TorchClassifier(
            module,
            labels=labels,
            size=size,
            multilabel=multilabel,
            mean=mean,
            std=std,
            channels=channels,
            mirror=mirror,
        )

    labels: tuple[str, ...] = _forwarded("labels")
    multilabel: bool = _forwarded("multilabel")
    mirror: bool = _forwarded("mirror")
    _network: nn.Module = _forwarded("network")

    @classmethod
    def from_pretrained(cls, name: PathLike, **overrides: Any) -> "Classifier":
        """A timm or transformers model by hub id or folder, or "torchvision/resnet18".

        Labels, size and normalisation come from its config. Any of the constructor's keyword
        arguments overrides them.
        """
        module, settings = find_pretrained(name)
        return cls(module, **settings | overrides)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        labels: Sequence[str] | None = None,
        size: int | Sequence[int] | None = None,
        multilabel: bool | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        channels: int | None = None,
        mirror: bool = True,
    ) -> "Classifier":
        """A TorchScript, `torch.export` (.pt2) or ONNX file. Opening one can run code.

        The arguments are the constructor's. `size` is needed only if the file does not fix it.
        ONNX needs the `onnx` extra, and has no gradient: call `Explainer.fit` first.
        """
        from xaidiff._models.model_file import read_model_file

        options = {"multilabel": multilabel, "mean": mean, "std": std, "mirror": mirror}
        file = Path(path).expanduser()
        return cls._around(read_model_file(file, labels, size, channels, **options))

    @classmethod
    def from_function(
        cls,
        function: Callable[[np.ndarray], Any],
        *,
        labels: Sequence[str],
        size: int | Sequence[int],
        multilabel: bool | None = None,
        channels: int = 3,
        mirror: bool = True,
        outputs: str | None = None,
    ) -> "Classifier":
        """A classifier with no gradient, such as an ONNX, scikit-learn or quantised model.

        `function` maps a uint8 array (images, height, width, channels) to scores, and
        `outputs` says whether those are "logits" or "probabilities". It is needed if they lie
        between 0 and 1. Call `Explainer.fit` before explaining it. It gets no adversarial example.
        """
        if not callable(function):
            raise InputError(f"from_function needs a function, not {type(function).__name__}.")
        options = {"multilabel": multilabel, "channels": channels, "mirror": mirror}
        labels = checked_labels(labels, multilabel is not False)
        network = FunctionNetwork(function, len(labels), outputs)
        return cls(network, labels=labels, size=size, **options)  # type: ignore[arg-type]

    @classmethod
    def _around(cls, model: TorchClassifier) -> "Classifier":
        classifier = cls.__new__(cls)
        vars(classifier).update(_model=model)
        return classifier
