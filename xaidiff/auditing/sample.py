"""Choose and read the images in which an audit looks for what a classifier relies on.

That step of the audit, the *search* (`auditing.reasons`), holds its images in memory, so it works
on a sample of the user's folder of images. It compares the images that get one *answer* (a class,
or a label's yes or no) with the others, and needs several images in both groups, or *sides*. The
caller lists the files so that the true classes take turns. With few classes, the sample is the
start of that list. With many classes, the start would hold too few images of each, so the sample
comes from the commonest classes only.

Predictions are *signs*: +1 for each label that the classifier gives, and -1 for the others. `Truth`
holds the true labels in the same form, by file name, where the folder has any. A *multilabel*
classifier has independent yes/no labels, and not competing classes.

Two limits come from the search's settings, `REASON_SEARCH`. It tests an answer only if
`min_images_per_side` images get that answer and as many do not, and it tests at most `max_answers`
answers. An `Explainer` holds the classifier, and crops and resizes photos into its input. An
`ImageSet` holds images of one size in memory. The sample is kept during the pass that classifies
the whole folder, whose result is a `ClassifiedFolder`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.auditing.classifying import ClassifiedFolder, classify_folder
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.search import REASON_SEARCH
from xaidiff.data.truth import Truth
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import image_to_uint8
from xaidiff.utils.progress import progress


@dataclass(frozen=True)
class SampleConfig:
    """How large a sample is."""

    # The images in a sample, if they are no larger than `reference_side`.
    max_images: int = 500
    # If the images are larger than a square with this side, in pixels, the sample shrinks in
    # inverse proportion to their area.
    reference_side: int = 256
    # The sample never shrinks below this many images.
    min_images: int = 120


SAMPLE = SampleConfig()


class Sample(NamedTuple):
    """Images in memory, with the classifier's predictions."""

    files: Sequence[str]
    images: ImageSet
    predictions: Tensor  # (images, labels) signs


def sample_size(explainer: Explainer) -> int:
    """Return the number of images in a sample, for the input size of the explainer's classifier."""
    height, width = explainer.classifier.size
    by_area = SAMPLE.max_images * SAMPLE.reference_side**2 // (height * width)
    return min(SAMPLE.max_images, max(SAMPLE.min_images, by_area))


def choose_files(names: Sequence[str], truth: Truth, count: int, multilabel: bool) -> Sequence[str]:
    """Return up to `count` of the files.

    These are the first files, unless there are more true classes than the search can test. In that
    case, they are taken from the largest classes.
    """
    true_class = {name: int(truth.signs[name].argmax()) for name in names if name in truth.signs}
    has_many_classes = len(set(true_class.values())) > REASON_SEARCH.max_answers
    if len(names) > count and not multilabel and has_many_classes:
        return _from_largest_groups(true_class, count)
    return names[:count]


def classify_and_sample(
    explainer: Explainer,
    folder: Path,
    names: Sequence[str],
    truth: Truth,
    read: Callable[[str], Image.Image],
) -> tuple[ClassifiedFolder, Sample]:
    """Classify all the named files, which come in order of preference, and keep a sample of them.

    If no answer is common enough among the first files, the sample is drawn again from the
    commonest predictions. Only then is an image read twice. `read` returns a file as the classifier
    sees it.
    """
    size = sample_size(explainer)
    chosen = choose_files(names, truth, size, explainer.classifier.multilabel)
    pixels: dict[str, Tensor] = {}
    wanted = set(chosen)

    def read_and_keep(name: str) -> Image.Image:
        image = read(name)
        if name in wanted:
            pixels[name] = image_to_uint8(image)
        return image

    classified = classify_folder(explainer, folder, names, truth, read_and_keep)
    answers = classified.answers
    row_by_file = {file: row for row, file in enumerate(answers.files)}

    def predictions(files: Sequence[str]) -> Tensor:
        return answers.questions.decode(answers.predicted[[row_by_file[file] for file in files]])

    files = [name for name in chosen if name in pixels]
    if len(answers.files) > len(files) and not _has_testable_label(predictions(files)):
        # As bytes, equal predictions form a group.
        group_by_file = {
            file: answers.predicted[row].tobytes() for file, row in row_by_file.items()
        }
        files = _from_largest_groups(group_by_file, size)
        for file in progress([file for file in files if file not in pixels], "Reading"):
            pixels[file] = image_to_uint8(read(file))
    images = ImageSet(torch.stack([pixels[file] for file in files]))
    return classified, Sample(files, images, predictions(files))


def _has_testable_label(predictions: Tensor) -> bool:
    """Return whether, for some label, enough images get it and enough do not."""
    with_label = (predictions > 0).sum(0)
    smaller_side = with_label.minimum(len(predictions) - with_label)
    return bool((smaller_side >= REASON_SEARCH.min_images_per_side).any())


def _from_largest_groups(group_by_file: Mapping[str, Hashable], count: int) -> list[str]:
    """Take up to `count` files in turn from the largest groups.

    The number of groups is limited, so that each group can contribute twice `min_images_per_side`
    files. At least two groups are used, if there are two.
    """
    members = defaultdict(list)
    for name, group in group_by_file.items():
        members[group].append(name)
    affordable = count // (2 * REASON_SEARCH.min_images_per_side)
    group_count = min(REASON_SEARCH.max_answers, max(2, affordable))
    largest = sorted(members.values(), key=len, reverse=True)[:group_count]
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*largest))
    return [name for name in interleaved if name][:count]
