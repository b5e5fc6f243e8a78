"""Train the small CNN classifiers that `measure_cues` and `measure_repair` put under test.

A *cue* is an artefact, such as a watermark, that a function adds to images. A classifier here
learns either to detect a cue, or a data set's own yes/no labels. Each network is trained once and
saved, and later runs read that file.

Images have the shape (batch, 3, 64, 64) and the scale -1..1. `from_uint8` converts 8-bit pixels to
that scale, and `quantise` rounds an image on it to the nearest 8-bit levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import trange

from benchmarks.cues import SIDE, Cue
from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset
from xaidiff.images.pixels import from_uint8, quantise
from xaidiff.models.networks.architectures import build_network, read_network
from xaidiff.models.networks.weights import write_tensors

# A function that returns random images, and their boolean labels of shape (batch, labels).
BatchSampler = Callable[[torch.Generator], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class CnnTrainingConfig:
    """The sizes of the networks, and how they are trained."""

    # Images in a training step.
    batch_size: int = 32
    # The peak of the one-cycle schedule.
    learning_rate: float = 1e-2
    # Labels are kept this far from 0 and 1. A cue separates the classes perfectly, so hard labels
    # would drive the log-odds up without end.
    label_smoothing: float = 0.002
    # The channels of each stage in a cue's detector.
    cue_widths: tuple[int, ...] = (16, 32)
    # Training steps of a cue's detector.
    cue_steps: int = 200
    # The channels of each stage in a classifier of a data set's labels.
    label_widths: tuple[int, ...] = (16, 32, 48, 64)
    # Training steps of a classifier of a data set's labels.
    label_steps: int = 800


CNN_TRAINING = CnnTrainingConfig()


def _train(
    network: nn.Module,
    sample_batch: BatchSampler,
    generator: torch.Generator,
    steps: int,
    title: str,
) -> None:
    """Minimise binary cross-entropy with AdamW, under a progress bar with this title."""
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, CNN_TRAINING.learning_rate, steps)
    smoothing = CNN_TRAINING.label_smoothing
    for _ in trange(steps, desc=title, leave=False, disable=None):
        images, labels = sample_batch(generator)
        soft_labels = labels.float().clamp(smoothing, 1 - smoothing)
        loss = F.binary_cross_entropy_with_logits(network(images), soft_labels)
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()


def load_or_train_cnn(
    path: Path,
    sample_batch: BatchSampler,
    *,
    widths: Sequence[int],
    outputs: int,
    steps: int,
    seed: int = 0,
) -> nn.Module:
    """Return the CNN that is saved at `path`. If there is none, train and save it first.

    Args:
        path: A safetensors file, whose header also describes the architecture.
        sample_batch: Gives the data of each training step.
        widths: The number of channels in each stage.
        outputs: The number of yes/no labels. The network gives one logit for each.
        steps: The number of training steps.
        seed: Fixes the initial weights and the batches. The global random state is restored.
    """
    if not path.exists():
        config = {"architecture": "cnn", "channels": 3, "outputs": outputs, "widths": list(widths)}
        with torch.random.fork_rng(devices=[]):
            generator = torch.manual_seed(seed)
            network = build_network(config)
            _train(network, sample_batch, generator, steps, title=path.stem)
        write_tensors(path, network.state_dict(), {"network": config})
    return read_network(path)[0]


def _as_classifier(network: nn.Module, labels: list[str], *, mirror: bool) -> Classifier:
    """Wrap a network for xaidiff. `mirror` says whether a horizontal flip keeps the labels."""
    return Classifier(
        network, labels=labels, multilabel=True, size=SIDE, mean=0.5, std=0.5, mirror=mirror
    )


def cue_classifier(add_cue: Cue, data: Dataset, path: Path) -> Classifier:
    """Return a detector of a cue, trained on `data` with the cue added to a random half.

    Its one label is called "cue". Its weights are kept at `path`.
    """

    def sample_batch(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        pixels, _ = data.draw(CNN_TRAINING.batch_size, generator)
        clean = from_uint8(pixels)
        has_cue = torch.rand(len(clean), generator=generator) < 0.5
        with_cue = quantise(add_cue(clean, generator))
        images = torch.where(has_cue.view(-1, 1, 1, 1), with_cue, clean)
        return images, has_cue[:, None]

    network = load_or_train_cnn(
        path, sample_batch, widths=CNN_TRAINING.cue_widths, outputs=1, steps=CNN_TRAINING.cue_steps
    )
    return _as_classifier(network, ["cue"], mirror=False)


def label_classifier(labels: list[str], data: Dataset, path: Path) -> Classifier:
    """Return a classifier of the data set's own labels. Its weights are kept at `path`."""
    # Images with rare labels are drawn more often.
    frequencies = data.targets.float().mean(0)
    sampling_weights = 1 + (data.targets / frequencies).mean(1)

    def sample_batch(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        pixels, true_labels = data.draw(CNN_TRAINING.batch_size, generator, sampling_weights)
        return from_uint8(pixels), true_labels

    network = load_or_train_cnn(
        path,
        sample_batch,
        widths=CNN_TRAINING.label_widths,
        outputs=len(labels),
        steps=CNN_TRAINING.label_steps,
    )
    return _as_classifier(network, labels, mirror=True)
