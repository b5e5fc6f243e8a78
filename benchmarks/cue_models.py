"""Turning rules into classifiers. Networks are trained once, and kept in the output folder."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import trange

from benchmarks.cues import Rule
from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset
from xaidiff.images.pixels import from_bytes, quantise
from xaidiff.models.networks.architectures import build_network, read_network
from xaidiff.models.networks.weights import write_tensors

Draw = Callable[[torch.Generator], tuple[Tensor, Tensor]]  # a batch of images, and their labels

_BATCH, _RULE_STEPS, _LABEL_STEPS = 32, 200, 800
_SMOOTHING = 0.002  # or planted data would drive the log-odds up without end


def trained(
    path: Path, widths: list[int], outputs: int, draw: Draw, steps: int, seed: int = 0
) -> nn.Module:
    if not path.exists():
        recipe = {"architecture": "cnn", "channels": 3, "outputs": outputs, "widths": widths}
        with torch.random.fork_rng(devices=[]):
            generator = torch.manual_seed(seed)
            network = build_network(recipe)
            optimiser = torch.optim.AdamW(network.parameters())
            rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, steps)
            for _ in trange(steps, desc=path.stem, leave=False, disable=None):
                x, labels = draw(generator)
                smoothed = labels.float().clamp(_SMOOTHING, 1 - _SMOOTHING)
                F.binary_cross_entropy_with_logits(network(x), smoothed).backward()
                optimiser.step()
                rates.step()
                optimiser.zero_grad()
        write_tensors(path, network.state_dict(), {"network": recipe})
    return read_network(path)[0]


def _wrapped(network: nn.Module, labels: list[str], mirror: bool = True) -> Classifier:
    return Classifier(
        network, labels=labels, multilabel=True, size=64, mean=0.5, std=0.5, mirror=mirror
    )


def rule_classifier(rule: Rule, train: Callable[[], Dataset], path: Path) -> Classifier:
    """Its one label is "cue"."""

    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        pixels, _ = train().draw(_BATCH, generator)
        x, planted = from_bytes(pixels), torch.rand(_BATCH, generator=generator) < 0.5
        marked = quantise(rule.plant(x, generator))
        return marked.where(planted.view(-1, 1, 1, 1), x), planted[:, None]

    return _wrapped(trained(path, [16, 32], 1, draw, _RULE_STEPS), ["cue"], mirror=False)


def label_classifier(labels: list[str], train: Callable[[], Dataset], path: Path) -> Classifier:
    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        shares = train().targets.float().mean(0)
        weights = 1 + (train().targets / shares).mean(1)  # rare labels are drawn more often
        pixels, truth = train().draw(_BATCH, generator, weights)
        return from_bytes(pixels), truth

    return _wrapped(trained(path, [16, 32, 48, 64], len(labels), draw, _LABEL_STEPS), labels)
