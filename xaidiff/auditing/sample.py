"""Choosing the images in which an audit looks for reasons."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from xaidiff.auditing.folder import answers, read_images
from xaidiff.auditing.reasons.finding import FEWEST, MOST_ANSWERS
from xaidiff.auditing.reasons.images import Images
from xaidiff.data.truth import Truth
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer

_LARGEST = 500  # images, up to 256 pixels a side
_SMALLEST = 120  # larger images are fewer, down to this
_SCANNED_SAMPLES = 10  # how far a folder is searched for enough images with the same answer


class Sample(NamedTuple):
    files: Sequence[str]
    images: Images
    said: Tensor  # the classifier's decisions


def sample_size(explainer: Explainer) -> int:
    height, width = explainer.classifier.size
    return min(_LARGEST, max(_SMALLEST, _LARGEST * 256**2 // (height * width)))


def _from_largest_groups(groups: Mapping[str, Hashable], count: int) -> list[str]:
    """`count` of the files, taken in turn from as many groups as an audit has room for."""
    members = defaultdict(list)
    for name, group in groups.items():
        members[group].append(name)
    largest = sorted(members.values(), key=len, reverse=True)
    room = min(MOST_ANSWERS, max(2, count // (2 * FEWEST)))
    in_turn = [name for turn in itertools.zip_longest(*largest[:room]) for name in turn if name]
    return in_turn[:count]


def first_files(names: Sequence[str], truth: Truth, count: int, multilabel: bool) -> Sequence[str]:
    """Spread over many classes, they would hold too few of each. Then the largest classes serve."""
    classes = {name: int(truth.signs[name].argmax()) for name in names if name in truth.signs}
    if len(names) > count and not multilabel and len(set(classes.values())) > MOST_ANSWERS:
        return _from_largest_groups(classes, count)
    return names[:count]


def _has_two_sides(said: Tensor) -> bool:
    """Whether enough images get some answer, and enough do not."""
    given = (said > 0).sum(0)
    return bool((given.minimum(len(said) - given) >= FEWEST).any())


def draw_sample(
    explainer: Explainer, folder: Path, names: Sequence[str], truth: Truth, align: bool | None
) -> tuple[Sample, dict[str, str]]:
    """The first of the files, and why any could not be read.

    If no answer is common enough among those, the classifier is asked about more of the folder,
    and the sample comes from its commonest answers.
    """
    size, errors = sample_size(explainer), dict[str, str]()

    def read(chosen: Sequence[str]) -> Sample:
        files, images, failed = read_images(explainer, folder, chosen, align)
        errors.update(failed)
        return Sample(files, images, answers(explainer, images))

    sample = read(first_files(names, truth, size, explainer.classifier.multilabel))
    if len(names) <= size or _has_two_sides(sample.said):
        return sample, errors
    answered: dict[str, bytes] = {}
    for start in range(0, min(len(names), _SCANNED_SAMPLES * size), size):
        try:
            part = read(names[start : start + size])
        except InputError:  # only files that are no images are left
            break
        answered |= {n: row.numpy().tobytes() for n, row in zip(part.files, part.said, strict=True)}
    return read(_from_largest_groups(answered, size)), errors
