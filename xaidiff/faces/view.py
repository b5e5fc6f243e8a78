"""A face as one classifier sees it: edits of the face, drawn on that classifier's input.

To explain a decision, `xaidiff.methods.features` tries many edits of a face and asks the classifier
about each. An `Edit` has a signed *amount* for each named *feature*, such as a smile, where 0 is no
change. It also has a *style*, which picks one of three variants of what is drawn, such as the
design of eyeglasses. The *renderer* (`FaceRenderer`) draws an edit by warping and recolouring a
picture. A `FaceView` uses it to turn an edit into the classifier's input, in one of two qualities:

- A *draft* is drawn directly at the input's size. It is quick, and serves to compare edits.
- The final picture is drawn at a larger size, reduced as the classifier's own resizing would reduce
  it, and rounded to 8 bits. This is the picture that is measured and shown.

`x` is always the classifier's unedited input. Images are (1, channels, height, width) on the CPU,
with colours in -1..1. The *face frame* is the coordinate system that runs from -1 to 1 across the
face detector's square. A `Canvas` is a picture with each pixel's place in that frame, `Maps` are
the masks of the hair and the person at those pixels, and an `EditMask`, named `lock` here, is a
user's mask of what may change.

`face_networks()` returns the pretrained face networks that ship with xaidiff, whose input has
`ALIGNED_SIDE` (128) pixels. `sample(image, places)` interpolates an image at a grid of (x, y), and
`pixel_grid` makes such a grid. `smoothstep(x, a, b)` is a soft step, which is 0 where x is a, and 1
where x is b. A `Ramp` is such a pair (a, b). `luma` gives each pixel's brightness. `quantise`
rounds to 8 bits, and `GREY_LEVEL` is one 8-bit step.

xaidiff's web page runs this module's functions as ONNX graphs, and relies on their parameters'
names.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xaidiff.faces import landmarks
from xaidiff.faces.canvas import Canvas, Maps, apply_affine, invert_affine, make_canvas
from xaidiff.faces.features import NAMES, Edit
from xaidiff.faces.fields import Ramp, pixel_grid, sample, smoothstep, split_xy
from xaidiff.faces.photo import EditMask, FaceCrops, make_edit_mask
from xaidiff.faces.redrawing import ALIGNED_SIDE, face_networks
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.faces.skin_tone import change_skin_tone, find_skin
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, luma, pixel_key, quantise
from xaidiff.images.resizing import resize_antialiased, resize_lanczos
from xaidiff.models.networks.fine_prior import LOWEST_SIGMA

# If a classifier's own preprocessing resizes with one of these filters, edits are reduced with
# Lanczos. Otherwise they are reduced with a bilinear filter.
SHARP_FILTERS = ("lanczos", "bicubic")


@dataclass(frozen=True)
class FaceViewConfig:
    """Settings for replacing a face's surroundings, and for obeying a mask."""

    # The plain backgrounds: dark, light, blue, red and green, on the -1..1 scale.
    backgrounds: tuple[tuple[float, float, float], ...] = (
        (-0.5, -0.5, -0.5),
        (0.5, 0.5, 0.5),
        (-0.4, 0.0, 0.6),
        (0.6, -0.1, -0.5),
        (-0.3, 0.4, -0.3),
    )
    # The half-axes of the ellipse in which the person counts as the head, in the face frame.
    head_radii: tuple[float, float] = (0.85, 1.05)
    # The y of that ellipse's centre.
    head_centre_y: float = 0.05
    # The shares of its radius over which the head fades in.
    head_ramp: Ramp = (1.05, 0.95)
    # The surroundings are blurred with sigma = (the picture's longer side) / blur_divisor.
    blur_divisor: int = 24
    # The face's mask is widened by a blur with sigma = (the longer side) / margin_divisor.
    margin_divisor: int = 32
    # The least value that a mask must have all around the eyes for eyeglasses to change.
    min_free_at_eyes: float = 0.9


FACE_VIEW = FaceViewConfig()


class Rendering(NamedTuple):
    """One edit at two sizes."""

    large: Tensor  # as it was drawn, in RGB
    picture: Tensor  # the classifier's 8-bit input


def downscale_change(x: Tensor, before: Tensor, after: Tensor, is_lanczos: bool) -> Tensor:
    """Return the change from `before` to `after`, two large pictures, at the size of `x`.

    Resizing is linear, so only the change is resized. Pixels far from it stay exactly as in `x`.
    """
    resize = resize_lanczos if is_lanczos else resize_antialiased  # Lanczos or bilinear
    return resize(after - before, x.shape[2:])


def add_and_quantise(x: Tensor, change: Tensor, colourfulness: Tensor) -> Tensor:
    """Add an RGB change to `x`, and round the result to 8 bits.

    `x` was rounded once already. Rounding it again adds noise, which would make the picture's
    realism score (its negative ELBO under a diffusion model) worse by about 0.1 bits/dim. So a
    small denoiser, the *fine prior*, first takes that much noise out wherever the picture has
    changed.

    `colourfulness` is 0 for a black-and-white photo, which must get no colour, and 1 otherwise.
    """
    denoiser = face_networks().fine
    assert denoiser is not None
    edited = (x + change).clamp(-1, 1)
    # `LOWEST_SIGMA` is the lowest noise level that the denoiser was trained on.
    noise = edited - denoiser.denoise(edited, torch.full((1,), LOWEST_SIGMA))
    is_changed = smoothstep(change.abs().amax(1, keepdim=True), 0, GREY_LEVEL)
    edited = edited - is_changed * luma(noise).lerp(noise, colourfulness)
    return quantise(_match_channels(edited, x))


def _match_channels(rgb: Tensor, x: Tensor) -> Tensor:
    """Convert an RGB image to grey if the classifier's input is grey."""
    return rgb if x.shape[1] == 3 else luma(rgb)


def in_other_surroundings(canvas: Canvas, maps: Maps, parts: Tensor) -> Tensor:
    """Return a batch of pictures that show the same face in other surroundings.

    They test whether a classifier looks only at the face. Five have a plain background around the
    head. In the last, all but the face is blurred, since a watermark can lie on the hair. `parts`
    has the masks of the face's parts, the whole face first.
    """
    picture = canvas.picture
    face = sample(parts[:, :1], canvas.places)

    x, y = split_xy(canvas.places)
    radius_x, radius_y = FACE_VIEW.head_radii
    radius = ((x / radius_x) ** 2 + ((y - FACE_VIEW.head_centre_y) / radius_y) ** 2).sqrt()
    near_face = smoothstep(radius, *FACE_VIEW.head_ramp)
    head = (maps.person * near_face).maximum(maps.hair).maximum(face)
    backgrounds = torch.tensor(FACE_VIEW.backgrounds)[:, :, None, None]
    on_backgrounds = head * picture + (1 - head) * backgrounds

    side = max(picture.shape[2:])
    widened_face = smoothstep(blur(face, side / FACE_VIEW.margin_divisor), 0.02, 0.5)
    blurred = blur(picture, side / FACE_VIEW.blur_divisor)
    on_blur = widened_face * picture + (1 - widened_face) * blurred
    return torch.cat([on_backgrounds, on_blur])


def crop_aligned_face(picture: Tensor, to_frame: Tensor) -> Tensor:
    """Crop the face detector's square from a picture, at the size that `face_networks()` take.

    `to_frame` is the affine map from -1..1 across the picture to the face frame.
    """
    oversampled_grid = pixel_grid(2 * ALIGNED_SIDE, span=1)
    in_picture = apply_affine(oversampled_grid, invert_affine(to_frame))
    oversampled = sample(picture.expand(-1, 3, -1, -1), in_picture, span=1, mode="bicubic")
    return quantise(resize_lanczos(oversampled, (ALIGNED_SIDE, ALIGNED_SIDE)))


def limits_under_mask(lock: EditMask, limits: Tensor, points: Tensor) -> Tensor:
    """Forbid any change of eyeglasses if a user's mask leaves no room for a whole pair.

    Args:
        lock: The user's mask. Its `at` gives the mask's value at places in the face frame.
        limits: (2, features): each feature's lowest and highest amount.
        points: The face's landmarks, in the face frame.
    """
    around_eyes = [*landmarks.LEFT_EYE, *landmarks.RIGHT_EYE, landmarks.NOSE_BRIDGE]
    has_room = lock.at(points[None, None, around_eyes, :2]).min() > FACE_VIEW.min_free_at_eyes
    is_other_feature = torch.tensor([name != "eyeglasses" for name in NAMES])
    return limits * (has_room | is_other_feature)


class FaceView:
    """Draws edits of one face for one classifier, and caches them.

    It also remembers which edit gave each final picture. So code that is handed only the pixels can
    look up what was changed, and draw the same edit at another size.
    """

    def __init__(
        self, cuts: FaceCrops, x: Tensor, is_lanczos: bool, mask: Tensor | None = None
    ) -> None:
        """Analyse the face.

        Args:
            cuts: Crops of the photo. `portrait` shows the face, and `wide` also the hair and
                shoulders. `large` is the classifier's input at a larger size, and `is_sharp` says
                whether it has more detail than the input. `to_frame` maps the input's coordinates
                to the face frame, and `photo_pixel` is the size of the photo's pixels in that
                frame.
            x: The classifier's input.
            is_lanczos: Whether the classifier resizes with one of the `SHARP_FILTERS`.
            mask: An image of the input's size that is 1 where the input may change.
        """
        self.cuts = cuts
        self.x = x
        self.renderer = FaceRenderer(cuts.portrait, cuts.wide)
        self.lock = make_edit_mask(mask, cuts.to_frame)
        # A cache that `xaidiff.methods.features` fills, and uses again whenever it tries edits of
        # this face. `effects[style][feature]` lists the amounts that were tried, each
        # with the change that it made to the classifier's log-odds.
        self.effects: dict[int, dict[int, list[tuple[float, Tensor]]]] = {}
        # The search also keeps the classifier's log-odds for each draft, by a hash of its pixels.
        self.log_odds: dict[bytes, Tensor] = {}
        self._is_lanczos = is_lanczos
        self._mask = mask
        # `pixel_key` is a hash of an image's pixels.
        self._edits_by_pixels = {pixel_key(x): Edit()}
        self._renderings: dict[Edit, Rendering] = {}
        self._drafts: dict[Edit, Tensor] = {}
        self._canvases: dict[tuple[torch.Size, int], tuple[Canvas, Maps]] = {}

    def _canvas_and_maps(self, picture: Tensor, style: int) -> tuple[Canvas, Maps]:
        """Prepare the unedited input, at some size, for drawing. This is cached by the size."""
        key = (picture.shape, style)
        if key not in self._canvases:
            canvas = make_canvas(
                picture.expand(-1, 3, -1, -1),
                to_frame=self.cuts.to_frame,
                photo_pixel=self.cuts.photo_pixel,
                free=torch.ones_like(picture[:, :1]),
            )
            if self.lock:
                canvas = canvas._replace(free=self.lock.at(canvas.places))
            # The style's wrinkles and facial hair, blurred to match the size of the pixels.
            textures = self.renderer.textures(style, canvas.pixel)
            self._canvases[key] = (canvas, self.renderer.maps(canvas, textures))
        return self._canvases[key]

    def draw_on(self, picture: Tensor, edit: Edit, is_draft: bool = False) -> Tensor:
        """Draw an edit on the unedited input at some size. The result is RGB, and not rounded."""
        # A plan is the edit worked out for this face, for pictures of any size.
        plan = self.renderer.plan(edit, is_draft)
        canvas, maps = self._canvas_and_maps(picture, edit.style)
        return self.renderer.draw(plan, canvas, maps)

    @functools.cached_property
    def limits(self) -> Tensor:
        """(2, features): each feature's lowest and highest amount, on this face and mask."""
        if self.lock is None:
            return self.renderer.limits
        return limits_under_mask(self.lock, self.renderer.limits, self.renderer.face.points)

    def draft(self, edit: Edit) -> Tensor:
        """Return the draft of an edit."""
        if not any(edit.amounts):
            return self.x
        if edit not in self._drafts:
            self._drafts[edit] = _match_channels(self.draw_on(self.x, edit, is_draft=True), self.x)
        return self._drafts[edit]

    def render(self, edit: Edit, is_quick: bool = False) -> Rendering:
        """Draw an edit at the large size, and reduce it to the classifier's input, with no cache.

        `is_quick` leaves out the two slowest steps. One is the denoiser of `add_and_quantise`. The
        other is the super-resolution network, which the renderer uses where it removes something,
        such as eyeglasses.
        """
        if not any(edit.amounts):
            return Rendering(self.cuts.large, self.x)
        return self._reduce(self.draw_on(self.cuts.large, edit, is_draft=is_quick), is_quick)

    def render_skin_tone(self, amount: float) -> Rendering:
        """Draw a lighter (negative) or a darker skin, like a quick `render`."""
        canvas, maps = self._canvas_and_maps(self.cuts.large, style=0)
        large = change_skin_tone(canvas, maps, self.renderer.face, self._skin, amount)
        return self._reduce(large, is_quick=True)

    @functools.cached_property
    def _skin(self) -> Tensor:
        return find_skin(self.cuts.wide, self.renderer.face, self.renderer.surroundings)

    def _reduce(self, large: Tensor, is_quick: bool) -> Rendering:
        """Reduce an edited copy of the large picture to the classifier's input."""
        change = downscale_change(self.x, self.cuts.large, large, self._is_lanczos)
        if is_quick:
            picture = quantise(self.x + _match_channels(change, self.x))
        else:
            picture = add_and_quantise(self.x, change, self.renderer.face.colourfulness)
        if self._mask is not None:
            picture = torch.where(self._mask > 0, picture, self.x)
        return Rendering(large, picture)

    def picture(self, edit: Edit) -> Tensor:
        """Return the final picture of an edit, and remember which edit it came from."""
        if not any(edit.amounts):
            return self.x
        if edit not in self._renderings:
            self._renderings[edit] = self.render(edit)
            self._edits_by_pixels.setdefault(pixel_key(self._renderings[edit].picture), edit)
        return self._renderings[edit].picture

    def edit_of(self, picture: Tensor) -> Edit | None:
        """Return the edit whose final picture has exactly these pixels, or None if none has."""
        return self._edits_by_pixels.get(pixel_key(picture))

    def sharp(self, edit: Edit, original: Tensor) -> Tensor:
        """Return an edit for display, on `original`, which is the input at the large size."""
        if self.cuts.is_sharp and edit in self._renderings:
            return self._renderings[edit].large
        return self.draw_on(original, edit)

    def in_other_surroundings(self, style: int) -> Tensor:
        """Return a batch of inputs with the unedited face in other surroundings.

        `style` only chooses which cached canvas is used.
        """
        canvas, maps = self._canvas_and_maps(self.x, style)
        pictures = in_other_surroundings(canvas, maps, self.renderer.face.parts)
        return _match_channels(pictures, self.x)
