"""The check before any long work: is this classifier fed and read as its owner meant?"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from xaidiff.classifier import BY_CHANCE, Classifier, alike
from xaidiff.data.listing import is_image
from xaidiff.data.readings import BATCH, LabelledSample, Reading, batched_log_odds, input_options
from xaidiff.data.truth import Truth, balanced, true_labels
from xaidiff.errors import Finding, InputError, Status
from xaidiff.images.framing import frame
from xaidiff.images.pixels import to_tensor
from xaidiff.methods.goal import decide
from xaidiff.metrics.accuracy import Accuracy
from xaidiff.target import top_answers

_IMAGES = 48
THOROUGH_IMAGES = 200  # for `check`, and to settle a doubt about the normalisation
_SHOWN = 3
_GOOD_ACCURACY = 0.8  # balanced
_GOOD_RECALL = 0.5
_POOR_ACCURACY = 0.6  # with two classes, that is little better than a guess
_FEWEST_MISSED = 5  # images of a class; if all are missed, that is no longer bad luck


def _read(
    classifier: Classifier, folder: Path, names: Sequence[str], align: bool | None
) -> Iterator[tuple[str, Tensor]]:
    for name in names:
        try:
            photo = classifier.framing.load(folder / name, quickly=True)
            framed = frame(photo, classifier.framing, classifier.channels, align)
        except InputError:  # whoever reads them all reports a bad file
            continue
        yield name, to_tensor(framed.image)


def _on_accuracy(accuracy: Accuracy) -> Finding:
    missed = [r for r in accuracy.recalls if r.value == 0 and r.images >= _FEWEST_MISSED]
    status: Status = "ok"
    if accuracy.balanced < _POOR_ACCURACY or missed:
        status = "FAIL"
    elif accuracy.balanced < _GOOD_ACCURACY or accuracy.worst.value < _GOOD_RECALL:
        status = "warn"
    doubt = " That is poor: compare its answers with your own code's." * (status != "ok")
    return Finding("accuracy", status, f"{accuracy}{doubt}")


def _require_none_better(assumed: Reading, others: Sequence[Reading]) -> None:
    better = sorted((e for e in others if e.beats(assumed)), key=lambda each: each.rank)
    if better:  # labels alone cannot tell similar normalisations apart
        rivals = (f"{each.accuracy.balanced:.0%} with {each.options}" for each in better[:_SHOWN])
        raise InputError(
            f"The classifier gets {assumed.accuracy.balanced:.0%} of the true labels right, but "
            f"{'; '.join(rivals)}. The {better[0].cause} is probably wrong: the log loss is "
            f"{assumed.log_loss:.2f} with {assumed.options}, and {better[0].log_loss:.2f} with the "
            "first of those. Compare it with your own code's. If your options are right, pass "
            "--no-check (check=False)."
        )


def _on_input(assumed: Reading, others: Sequence[Reading]) -> Finding:
    detail = f"Assumed {assumed.options}, which has a log loss of {assumed.log_loss:.3f}."
    if not others:
        return Finding("normalisation", "note", detail)
    best = min(others, key=lambda each: each.log_loss)
    detail += f" The best of the other usual ones is {best.options}, with {best.log_loss:.3f}."
    if best.log_loss < assumed.log_loss:
        status: Status = "warn" if best.has_lower_loss(assumed) else "note"
        doubt = "These images cannot settle it, so compare with your own code."
        return Finding("normalisation", status, f"{detail} {doubt}")
    return Finding("normalisation", "ok", detail)


def _against_truth(
    sample: LabelledSample, margins: Tensor, enlarged: Callable[[], LabelledSample]
) -> Iterator[Finding]:
    """`enlarged` gives the sample with more images, if the folder has them."""
    assumed = sample.reading("", input_options(sample.classifier), margins)
    if not assumed.accuracy.recalls:
        yield Finding("accuracy", "note", str(assumed.accuracy))
        return
    yield _on_accuracy(assumed.accuracy)
    if sample.classifier.trained_here:  # so we know how it is fed
        return
    _require_none_better(assumed, sample.other_orders(margins))
    inputs = sample.other_inputs()
    is_settled = any(each.has_far_fewer_errors(assumed) for each in inputs)
    is_in_doubt = not is_settled and any(each.casts_doubt_on(assumed) for each in inputs)
    if is_in_doubt and len((larger := enlarged()).x) > len(sample.x):
        assumed = larger.reading("", assumed.options, batched_log_odds(larger.classifier, larger.x))
        inputs = larger.other_inputs()
    _require_none_better(assumed, inputs)
    yield _on_input(assumed, inputs)


def _without_truth(classifier: Classifier, truth: Truth) -> Iterator[Finding]:
    detail = f"The accuracy is not known: {truth.missing}."
    if truth.has_other_names:  # subfolders are seldom named after yes/no labels
        remedy = "Name them alike, give a table with --labels, or name one of the subfolders."
        yield Finding("accuracy", "warn" if classifier.multilabel else "FAIL", f"{detail} {remedy}")
    else:
        yield Finding("accuracy", "note", detail)
    if not classifier.trained_here:
        detail = f"Assumed {input_options(classifier)}. Only true labels could test that."
        yield Finding("normalisation", "note", detail)


@torch.no_grad()
def examine(
    classifier: Classifier,
    folder: Path,
    names: Sequence[str],
    truth: Truth,
    align: bool | None,
    most: int = _IMAGES,
) -> Iterator[Finding]:
    """What the classifier answers to `most` of the images. A mistake in its options is an error."""
    candidates = balanced(truth.signs or filter(is_image, names), truth)
    unread = _read(classifier, folder, candidates, align)
    if not (images := dict(itertools.islice(unread, most))):
        return

    def labelled(count: int) -> LabelledSample:
        images.update(itertools.islice(unread, max(0, count - len(images))))
        signs = torch.stack([truth.signs[name] for name in images])
        return LabelledSample(classifier, torch.stack(list(images.values())), signs)

    x = torch.stack(list(images.values()))
    margins = batched_log_odds(classifier, x)
    for name, row in list(zip(images, margins, strict=True))[:_SHOWN]:
        answers = top_answers(classifier.probabilities(row), _SHOWN)
        yield Finding("answers", "note", f"{name}: {answers}")
    if not alike(margins[:BATCH], classifier.log_odds(x[:BATCH])):
        raise InputError(BY_CHANCE)
    yield Finding("answers", "ok", "Two passes agree.")
    said = decide(margins, classifier.multilabel)
    if len(x) >= BATCH and (said == said[0]).all():
        detail = (
            f"All {len(x)} images that were tried get one answer. If they should not, check the "
            "normalisation: mean and std apply to pixels in 0-1, so 0-255 needs --std 1/255."
        )
        yield Finding("answers", "warn", detail)
    if truth.signs:
        yield from _against_truth(labelled(most), margins, lambda: labelled(THOROUGH_IMAGES))
    else:
        yield from _without_truth(classifier, truth)


def vet(
    classifier: Classifier,
    folder: Path,
    names: Sequence[str],
    table: Path | None = None,
    align: bool | None = None,
    check: bool = True,
) -> Truth:
    """The true labels of the folder's files, once the findings of `examine` have been printed.

    A model that is merely poor goes on, since that may be just why it is being audited.
    """
    truth = true_labels(classifier, folder, names, table)
    for finding in examine(classifier, folder, names, truth, align) if check else ():
        print(finding.detail, file=sys.stderr)
    return truth
