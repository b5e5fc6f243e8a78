"""Measuring an edit that any tool made."""

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.framing import framed_alike
from xaidiff._images.loading import ImageLike, load_photo
from xaidiff._lazy import amended
from xaidiff._results import Example
from xaidiff._settings import Settings
from xaidiff._target import TargetLike


def assess(
    engine: Engine, original: ImageLike, edited: ImageLike, target: TargetLike, align: bool | None
) -> Example:
    """The edit is cut where the original is, so that a face's alignment is no part of it."""
    settings, framed = Settings(engine.target(target)), engine.frame(original, align)
    other = load_photo(edited)
    if other.image.size != framed.photo.size:
        sizes = ("{}x{}".format(*each.size) for each in (framed.photo, other.image))
        raise InputError(
            "The original is {} pixels and the edited image {}. Save both at the same size, with "
            "the same crop.".format(*sizes)
        )
    found = engine.assess(framed.image, framed_alike(other.image, framed), settings)
    notes = dict.fromkeys([*framed.notes, *other.notes, *found.notes])
    return amended(found, notes=tuple(notes))
