"""`xaidiff.Classifier`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._models.classifiers.classifier import TorchClassifier
from xaidiff._models.classifiers.description import checked_labels
from xaidiff._models.classifiers.function import FunctionNetwork
from xaidiff._models.classifiers.model_file import read_model_file
from xaidiff._models.classifiers.pretrained import read_pretrained


def _forwarded(name: str) -> Any:
    return property(
        lambda self: getattr(self._model, name),
        lambda self, value: setattr(self._model, name, value),
    )


class Classifier:
    """A network to explain, with what is needed to feed it and read it.

    `module` maps a batch of images to scores, one for each of `labels`. With `multilabel`, each
    is a yes/no decision of its own; otherwise they are competing classes. A single logit may
    also stand for two classes, the second being positive.

    A photo is squashed to `size` with `interpolation`. With `crop`, its centre is taken instead,
    after its shorter side is scaled to `resize` if that is given. With `align`, its face is found
    and cut out. `channels` is 1 or 3, by default that of the first convolution, and `bgr` puts
    blue first. The module then gets (pixels in 0-1 - `mean`) / `std`.

    `outputs` is "logits" or "probabilities", and is needed only where that cannot be told. Set
    `mirror=False` if a mirror image can have another label, as with text or digits.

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
        align: bool = False,
        crop: bool = False,
        resize: int | Sequence[int] | None = None,
        interpolation: str = "bilinear",
        bgr: bool = False,
        outputs: str | None = None,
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
            align=align,
            crop=crop,
            resize=resize,
            interpolation=interpolation,
            bgr=bgr,
            outputs=outputs,
        )

    labels: tuple[str, ...] = _forwarded("labels")
    multilabel: bool = _forwarded("multilabel")
    mirror: bool = _forwarded("mirror")
    _network: nn.Module = _forwarded("network")

    @classmethod
    def from_pretrained(cls, name: PathLike, **options: Any) -> "Classifier":
        """A timm or transformers model by hub id or folder, or "torchvision/resnet18".

        Its labels come from its config, and its input from its processor. The constructor's
        keyword arguments can add to that, rename the labels, or give another size.
        """
        return cls._around(read_pretrained(name, options))

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> "Classifier":
        """A TorchScript, `torch.export` (.pt2) or ONNX file. Opening one can run code.

        The constructor's keyword arguments fill in what the file does not state.
        ONNX needs the `onnx` extra, and has no gradient. For images other than faces, call
        `Explainer.fit` first.
        """
        return cls._around(read_model_file(Path(path).expanduser(), options))

    @classmethod
    def from_function(
        cls, function: Callable[[np.ndarray], Any], *, labels: Sequence[str], **options: Any
    ) -> "Classifier":
        """A classifier with no gradient, such as an ONNX, scikit-learn or quantised model.

        `function` maps a uint8 array (images, height, width, channels) to scores. The other
        arguments are the constructor's, less `mean` and `std`. For images other than faces, call
        `Explainer.fit` before explaining it. It gets no adversarial example.
        """
        if not callable(function):
            raise InputError(f"from_function needs a function, not {type(function).__name__}.")
        if {"mean", "std"} & options.keys():
            raise InputError("A function gets pixels in 0-255, and applies mean and std itself.")
        labels = checked_labels(labels)
        return cls(FunctionNetwork(function, len(labels)), labels=labels, **options)

    @classmethod
    def _around(cls, model: TorchClassifier) -> "Classifier":
        classifier = cls.__new__(cls)
        vars(classifier).update(_model=model)
        return classifier
