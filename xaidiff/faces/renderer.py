"""The face renderer: it draws an edit of named features, such as a smile, on any picture of a face.

An `Edit` has an *amount* for each feature (0 is no change, and 1 is a clear change) and a *style*
(one of three variants of what is drawn). A `FaceRenderer` analyses one face once, and then draws
any number of edits in two phases:

1. `FaceRenderer.plan` works out the edit as small images that are laid over the face. A plan does
   not depend on a picture, so the classifier's small input and the user's uncropped photo get the
   same edit.
2. `FaceRenderer.draw` applies a plan to a picture. First come the changes of colour that must move
   with the face: a *retouch* (smoothing the skin, or removing something), a *tint* (a change of
   colour that was learned from CelebA's photos), facial hair, hair dye and bangs. Then the picture
   is warped, only once. Last come the inside of the mouth, eyeglasses and the lighting.

The steps themselves are in the neighbouring modules. Two modules call this one: `view` draws on a
classifier's input, and `photo` draws on a whole photo.

The renderer takes two upright crops of the photo: the *portrait*, with the face and a margin, and
the *wide view*, with the hair and shoulders. A `Canvas` is a picture with the place of each of its
pixels on the face, and `Maps` are the face's masks and textures at those pixels. Images are
(1, 3, height, width) on the CPU, with colours in -1..1.

A *removal* takes away eyeglasses, bangs, a beard or blondness, for a negative amount of these
features. The module `redrawing` does that with an image-to-image network (the *editor*), which
works on the *aligned* face: the face detector's square at 128 pixels.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.faces import colours, hair, redrawing, retouching, shape, teeth
from xaidiff.faces.canvas import Canvas, Maps, bangs_texture, sample_maps, skin_textures
from xaidiff.faces.eyeglasses import draw_eyeglasses
from xaidiff.faces.face import (
    Face,
    Surroundings,
    analyse_face,
    analyse_surroundings,
    feature_prices,
    feature_rarities,
    feature_scores,
    realistic_limits,
)
from xaidiff.faces.features import NAMES, STAGES, Edit
from xaidiff.faces.mesh import (
    crop_portrait,
    crop_wide_view,
    hair_network,
    matte_network,
    mesh_network,
)
from xaidiff.faces.weights import face_weights
from xaidiff.images.pixels import luma
from xaidiff.images.region import Region
from xaidiff.images.zoom import Zoom

STYLE_COUNT = 3  # the number of variants of the eyeglasses, lipstick, wrinkles, beard and bangs


@dataclass(frozen=True)
class RendererConfig:
    """Settings of the renderer. The web page's JavaScript reads them too."""

    # The landmark network's probability of a face, above which its landmarks are trusted.
    min_presence: float = 0.5
    # How many removals are cached for each face, since each takes a pass of a neural network.
    cached_removals: int = 24


RENDERER = RendererConfig()


class Mouth(NamedTuple):
    """What `teeth` needs to draw inside a mouth that the warp has opened or shut."""

    profile: Tensor  # the geometry of the lips and the teeth at each x
    opacities: Tensor  # two numbers: the opacity of new teeth, and of a line between shut lips


class Reshaping(NamedTuple):
    """What an edit does to the shape of a face."""

    amounts: Tensor  # the edit's amounts, with the mouth's opening adjusted to this face
    points: Tensor  # the landmarks, where the edit has moved them
    warp: Tensor  # the displacement that makes the photo follow those landmarks
    opacities: Tensor  # of drawn teeth, and of a drawn line between closed lips


def reshape_face(points: Tensor, amounts: Tensor) -> Reshaping:
    """Move a face's landmarks, `points`, by an edit's amounts. The browser runs this too."""
    amounts = shape.adjust_mouth_opening(points, amounts)
    moved = shape.move_landmarks(points, amounts)
    return Reshaping(
        amounts=amounts,
        points=moved,
        warp=shape.warp_field(points, moved),
        opacities=teeth.mouth_opacities(points, moved),
    )


class Plan(NamedTuple):
    """One edit of one face, ready to be drawn. A part that the edit does not need is None."""

    amounts: Tensor  # (features,)
    style: Tensor  # (1,)
    stages: frozenset[str]  # the names of the drawing steps that must run, such as "tint" or "warp"
    retouch: Tensor | None
    tint: Tensor | None
    warp: Tensor | None
    mouth: Mouth | None


def _needed_stages(amounts: Tensor) -> frozenset[str]:
    """Return the stages of drawing that these amounts need. The others would change nothing."""
    directions = set()
    for name, amount in zip(NAMES, amounts.tolist(), strict=True):
        if amount:
            directions.add(f"{name}+" if amount > 0 else f"{name}-")
    # `STAGES` maps each drawing step to the directions that need it, such as "smile+" or "age-".
    return frozenset(stage for stage, needed_by in STAGES.items() if directions & needed_by)


def limit_change(picture: Tensor, canvas: Canvas, face: Face) -> Tensor:
    """Keep an edit grey on a black-and-white photo, and inside the user's mask.

    `face.colourfulness` is 0 for a black-and-white photo, and 1 for a colour photo. `canvas.free`
    is 1 where the mask lets the picture change, and `canvas.picture` is the unedited picture.

    xaidiff's web page runs this as an ONNX graph, and relies on the names of the parameters.
    """
    change = picture - canvas.picture
    change = luma(change).lerp(change, face.colourfulness)
    return (canvas.picture + canvas.free * change).clamp(-1, 1)


def load_face_model() -> None:
    """Load all of the renderer's weights now, rather than at their first use."""
    mesh_network()  # finds the landmarks
    matte_network()  # finds the person
    hair_network()  # finds the hair
    face_weights()  # the learned changes of shape and colour, the masks and the textures
    redrawing.face_networks()  # the networks for removals


class FaceRenderer:
    """Draws edits of one face.

    The face's landmarks, masks and colours are found at once. Each other analysis runs at its first
    use.
    """

    def __init__(self, portrait: Tensor, wide: Tensor) -> None:
        self.face = analyse_face(portrait)
        self._wide = wide
        self._cached_removal = functools.lru_cache(RENDERER.cached_removals)(self._removal)

    @classmethod
    def from_photo(cls, photo: Image.Image, face: Region) -> "FaceRenderer":
        """Return the renderer for the face that the detector found in this square of a photo."""
        return cls(crop_portrait(photo, face), crop_wide_view(photo, face))

    @property
    def has_mesh(self) -> bool:
        """Whether the landmark network saw a face. If not, nothing should be drawn."""
        return bool(self.face.presence > RENDERER.min_presence)

    @functools.cached_property
    def surroundings(self) -> Surroundings:
        """The person and the hair around the face."""
        # `face.parts` holds the masks of the face's parts.
        return analyse_surroundings(self._wide, self.face.parts)

    @functools.cached_property
    def limits(self) -> Tensor:
        """(2, features): the lowest and the highest amounts that are realistic on this face."""
        # A face classifier that ships with xaidiff tells what the face already has, such as
        # eyeglasses. `guiding_log_odds` is its fast way to compute the log-odds of each label.
        log_odds = redrawing.face_networks().classifier.guiding_log_odds(self._aligned)
        return redrawing.restrict_limits(
            realistic_limits(self._scores), log_odds, self.surroundings
        )

    @property
    def prices(self) -> Tensor:
        """What an amount of 1 of each feature costs on this face.

        xaidiff searches for the cheapest edit that changes a classifier's decision.
        """
        return feature_prices(self._scores)

    @property
    def rarities(self) -> Tensor:
        """How rare more of each feature would be on a face like this one, from 0 to 1."""
        return feature_rarities(self._scores)

    @functools.cached_property
    def _scores(self) -> Tensor:
        """How much of each feature the face already has."""
        return feature_scores(self.face)

    @functools.cached_property
    def _aligned(self) -> Tensor:
        """The face at 128 pixels, as the networks of `redrawing` take it."""
        return redrawing.editor_input(self.face.portrait)

    @functools.cached_property
    def _zoom(self) -> Zoom:
        """The object that enlarges an edit of the aligned face to the portrait's resolution."""
        return redrawing.make_zoom(self.face, self._aligned)

    @functools.cached_property
    def _skin_retouches(self) -> retouching.SkinRetouches:
        # Four basic changes of the skin, such as smoothing, which each edit mixes in its own way.
        return retouching.skin_retouches(self.face, self.surroundings)

    @functools.cached_property
    def _strands(self) -> Tensor:
        # A texture of fine strands that follow the hair's direction, which is added to dyed hair.
        return hair.strands(self.face)

    def _removal(self, index: int, amount: float, style: int, is_draft: bool) -> Tensor:
        """Return the retouch that removes `redrawing.REMOVABLE_FEATURES[index]`.

        `amount` is negative. `is_draft` is as for `plan`.
        """
        # The amount of each removable feature, which is 0 for all but this one.
        ask = amount * F.one_hot(torch.tensor(index), len(redrawing.REMOVABLE_FEATURES))
        edited = redrawing.run_editor(self._aligned, ask, torch.tensor([style]))
        large = self._zoom.enlarge_draft(edited) if is_draft else self._zoom.enlarge_final(edited)
        return redrawing.removal_retouch(
            large, edited, small=self._aligned, ask=ask, face=self.face, around=self.surroundings
        )

    def plan(self, edit: Edit, is_draft: bool = False) -> Plan:
        """Work out an edit, for pictures of any size.

        Args:
            edit: The amounts and the style.
            is_draft: Whether a removal is enlarged by interpolation, and not by the slower
                super-resolution network. Only a large picture shows the difference.
        """
        amounts = torch.tensor(edit.amounts)
        stages = _needed_stages(amounts)

        retouches = [
            self._cached_removal(index, amount, edit.style, is_draft)
            for index, amount in enumerate(redrawing.removal_amounts(amounts).tolist())
            if amount
        ]
        if "skin" in stages:
            retouches.append(retouching.mix_skin_retouches(self._skin_retouches, amounts))

        warp = None
        mouth = None
        if "warp" in stages:
            reshaping = reshape_face(self.face.points, amounts)
            amounts = reshaping.amounts
            warp = reshaping.warp
            if reshaping.opacities.any():
                mouth = Mouth(teeth.mouth_profile(reshaping.points), reshaping.opacities)

        return Plan(
            amounts=amounts,
            style=torch.tensor([edit.style]),
            stages=stages,
            retouch=functools.reduce(torch.add, retouches) if retouches else None,
            tint=colours.tint_layer(amounts) if "tint" in stages else None,
            warp=warp,
            mouth=mouth,
        )

    def textures(self, style: int, pixel: Tensor) -> Tensor:
        """Return a style's wrinkles and facial hair, blurred to match a canvas's sharpness.

        `pixel` is the size of the finest detail that the canvas can show, relative to the face.
        """
        return skin_textures(torch.tensor([style]), pixel)

    def maps(self, canvas: Canvas, textures: Tensor) -> Maps:
        """Sample the face's masks and these textures at a canvas's pixels."""
        return sample_maps(canvas, self.face, self.surroundings, textures)

    def recolour(self, plan: Plan, canvas: Canvas, maps: Maps) -> Tensor:
        """Draw the steps that come before the warp, and return the picture."""
        picture = canvas.picture
        face = self.face
        amounts = plan.amounts
        if plan.retouch is not None:
            picture = retouching.apply_retouch(picture, canvas, face, plan.retouch)
        if plan.tint is not None:
            picture = colours.apply_tint(picture, maps, face, plan.tint, amounts, plan.style)
        if "facial_hair" in plan.stages:
            picture = colours.draw_facial_hair(picture, maps, face, amounts)
        around = self.surroundings
        if "dye" in plan.stages:
            picture = hair.dye_hair(picture, canvas, maps, face, around, self._strands, amounts)
        if "bangs" in plan.stages:
            texture = bangs_texture(plan.style)
            picture = hair.add_bangs(picture, canvas, maps, face, around, texture, amounts)
        return picture

    def warp_and_finish(
        self, plan: Plan, canvas: Canvas, maps: Maps, recoloured: Tensor, rows: slice = slice(None)
    ) -> Tensor:
        """Warp the result of `recolour`, and draw all that comes after the warp.

        `recoloured` is always the whole picture. The canvas, its maps and the result may be only a
        strip of it, and `rows` then says which.
        """
        if plan.warp is None:
            picture = recoloured[:, :, rows]
        else:
            picture = shape.apply_warp(recoloured, canvas, self.face, plan.warp)
        if plan.mouth is not None:
            picture = teeth.draw_mouth(picture, canvas, self.face, *plan.mouth)
        if "eyeglasses" in plan.stages:
            picture = draw_eyeglasses(picture, canvas, maps, self.face, plan.amounts, plan.style)
        if "light" in plan.stages:
            picture = colours.adjust_lighting(picture, maps, plan.amounts)
        return limit_change(picture, canvas, self.face)

    def draw(self, plan: Plan, canvas: Canvas, maps: Maps) -> Tensor:
        """Return the canvas's picture with the whole edit."""
        return self.warp_and_finish(plan, canvas, maps, self.recolour(plan, canvas, maps))
