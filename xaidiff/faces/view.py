"""A face as one classifier sees it: the pictures that a search asks about, and what they show."""

import functools

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, canvas_of, inverse, transformed
from xaidiff.faces.features import NAMES, Edit
from xaidiff.faces.fields import grid, ramp, read
from xaidiff.faces.photo import FaceCuts, Lock, lock_of
from xaidiff.faces.redrawing import face_networks
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, luma, pixel_key, quantise
from xaidiff.images.resizing import resample, stretch
from xaidiff.models.networks.fine_prior import LOWEST_SIGMA

# Dark, light, blue, red and green, on the -1..1 scale.
_BACKDROPS = ((-0.5,) * 3, (0.5,) * 3, (-0.4, 0.0, 0.6), (0.6, -0.1, -0.5), (-0.3, 0.4, -0.3))
SHARP_FILTERS = ("lanczos", "bicubic")  # of a classifier's resizing; Lanczos stands for both


def reduced_change(x: Tensor, before: Tensor, after: Tensor, is_lanczos: bool) -> Tensor:
    """Return what a classifier's resizing makes of a large picture's change.

    Resizing is linear, so only the change is resized. Pixels far from it stay exactly as in `x`.
    """
    return (resample if is_lanczos else stretch)(after - before, x.shape[2:])


def rounded(x: Tensor, change: Tensor, colourfulness: Tensor) -> Tensor:
    """Return the 8-bit picture with the change.

    `x` was rounded once already, and rounding it again would add noise that costs about 0.1
    bits/dim. So the fine prior first takes that much noise out, wherever the picture has changed.
    """
    fine, edited = face_networks().fine, (x + change).clamp(-1, 1)
    assert fine is not None
    noise = edited - fine.denoise(edited, torch.full((1,), LOWEST_SIGMA))
    is_changed = ramp(change.abs().amax(1, keepdim=True), 0, GREY_LEVEL)
    edited = edited - is_changed * luma(noise).lerp(noise, colourfulness)
    return quantise(edited if x.shape[1] == 3 else luma(edited))


def in_other_surroundings(canvas: Canvas, maps: Maps, parts: Tensor) -> Tensor:
    """Return a batch of pictures with the same face, to tell whether a classifier reads only that.

    Most have a plain backdrop around the head. In the last, all but the face is blurred, since a
    watermark can lie on the hair.
    """
    picture, face = canvas.picture, read(parts[:, :1], canvas.places)
    x, y = canvas.places[:, None].unbind(-1)
    near_face = ramp(((x / 0.85) ** 2 + ((y - 0.05) / 1.05) ** 2).sqrt(), 1.05, 0.95)
    head = (maps.person * near_face).maximum(maps.hair).maximum(face)
    replaced = head * picture + (1 - head) * torch.tensor(_BACKDROPS)[:, :, None, None]
    side = max(picture.shape[2:])
    kept = ramp(blur(face, side / 32), 0.02, 0.5)
    return torch.cat([replaced, kept * picture + (1 - kept) * blur(picture, side / 24)])


def aligned_face(picture: Tensor, to_frame: Tensor) -> Tensor:
    """Cut the face out of a classifier's picture as `faces-128` would see it."""
    places = transformed(grid(256, 1), inverse(to_frame))
    sharp = read(picture.expand(-1, 3, -1, -1), places, 1, "bicubic")
    return quantise(resample(sharp, (128, 128)))


def limits_under(lock: Lock, limits: Tensor, points: Tensor) -> Tensor:
    """A mask must leave room for whole eyeglasses, or they stay as they are."""
    around_eyes = [*landmarks.LEFT_EYE, *landmarks.RIGHT_EYE, landmarks.NOSE_BRIDGE]
    has_room = lock.at(points[None, None, around_eyes, :2]).min() > 0.9
    return limits * (has_room | torch.tensor([name != "eyeglasses" for name in NAMES]))


class FaceView:
    """Draws edits of one face for one classifier. It works on the CPU.

    It remembers each picture's edit. So an example's changes and its sharp picture can be looked
    up from its pixels alone.
    """

    def __init__(
        self, cuts: FaceCuts, x: Tensor, is_lanczos: bool, mask: Tensor | None = None
    ) -> None:
        """`x` is the classifier's picture, and `mask` is 1 where that may change."""
        self.cuts, self.x, self._is_lanczos, self._mask = cuts, x, is_lanczos, mask
        self.renderer = FaceRenderer(cuts.portrait, cuts.wide)
        self.lock = lock_of(mask, cuts.to_frame)
        # What the search has learned, by style and feature: amounts, and their effects.
        self.effects: dict[int, dict[int, list[tuple[float, Tensor]]]] = {}
        self._edits = {pixel_key(x): Edit()}
        self._pictures: dict[Edit, Tensor] = {}
        self._sharp: dict[Edit, Tensor] = {}
        self._drafts: dict[Edit, Tensor] = {}
        self._prepared: dict[tuple[torch.Size, int], tuple[Canvas, Maps]] = {}

    def _canvas(self, picture: Tensor, style: int) -> tuple[Canvas, Maps]:
        if (key := (picture.shape, style)) not in self._prepared:
            everywhere, cuts = torch.ones_like(picture[:, :1]), self.cuts
            colour = picture.expand(-1, 3, -1, -1)
            canvas = canvas_of(colour, cuts.to_frame, cuts.photo_pixel, everywhere)
            if self.lock:
                canvas = canvas._replace(free=self.lock.at(canvas.places))
            textures = self.renderer.textures(style, canvas.pixel)
            self._prepared[key] = canvas, self.renderer.maps(canvas, textures)
        return self._prepared[key]

    def draw_on(self, picture: Tensor, edit: Edit, is_draft: bool = False) -> Tensor:
        """Draw on the classifier's picture at some size. The result has three channels."""
        plan = self.renderer.plan(edit, is_draft)
        return self.renderer.draw(plan, *self._canvas(picture, edit.style))

    @functools.cached_property
    def limits(self) -> Tensor:
        """Each feature's lowest and highest amount."""
        limits, points = self.renderer.limits, self.renderer.face.points
        return limits_under(self.lock, limits, points) if self.lock else limits

    def draft(self, edit: Edit) -> Tensor:
        """Draw an edit quickly, at the classifier's own size."""
        if not any(edit.amounts):
            return self.x
        if edit not in self._drafts:
            drawn = self.draw_on(self.x, edit, is_draft=True)
            self._drafts[edit] = drawn if self.x.shape[1] == 3 else luma(drawn)
        return self._drafts[edit]

    def render(self, edit: Edit, is_quick: bool = False) -> tuple[Tensor, Tensor]:
        """Return the sharp picture of an edit, and the 8-bit one that the classifier gets.

        `is_quick` leaves out the enlarger and the fine prior, which are the two slowest steps.
        """
        large = self.cuts.large
        if not any(edit.amounts):
            return large, self.x
        sharp = self.draw_on(large, edit, is_draft=is_quick)
        change = reduced_change(self.x, large, sharp, self._is_lanczos)
        if is_quick:
            picture = quantise(self.x + (change if self.x.shape[1] == 3 else luma(change)))
        else:
            picture = rounded(self.x, change, self.renderer.face.colourfulness)
        if self._mask is not None:
            picture = torch.where(self._mask > 0, picture, self.x)
        return sharp, picture

    def picture(self, edit: Edit) -> Tensor:
        """Return the classifier's picture of an edit, and remember both."""
        if not any(edit.amounts):
            return self.x
        if edit not in self._pictures:
            self._sharp[edit], self._pictures[edit] = self.render(edit)
            self._edits.setdefault(pixel_key(self._pictures[edit]), edit)
        return self._pictures[edit]

    def edit_of(self, picture: Tensor) -> Edit | None:
        """Return the edit that `picture` gave these pixels for, if any."""
        return self._edits.get(pixel_key(picture))

    def sharp(self, edit: Edit, original: Tensor) -> Tensor:
        """Return the edit on `original`, which is the classifier's picture at a larger size."""
        if self.cuts.is_sharp and edit in self._sharp:
            return self._sharp[edit]
        return self.draw_on(original, edit)

    def in_other_surroundings(self, style: int) -> Tensor:
        found = in_other_surroundings(*self._canvas(self.x, style), self.renderer.face.parts)
        return found if self.x.shape[1] == 3 else luma(found)
