"""The face model as the browser gets it: one graph for each step of `xaidiff/faces/`.

A graph has fixed sizes. So the steps that draw are exported twice, for the classifier's picture and
for the large one. The example inputs only give the shapes.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from xaidiff.faces import colours, hair, redrawing, retouching, shape, teeth
from xaidiff.faces.canvas import Canvas, canvas_of, fringe_layers, maps_on, texture_layers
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
from xaidiff.faces.features import FEATURES, NAMES, STAGES, UNEVEN
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SIDE
from xaidiff.faces.photo import Lock, lock_of
from xaidiff.faces.renderer import finished
from xaidiff.faces.view import (
    aligned_face,
    in_other_surroundings,
    limits_under,
    reduced_change,
    rounded,
)
from xaidiff.images.pixels import luma
from xaidiff.methods.features import SETTINGS
from xaidiff.web.tracing import exported_step


def feature_constants() -> dict[str, Any]:
    """Return what the scripts must know of the features and of their search."""
    return asdict(SETTINGS) | {
        "NAMES": NAMES,
        "WORDS": [[feature.less, feature.more] for feature in FEATURES.values()],
        "FIRST_TRIES": [feature.first_try for feature in FEATURES.values()],
        "UNEVEN": UNEVEN,
        "REDRAWN": redrawing.FEATURES,
        "STAGES": {stage: sorted(features) for stage, features in STAGES.items()},
    }


class _Steps:
    """Collects graphs by name, and runs each step, so that its result can be the next's example."""

    def __init__(self) -> None:
        self.graphs: dict[str, str] = {}

    def __call__(self, name: str, function: Callable[..., Any], /, **inputs: Any) -> Any:
        self.graphs[name] = exported_step(function, **inputs)
        return function(**inputs)


def _as_editor_sees(portrait: Tensor) -> dict[str, Tensor]:
    return {"small": redrawing.aligned(portrait), "large": redrawing.square_of(portrait)}


def _reach(face: Face, around: Surroundings, margins: Tensor) -> dict[str, Tensor]:
    standing = standing_of(face)
    allowed = redrawing.possible(limits(standing), margins, around)
    return {"limits": allowed, "prices": prices(standing)}


def _editor_request(ask: Tensor, style: Tensor) -> dict[str, Tensor]:
    request, share = redrawing.editor_request(ask, style)
    return request._asdict() | {"share": share}


def _reshaping(points: Tensor, amounts: Tensor) -> dict[str, Tensor]:
    amounts = shape.with_mouth_following(points, amounts)
    target = shape.moved(points, amounts)
    return {
        "amounts": amounts,
        "warp": shape.warp_field(points, target),
        "profile": teeth.mouth_profile(target),
        "opacities": teeth.mouth_opacities(points, target),
    }


def _planning(step: _Steps) -> dict[str, Any]:
    """Export the steps that know of no picture. Returns an example of all that drawing needs."""
    portrait, wide = (torch.zeros(1, 3, side, side) for side in (PORTRAIT_SIDE, WIDE_SIDE))
    amounts, style = torch.zeros(len(NAMES)), torch.zeros(1)
    face = step("readFace", read_face, portrait=portrait)
    around = step("surroundings", read_surroundings, wide=wide, parts=face.parts)
    seen = step("asEditorSees", _as_editor_sees, portrait=portrait)
    margins = redrawing.face_networks().classifier.log_odds(seen["small"])
    reach = step("reach", _reach, face=face, around=around, margins=margins)

    skin = step("skinRetouches", retouching.skin_retouches, face=face, around=around)
    retouch = step("skinRetouch", retouching.skin_retouch, retouches=skin, amounts=amounts)
    ask = redrawing.asked(amounts)
    step("editorRequest", _editor_request, ask=ask, style=style)
    redrawn = seen | {"edited": seen["small"], "ask": ask}
    step("asRetouch", redrawing.as_retouch, **redrawn, face=face, around=around)
    return {
        **step("reshaping", _reshaping, points=face.points, amounts=amounts),
        "face": face,
        "around": around,
        "style": style,
        "retouch": retouch,
        "limits": reach["limits"],
        "strands": step("strands", hair.strands, face=face),
        "tint": step("tint", colours.tint_layer, amounts=amounts),
        "textures": step("textures", texture_layers, style=style, pixel=torch.tensor(0.01)),
        "fringe": step("fringe", fringe_layers, style=style),
    }


def _canvas(
    picture: Tensor, to_frame: Tensor, photo_pixel: Tensor, lock: Lock, is_locked: Tensor
) -> Canvas:
    everywhere = torch.ones_like(picture[:, :1])
    canvas = canvas_of(picture, to_frame, photo_pixel, everywhere)
    return canvas._replace(free=everywhere.lerp(lock.at(canvas.places), is_locked))


# The steps that draw on a picture, with the names of their other inputs.
_PAINTERS: dict[str, tuple[Callable[..., Tensor], str]] = {
    "retouched": (retouching.retouched, "canvas face retouch"),
    "tinted": (colours.tinted, "maps face tint amounts style"),
    "withFacialHair": (colours.with_facial_hair, "maps face amounts"),
    "dyed": (hair.dyed, "canvas maps face around strands amounts"),
    "withBangs": (hair.with_bangs, "canvas maps face around fringe amounts"),
    "warped": (shape.warped, "canvas face warp"),
    "withMouth": (teeth.with_mouth, "canvas face profile opacities"),
    "withEyeglasses": (with_eyeglasses, "canvas maps face amounts style"),
    "relit": (colours.relit, "maps amounts"),
    "finished": (finished, "canvas face"),
}


def _drawing(step: _Steps, size: str, picture: Tensor, known: dict[str, Any]) -> dict[str, Any]:
    """Export the steps that draw at one size. Their names begin with `size`."""

    def taken(names: str) -> dict[str, Any]:
        return {name: known[name] for name in names.split()}

    known = known | {"picture": picture}
    on_canvas = taken("picture to_frame photo_pixel lock is_locked")
    known["canvas"] = step(f"{size}.canvas", _canvas, **on_canvas)
    known["maps"] = step(f"{size}.maps", maps_on, **taken("canvas face around textures"))
    for name, (function, others) in _PAINTERS.items():
        step(f"{size}.{name}", function, picture=picture, **taken(others))
    return known


def _reduced(x: Tensor, before: Tensor, after: Tensor, is_lanczos: Tensor, face: Face) -> Tensor:
    sharp, soft = (reduced_change(x, before, after, each) for each in (True, False))
    return rounded(x, torch.where(is_lanczos > 0, sharp, soft), face.colourfulness)


def face_graphs(x: Tensor, large: Tensor, borrows_priors: bool) -> dict[str, str]:
    """Return the graphs by name. `x` and `large` are a model's picture at its two sizes."""
    step, to_frame = _Steps(), torch.eye(3, 2)
    known: dict[str, Any] = _planning(step) | {"to_frame": to_frame}
    known["lock"] = lock = step("lock", lock_of, mask=x[:, :1], to_frame=to_frame)
    known["photo_pixel"], known["is_locked"] = torch.tensor(0.01), torch.tensor(1.0)
    step(
        "limitsUnder", limits_under, lock=lock, limits=known["limits"], points=known["face"].points
    )

    small = _drawing(step, "small", x.expand(-1, 3, -1, -1), known)
    surface = {name: small[name] for name in ("canvas", "maps")}
    step("inOtherSurroundings", in_other_surroundings, **surface, parts=known["face"].parts)
    if x.shape[1] == 1:
        step("grey", lambda picture: luma(picture), picture=small["picture"])
    if borrows_priors:
        step("alignedFace", aligned_face, picture=x, to_frame=to_frame)
    canvas = _drawing(step, "large", large.expand(-1, 3, -1, -1), known)["canvas"]
    step("sources", shape.sources, canvas=canvas, warp=known["warp"])
    change = {"before": canvas.picture, "after": canvas.picture}
    step("reduced", _reduced, x=x, **change, is_lanczos=torch.tensor(1.0), face=known["face"])
    return step.graphs
