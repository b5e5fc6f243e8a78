"""Separate what lies over a set of photos from the photos themselves.

An *audit* finds what a classifier relies on. It compares the images to which the classifier gives
some answer (the *positives*) with the others (the *negatives*). An *overlay* is fine `Stripes`, a
painted `Mark` or smooth `Shading`. It disturbs every other comparison: white corners also make an
image lighter, and change how zoomed-in it seems. So an overlay is taken off before the next kind of
difference is sought.

Image tensors are (images, channels, height, width), from -1 to 1.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from xaidiff.auditing.reasons.marks import find_marks
from xaidiff.auditing.reasons.regions import Mark
from xaidiff.auditing.reasons.shading import Shading, find_shading
from xaidiff.auditing.reasons.stripes import Stripes, find_stripes
from xaidiff.auditing.reasons.trials import Cue, Overlay


def find_overlays(positives: Tensor, negatives: Tensor) -> list[Overlay]:
    """Return the overlays that the positives have, and the negatives lack."""
    overlays: list[Overlay] = []
    for find in (find_stripes, find_marks, find_shading):
        overlays += find(*without_overlays(overlays, positives, negatives))
    return overlays


def without_overlays(
    cues: Iterable[Cue], positives: Tensor, negatives: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the two sets of images, so changed that they do not differ in these overlays.

    Either set may be the one that has an overlay. Cues that are no overlays are ignored.
    """
    for cue in cues:
        if isinstance(cue, Stripes):
            positives = positives - cue.extract(positives)
            negatives = negatives - cue.extract(negatives)
        elif isinstance(cue, Shading):
            positives = cue.apply(positives, -cue.detect(positives).float())
            negatives = cue.apply(negatives, -cue.detect(negatives).float())
        elif isinstance(cue, Mark):
            in_turn = torch.arange(len(positives)) % len(negatives)
            positives = positives.lerp(negatives[in_turn], cue.where)
    return positives, negatives
