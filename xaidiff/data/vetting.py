"""Checking, before any long work, that a user's classifier is set up as its owner meant.

With its classes in the wrong order, or with the wrong input normalisation, a classifier still gives
answers, and every explanation of them would mislead. So the commands that work through a user's
folder of images first try the classifier on a sample of it. The command `xaidiff check` runs the
same checks on a larger sample.

1. Its answers must be repeatable, and should not all be the same.
2. If the folder has true labels, its accuracy is reported.
3. Other *setups* (class orders, channel orders and normalisations) are tried too. If one is clearly
   better than the user's, an `InputError` names it.

Everything else is reported as a `Finding`: a topic, a status and a sentence (its `detail`). The
status is "ok", "note" for a plain fact, "warn" for a doubt, or "FAIL". Accuracy is always balanced:
the mean of the classes' recalls.

A `Truth` holds the folder's true labels. Its `signs` maps each file to a vector with +1 (yes), -1
(no) or 0 (unknown) for each label. `predict_signs` turns log-odds into such vectors. If the folder
has no usable labels, the truth's `missing` says why.

A `Hypothesis` is one setup with its accuracy and log loss. Its `options` are the command-line
options that choose it, and its `mistake` names what the user got wrong if that setup is right. One
setup `beats` another if it is clearly better. A `LabelledSample` holds the images `x` with their
true labels, and scores setups on them.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.classifier import RANDOM_ANSWERS_MESSAGE, Classifier, scores_agree
from xaidiff.data.hypotheses import (
    HYPOTHESES,
    Hypothesis,
    LabelledSample,
    batched_log_odds,
    preprocessing_options,
)
from xaidiff.data.listing import is_image
from xaidiff.data.truth import Truth, interleave_classes, true_labels
from xaidiff.errors import Finding, InputError, Status
from xaidiff.images.framing import frame
from xaidiff.images.pixels import to_tensor
from xaidiff.methods.goal import predict_signs
from xaidiff.metrics.accuracy import Accuracy
from xaidiff.target import top_answers


@dataclass(frozen=True)
class VettingConfig:
    """The size of the sample, and what counts as a poor accuracy."""

    # The usual number of images in the sample.
    images: int = 48
    # The number for `xaidiff check`, and for settling a doubt about the normalisation.
    thorough_images: int = 200
    # With at least this many images, it is suspicious if they all get the same answer.
    min_images_for_variety: int = 8
    # A lower accuracy gets a warning.
    good_accuracy: float = 0.8
    # So does a lower recall of any class.
    good_recall: float = 0.5
    # A lower accuracy fails. With two classes, it is little better than a guess.
    poor_accuracy: float = 0.6
    # The check also fails if a class has at least this many images and all are misclassified, since
    # that is no longer bad luck.
    min_missed_images: int = 5


VETTING = VettingConfig()
THOROUGH_IMAGES = VETTING.thorough_images  # the `max_images` that `xaidiff check` asks for

# The most images, answers or better setups that a message lists.
_LISTED = 3


class _BetterSetupError(InputError):
    """Another setup is clearly better than the user's."""


def vet(
    classifier: Classifier,
    folder: Path,
    names: Sequence[str],
    table: Path | None = None,
    align: bool | None = None,
    check: bool = True,
) -> Truth:
    """Read a folder's true labels, print the findings of `examine`, and return those labels.

    A model that is merely poor is no error, since that may be just why its owner is studying it.

    Args:
        classifier: The user's classifier.
        folder: The folder of images.
        names: Its files, as relative paths.
        table: A CSV file of labels. Without one, labels come from the names of the subfolders,
            or from a table of labels in the folder.
        align: Whether to find and align a face in each photo. With None, the classifier's own
            setting decides.
        check: If False, the labels are only read.

    Raises:
        InputError: If `table` does not match the classifier's labels, or `examine` raises one.
    """
    truth = true_labels(classifier, folder, names, table)
    if check:
        print_findings(classifier, folder, names, truth, align)
    return truth


def print_findings(
    classifier: Classifier, folder: Path, names: Sequence[str], truth: Truth, align: bool | None
) -> None:
    """Print the findings of `examine` to standard error, for a command that can skip the check."""
    try:
        for finding in examine(classifier, folder, names, truth, align):
            print(finding.detail, file=sys.stderr)
    except _BetterSetupError as error:
        way_out = "If your options are right, pass --no-check (check=False)."
        raise InputError(f"{error} {way_out}") from None


@torch.no_grad()
def examine(
    classifier: Classifier,
    folder: Path,
    names: Sequence[str],
    truth: Truth,
    align: bool | None,
    max_images: int = VETTING.images,
) -> Iterator[Finding]:
    """Yield the findings on a sample of the folder. The other arguments are those of `vet`.

    The sample has up to `max_images`, which are taken from each true class in turn. More images are
    read if the sample leaves a doubt about the normalisation.

    Raises:
        InputError: If the answers vary by chance, or another setup is clearly better.
    """
    candidates = list(truth.signs) if truth.signs else [name for name in names if is_image(name)]
    unread = _read_inputs(classifier, folder, interleave_classes(candidates, truth), align)
    inputs = dict(itertools.islice(unread, max_images))
    if not inputs:
        return
    x = torch.stack(list(inputs.values()))
    log_odds = batched_log_odds(classifier, x)
    yield from _check_answers(classifier, list(inputs), x, log_odds)
    if not truth.signs:
        yield from _findings_without_labels(classifier, truth)
        return

    def sample_of(count: int) -> LabelledSample:
        """Read on until there are `count` images, or no more."""
        inputs.update(itertools.islice(unread, max(0, count - len(inputs))))
        signs = torch.stack([truth.signs[name] for name in inputs])
        return LabelledSample(classifier, torch.stack(list(inputs.values())), signs)

    yield from _check_against_labels(
        sample_of(max_images), log_odds, read_larger_sample=lambda: sample_of(THOROUGH_IMAGES)
    )


def _read_inputs(
    classifier: Classifier, folder: Path, names: Sequence[str], align: bool | None
) -> Iterator[tuple[str, Tensor]]:
    """Yield each readable file's name and image, cropped and resized as the classifier takes it."""
    for name in names:
        try:
            # `framing` is the classifier's way to crop, align and resize a photo. `quickly` lets a
            # large JPEG be decoded at a fraction of its size.
            photo = classifier.framing.load(folder / name, quickly=True)
            framed = frame(photo, classifier.framing, classifier.channels, align)
        except InputError:  # the command that then reads the whole folder reports a bad file
            continue
        yield name, to_tensor(framed.image)


def _check_answers(
    classifier: Classifier, names: list[str], x: Tensor, log_odds: Tensor
) -> Iterator[Finding]:
    """Show the first few answers, and check that the answers are repeatable and not all alike."""
    for name, image_log_odds in zip(names[:_LISTED], log_odds[:_LISTED], strict=True):
        answers = top_answers(classifier.probabilities(image_log_odds), _LISTED)
        yield Finding("answers", "note", f"{name}: {answers}")

    first_batch = slice(HYPOTHESES.batch_size)
    second_pass = classifier.log_odds(x[first_batch])
    if not scores_agree(log_odds[first_batch], second_pass):  # equal, but for rounding
        raise InputError(RANDOM_ANSWERS_MESSAGE)
    yield Finding("answers", "ok", "Two passes agree.")

    predictions = predict_signs(log_odds, classifier.multilabel)
    if len(x) >= VETTING.min_images_for_variety and (predictions == predictions[0]).all():
        detail = f"All {len(x)} images that were tried get one answer."
        if classifier.is_zero_shot:
            detail += " If they should not, try other words for the labels."
        elif not classifier.has_known_setup:
            detail += (
                " If they should not, check the normalisation: mean and std apply to pixels in "
                "0-1, so 0-255 needs --std 1/255."
            )
        yield Finding("answers", "warn", detail)


def _findings_without_labels(classifier: Classifier, truth: Truth) -> Iterator[Finding]:
    """Say what could not be checked, for a folder with no usable labels."""
    detail = f"The accuracy is not known: {truth.missing}."
    if truth.has_other_names:  # the folder has labels, but not the classifier's
        # Subfolders are seldom named after independent yes/no labels, so for a classifier with
        # such labels a mismatch is less alarming.
        status: Status = "warn" if classifier.multilabel else "FAIL"
        remedy = "Name them alike, give a table with --labels, or name one of the subfolders."
        yield Finding("accuracy", status, f"{detail} {remedy}")
    else:
        yield Finding("accuracy", "note", detail)
    if not classifier.has_known_setup:  # as it has if xaidiff trained it, or made it from words
        detail = f"Assumed {preprocessing_options(classifier)}. Only true labels could test that."
        yield Finding("normalisation", "note", detail)


def _check_against_labels(
    sample: LabelledSample, log_odds: Tensor, read_larger_sample: Callable[[], LabelledSample]
) -> Iterator[Finding]:
    """Report the accuracy, and compare the user's setup with the alternatives."""
    classifier = sample.classifier
    options = preprocessing_options(classifier)
    assumed = sample.evaluate(mistake="", options=options, log_odds=log_odds)
    if not assumed.accuracy.recalls:  # no label could be scored
        yield Finding("accuracy", "note", str(assumed.accuracy))
        return
    yield _accuracy_finding(classifier, assumed.accuracy)
    if classifier.has_known_setup:  # no other setup can be the right one
        return

    _require_none_better(assumed, sample.try_class_orders(log_odds))

    alternatives = sample.try_preprocessings()
    # `casts_doubt_on` means that an alternative has a far lower log loss, so that it might prove
    # better on more images.
    is_settled = any(other.has_far_fewer_errors(assumed) for other in alternatives)
    if not is_settled and any(other.casts_doubt_on(assumed) for other in alternatives):
        larger = read_larger_sample()
        if len(larger.x) > len(sample.x):
            log_odds = batched_log_odds(classifier, larger.x)
            assumed = larger.evaluate(mistake="", options=options, log_odds=log_odds)
            alternatives = larger.try_preprocessings()
    _require_none_better(assumed, alternatives)
    yield _normalisation_finding(assumed, alternatives)


def _accuracy_finding(classifier: Classifier, accuracy: Accuracy) -> Finding:
    """Grade the accuracy of the user's setup."""
    misses_a_class = any(
        recall.value == 0 and recall.images >= VETTING.min_missed_images
        for recall in accuracy.recalls
    )
    if classifier.is_zero_shot:
        advice = "try other words for the labels"
    elif classifier.has_known_setup:
        advice = "these images may be unlike those that it was trained on"
    else:
        advice = "compare its answers with your own code's"
    poor = f"{accuracy} That is poor: {advice}."
    if accuracy.balanced < VETTING.poor_accuracy or misses_a_class:
        return Finding("accuracy", "FAIL", poor)
    if accuracy.balanced < VETTING.good_accuracy or accuracy.worst.value < VETTING.good_recall:
        return Finding("accuracy", "warn", poor)
    return Finding("accuracy", "ok", str(accuracy))


def _require_none_better(assumed: Hypothesis, alternatives: Sequence[Hypothesis]) -> None:
    """Raise an `InputError` if any alternative clearly beats the user's setup."""
    better = [other for other in alternatives if other.beats(assumed)]
    if not better:
        return
    better.sort(key=lambda other: other.rank)  # the most likely setup first
    best = better[0]
    # Several are listed, since labels alone cannot tell similar normalisations apart.
    rivals = [f"{other.accuracy.balanced:.0%} with {other.options}" for other in better[:_LISTED]]
    raise _BetterSetupError(
        f"The classifier gets {assumed.accuracy.balanced:.0%} of the true labels right, but "
        f"{'; '.join(rivals)}. The {best.mistake} is probably wrong: the log loss is "
        f"{assumed.log_loss:.2f} with {assumed.options}, and {best.log_loss:.2f} with the "
        "first of those. Compare it with your own code's."
    )


def _normalisation_finding(assumed: Hypothesis, alternatives: Sequence[Hypothesis]) -> Finding:
    """Report how the user's preprocessing compares with alternatives that did not clearly win."""
    detail = f"Assumed {assumed.options}, which has a log loss of {assumed.log_loss:.3f}."
    if not alternatives:
        return Finding("normalisation", "note", detail)
    best = min(alternatives, key=lambda other: other.log_loss)
    detail += f" The best of the other usual ones is {best.options}, with {best.log_loss:.3f}."
    if best.log_loss < assumed.log_loss:
        status: Status = "warn" if best.halves_loss(assumed) else "note"
        doubt = "These images cannot settle it, so compare with your own code."
        return Finding("normalisation", status, f"{detail} {doubt}")
    return Finding("normalisation", "ok", detail)
