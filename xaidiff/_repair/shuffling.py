"""Moving a reason between training images at random, so that it says nothing of their labels.

Edits alone would not do: the model would learn to tell our watermark from the real one. So real
pixels are moved wherever a reason has a place, and every trace of ours lands on every class.
"""

import io

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.reasons.causes import Background, Cause, Place, Texture, Thing
from xaidiff._audit.reasons.edits import Edits, decisions
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._engine.placement import Models
from xaidiff._images.pixels import from_bytes, quantise, to_image, to_tensor
from xaidiff._methods.batches import per_image
from xaidiff._methods.noise import Noise
from xaidiff._models.editor import STYLES, Ask
from xaidiff._settings import Settings

_KINDS = ("original", "counterfactual")
_QUALITIES, _SHIFT = (10, 40), 2


def _one_pass(models: Models, x: Tensor, label: int, signs: Tensor) -> Tensor | None:
    """The editor's bare edits, if it has the label. A search for each would take minutes."""
    if (editor := models.editor) is None or label not in editor.columns:
        return None
    x, named = x.to(models.device), torch.tensor(editor.columns) == label
    asked = signs[:, None] * named
    if not models.classifier.multilabel:
        others = models.classifier.margins(x).cpu()[:, editor.columns].where(~named, -torch.inf)
        asked = asked.where(signs[:, None] > 0, F.one_hot(others.argmax(1), len(named)).float())
    noise, asked = Noise(range(len(x)), models.device), asked.to(models.device)
    ask = Ask(asked, asked.abs(), noise.normal(STYLES), noise.normal(1, *editor.size))
    return quantise(editor.edited(x, ask)).cpu()


def _edits(engine: Engine, x: Tensor, label: int) -> Edits:
    """Toward the other answer, as in an audit."""
    signs, name = -decisions(engine, x)[:, label], engine.classifier.labels[label]
    cases = [
        Case(one, Settings({name: sign > 0}, seed=seed, hold_others=False))
        for seed, (one, sign) in enumerate(zip(x, signs.tolist(), strict=True))
    ]
    if (z := engine.placement.run(lambda on: _one_pass(on, x, label, signs))) is None:
        z = torch.cat([each.image for each in engine.generate(cases, _KINDS)["counterfactual"]])
    goals = (engine.goal(case.settings.target) for case in cases)
    maps = [torch.tensor(engine.evidence(*row)) for row in zip(goals, x, z, strict=True)]
    return Edits(label, [""] * len(x), x, z - x, torch.stack(maps)[:, None], signs)


def _compressed(x: Tensor, quality: int) -> Tensor:
    to_image(x).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return to_tensor(Image.open(buffer))


def _recompressed(x: Tensor, generator: torch.Generator) -> Tensor:
    """Every image, and hard: blocks cannot be taken out, so their lack would tell the class."""
    shift = torch.randint(-_SHIFT, _SHIFT + 1, (2,), generator=generator).tolist()
    qualities = torch.randint(*_QUALITIES, (len(x),), generator=generator).tolist()
    return torch.stack([*map(_compressed, x.roll(shift, (2, 3)), qualities)])


def _is_compression(cause: Cause) -> bool:
    return isinstance(cause, Texture) and "blockiness" in cause.shifts()


def needs_edits(cause: Cause) -> bool:
    return not (isinstance(cause, Place | Background) or _is_compression(cause))


class Shuffler:
    def __init__(self, engine: Engine, cause: Cause, pixels: Tensor) -> None:
        self._cause, self._pixels, self._stored = cause, pixels, pixels[:0]
        self._recompress = _is_compression(cause)
        if needs_edits(cause):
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

        if self._recompress:
            return _recompressed(x, generator)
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
        return (x + chance(0.5) * own - chance(0.5) * given).clamp(-1, 1)
