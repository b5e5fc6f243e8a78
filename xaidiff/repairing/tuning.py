"""Fine-tune a copy of a user's classifier on batches that the caller supplies.

`repairing.repair` uses this to train a classifier to ignore a shortcut, such as a watermark. That
is called a *repair*. The network can be of any architecture and scale, so the user is not asked for
a learning rate. Each tensor gets a rate in proportion to the RMS of its values.

A `Classifier` wraps a network with its labels and its preprocessing. The network is an ordinary
module, or a `GraphNetwork`: a graph of operations loaded from an exported file, which keeps its
weights as buffers and lists their names in `trainable`. Images are (batch, channels, height,
width), from -1 to 1. Labels are (batch, labels) *signs*: +1 for a label that holds, -1 for one that
does not, and 0 for one to ignore.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.utils.progress import progress

BatchSampler = Callable[[torch.Generator], tuple[Tensor, Tensor]]  # returns images and their signs


@dataclass(frozen=True)
class FineTuningConfig:
    """The settings of the optimiser, which is Adam."""

    # A tensor's learning rate, as a share of the RMS of its values, to suit any network's scale.
    relative_learning_rate: float = 0.012
    # The RMS that is assumed for a tensor with smaller values.
    min_weight_rms: float = 0.01
    # Above this many weights, the rate falls as 1 / sqrt(their number). With more weights, the same
    # rate changes the network more, and the network has more to forget.
    reference_weight_count: int = 2**17
    # The steps over which the rate rises to its peak. It also falls linearly to 0 over the run.
    warm_up_steps: int = 30
    # The probability that is the target for a true label (label smoothing).
    target_probability: float = 0.99
    # The gradient is clipped to this L2 norm.
    max_gradient_norm: float = 1.0


FINE_TUNING = FineTuningConfig()


def trainable_weights(network: nn.Module) -> list[Tensor]:
    """Return the tensors of a network that training may change."""
    if isinstance(network, GraphNetwork):
        return [network.get_buffer(name) for name in network.trainable]
    return [weight for weight in network.parameters() if weight.is_floating_point()]


def require_trainable(classifier: Classifier) -> None:
    """Raise an `InputError` unless the classifier has both a gradient and weights."""
    # In the message, a frozen model is one whose weights were folded into constants. The audit is
    # the earlier search that found the shortcut, and its reasons/ folder holds edited images and
    # masks.
    if not classifier.differentiable or not trainable_weights(classifier.network):
        raise InputError(
            "This model cannot be trained: a function or an ONNX file has no gradient, and a "
            "frozen one no weights. Use the PyTorch model that it came from, or train on the "
            "audit's reasons/ folder with your own loop."
        )


@torch.inference_mode(False)
@torch.enable_grad()
def fine_tune(
    classifier: Classifier, draw_batch: BatchSampler, steps: int, seed: int, device: torch.device
) -> Classifier:
    """Train a copy of the classifier with binary cross-entropy on each label, and return the copy.

    The network stays in evaluation mode. An exported graph has no other mode. Also, a repair's
    batches are edited and reweighted, so they would spoil the running statistics of batch
    normalisation.

    Raises:
        InputError: The loss has no gradient, or is not finite.
    """
    learner = _with_network(classifier, copy.deepcopy(classifier.network)).to(device)
    weights = [weight.requires_grad_() for weight in trainable_weights(learner.network)]
    optimiser = _make_optimiser(weights)

    def rate_factor(step: int) -> float:
        return min(1, (step + 1) / FINE_TUNING.warm_up_steps) * (1 - step / steps)

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, rate_factor)
    generator = torch.Generator().manual_seed(seed)
    confidence = FINE_TUNING.target_probability
    for _ in progress(range(steps), "Repair"):
        images, signs = (tensor.to(device) for tensor in draw_batch(generator))
        targets = ((signs + 1) / 2).clamp(1 - confidence, confidence)
        log_odds = learner.log_odds(images)
        loss = F.binary_cross_entropy_with_logits(log_odds, targets, weight=signs.abs())
        if not loss.requires_grad or not math.isfinite(loss.item()):
            raise InputError("This model cannot be trained: its loss has no usable gradient.")
        loss.backward()
        nn.utils.clip_grad_norm_(weights, FINE_TUNING.max_gradient_norm)
        optimiser.step()
        scheduler.step()
        optimiser.zero_grad()

    for weight in weights:
        weight.requires_grad_(False)
    # A fresh wrapper holds nothing that was derived from the weights before they changed.
    return _with_network(classifier, learner.network)


def _make_optimiser(weights: list[Tensor]) -> torch.optim.Adam:
    """Return Adam with one learning rate for each tensor.

    rate = relative_learning_rate * min(1, sqrt(reference_weight_count / weight count)) * RMS
    """
    weight_count = sum(weight.numel() for weight in weights)
    size_factor = min(1, math.sqrt(FINE_TUNING.reference_weight_count / weight_count))
    relative_rate = FINE_TUNING.relative_learning_rate * size_factor
    groups = []
    for weight in weights:
        rms = max(float(weight.detach().square().mean().sqrt()), FINE_TUNING.min_weight_rms)
        groups.append({"params": [weight], "lr": relative_rate * rms})
    return torch.optim.Adam(groups)


def _with_network(original: Classifier, network: nn.Module) -> Classifier:
    """Wrap a network with the original's labels, preprocessing and model card, marked as repaired.

    A classifier's `header` is its checkpoint's metadata. The new header keeps two things from the
    original: the architecture ("network"), and whether xaidiff itself trained the original
    ("trained_here"). `arguments()` gives the constructor's keywords for the labels and the
    preprocessing.
    """
    header = {key: value for key, value in original.header.items() if key == "network"}
    header |= {"repaired": True, "trained_here": original.trained_here}
    return Classifier(network, **original.arguments(), header=header, card=original.card)
