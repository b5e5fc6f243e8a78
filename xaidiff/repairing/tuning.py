"""Fine-tuning a copy of a classifier's network."""

import copy
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.utils.progress import progress

Draw = Callable[[torch.Generator], tuple[Tensor, Tensor]]  # a batch, and its true signs

_RATE = 0.012  # a step's size, as a share of a tensor's own; so it suits any network's scale
_SMALL = 2**17  # weights; more of them add up to a larger step, and have more to forget
_WARM_UP, _SURE = 30, 0.99


def trainable(network: nn.Module) -> list[Tensor]:
    if isinstance(network, GraphNetwork):
        return [network.get_buffer(name) for name in network.trainable]
    return [weight for weight in network.parameters() if weight.is_floating_point()]


def require_trainable(classifier: Classifier) -> None:
    if not classifier.differentiable or not trainable(classifier.network):
        raise InputError(
            "This model cannot be trained: a function or an ONNX file has no gradient, and a "
            "frozen one no weights. Use the PyTorch model that it came from, or train on the "
            "audit's reasons/ folder with your own loop."
        )


@torch.inference_mode(False)
@torch.enable_grad()
def tuned(
    classifier: Classifier, draw: Draw, steps: int, seed: int, device: torch.device
) -> Classifier:
    """The copy stays in evaluation mode: a graph has no other, and batches here are unusual."""

    def around(network: nn.Module) -> Classifier:
        header = {key: value for key, value in classifier.header.items() if key == "network"}
        header |= {"repaired": True, "trained_here": classifier.trained_here}
        arguments = classifier.arguments()
        return Classifier(network, **arguments, header=header, card=classifier.card)

    learner = around(copy.deepcopy(classifier.network)).to(device)
    weights = [weight.requires_grad_() for weight in trainable(learner.network)]
    scales = [max(float(weight.detach().square().mean().sqrt()), 0.01) for weight in weights]
    rate = _RATE * min(1, math.sqrt(_SMALL / sum(weight.numel() for weight in weights)))
    pairs = zip(weights, scales, strict=True)
    optimiser = torch.optim.Adam([{"params": [weight], "lr": rate * s} for weight, s in pairs])
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / _WARM_UP) * (1 - step / steps)
    )
    generator = torch.Generator().manual_seed(seed)
    for _ in progress(range(steps), "Repair"):
        x, signs = (each.to(device) for each in draw(generator))
        wanted = ((signs + 1) / 2).clamp(1 - _SURE, _SURE)
        loss = F.binary_cross_entropy_with_logits(learner.log_odds(x), wanted, signs.abs())
        if not loss.requires_grad or not math.isfinite(loss.item()):
            raise InputError("This model cannot be trained: its loss has no usable gradient.")
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        rates.step()
        optimiser.zero_grad()
    for weight in weights:
        weight.requires_grad_(False)
    return around(learner.network)
