"""Classify every image of an audited folder in one pass, and hold only a few images in memory.

An *audit* tests a classifier on a user's folder. Its accuracy covers all the images, so they are
read and classified a batch at a time, and of most only the `Answers` remain: the predictions and
the true labels, as numbers. The pictures of the most confident mistakes are kept on the way, so
that they need not be read again.

An `Explainer` holds the classifier. `Truth` holds the true labels, by file name. `Questions`
numbers a classifier's answers: its classes, or the yes and no of each label if it is *multilabel*.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaidiff.auditing.answers import UNKNOWN, Answers, Questions
from xaidiff.auditing.folder import nothing_readable_error, readable_images
from xaidiff.data.truth import Truth
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import to_tensor
from xaidiff.methods.goal import predict_signs


@dataclass(frozen=True)
class ClassifyingConfig:
    """How many images are in memory."""

    # The images that are read before the classifier is called.
    batch_size: int = 16
    # The mistakes whose pictures are kept. They fill rows of six, four or three.
    mistakes: int = 12


CLASSIFYING = ClassifyingConfig()


class Mistake(NamedTuple):
    """An image that gets a wrong answer. Of several wrong labels, it is the most confident."""

    file: str
    image: Image.Image  # as the classifier sees it
    prediction: str
    true_label: str
    log_odds: float  # of the prediction

    @property
    def probability(self) -> float:
        """The probability that the classifier gives to its wrong answer."""
        return float(torch.tensor(self.log_odds, dtype=torch.float64).sigmoid())


class ClassifiedFolder(NamedTuple):
    """What one pass over a folder leaves."""

    answers: Answers  # for every readable image
    mistakes: list[Mistake]  # the most confident first
    errors: dict[str, str]  # for each unreadable file, the error's message


def classify_folder(
    explainer: Explainer,
    folder: Path,
    names: Sequence[str],
    truth: Truth,
    read: Callable[[str], Image.Image],
) -> ClassifiedFolder:
    """Read and classify the named files.

    Args:
        explainer: The explainer that holds the classifier.
        folder: The folder of images, for an error's message.
        names: The files' paths within it.
        truth: Their true labels.
        read: Returns a file as the classifier sees it, or raises an `InputError`.

    Raises:
        InputError: No file can be read.
    """
    classifier = explainer.classifier
    questions = Questions(classifier.labels, classifier.multilabel)
    errors: dict[str, str] = {}
    mistakes: list[Mistake] = []
    files: list[str] = []
    # The arrays are made at once. Small ones from each batch would lie scattered between the freed
    # images, so that the allocator could not reuse their memory.
    true = np.empty((len(names), questions.count), dtype=np.int32)
    predicted = np.empty_like(true)
    unread = readable_images(read, names, errors, "Classifying")
    while images := dict(itertools.islice(unread, CLASSIFYING.batch_size)):
        rows = slice(len(files), len(files) + len(images))
        files += images
        log_odds = explainer.batched_log_odds(torch.stack(list(map(to_tensor, images.values()))))
        predicted[rows] = questions.encode(predict_signs(log_odds, classifier.multilabel))
        true[rows] = questions.true_answers(files[rows], truth.signs)
        batch = Answers(questions, files[rows], predicted[rows], true[rows])
        candidates = [*mistakes, *_find_mistakes(batch, images, log_odds)]
        mistakes = heapq.nlargest(CLASSIFYING.mistakes, candidates, key=lambda each: each.log_odds)
    if not files:
        raise nothing_readable_error(folder, errors)
    answers = Answers(questions, files, predicted[: len(files)], true[: len(files)])
    return ClassifiedFolder(answers, mistakes, errors)


def _find_mistakes(
    batch: Answers, images: dict[str, Image.Image], log_odds: Tensor
) -> Iterator[Mistake]:
    """Yield a mistake for each image of the batch that has a wrong answer."""
    names = batch.questions.answer_names
    # The (images, questions) log-odds of the predicted answers.
    confidence = log_odds.abs() if batch.questions.multilabel else log_odds.amax(1, keepdim=True)
    is_wrong = (batch.true != UNKNOWN) & (batch.true != batch.predicted)
    for row in np.flatnonzero(is_wrong.any(1)).tolist():
        wrong_questions = np.flatnonzero(is_wrong[row])
        question = wrong_questions[int(confidence[row, wrong_questions].argmax())]
        file = batch.files[row]
        yield Mistake(
            file,
            images[file],
            prediction=names[batch.predicted[row, question]],
            true_label=names[batch.true[row, question]],
            log_odds=float(confidence[row, question]),
        )
