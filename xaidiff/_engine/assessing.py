"""Measuring an edit that any tool made."""

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.framing import framed_alike
from xaidiff._images.loading import ImageLike
from xaidiff._images.pixels import to_tensor
from xaidiff._lazy import amended
from xaidiff._metrics.meter import Meter, Picture
from xaidiff._models.bundles.on_device import Models
from xaidiff._results import Example
from xaidiff._settings import Settings
from xaidiff._target import TargetLike


def assess(
    engine: Engine, original: ImageLike, edited: ImageLike, target: TargetLike, align: bool | None
) -> Example:
    """The edit is cut where the original is, so that a face's alignment is no part of it."""
    settings, framed = Settings(engine.target(target)), engine.frame(original, align)
    other = engine.classifier.framing.load(edited)
    if other.size != framed.photo.size:
        sizes = ("{}x{}".format(*each.size) for each in (framed.photo, other))
        raise InputError(
            "The original is {} pixels and the edited image {}. Save both at the same size, with "
            "the same crop.".format(*sizes)
        )
    x, z = to_tensor(framed.image), to_tensor(framed_alike(other, framed))
    engine.require_a_change(x, settings.target)
    engine.meets(z, settings.target)  # it refuses an answer that is not finite

    def measured(on: Models) -> dict[str, Example]:
        before, after = (Picture(each[None].to(on.device)) for each in (x, z))
        meter = Meter(on, before.image, engine.goal(settings.target).to(on.device))
        return meter.examples({"original": before, "assessed": after}, settings)

    found = engine.with_evidence(engine.placement.run(measured), settings.target)["assessed"]
    notes = dict.fromkeys([*framed.notes, *engine.model_notes(x, z[None])])
    return amended(found, notes=tuple(notes))
