"""Run a classifier over training images, and choose the labels that an editor can learn from them.

The editor is a network that edits an image until the classifier changes its prediction. It is
trained on the classifier's own predictions, and never on true labels. `training.editor` collects
those predictions once with this module, before training starts.

A classifier is either *multilabel*, with independent yes/no labels, or it has competing classes.
`centre_log_odds` puts both kinds on one scale, where a label is predicted if its value is above 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.images.pixels import from_uint8

# A label can be learned if at least this many images get it, and at least this many do not.
MIN_IMAGES_PER_SIDE = 8

_BATCH_SIZE = 32
_MAX_LABELS_IN_MESSAGE = 3


def centre_log_odds(log_odds: Tensor, multilabel: bool) -> Tensor:
    """Shift (images, labels) log-odds so that 0 is each label's decision boundary.

    Yes/no labels are centred already. A class is predicted when it beats all the others, which it
    can do with a probability under one half. So it is measured against its strongest rival:

        centred = (log_odds - highest log_odds of any other class) / 2

    With two classes, whose log-odds are opposite, that leaves the values as they are.
    """
    if multilabel:
        return log_odds
    highest, second_highest = log_odds.topk(2).values.split(1, dim=1)
    strongest_rival = torch.where(log_odds == highest, second_highest, highest)
    return (log_odds - strongest_rival) / 2


@torch.no_grad()
def predict_centred_log_odds(classifier: Classifier, pixels: Tensor) -> Tensor:
    """Return the centred (images, labels) log-odds of uint8 images, on the CPU."""
    batches = tqdm(pixels.split(_BATCH_SIZE), "Asking the classifier", leave=False, disable=None)
    log_odds = []
    for batch in batches:
        images = from_uint8(batch.to(classifier.device))
        # `guiding_log_odds` is a faster pass of the classifier, whose last digits may differ. That
        # is harmless here, since these values are never reported to the user.
        log_odds.append(classifier.guiding_log_odds(images))
    return centre_log_odds(torch.cat(log_odds), classifier.multilabel).cpu()


class LabelChoice(NamedTuple):
    """Which of a classifier's labels an editor will learn from a data set."""

    columns: list[int]  # the indices of the labels to learn
    # For each other label, most often predicted first, a phrase that completes the sentence
    # "the classifier gives ..." and so tells the user why the label is left out.
    left_out: list[str]


def choose_labels(
    classifier: Classifier, log_odds: Tensor, resumed_columns: list[int] | None
) -> LabelChoice:
    """Choose the labels that are predicted for enough images, and not predicted for enough others.

    Args:
        classifier: The classifier, for the names and the kind of its labels.
        log_odds: Its centred log-odds for the training images.
        resumed_columns: The indices of the labels that an existing editor was trained on, if its
            training is being resumed, or None for a new editor. An existing editor has no inputs
            for other labels, so it cannot learn them.

    Raises:
        InputError: No yes/no label can be learned or, among competing classes, fewer than two can
            be learned.
    """
    total = len(log_odds)
    counts = (log_odds > 0).sum(0).tolist()
    columns = []
    phrases = []  # of (sort key, phrase)
    for column, (label, count) in enumerate(zip(classifier.labels, counts, strict=True)):
        if min(count, total - count) < MIN_IMAGES_PER_SIDE:
            how_many = {0: "none", total: "all"}.get(count, f"{count:,}")
            phrases.append((-count, f"“{label}” to {how_many} of the {total:,} images"))
        elif resumed_columns is None or column in resumed_columns:
            columns.append(column)
        else:
            phrases.append((-count, f"“{label}” here, but this editor was begun without it"))
    left_out = [phrase for _, phrase in sorted(phrases)]

    min_labels = 1 if classifier.multilabel else 2
    if len(columns) < min_labels:
        raise InputError(
            "There is nothing to learn an edit from: the classifier gives "
            f"{summarise_left_out(left_out)}. "
            f"Add images, so that at least {MIN_IMAGES_PER_SIDE} get each of two answers."
        )
    return LabelChoice(columns, left_out)


def summarise_left_out(phrases: list[str]) -> str:
    """Join the first few phrases of `LabelChoice.left_out`, and count the rest."""
    summary = ", ".join(phrases[:_MAX_LABELS_IN_MESSAGE])
    remaining = len(phrases) - _MAX_LABELS_IN_MESSAGE
    if remaining > 0:
        summary += f", and likewise {remaining:,} more labels"
    return summary
