"""Turning what a user gives to `xaidiff.evaluate` into a stream of originals with their edits.

A *collection* of images is a folder, one image, a batch, or any iterable of images and batches.
Two folders are paired by their files' names, and anything else by position. No image is read here,
and an iterable is consumed one item at a time.
"""

import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from xaidiff.data.folder import shuffle_by_hash
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.images.framing import Framed
from xaidiff.images.loading import ImageLike
from xaidiff.images.tensors import check_batch, is_batch

Images = ImageLike | Iterable[ImageLike]


@dataclass(frozen=True)
class Pair:
    """One original, with its edit if another tool has made one.

    Attributes:
        name: The original's path in its folder, its file's name, or else its index.
        index: Its position among the originals.
        original: The image. A `Framed` one is already the classifier's input.
        edited: The other tool's edit.
        problem: Why there is no such edit, although there should be.
    """

    name: str
    index: int
    original: ImageLike | Framed
    edited: ImageLike | None = None
    problem: str = ""


class Pairs(NamedTuple):
    """The pairs of one evaluation, with notes for the user on how they were matched."""

    items: Iterable[Pair]
    notes: Sequence[str] = ()


def is_path(source: object) -> bool:
    """Tell whether an image or a collection is given by its path."""
    return isinstance(source, str | os.PathLike)


def flat_stem(name: str) -> str:
    """Return a relative path as a file name without extension: "cats/1.jpg" gives "cats__1"."""
    return unicodedata.normalize("NFC", os.path.splitext(name)[0].replace("/", "__"))


def pair_up(originals: Images, edited: Images | None) -> Pairs:
    """Match each original with its edit. With no edits, each pair has only an original.

    Raises:
        InputError: If a folder has no images, or the two collections cannot be matched.
    """
    folder = _as_folder(originals)
    if edited is None:
        if folder:
            names = list_images(folder)
            return Pairs([Pair(name, index, folder / name) for index, name in enumerate(names)])
        return Pairs(_pair_by_position(_each_image(originals, "originals"), None))

    edited_folder = _as_folder(edited)
    if folder and edited_folder:
        return _pair_by_name(folder, edited_folder)
    if folder or edited_folder:
        raise InputError(
            f"{folder or edited_folder} is a folder, so the originals and the edited images must "
            "both be folders, which are paired by their files' names."
        )
    counts = _known_count(originals), _known_count(edited)
    if None not in counts and counts[0] != counts[1]:
        raise InputError(f"There are {counts[0]} originals, but {counts[1]} edited images.")
    return Pairs(
        _pair_by_position(_each_image(originals, "originals"), _each_image(edited, "edited"))
    )


def real_images(real: Images) -> Iterator[ImageLike]:
    """Return a collection's images. A folder's are shuffled, so that its first ones are typical."""
    folder = _as_folder(real)
    if folder:
        return (folder / name for name in shuffle_by_hash(list_images(folder)))
    return _each_image(real, "real")


def _as_folder(images: Images) -> Path | None:
    """Return the folder that a collection names, if it names one. A missing path is an error."""
    if not isinstance(images, str | os.PathLike):
        return None
    path = Path(images).expanduser()
    if not os.fspath(images) or not path.exists():
        raise InputError(f"{os.fspath(images) or 'An empty path'} does not exist.")
    return path if path.is_dir() else None


def _is_image_or_batch(images: object) -> bool:
    return is_path(images) or isinstance(images, Image.Image | np.ndarray | Tensor)


def _known_count(images: Any) -> int | None:
    """Return the number of images, or None if only going through them would tell."""
    if _is_image_or_batch(images):
        images = [images]
    if not isinstance(images, list | tuple):
        return None
    return sum(len(item) if is_batch(item) else 1 for item in images)


def _each_image(images: Any, argument: str) -> Iterator[ImageLike]:
    """Return the single images of a collection that is no folder."""
    if _is_image_or_batch(images):
        images = [images]
    if not isinstance(images, Iterable) or isinstance(images, Mapping | bytes):
        raise InputError(
            f"{argument} must be a folder, a batch, or a list or iterable of images, "
            f"not {type(images).__name__}."
        )

    def unpack(item: Any) -> Iterable[ImageLike]:
        if is_batch(item):
            check_batch(item)
            return item
        if not _is_image_or_batch(item):
            raise InputError(
                f"{argument} must give images or batches, not {type(item).__name__}. If it gives "
                "labels too, leave those out: (images for images, labels in loader)."
            )
        return [item]

    return itertools.chain.from_iterable(map(unpack, images))


def _pair_by_position(
    originals: Iterator[ImageLike], edits: Iterator[ImageLike] | None
) -> Iterator[Pair]:
    for index, original in enumerate(originals):
        edited = None
        if edits is not None and (edited := next(edits, None)) is None:
            raise InputError(f"There are only {index} edited images, and more originals.")
        name = Path(original).name if isinstance(original, str | os.PathLike) else f"{index:05}"
        yield Pair(name, index, original, edited)
    if edits is not None and next(edits, None) is not None:
        raise InputError("There are more edited images than originals.")


def _images_outside(folder: Path, other: Path) -> list[str]:
    """List a folder's images, without those of the other folder if that lies inside it."""
    names = list_images(folder)
    outer, inner = folder.resolve(), other.resolve()
    if outer not in inner.parents:
        return names
    prefix = f"{inner.relative_to(outer).as_posix()}/"
    return [name for name in names if not name.startswith(prefix)]


def _by_stem(names: Collection[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[flat_stem(name)].append(name)
    return groups


def _pair_by_name(originals: Path, edited: Path) -> Pairs:
    """Pair files of the same name, and then those whose names differ only in the extension."""
    original_names = _images_outside(originals, edited)
    edited_names = set(_images_outside(edited, originals))
    partners = {name: name for name in original_names if name in edited_names}
    other_originals = _by_stem([name for name in original_names if name not in partners])
    other_edits = _by_stem(sorted(edited_names - partners.keys()))

    problems: dict[str, str] = {}
    for stem, names in other_originals.items():
        candidates = other_edits.pop(stem, [])
        if len(names) == len(candidates) == 1:
            partners[names[0]] = candidates[0]
        elif candidates:
            rivals = ", ".join(names + candidates)
            problems |= dict.fromkeys(names, f"Its edit cannot be told by name, among {rivals}.")
        else:
            problems |= dict.fromkeys(names, "No edited image has its name.")
    if not partners:
        raise InputError(
            f"No image in {originals} has one partner of the same name in {edited}. Only the "
            "extensions may differ."
        )

    pairs = []
    for index, name in enumerate(original_names):
        partner = edited / partners[name] if name in partners else None
        pairs.append(Pair(name, index, originals / name, partner, problems.get(name, "")))
    unused = list(itertools.chain.from_iterable(other_edits.values()))
    notes = (
        [f"Edited images with no original: {len(unused)}, such as {unused[0]}."] if unused else []
    )
    return Pairs(pairs, notes)
