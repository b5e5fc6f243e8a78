"""`Classifier`: the wrapper through which all of xaidiff runs the model that it explains.

Users' models differ in what they take (size, channel order, normalisation) and in what they return
(logits or probabilities, alone or in a container). The wrapper hides those differences:

1. Its `framing` says how a photo is cropped, aligned and resized into the model's input image.
2. `prepare` turns such images into the tensor that the network expects.
3. `outputs` runs the network, and picks its scores out of whatever it returns.
4. `log_odds` turns the scores into log(p / (1 - p)) for each label.

Images are float tensors of shape (images, channels, height, width), with black at -1 and white at
1. Only calling the classifier differs: that serves other libraries, and takes pixels from 0 to 1.

The labels are either competing classes or, for a *multilabel* model, independent yes/no decisions.
A *bundle* is the folder in which xaidiff stores a classifier with the networks that edit its
images. `xaidiff.loaders` does the work of reading users' files and Hugging Face Hub models. An
*extra* is an optional set of dependencies, as in `pip install "xaidiff[hub]"`.
"""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.errors import InputError, first_line
from xaidiff.images import resizing
from xaidiff.images.framing import Framing
from xaidiff.images.pixels import luma, per_channel
from xaidiff.io.files import PathLike
from xaidiff.loaders.description import input_channels, parse_labels, parse_per_channel, parse_size
from xaidiff.loaders.freezing import copy_to_device, fold_batch_norm, frozen_copy
from xaidiff.loaders.function import FunctionNetwork
from xaidiff.loaders.inputs import read_input_batch
from xaidiff.loaders.model_file import read_model_file
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.loaders.outputs import (
    OUTPUT_KINDS,
    SCORE_READING,
    describe_autograd_step,
    find_final_layers,
    find_scores_name,
    infer_score_format,
    output_tensors,
    scores_to_log_odds,
    scores_to_logits,
)
from xaidiff.loaders.pretrained import read_pretrained
from xaidiff.loaders.zero_shot import DEFAULT_TEXT_MODEL, read_zero_shot
from xaidiff.utils.passes import announce_pass
from xaidiff.utils.shell import join_names

RANDOM_ANSWERS_MESSAGE = (
    "The classifier's answers vary by chance: two passes over the same images differ. Turn off "
    "its dropout, noise and augmentation, and call model.eval() before you export it."
)


@dataclass(frozen=True)
class ClassifierConfig:
    """The numbers with which a new classifier is tested, and its scores are read."""

    # How many random test images follow the black one and the white one.
    random_probes: int = 4
    # A random test image is a small grid of noise, enlarged. This is the side of the first grid,
    # and each further grid has twice the side of the one before.
    coarsest_probe_side: int = 3
    # Scores that differ by less than this, relatively and absolutely, differ only by rounding.
    score_tolerance: float = 1e-3
    # The finite value that replaces an infinite logit.
    largest_logit: float = 1e4


CLASSIFIER_CONFIG = ClassifierConfig()


def probe_images(channels: int, size: tuple[int, int]) -> Tensor:
    """Return fixed test images: black, white, and random patterns from coarse to fine.

    Networks that xaidiff trains for a classifier are saved with its answers on these images, to
    recognise that classifier later. So the images must not change.
    """
    generator = torch.Generator().manual_seed(0)
    grids = [torch.full((1, channels, 1, 1), level) for level in (-1.0, 1.0)]
    for index in range(CLASSIFIER_CONFIG.random_probes):
        side = CLASSIFIER_CONFIG.coarsest_probe_side * 2**index
        grids.append(torch.randn(1, channels, side, side, generator=generator))
    images = [F.interpolate(grid, size, mode="bilinear") for grid in grids]
    return torch.cat(images).clamp(-1, 1)


def scores_agree(first: Tensor, second: Tensor) -> bool:
    """Return whether two forward passes gave the same scores, apart from rounding."""
    tolerance = CLASSIFIER_CONFIG.score_tolerance
    return first.allclose(second, rtol=tolerance, atol=tolerance, equal_nan=True)


def _parse_resize(resize: int | Sequence[int] | None) -> int | tuple[int, int] | None:
    """Validate `resize`. A single number is not made a pair, since it means the shorter side."""
    if resize is None:
        return None
    sides = parse_size(resize, "resize")
    return sides if isinstance(resize, Sequence) else sides[0]


def _framing_kind(align: bool | str) -> str:
    """Return how photos are fitted to the input: by "face", by "digit", or by plain "resize".

    Users pass True or False. The arguments of a saved classifier hold one of the three words.
    """
    if isinstance(align, str):
        return align
    return "face" if align else "resize"


class Classifier:
    """A network to explain, with what is needed to feed it and to read its scores.

    The module is copied, so yours keeps its mode, weights, statistics, gradients and device. The
    copy runs in float32 and in evaluation mode. It is tried at once on six fixed patterns, to find
    which output holds its scores and whether they are logits or probabilities.

    Args:
        module: A network that maps a batch of images (images, channels, height, width) to scores,
            one for each label. It may return them in a tuple, a dict or an object.
        labels: The labels' names, in the order of the scores. A single logit may also stand for
            two classes, the second being positive.
        size: The side of the network's input in pixels, or its (height, width).
        multilabel: Whether each label is a yes/no decision of its own, and not one of several
            competing classes. By default this holds only for a single label, or for probabilities
            that do not sum to 1.
        mean: The network gets `(pixels - mean) / std`, with pixels from 0 to 1. Give one number,
            or one for each channel.
        std: The divisor in that formula: one number, or one for each channel.
        channels: 1 for grey images, or 3 for colour. The default is that of the first convolution.
        mirror: Whether a horizontal flip keeps an image's label. Pass `False` for text or digits.
        align: Whether to find the face in a photo and cut it out, as in CelebA's aligned images.
        crop: Whether to take the photo's centre. By default the whole photo is squashed to `size`.
        resize: Scale the photo's shorter side to this many pixels before the crop, or both sides
            to a (height, width). It implies `crop`.
        interpolation: The filter that resizes a photo: "bilinear", "bicubic", "lanczos" or
            "nearest", as in Pillow.
        floor: Only xaidiff's loaders pass this. It matters if the centre crop removes an odd number
            of pixels. True rounds the crop's offset down, as the library transformers does, and
            False rounds it to the nearest pixel.
        bgr: Whether blue is the first channel, as in OpenCV. `mean` and `std` are then in that
            order too.
        outputs: "logits" or "probabilities". It is needed only where xaidiff cannot tell which.
        output: Only xaidiff's loaders pass this. The name or position of the scores among the
            network's outputs.
        alone: Only xaidiff's loaders pass this. Whether the network must get one image at a time,
            because an image's scores would depend on the rest of its batch. If `alone` is given,
            the network is not tried on the fixed patterns.
        header: Only xaidiff's loaders pass this. The metadata of the checkpoint that the network
            came from, which says how to build it again.
        card: Only xaidiff's loaders pass this. The text of the model card, which carries the
            weights' licence.

    Attributes:
        labels (tuple[str, ...]): The labels' names.
        multilabel (bool): Whether each label is a yes/no decision of its own.
        size (tuple[int, int]): The height and width of the network's input.
        channels (int): 1 or 3.
        mirror (bool): Whether a horizontal flip keeps an image's label.
        differentiable (bool): Whether the scores have a gradient. Those of a function or of an
            ONNX file have none.

    Raises:
        InputError: If an argument is invalid, if the module cannot be copied or run, if its scores
            do not match `labels`, if they could be either logits or probabilities, or if they vary
            by chance.

    Example:
        >>> classifier = xaidiff.Classifier(
        ...     model, labels=["neutral", "smiling"], size=128, mean=0.5, std=0.5, align=True
        ... )
        >>> result = xaidiff.Explainer(classifier=classifier).explain("me.jpg", target="smiling")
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
        align: bool | str = False,
        crop: bool = False,
        resize: int | Sequence[int] | None = None,
        interpolation: str = "bilinear",
        floor: bool = False,
        bgr: bool = False,
        outputs: str | None = None,
        output: str | None = None,
        alone: bool | None = None,
        header: Mapping[str, Any] | None = None,
        card: str = "",
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"A classifier is a torch.nn.Module, not {type(module).__name__}.")
        if outputs not in (None, *OUTPUT_KINDS):
            raise InputError(f"outputs must be 'logits' or 'probabilities', not {outputs!r}.")
        self.labels = parse_labels(labels)
        self.size = parse_size(size)
        if len(self.labels) == 1 and multilabel is False:
            raise InputError("One label is a yes/no decision: pass multilabel=True.")

        self.channels = input_channels(module) if channels is None else channels
        if self.channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}.")
        self.mean = parse_per_channel("mean", mean, self.channels)
        self.std = parse_per_channel("std", std, self.channels)
        if min(self.std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        self.bgr = bool(bgr)
        self.mirror = bool(mirror)

        self.header = header or {}
        self.card = card
        # `xaidiff train` records in the header how many images the network was trained on.
        # So `trained_here` means that xaidiff itself has trained the network.
        self.trained_here = "images" in self.header or bool(self.header.get("trained_here"))
        # Whether the classifier was made from descriptions in words, with no training.
        self.is_zero_shot = bool(self.header.get("zero_shot"))
        # Whether the order of the labels and the normalisation cannot be a user's mistake. A
        # zero-shot classifier's outputs follow its labels, and its model states the rest.
        self.has_known_setup = self.trained_here or self.is_zero_shot
        resize = _parse_resize(resize)
        self.framing = Framing(
            size=self.size,
            kind=_framing_kind(align),
            crop=bool(crop or resize),
            resize=resize,
            interpolation=interpolation,
            floor=floor,
            # `as_stored` ignores a photo's transparency and colour profile, as Pillow does. That
            # suits other people's networks. Those that xaidiff trained saw both applied.
            as_stored=not self.trained_here,
        )

        self.network = frozen_copy(module)
        self.device = torch.device("cpu")
        self.differentiable = not isinstance(module, FunctionNetwork | OnnxNetwork)
        self.storable = not isinstance(module, FunctionNetwork)  # a bundle holds no code

        self.output = output
        self.output_kind = outputs or "logits"
        self.multilabel = bool(multilabel)
        self.alone = bool(alone)
        if alone is None:
            self._inspect_network(outputs, multilabel)
        self.multilabel |= len(self.labels) == 1

    @classmethod
    def from_pretrained(cls, name: PathLike, **options: Any) -> "Classifier":
        """Load a timm, transformers or torchvision classifier.

        Its labels come from its config, and its preprocessing from its image processor. timm and
        transformers models need the `hub` extra, and weights in the safetensors format. A SigLIP or
        CLIP model needs `labels`, and gives the classifier that `from_text` does.

        Args:
            name: The Hugging Face Hub id or the folder of a timm or transformers model, or a name
                such as "torchvision/resnet18".
            **options: Keyword arguments of the constructor. They can add to what the model states,
                rename its labels, or give another `size`.

        Returns:
            The classifier, on the CPU.

        Raises:
            InputError: If the model cannot be found or read, if it is no trained classifier, if
                its processor does more than resize, crop and normalise, or if an option
                contradicts what the model states.

        Example:
            >>> classifier = xaidiff.Classifier.from_pretrained("timm/resnet18.a1_in1k")
            >>> classifier.size
            (224, 224)
        """
        return read_pretrained(name, options, build=cls)

    @classmethod
    def from_text(
        cls, labels: Sequence[str], model: PathLike = DEFAULT_TEXT_MODEL, **options: Any
    ) -> "Classifier":
        """Make a zero-shot classifier from labels in words, with a SigLIP or CLIP model.

        The labels are competing classes, whose probabilities are the softmax of the model's
        `logits_per_image`. A face can be explained at once, with no `fit`. The answers show what
        the model associates with the words, stereotypes included, and nothing about the person.

        It needs the `hub` extra. The default model is downloaded on first use, and has 816 MB.

        Args:
            labels: Two or more descriptions. The model reads them as they are, with no template.
            model: The Hugging Face Hub id or the folder of a SigLIP or CLIP model.
            **options: Keyword arguments of the constructor, such as `align`. With `multilabel`,
                each label is SigLIP's own yes/no decision (a sigmoid), and one label is enough.

        Returns:
            The classifier, on the CPU. It holds the model's image tower, and not its text tower.

        Raises:
            InputError: If the model cannot be loaded or is of another kind, if a label is empty or
                too long, or if the model reads two labels as the same.

        Example:
            >>> classifier = xaidiff.Classifier.from_text(["a friendly person", "a stern person"])
            >>> result = xaidiff.Explainer(classifier=classifier).explain("me.jpg")
        """
        return read_zero_shot(model, options | {"labels": labels}, build=cls)

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> "Classifier":
        """Load a TorchScript, `torch.export` (.pt2) or ONNX file.

        Opening such a file can run code, so open only files that you trust. ONNX needs the `onnx`
        extra, and has no gradient. For images other than faces, first call `Explainer.fit`, which
        trains a network to edit your images for this classifier.

        Args:
            path: The model's file.
            **options: Keyword arguments of the constructor, which fill in what the file does not
                state. Most files need `labels`, and a TorchScript file also needs `size`.

        Returns:
            The classifier, on the CPU.

        Raises:
            InputError: If the file is missing or in another format, if it was exported in training
                mode, if the labels or the size are neither stated nor given, or if an option
                contradicts what the file states.

        Example:
            >>> classifier = xaidiff.Classifier.from_file(
            ...     "model.pt2", labels=["neutral", "smiling"], mean=0.5, std=0.5
            ... )
        """
        return read_model_file(Path(path).expanduser(), options, build=cls)

    @classmethod
    def from_function(
        cls, function: Callable[[np.ndarray], Any], *, labels: Sequence[str], **options: Any
    ) -> "Classifier":
        """Wrap a model with no gradient, such as an ONNX, scikit-learn or quantised one.

        For images other than faces, first call `Explainer.fit`, which trains a network to edit your
        images for this classifier. An explanation normally shows an adversarial example beside the
        realistic edits. Here it has none, since an adversarial attack needs a gradient.

        Args:
            function: A function that maps a uint8 array of shape (images, height, width, channels)
                to scores, with one row for each image. It must take any number of images.
            labels: The labels' names, in the order of the scores.
            **options: Keyword arguments of the constructor, of which `size` is required. `mean`
                and `std` are not allowed, since the function normalises its own input.

        Returns:
            The classifier.

        Raises:
            InputError: If `function` cannot be called, fails or returns no scores, if `mean` or
                `std` is given, or for any of the constructor's reasons.

        Example:
            >>> def logits(pixels):
            ...     return (pixels.mean(axis=(1, 2, 3)) - 128) / 16
            >>> classifier = xaidiff.Classifier.from_function(
            ...     logits, labels=["dark", "light"], size=16
            ... )
        """
        if not callable(function):
            raise InputError(f"from_function needs a function, not {type(function).__name__}.")
        if {"mean", "std"} & options.keys():
            raise InputError("A function gets pixels in 0-255, and applies mean and std itself.")
        labels = parse_labels(labels)
        return cls(FunctionNetwork(function, len(labels)), labels=labels, **options)

    # Running the network

    def __call__(self, images: Tensor | np.ndarray, *, check_range: bool = True) -> Tensor:
        """Return the logits for images, as a PyTorch model does.

        Their softmax is the probabilities of classes, and their sigmoid those of yes/no labels.
        They have a gradient if the classifier is `differentiable`, so Captum can take the
        classifier as its forward function. Images are normalised here, and resized if need be, but
        they are neither cropped nor aligned: `Explainer.frame` does that to a photo.

        Args:
            images: A tensor or an array of shape (images, channels, height, width), or one image of
                shape (channels, height, width). It holds RGB or grey, as floats from 0 to 1 or as
                uint8.
            check_range: Whether to refuse floats that lie more than 0.1 outside 0..1. Pass `False`
                for a method that adds strong noise, such as SmoothGrad.

        Returns:
            A float32 tensor of shape (images, labels), or (labels,) for one image, on the device
            of `images`.

        Raises:
            InputError: If the type, shape or range is wrong, or if the network fails or returns
                NaN or positive infinity.

        Example:
            >>> images = torch.rand(4, 3, *classifier.size, requires_grad=True)
            >>> classifier(images)[:, 1].sum().backward()
        """
        x = read_input_batch(images, check_range)
        scores = self._checked_outputs(x.to(self.device))
        scores = scores.nan_to_num(neginf=-CLASSIFIER_CONFIG.largest_logit)
        logits = scores_to_logits(scores, self.labels, self.output_kind, self.multilabel)
        logits = logits.to(x.device)
        return logits if images.ndim == 4 else logits[0]

    def as_module(self) -> nn.Module:
        """Return a `torch.nn.Module` that calls this classifier, for libraries that insist on one.

        The module has no weights of its own, so training or moving it leaves the classifier as it
        is.

        Returns:
            The module, in evaluation mode.

        Example:
            >>> logits = classifier.as_module()(torch.rand(4, 3, *classifier.size))
        """
        return _ClassifierModule(self).eval()

    def log_odds(self, x: Tensor) -> Tensor:
        """Return log(p / (1 - p)) for each image and label.

        The sigmoid of these is the labels' probability, both for competing classes and for yes/no
        labels. They have a gradient with respect to `x` if the classifier is `differentiable`.

        Args:
            x: Images of shape (images, channels, height, width) on the -1..1 scale, on the
                classifier's device. Images of another size are resized.

        Returns:
            A tensor of shape (images, labels).

        Raises:
            InputError: If the network fails, or returns NaN or positive infinity.

        Example:
            >>> grey = torch.zeros(1, classifier.channels, *classifier.size)
            >>> probabilities = classifier.log_odds(grey).sigmoid()
        """
        return self._to_log_odds(self._checked_outputs(x))

    def guiding_log_odds(self, x: Tensor) -> Tensor:
        """Return `log_odds` from the faster `folded_network`, for a search's inner loop.

        The search for an edited image with another label is guided by these log-odds. Their last
        digits can differ from those of `log_odds`, so no number shown to the user comes from this
        method. A score or a gradient that is not finite is replaced, and raises no error.

        Args:
            x: Images, as for `log_odds`.

        Returns:
            A tensor of shape (images, labels).

        Raises:
            InputError: If the network fails.

        Example:
            >>> x = torch.zeros(1, classifier.channels, *classifier.size, requires_grad=True)
            >>> (gradient,) = torch.autograd.grad(classifier.guiding_log_odds(x)[0, 1], x)
        """
        if x.requires_grad:
            # A gradient that is not finite says nothing, and would spread, so it becomes 0. The
            # hook is put on a view, so that the caller's own tensor gets no hook.
            x = x.view_as(x)
            x.register_hook(lambda gradient: gradient.nan_to_num(nan=0, posinf=0, neginf=0))
        return self._to_log_odds(self.outputs(x, self.folded_network))

    def probabilities(self, log_odds: Tensor) -> dict[str, float]:
        """Return each label's probability by name.

        Args:
            log_odds: The result of `log_odds` for one image.

        Returns:
            A dict from each label to its probability.

        Raises:
            ValueError: If there is not exactly one value for each label.

        Example:
            >>> classifier.probabilities(torch.zeros(2))
            {'neutral': 0.5, 'smiling': 0.5}
        """
        return dict(zip(self.labels, log_odds.flatten().sigmoid().tolist(), strict=True))

    def prepare(self, x: Tensor) -> Tensor:
        """Return images on the -1..1 scale in the network's size, channels and normalisation."""
        if self.channels == 1:
            x = luma(x)
        x = resizing.resize(x, self.size)
        pixels = ((x + 1) / 2).expand(-1, self.channels, -1, -1)
        mean = per_channel(pixels, self.mean)
        std = per_channel(pixels, self.std)
        if self.bgr:
            pixels = pixels.flip(1)
        return (pixels - mean) / std

    def outputs(self, x: Tensor, network: nn.Module | None = None) -> Tensor:
        """Return the network's own scores, be they logits or probabilities.

        Args:
            x: Images, as for `log_odds`.
            network: A network to run in place of the classifier's own, such as a copy of it.

        Returns:
            A float32 tensor with one row for each image.

        Raises:
            InputError: If the network fails, or does not return a row for each image.
        """
        if self.alone and len(x) > 1:
            return torch.cat([self.outputs(image, network) for image in x.split(1)])
        if network is None:
            network = self.network
        scores = self.select_scores(self._run(x, network))
        if not scores.numel() or scores.numel() % len(x):
            raise InputError("The classifier must return a tensor of logits, one row an image.")
        return scores.reshape(len(x), -1).float()

    def select_scores(self, output: Any) -> Tensor:
        """Return the scores in a network's output: the tensor named `self.output`, or the first."""
        tensors = output_tensors(output)
        first = next(iter(tensors.values()))
        return tensors.get(str(self.output), first)

    @functools.cached_property
    def folded_network(self) -> nn.Module:
        """A faster copy of the network, with its batch norms folded into its convolutions."""
        return fold_batch_norm(self.network)

    def _run(self, x: Tensor, network: nn.Module) -> Any:
        """Return whatever the network returns, and turn its errors into `InputError`."""
        announce_pass(len(x))
        inputs = self.prepare(x).contiguous()
        try:
            return network(inputs)
        except InputError:
            raise
        except Exception as error:  # whatever the model's own code raises
            cause = first_line(error)
            if "Half" in cause or "BFloat16" in cause:
                cause += ". xaidiff runs a copy in float32, so remove casts from the forward pass."
            raise InputError(
                f"The classifier failed on a batch of shape {tuple(inputs.shape)}: {cause}"
            ) from error

    def _checked_outputs(self, x: Tensor) -> Tensor:
        """Return `outputs`, unless one is NaN or positive infinity. -inf is a probability of 0."""
        scores = self.outputs(x)
        if (scores.isnan() | scores.isposinf()).any():
            raise InputError(self._not_finite_message())
        return scores

    def _to_log_odds(self, scores: Tensor) -> Tensor:
        largest = CLASSIFIER_CONFIG.largest_logit
        scores = scores.nan_to_num(nan=0, posinf=largest, neginf=-largest)
        return scores_to_log_odds(scores, self.labels, self.output_kind, self.multilabel)

    def _not_finite_message(self) -> str:
        message = "The classifier returned NaN or infinity."
        if self.differentiable:
            message += " Check mean and std, and any division in the model."
        return message

    # Finding out how a new network must be run and read

    @torch.inference_mode(False)
    @torch.no_grad()
    def _inspect_network(self, outputs: str | None, multilabel: bool | None) -> None:
        """Set `output`, `alone`, `output_kind` and `multilabel` by running the test images.

        The arguments are the constructor's, so None means that the user did not say.
        """
        images = probe_images(self.channels, self.size)
        with torch.random.fork_rng(devices=[]):  # a random network must not move the caller's seed
            self.output = find_scores_name(self._run(images[-1:], self.network), len(self.labels))
            batched_scores = self.outputs(images)
            self.alone = True
            scores = self.outputs(images)
            # If the two differ, the network either mixes the images of a batch, or is random.
            self.alone = not scores_agree(batched_scores, scores)
            if self.alone and not scores_agree(scores, self.outputs(images)):
                raise InputError(RANDOM_ANSWERS_MESSAGE)

        scores = scores[scores.isfinite().all(1)]
        if not len(scores):
            raise InputError(self._not_finite_message())
        # `lowest_probability` is just under 0, to allow for rounding.
        could_be_probabilities = scores.min() > SCORE_READING.lowest_probability
        final_layers = self._final_layers(images[-1:]) if could_be_probabilities else set()
        score_format = infer_score_format(scores, final_layers, outputs, multilabel)
        self.output_kind = score_format.kind
        self.multilabel = score_format.multilabel or len(self.labels) == 1
        self._to_log_odds(scores)  # this fails if the scores do not match the labels

    @torch.enable_grad()
    def _final_layers(self, x: Tensor) -> set[str]:
        """Return the kinds of layer that produce the scores, such as {"softmax"}.

        They are read from the ONNX graph or from autograd's graph. Without one, the set is empty.
        """
        if isinstance(self.network, OnnxNetwork):
            return self.network.final_layers(str(self.output))
        try:
            with torch.jit.optimized_execution(False):  # optimising would fuse the last steps
                last_step = self.outputs(x.clone().requires_grad_()).grad_fn
        except InputError:  # a model that calls NumPy has no gradient, but still predicts
            return set()
        if not last_step:
            return set()
        return find_final_layers(last_step, describe_autograd_step)

    # Copies and descriptions

    def to(self, device: torch.device) -> "Classifier":
        """Return this classifier on a device. The original stays where it is.

        Args:
            device: The device for the network's weights.

        Returns:
            The classifier itself if it is there already, and otherwise a copy.

        Example:
            >>> on_gpu = classifier.to(torch.device("cuda:0"))
        """
        if device == self.device:
            return self
        result = copy.copy(self)
        result.network = copy_to_device(self.network, device)
        result.device = device
        if "folded_network" in vars(self):  # it has been computed and cached
            result.folded_network = copy_to_device(self.folded_network, device)
        return result

    def with_alignment(self, align: bool | None) -> "Classifier":
        """Return a copy that aligns photos if `align` is True, and only resizes them if False.

        True crops each photo to its face. But a classifier of handwritten digits keeps centring the
        digit as MNIST does. None changes nothing.
        """
        result = copy.copy(self)
        result.framing = replace(self.framing, kind=self.framing.kind_for(align))
        return result

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments that wrap the network again, as JSON."""
        return {
            "labels": list(self.labels),
            "multilabel": self.multilabel,
            "size": list(self.size),
            "channels": self.channels,
            "mean": list(self.mean),
            "std": list(self.std),
            "mirror": self.mirror,
            "align": self.framing.kind,
            "crop": self.framing.crop,
            "resize": self.framing.resize,
            "interpolation": self.framing.interpolation,
            "floor": self.framing.floor,
            "bgr": self.bgr,
            "outputs": self.output_kind,
            "output": self.output,
            "alone": self.alone,
        }

    def flags(self) -> list[str]:
        """Return the command-line options that load this classifier from a file of its network."""
        resize = self.framing.resize
        values = {
            "classes": join_names(self.labels),
            "mean": ",".join(f"{value:.8g}" for value in self.mean),
            "std": ",".join(f"{value:.8g}" for value in self.std),
            "resize": "x".join(map(str, resize)) if isinstance(resize, tuple) else resize,
            "interpolation": self.framing.interpolation,
            "outputs": self.output_kind,
        }
        switches = {
            "multilabel": self.multilabel,
            "align": self.framing.kind == "face",
            "crop": self.framing.crop,
            "bgr": self.bgr,
            "no-mirror": not self.mirror,
        }
        flags = [f"--{name}={value}" for name, value in values.items() if value]
        flags += [f"--{name}" for name, is_on in switches.items() if is_on]
        return flags


class _ClassifierModule(nn.Module):
    """The result of `Classifier.as_module`."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(images)
