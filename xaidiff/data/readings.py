"""Other ways to feed or read a classifier, and whether one of them fits the true labels better.

A reading is an order of the classes, an order of the channels, or a normalisation.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.methods.goal import decide
from xaidiff.metrics.accuracy import Accuracy, score
from xaidiff.utils.shell import join_names, option

BATCH = 8
_SCREENED_IMAGES = 16  # each other input is tried on so many, and the best few on all
_FINALISTS = 3
_CHANCE = 0.005  # the p-value under which a difference counts
_CHANCE_WITH_LOWER_LOSS = 0.02  # it is enough if the log loss has halved too
_LOUDER = 1.5  # times the size of the log-odds
_GAIN = 0.15  # in balanced accuracy
_MOST_LOG_ODDS = 10.0  # so that one very confident mistake does not decide a log loss
_SOFTENINGS = (1, 2, 4, 8, 16, 32, 64)  # by which log-odds may be divided
_NORMALISATIONS = {
    "--mean 0 --std 1": ((0.0,), (1.0,)),
    "--mean 0.5 --std 0.5": ((0.5,), (0.5,)),
    "--mean 0 --std 1/255": ((0.0,), (1 / 255,)),
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": (
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
    ),
    "--mean 104/255,117/255,124/255 --std 1/255": ((104 / 255, 117 / 255, 124 / 255), (1 / 255,)),
}


def batched_log_odds(classifier: Classifier, x: Tensor) -> Tensor:
    return torch.cat([classifier.log_odds(part) for part in x.split(BATCH)])


def input_options(classifier: Classifier) -> str:
    """The options that say how this classifier is fed."""
    mean, std = (",".join(f"{v:.4g}" for v in each) for each in (classifier.mean, classifier.std))
    return f"{option('--mean', mean)} {option('--std', std)}" + " --bgr" * classifier.bgr


@dataclass(frozen=True)
class Reading:
    """One way to feed and read the classifier, and how it does on a sample."""

    cause: str  # what is wrong, if this reading is the right one
    options: str
    accuracy: Accuracy
    hits: Tensor  # each image's part of the balanced accuracy
    losses: Tensor  # and of the log loss, in which the classes also count alike
    confidence: float  # the mean size of the true labels' log-odds

    @property
    def log_loss(self) -> float:
        return float(self.losses.sum())

    @property
    def rank(self) -> tuple[float, bool, float]:
        """Lowest for the likeliest: by accuracy, then one mistake before two, then by loss."""
        return -round(self.accuracy.balanced, 6), " and " in self.cause, self.log_loss

    def has_lower_loss(self, other: "Reading") -> bool:
        """Whether it halves the other's log loss, by more than chance."""
        from scipy.stats import wilcoxon

        if not self.log_loss < other.log_loss / 2:
            return False
        return wilcoxon((self.losses - other.losses).numpy(), alternative="less").pvalue < _CHANCE

    def _chance_of_its_wins(self, other: "Reading") -> float:
        """The p-value of a sign test, over the images on which only one of the two is right."""
        from scipy.stats import binom

        wins, losses = int((self.hits > other.hits).sum()), int((self.hits < other.hits).sum())
        return float(binom.cdf(losses, wins + losses, 0.5))

    def has_far_fewer_errors(self, other: "Reading") -> bool:
        gain = self.accuracy.balanced - other.accuracy.balanced
        halves_errors = gain >= max(_GAIN, (1 - other.accuracy.balanced) / 2)
        return halves_errors and self._chance_of_its_wins(other) < _CHANCE

    def _is_merely_louder(self, other: "Reading") -> bool:
        """Any stronger input makes a model surer of itself, and so lowers a good model's loss."""
        return self.confidence > _LOUDER * other.confidence

    def casts_doubt_on(self, other: "Reading") -> bool:
        """Whether more images might show that this is the better one."""
        is_more_accurate = self.accuracy.balanced > other.accuracy.balanced
        is_plausible = is_more_accurate or not self._is_merely_louder(other)
        return is_plausible and self.has_lower_loss(other)

    def beats(self, other: "Reading") -> bool:
        """A shortcut keeps the accuracy high under a wrong input, so the log loss decides."""
        if self.has_far_fewer_errors(other):
            return True
        if self.accuracy.balanced <= other.accuracy.balanced or not self.has_lower_loss(other):
            return False
        if self._is_merely_louder(other):
            return self._chance_of_its_wins(other) < _CHANCE_WITH_LOWER_LOSS
        return True


@dataclass(frozen=True)
class LabelledSample:
    """Some images with their true labels, on which readings are compared."""

    classifier: Classifier
    x: Tensor
    truth: Tensor

    def reading(self, cause: str, options: str, margins: Tensor) -> Reading:
        """`margins` may be those of the first images only.

        Overconfidence is no sign of a wrong input, so the log-odds are softened where that helps.
        """
        labels, multilabel = self.classifier.labels, self.classifier.multilabel
        truth, said = self.truth[: len(margins)], decide(margins, multilabel)
        accuracy = score(said, truth, labels, multilabel)
        weights = accuracy.weights(truth)
        toward_truth = (truth * margins).clamp(min=-_MOST_LOG_ODDS)
        softened = [(weights * F.softplus(-toward_truth / by)).sum(1) for by in _SOFTENINGS]
        hits = (weights * (said == truth)).sum(1)
        losses = min(softened, key=lambda each: each.sum())
        confidence = float((weights * margins.abs()).sum())
        return Reading(cause, options, accuracy, hits, losses, confidence)

    def other_orders(self, margins: Tensor) -> list[Reading]:
        labels, said = self.classifier.labels, decide(margins, self.classifier.multilabel).relu()
        readings = []
        for order in _orders(labels, said, self.truth):
            if len(set(order)) == len(labels):
                classes = option("--classes", join_names(labels[index] for index in order))
                reordered = margins[:, torch.tensor(order).argsort()]
                readings.append(self.reading("order of the classes", classes, reordered))
        return readings

    def other_inputs(self) -> list[Reading]:
        """The likeliest few of the usual inputs."""
        first, rest = self.x[:_SCREENED_IMAGES], self.x[_SCREENED_IMAGES:]
        screened, readings = [], []
        for cause, options, other in _fed_otherwise(self.classifier):
            with contextlib.suppress(InputError):  # it may overflow
                margins = batched_log_odds(other, first)
                screened.append((self.reading(cause, options, margins), other, margins))
        screened.sort(key=lambda each: each[0].rank)
        for reading, other, margins in screened[:_FINALISTS]:
            with contextlib.suppress(InputError):
                whole = (
                    torch.cat([margins, batched_log_odds(other, rest)]) if len(rest) else margins
                )
                readings.append(self.reading(reading.cause, reading.options, whole))
        return readings


def _orders(labels: Sequence[str], said: Tensor, truth: Tensor) -> Iterator[list[int]]:
    """Orders in which the outputs may really be: for each output, its label."""
    if len(labels) <= 4:
        yield from map(list, itertools.permutations(range(len(labels))))
        return
    yield sorted(range(len(labels)), key=labels.__getitem__)
    if (truth > 0).sum(0).min() >= 4:  # with fewer, any model would fit some order
        agreement = (said - said.float().mean(0)).T @ truth
        yield agreement.argmax(1).tolist()


def _fed_otherwise(classifier: Classifier) -> Iterator[tuple[str, str, Classifier]]:
    """Copies with another normalisation or channel order, each with its cause and options."""
    own = classifier.mean, classifier.std
    inputs = {"": own} | {name: each for name, each in _NORMALISATIONS.items() if each != own}
    swaps = (False, True) if classifier.channels == 3 else (False,)
    for swapped, options in itertools.product(swaps, inputs):
        other = copy.copy(classifier)
        other.bgr, (other.mean, other.std) = classifier.bgr != swapped, inputs[options]
        if len(other.mean) > classifier.channels or not (swapped or options):
            continue
        causes = ["normalisation"] if options else []
        if swapped:
            causes.append("order of the channels")
            options += " and no --bgr" if classifier.bgr else " --bgr"
        yield " and ".join(causes), options.strip().removeprefix("and "), other
