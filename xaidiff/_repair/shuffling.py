"""Moving a reason between training images at random, so that it says nothing of their labels.

Edits alone would not do: the model would learn to tell our watermark from the real one. So real
pixels are moved wherever a reason has a place, and every trace of ours lands on every class.
"""

import io

import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.reasons.causes import Background, Cause, Place, Thing
from xaidiff._audit.reasons.edits import Edits, decisions
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._images.pixels import from_bytes, to_image, to_tensor
from xaidiff._methods.batches import per_image
from xaidiff._settings import Settings

_KINDS = ("original", "counterfactual")
_QUALITIES = (15, 95)


def _edits(engine: Engine, x: Tensor, label: int) -> Edits:
    """Toward the other answer, as in an audit."""
    signs, name = -decisions(engine, x)[:, label], engine.classifier.labels[label]
    cases = [
        Case(one, Settings({name: sign > 0}, seed=seed, hold_others=False))
        for seed, (one, sign) in enumerate(zip(x, signs.tolist(), strict=True))
    ]
    z = torch.cat([each.image for each in engine.generate(cases, _KINDS)["counterfactual"]])
    goals = (engine.goal(case.settings.target) for case in cases)
    maps = [torch.tensor(engine.evidence(*row)) for row in zip(goals, x, z, strict=True)]
    return Edits(label, [""] * len(x), x, z - x, torch.stack(maps)[:, None], signs)


def _compressed(x: Tensor, quality: int) -> Tensor:
    to_image(x).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return to_tensor(Image.open(buffer))


class Shuffler:
    def __init__(self, engine: Engine, cause: Cause, pixels: Tensor) -> None:
        self._cause, self._pixels, self._stored = cause, pixels, pixels[:0]
        self._recompress = "blockiness" in cause.shifts()
        if not isinstance(cause, Place | Background):
            cut = cause.real_masks if isinstance(cause, Thing) else cause.part
            batches = tqdm(pixels.split(engine.batch_size), "Editing", leave=False, disable=None)
            edits = (_edits(engine, from_bytes(x), cause.edits.label) for x in batches)
            self._stored = torch.cat([cut(each).half() for each in edits])
            marked = self._stored.flatten(1).any(1)
            self._marked = (marked | ~marked.any()).nonzero()[:, 0]

    def __call__(self, x: Tensor, rows: Tensor, generator: torch.Generator) -> Tensor:
        """`x` are the images of these rows, perhaps after another reason's shuffling."""

        def others() -> Tensor:
            return torch.randint(len(self._pixels), (len(x),), generator=generator)

        def chance(share: float) -> Tensor:
            return per_image(torch.rand(len(x), generator=generator) < share).float()

        cause, donors = self._cause, others()
        theirs = from_bytes(self._pixels[donors])
        if isinstance(cause, Place):
            return x.lerp(theirs, cause.region)
        if isinstance(cause, Background):
            mine, given = cause.where(x), cause.where(theirs)
            mean = (theirs * given).sum((2, 3), True) / given.sum((2, 3), True).clamp(min=1)
            return x.lerp(mean.expand_as(x).lerp(theirs, given), mine)
        own, given = self._stored[rows].float(), self._stored[donors].float()
        if isinstance(cause, Thing):
            # An image without the thing gets a patch too, or patches would give the class away.
            spare = self._stored[self._marked[others() % len(self._marked)]].float()
            own = own.where(per_image(own.flatten(1).any(1)), spare)
            x = x.lerp(from_bytes(self._pixels[others()]), own)
            return x.lerp(theirs, given)
        x = (x + chance(0.5) * own - chance(0.5) * given).clamp(-1, 1)
        if self._recompress:
            qualities = torch.randint(*_QUALITIES, (len(x),), generator=generator).tolist()
            x = x.lerp(torch.stack([*map(_compressed, x, qualities)]), chance(0.5))
        return x
