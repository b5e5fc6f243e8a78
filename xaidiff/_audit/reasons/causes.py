"""The kinds of reason: a place, a thing that moves, the back- or foreground, a tone, a texture.

Each cuts its own part out of an edit, and says how much of it a real image has.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._audit.reasons.edits import COMPACT, Edits, widened
from xaidiff._audit.reasons.properties import SHARPNESS, SPOTS, TEXTURES, TONES, WHOLE_TONES
from xaidiff._images.blur import blur
from xaidiff._images.parts import connected_parts
from xaidiff._images.resizing import stretch
from xaidiff._methods.batches import mean_under, per_image

_OFTEN, _USUALLY = 0.25, 0.45  # the share of edits that are hot in a place, and at its peak
_STAYS, _FEWEST = 0.7, 8  # the share of a thing's masks, of at least so many, on one pixel
_STEADY = 0.3  # of a place's largest mean change
_COARSE = 1 / 16  # of the side: the blur that parts a tone from a texture
_NAMED = 0.25  # a property's shift, in standard deviations among the real images
_BOLD = 2.5  # times an edit's mean change, from which a part of it is a thing
_STAMP = 0.55  # the cosine of a real image's detail with a pattern; a mouth reaches half of it
_PATCH = 1 / 10  # of the side: half of the picture that a thing is recognised by


def fine(x: Tensor) -> Tensor:
    return x - blur(x, _COARSE * max(x.shape[2:]))


@dataclass
class Cause:
    """`taken` is 1 on the fixed places that earlier causes have."""

    edits: Edits  # that it was found in
    taken: Tensor
    kind = ""
    properties = TONES | SHARPNESS

    def mask(self, edits: Edits) -> Tensor:
        return self.where(edits.x).expand_as(edits.evidence)

    def part(self, edits: Edits) -> Tensor:
        return self.mask(edits) * edits.change

    def where(self, x: Tensor) -> Tensor:
        """Where its properties are measured in a real image."""
        return 1 - self.taken

    def shifts(self, most: int = 2) -> dict[str, float]:
        """The properties that it moves toward the label, the clearest first."""
        edits, found = self.edits, {}
        before, mask = edits.x, self.where(edits.x)
        after = (before + self.part(edits)).clamp(-1, 1)
        for name, (measure, _, _) in self.properties.items():
            own = measure(before, mask)
            shift = edits.signs * (measure(after, mask) - own)
            steady = (shift.sign() == shift.mean().sign()).float().mean() > 0.7
            found[name] = float(steady * shift.mean() / own.std().clamp(min=1e-3))
        ranked = sorted(found.items(), key=lambda pair: -abs(pair[1]))
        least = max(_NAMED, abs(ranked[0][1]) / 2)
        return {name: shift for name, shift in ranked[:most] if abs(shift) >= least}

    def presence(self, x: Tensor) -> Tensor:
        """Higher where an image has more of what its sentence names. No classifier is asked."""
        for name, shift in self.shifts().items():
            return shift * self.properties[name].measure(x, self.where(x))
        return (x * self.pattern()).sum((1, 2, 3))

    def pattern(self) -> Tensor:
        """Its mean change toward the label."""
        return (per_image(self.edits.signs) * self.part(self.edits)).mean(0, keepdim=True)


@dataclass
class Place(Cause):
    region: Tensor
    kind = "place"

    def where(self, x: Tensor) -> Tensor:
        return self.region

    def is_stamp(self) -> bool:
        """Whether the real images with one answer show the very same fine pattern."""
        edits, pattern = self.edits, fine(self.pattern()).flatten(1)
        alike = torch.cosine_similarity((fine(edits.x) * self.region).flatten(1), pattern)
        ways = [float(-sign * alike[edits.signs == sign].median()) for sign in edits.signs.unique()]
        return max(ways) + min(0, *ways) > _STAMP  # less what all images have, such as eyes

    def presence(self, x: Tensor) -> Tensor:
        return (fine(x) * fine(self.pattern())).sum((1, 2, 3))


@dataclass
class Thing(Cause):
    kind = "thing"

    def mask(self, edits: Edits) -> Tensor:
        size = edits.change.abs().mean(1, keepdim=True)
        bold = mean_under(edits.hot, size) > _BOLD * size.mean((2, 3), keepdim=True)
        free = edits.hot * (self.taken < 0.5)
        return widened(widened(free)) * bold * (1 - self.taken)

    def side(self) -> int:
        """+1 if the thing goes with the label, and -1 if it goes with its absence."""
        edits, mask = self.edits, self.mask(self.edits)
        before, after = (fine(edits.x + each).abs() * mask for each in (0, self.part(edits)))
        return 1 if (per_image(edits.signs) * (after - before)).sum() >= 0 else -1

    def removed(self) -> tuple[Tensor, Tensor]:
        """Images and their part of the edit: those that really show the thing, if there are any."""
        edits, part = self.edits, self.part(self.edits)
        rows = (edits.signs != self.side()) & part.flatten(1).any(1)
        return (edits.x[rows], part[rows]) if rows.any() else (edits.x + part, -part)

    def real_masks(self, edits: Edits) -> Tensor:
        """Empty where the thing is only our drawing."""
        return self.mask(edits) * per_image(edits.signs != self.side())

    def settled(self) -> "Thing | Place":
        """A thing that hardly moves is a place after all, perhaps of several parts."""
        masks = self.real_masks(self.edits)
        usual = masks.sum(0, keepdim=True) / masks.flatten(1).any(1).sum().clamp(min=1)
        if usual.max() < _STAYS or len(masks[masks.flatten(1).any(1)]) < _FEWEST:
            return self
        return Place(self.edits, self.taken, (usual / _STAYS).clamp(max=1) * (usual > _OFTEN))

    def presence(self, x: Tensor) -> Tensor:
        """How well the image's best places match the mean of what the edits removed."""
        reach, patches = max(1, round(_PATCH * self.edits.side)), []
        for part in self.removed()[1]:
            size = blur(part.abs().mean(0), reach / 2)
            row, column = divmod(int(size.argmax()), size.shape[1])
            padded = F.pad(-part, (reach,) * 4)
            patches.append(padded[:, row : row + 2 * reach + 1, column : column + 2 * reach + 1])
        template = torch.stack(patches).mean(0, keepdim=True)
        template = template - template.mean((2, 3), keepdim=True) - template.mean(1) / 2
        scale = min(1, 64 / self.edits.side)
        x, template = (
            stretch(each, [max(1, round(scale * side)) for side in each.shape[2:]])
            for each in (fine(x), template)
        )
        matches = F.conv2d(x, template, padding=template.shape[-1] // 2).flatten(1)
        return matches.topk(1 + matches.shape[1] // 300).values.mean(1)


def background(x: Tensor) -> Tensor:
    """1 where an image is nearer in colour to its border than to its middle."""
    small = blur(stretch(x, (32, 32)), 0.7)
    border = torch.cat([small[..., 0], small[..., -1], small[..., 0, :], small[..., -1, :]], 2)
    ends = (border, small[..., 10:22, 10:22].flatten(2))
    outer, inner = ((small - e.median(2).values[..., None, None]).norm(dim=1) for e in ends)
    return stretch((outer < inner).float()[:, None], x.shape[2:])


@dataclass
class Background(Cause):
    kind = "background"

    def where(self, x: Tensor) -> Tensor:
        return background(x) * (1 - self.taken)


@dataclass
class Foreground(Cause):
    kind = "foreground"
    properties = TONES | SHARPNESS | SPOTS

    def where(self, x: Tensor) -> Tensor:
        return (1 - background(x)) * (1 - self.taken)


@dataclass
class Tone(Cause):
    rest: Cause | None = None  # an earlier cause that moves, whose part is left out
    kind = "tone"
    properties = WHOLE_TONES

    def mask(self, edits: Edits) -> Tensor:
        return super().mask(edits) * (1 - self.rest.mask(edits) if self.rest else 1)

    def part(self, edits: Edits) -> Tensor:
        return (whole := super().part(edits)) - fine(whole)


@dataclass
class Texture(Tone):
    kind = "texture"
    properties = TEXTURES

    def part(self, edits: Edits) -> Tensor:
        return fine(Cause.part(self, edits))


def _completed(region: Tensor, steady: Tensor) -> Tensor:
    """With all of the steady change that it touches: a model may read just half of a watermark."""
    parts = connected_parts(steady > _STEADY * (region * steady).max())
    whole = region.maximum(parts[(parts * region).flatten(1).any(1)].sum(0, keepdim=True))
    return whole if whole.mean() <= COMPACT else region


def places(edits: Edits) -> Iterator[Place]:
    """Where the edits of either direction have their evidence time and again."""
    ways = [edits.hot[edits.signs == sign] for sign in (-1, 1)]
    often = torch.stack([way.mean(0) for way in ways if len(way) >= len(edits) / 5]).amax(0)[None]
    size, nothing = [min(side, 64) for side in often.shape[2:]], torch.zeros_like(often)
    mean = Cause(edits, nothing).pattern().abs().mean(1, keepdim=True)
    coarse, steady = stretch(often, size), blur(stretch(mean, size), max(size) / 48)
    regions = connected_parts(coarse > _OFTEN)[:, None]
    for region in sorted(regions, key=lambda each: -float((each * coarse).sum())):
        if (region * coarse).max() >= _USUALLY and region.mean() <= COMPACT:
            whole = _completed(region, steady)
            coarse = coarse * (1 - whole)
            yield Place(edits, nothing, widened(stretch(whole, often.shape[2:])))
