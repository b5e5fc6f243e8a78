"""Drawing a face's features on any picture of it.

An edit is first *planned*, as fields in the face's frame. The plan knows of no picture, so the
small picture that is measured and the whole photo get the same edit.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.faces import colours, hair, redrawing, retouching, shape, teeth
from xaidiff.faces.canvas import Canvas, Maps, fringe_layers, maps_on, texture_layers
from xaidiff.faces.eyeglasses import with_eyeglasses
from xaidiff.faces.face import (
    Face,
    Surroundings,
    limits,
    prices,
    read_face,
    read_surroundings,
    standing_of,
)
from xaidiff.faces.features import NAMES, STAGES, Edit
from xaidiff.faces.mesh import (
    WIDE_SIDE,
    WIDE_SPAN,
    cut_around,
    cut_portrait,
    matte_network,
    mesh_network,
)
from xaidiff.faces.weights import hair_network, weights
from xaidiff.images.pixels import luma
from xaidiff.images.region import Region

STYLES = 3  # of frames, lipstick, wrinkles and beards


@dataclass(frozen=True)
class RendererConfig:
    min_presence: float = 0.5


RENDERER = RendererConfig()

_REMEMBERED = 24  # retouches of the editor


class Plan(NamedTuple):
    """One edit. A layer that it does not need is None."""

    amounts: Tensor
    style: Tensor
    stages: frozenset[str]
    retouch: Tensor | None
    tint: Tensor | None
    warp: Tensor | None
    mouth: tuple[Tensor, Tensor] | None


def stages_for(amounts: Tensor) -> frozenset[str]:
    """Return the stages of drawing that these amounts need. The others would change nothing."""
    pairs = zip(NAMES, amounts.tolist(), strict=True)
    used = {f"{name}{'+' if amount > 0 else '-'}" for name, amount in pairs if amount}
    return frozenset(stage for stage, features in STAGES.items() if used & features)


def finished(picture: Tensor, canvas: Canvas, face: Face) -> Tensor:
    """Keep a black-and-white photo so, and a locked region as it is."""
    change = picture - canvas.picture
    change = luma(change).lerp(change, face.colourfulness)
    return (canvas.picture + canvas.free * change).clamp(-1, 1)


def load_face_model() -> None:
    """Read all of its weights now, and not at their first use."""
    for load in (mesh_network, matte_network, hair_network, weights, redrawing.face_networks):
        load()


class FaceRenderer:
    """One face of one photo. It reads the face once, and then draws any number of edits."""

    def __init__(self, portrait: Tensor, wide: Tensor) -> None:
        self.face, self._wide = read_face(portrait), wide
        self._redrawn = functools.lru_cache(_REMEMBERED)(self._redraw)

    @classmethod
    def of(cls, photo: Image.Image, face: Region) -> "FaceRenderer":
        return cls(cut_portrait(photo, face), cut_around(photo, face, WIDE_SPAN, WIDE_SIDE))

    @property
    def has_mesh(self) -> bool:
        return bool(self.face.presence > RENDERER.min_presence)

    @functools.cached_property
    def around(self) -> Surroundings:
        return read_surroundings(self._wide, self.face.parts)

    @functools.cached_property
    def aligned(self) -> Tensor:
        return redrawing.aligned(self.face.portrait)

    @functools.cached_property
    def _standing(self) -> Tensor:
        return standing_of(self.face)

    @functools.cached_property
    def limits(self) -> Tensor:
        """Each feature's lowest amount for this face, and in a second row its highest."""
        margins = redrawing.face_networks().classifier.guiding_log_odds(self.aligned)
        return redrawing.possible(limits(self._standing), margins, self.around)

    @property
    def prices(self) -> Tensor:
        return prices(self._standing)

    @functools.cached_property
    def _skin(self) -> retouching.SkinRetouches:
        return retouching.skin_retouches(self.face, self.around)

    @functools.cached_property
    def _strands(self) -> Tensor:
        return hair.strands(self.face)

    @functools.cached_property
    def _zoom(self) -> redrawing.Zoom:
        return redrawing.zoom_of(self.face, self.aligned)

    def _redraw(self, index: int, amount: float, style: int, is_draft: bool) -> Tensor:
        ask = amount * F.one_hot(torch.tensor(index), len(redrawing.FEATURES))
        edited = redrawing.redrawn(self.aligned, ask, torch.tensor([style]))
        large = self._zoom.rough(edited) if is_draft else self._zoom.fine(edited)
        return redrawing.as_retouch(large, edited, self.aligned, ask, self.face, self.around)

    def plan(self, edit: Edit, is_draft: bool = False) -> Plan:
        """Work out an edit. A draft leaves the enlarger out, which only a large picture shows."""
        amounts, style = torch.tensor(edit.amounts), edit.style
        face, stages, styles = self.face, stages_for(amounts), torch.tensor([style])
        retouches = [
            self._redrawn(index, amount, style, is_draft)
            for index, amount in enumerate(redrawing.asked(amounts).tolist())
            if amount
        ]
        if "skin" in stages:
            retouches.append(retouching.skin_retouch(self._skin, amounts))
        warp, mouth = None, None
        if "warp" in stages:
            amounts = shape.with_mouth_following(face.points, amounts)
            target = shape.moved(face.points, amounts)
            warp = shape.warp_field(face.points, target)
            if (opacities := teeth.mouth_opacities(face.points, target)).any():
                mouth = teeth.mouth_profile(target), opacities
        tint = colours.tint_layer(amounts) if "tint" in stages else None
        retouch = functools.reduce(torch.add, retouches) if retouches else None
        return Plan(amounts, styles, stages, retouch, tint, warp, mouth)

    def textures(self, style: int, pixel: Tensor) -> Tensor:
        return texture_layers(torch.tensor([style]), pixel)

    def maps(self, canvas: Canvas, textures: Tensor) -> Maps:
        return maps_on(canvas, self.face, self.around, textures)

    def coloured(self, plan: Plan, canvas: Canvas, maps: Maps) -> Tensor:
        """Draw all that moves with the face, on the face as it was."""
        picture, amounts = canvas.picture, plan.amounts
        if plan.retouch is not None:
            picture = retouching.retouched(picture, canvas, self.face, plan.retouch)
        if plan.tint is not None:
            picture = colours.tinted(picture, maps, self.face, plan.tint, amounts, plan.style)
        if "facial_hair" in plan.stages:
            picture = colours.with_facial_hair(picture, maps, self.face, amounts)
        if "dye" in plan.stages:
            picture = hair.dyed(
                picture, canvas, maps, self.face, self.around, self._strands, amounts
            )
        if "bangs" in plan.stages:
            fringe = fringe_layers(plan.style)
            picture = hair.with_bangs(
                picture, canvas, maps, self.face, self.around, fringe, amounts
            )
        return picture

    def completed(
        self, plan: Plan, canvas: Canvas, maps: Maps, coloured: Tensor, rows: slice = slice(None)
    ) -> Tensor:
        """Warp the coloured picture and draw the rest. The canvas may be only some of its rows."""
        if plan.warp is None:
            picture = coloured[:, :, rows]
        else:
            picture = shape.warped(coloured, canvas, self.face, plan.warp)
        if plan.mouth is not None:
            picture = teeth.with_mouth(picture, canvas, self.face, *plan.mouth)
        if "eyeglasses" in plan.stages:
            picture = with_eyeglasses(picture, canvas, maps, self.face, plan.amounts, plan.style)
        if "light" in plan.stages:
            picture = colours.relit(picture, maps, plan.amounts)
        return finished(picture, canvas, self.face)

    def draw(self, plan: Plan, canvas: Canvas, maps: Maps) -> Tensor:
        return self.completed(plan, canvas, maps, self.coloured(plan, canvas, maps))
