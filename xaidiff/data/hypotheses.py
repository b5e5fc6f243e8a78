"""Testing other ways to set up a classifier, to see whether one fits the true labels better.

A user who wraps their own model must tell us the order of its classes, the order of its colour
channels (RGB or BGR) and its input normalisation. A mistake there gives no error, only wrong
answers. One choice of those three is a *setup*. This module scores the user's setup, and the usual
alternatives, on a sample of labelled images. Each setup with its scores is a `Hypothesis`.
`vetting.py` calls this module, and reports the outcome to the user.

Hypotheses are compared by balanced accuracy (the mean of the classes' recalls) and by log loss,
with significance tests, since the sample is small.

Images are batches on a scale from -1 to 1. The true labels, the log-odds and the predictions all
have a row for each image and a column for each label. True labels are +1 for yes, -1 for no and 0
for unknown. `predict_signs` turns log-odds into predictions of +1 and -1. A classifier is
*multilabel* if its labels are independent yes/no questions, and not competing classes.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.methods.goal import predict_signs
from xaidiff.metrics.accuracy import Accuracy, score_predictions
from xaidiff.utils.shell import join_names, option


@dataclass(frozen=True)
class HypothesisConfig:
    """Which alternatives are tried, and when one counts as better."""

    # The number of images that the classifier gets at a time.
    batch_size: int = 8
    # Each alternative normalisation or channel order is first tried on this many images.
    screening_images: int = 16
    # This many of the best alternatives are then tried on the whole sample.
    finalists: int = 3
    # With up to this many labels, every order of them is tried.
    max_permuted_labels: int = 4
    # With more labels, an order is inferred from the predictions, but only if each label has this
    # many images. With fewer images, any model would fit some order by chance.
    min_images_to_infer_order: int = 4
    # The p-value below which a difference counts.
    significance: float = 0.005
    # The p-value that is enough for a gain in accuracy, if the log loss has halved too.
    significance_with_lower_loss: float = 0.02
    # The least gain in balanced accuracy with which a setup can win without a lower log loss.
    min_accuracy_gain: float = 0.15
    # If a setup's log-odds are larger than another's by this factor, its lower loss may come from
    # their size alone, and not from better predictions.
    confidence_ratio: float = 1.5
    # The log-odds against a true label are capped here, so that one very confident mistake does
    # not decide a log loss.
    max_wrong_log_odds: float = 10.0
    # The temperatures by which log-odds may be divided, before the log loss is taken.
    temperatures: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 64)


HYPOTHESES = HypothesisConfig()


class _Normalisation(NamedTuple):
    """The network gets (pixel - mean) / std, for pixels from 0 to 1. Both may be per channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


# The usual normalisations, by the command-line options that choose them.
_NORMALISATIONS = {
    "--mean 0 --std 1": _Normalisation((0.0,), (1.0,)),
    "--mean 0.5 --std 0.5": _Normalisation((0.5,), (0.5,)),
    "--mean 0 --std 1/255": _Normalisation((0.0,), (1 / 255,)),
    # ImageNet's, as in torchvision.
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": _Normalisation(
        (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    ),
    # ImageNet's, as in Caffe.
    "--mean 104/255,117/255,124/255 --std 1/255": _Normalisation(
        (104 / 255, 117 / 255, 124 / 255), (1 / 255,)
    ),
}


@dataclass(frozen=True)
class Hypothesis:
    """One way to set up the classifier, and its scores on a sample.

    Attributes:
        mistake: What the user got wrong if this setup is the right one, such as "normalisation".
            Two mistakes are joined by " and ". It is empty for the user's own setup.
        options: The command-line options that choose this setup.
        accuracy: Its recall for each class. `accuracy.balanced` is their mean.
        hits: Each image's contribution to the balanced accuracy.
        losses: Each image's contribution to the log loss, in which the classes also count equally.
        confidence: The mean absolute log-odds, weighted in the same way.
    """

    mistake: str
    options: str
    accuracy: Accuracy
    hits: Tensor
    losses: Tensor
    confidence: float

    @property
    def log_loss(self) -> float:
        """The class-balanced log loss on the whole sample."""
        return float(self.losses.sum())

    @property
    def rank(self) -> tuple[float, bool, float]:
        """A key that sorts the likeliest first: by accuracy, one mistake before two, then loss."""
        needs_two_mistakes = " and " in self.mistake
        return -round(self.accuracy.balanced, 6), needs_two_mistakes, self.log_loss

    def beats(self, other: "Hypothesis") -> bool:
        """Whether this setup is clearly better than the other.

        A model that relies on a crude cue, such as brightness, stays accurate even with the wrong
        preprocessing. So a small gain in accuracy is enough, if the log loss has halved too.
        """
        if self.has_far_fewer_errors(other):
            return True
        if self.accuracy.balanced <= other.accuracy.balanced or not self.halves_loss(other):
            return False
        if self._is_far_more_confident(other):
            return self._sign_test(other) < HYPOTHESES.significance_with_lower_loss
        return True

    def casts_doubt_on(self, other: "Hypothesis") -> bool:
        """Whether more images might show that this setup is better than the other."""
        is_more_accurate = self.accuracy.balanced > other.accuracy.balanced
        is_plausible = is_more_accurate or not self._is_far_more_confident(other)
        return is_plausible and self.halves_loss(other)

    def has_far_fewer_errors(self, other: "Hypothesis") -> bool:
        """Whether this gains much accuracy and halves the other's errors, by more than chance."""
        gain = self.accuracy.balanced - other.accuracy.balanced
        needed_gain = max(HYPOTHESES.min_accuracy_gain, (1 - other.accuracy.balanced) / 2)
        return gain >= needed_gain and self._sign_test(other) < HYPOTHESES.significance

    def halves_loss(self, other: "Hypothesis") -> bool:
        """Whether this halves the other's log loss, and is lower by more than chance."""
        from scipy.stats import wilcoxon

        is_halved = self.log_loss < other.log_loss / 2
        if not is_halved:
            return False
        differences = (self.losses - other.losses).numpy()
        return wilcoxon(differences, alternative="less").pvalue < HYPOTHESES.significance

    def _sign_test(self, other: "Hypothesis") -> float:
        """Return the p-value of a one-sided sign test that this setup is right more often.

        Only the images on which the two setups score differently are counted.
        """
        from scipy.stats import binom

        wins = int((self.hits > other.hits).sum())
        defeats = int((self.hits < other.hits).sum())
        return float(binom.cdf(defeats, wins + defeats, 0.5))

    def _is_far_more_confident(self, other: "Hypothesis") -> bool:
        """Whether this setup gives far larger log-odds than the other.

        Any normalisation that scales the input up gives larger log-odds. That lowers an accurate
        model's loss even if the normalisation is the wrong one.
        """
        return self.confidence > HYPOTHESES.confidence_ratio * other.confidence


class _Variant(NamedTuple):
    """A copy of the classifier with another preprocessing. See `Hypothesis` for the fields."""

    mistake: str
    options: str
    classifier: Classifier


class _Screened(NamedTuple):
    """A variant that has been tried on the sample's first images."""

    variant: _Variant
    log_odds: Tensor
    hypothesis: Hypothesis


@dataclass(frozen=True)
class LabelledSample:
    """A classifier, with the images `x` and their true labels on which its setups are compared."""

    classifier: Classifier
    x: Tensor
    truth: Tensor

    def evaluate(self, mistake: str, options: str, log_odds: Tensor) -> Hypothesis:
        """Score a setup by its log-odds, which may be those of the first images only."""
        multilabel = self.classifier.multilabel
        truth = self.truth[: len(log_odds)]
        predictions = predict_signs(log_odds, multilabel)
        accuracy = score_predictions(predictions, truth, self.classifier.labels, multilabel)
        weights = accuracy.weights(truth)  # they sum to 1, with an equal share for each class

        # loss = softplus(-truth * log_odds / temperature)
        # Overconfidence is no sign of a wrong input, so each setup gets its best temperature.
        log_odds_of_truth = (truth * log_odds).clamp(min=-HYPOTHESES.max_wrong_log_odds)
        losses_by_temperature = [
            (weights * F.softplus(-log_odds_of_truth / temperature)).sum(1)
            for temperature in HYPOTHESES.temperatures
        ]
        return Hypothesis(
            mistake,
            options,
            accuracy,
            hits=(weights * (predictions == truth)).sum(1),
            losses=min(losses_by_temperature, key=lambda losses: losses.sum()),
            confidence=float((weights * log_odds.abs()).sum()),
        )

    def try_class_orders(self, log_odds: Tensor) -> list[Hypothesis]:
        """Score other orders of the classes, given the log-odds under the user's order."""
        labels = self.classifier.labels
        is_predicted = predict_signs(log_odds, self.classifier.multilabel).relu()  # 1 or 0
        hypotheses = []
        for order in _candidate_orders(labels, is_predicted, self.truth):
            is_permutation = len(set(order)) == len(labels)
            if is_permutation:
                # Such as "--classes dog,cat", quoted for the shell.
                options = option("--classes", join_names(labels[index] for index in order))
                reordered = log_odds[:, torch.tensor(order).argsort()]
                hypotheses.append(self.evaluate("order of the classes", options, reordered))
        return hypotheses

    def try_preprocessings(self) -> list[Hypothesis]:
        """Score the most promising few of the other normalisations and orders of the channels."""
        first_images = self.x[: HYPOTHESES.screening_images]
        other_images = self.x[HYPOTHESES.screening_images :]

        # A wrong scale can make the network overflow, which raises an `InputError`.
        screened = []
        for variant in _preprocessing_variants(self.classifier):
            with contextlib.suppress(InputError):
                log_odds = batched_log_odds(variant.classifier, first_images)
                hypothesis = self.evaluate(variant.mistake, variant.options, log_odds)
                screened.append(_Screened(variant, log_odds, hypothesis))
        screened.sort(key=lambda candidate: candidate.hypothesis.rank)

        hypotheses = []
        for variant, log_odds, _ in screened[: HYPOTHESES.finalists]:
            with contextlib.suppress(InputError):
                if len(other_images) > 0:
                    other_log_odds = batched_log_odds(variant.classifier, other_images)
                    log_odds = torch.cat([log_odds, other_log_odds])
                hypotheses.append(self.evaluate(variant.mistake, variant.options, log_odds))
        return hypotheses


def batched_log_odds(classifier: Classifier, x: Tensor) -> Tensor:
    """Return the classifier's log-odds for many images, which it gets a few at a time."""
    return torch.cat([classifier.log_odds(batch) for batch in x.split(HYPOTHESES.batch_size)])


def preprocessing_options(classifier: Classifier) -> str:
    """Return the command-line options for a classifier's own normalisation and channel order."""
    mean = ",".join(f"{value:.4g}" for value in classifier.mean)
    std = ",".join(f"{value:.4g}" for value in classifier.std)
    options = [option("--mean", mean), option("--std", std)]
    if classifier.bgr:
        options.append("--bgr")
    return " ".join(options)


def _candidate_orders(
    labels: Sequence[str], is_predicted: Tensor, truth: Tensor
) -> Iterator[list[int]]:
    """Yield orders that the network's outputs may really have: for each output, a label's index."""
    indices = range(len(labels))
    if len(labels) <= HYPOTHESES.max_permuted_labels:
        yield from map(list, itertools.permutations(indices))
        return
    # The alphabetical order, in which training code usually numbers a folder's classes.
    yield sorted(indices, key=lambda index: labels[index])
    images_by_label = (truth > 0).sum(0)
    if images_by_label.min() >= HYPOTHESES.min_images_to_infer_order:
        # Each output gets the true label with which it has the highest covariance.
        covariance = (is_predicted - is_predicted.float().mean(0)).T @ truth
        yield covariance.argmax(1).tolist()


def _preprocessing_variants(classifier: Classifier) -> Iterator[_Variant]:
    """Yield the classifier with each other usual normalisation, order of the channels, or both."""
    own = _Normalisation(classifier.mean, classifier.std)
    normalisations = {"": own}  # keeping it needs no option
    for options, normalisation in _NORMALISATIONS.items():
        if normalisation != own:
            normalisations[options] = normalisation

    channel_swaps = (False, True) if classifier.channels == 3 else (False,)
    for swaps_channels, options in itertools.product(channel_swaps, normalisations):
        mean, std = normalisations[options]
        is_own_setup = not swaps_channels and not options
        if is_own_setup or len(mean) > classifier.channels:
            continue
        variant = copy.copy(classifier)  # it shares the network
        variant.mean = mean
        variant.std = std
        mistakes = ["normalisation"] if options else []
        if swaps_channels:
            variant.bgr = not classifier.bgr
            mistakes.append("order of the channels")
            if variant.bgr:
                options = f"{options} --bgr".strip()
            else:
                options = f"{options} and no --bgr" if options else "no --bgr"
        yield _Variant(" and ".join(mistakes), options, variant)
