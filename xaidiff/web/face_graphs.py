"""Export the steps of `xaidiff.faces` as ONNX graphs, so that a browser can edit a face.

xaidiff explains an image classifier by editing a photo until the classifier changes its answer. The
package `xaidiff.faces` draws "features" on a face: named edits such as a smile, a beard or
eyeglasses. An edit is one `amount` for each feature, where 0 is no change, and a `style`, the
number of a variant such as the shape of the eyeglasses. An edit is drawn in three phases. Each step
within a phase is one graph:

1. Analyse the photo, once: `face` has the landmarks (`points`) and the masks of the face's parts
   (`parts`), and `around` has the masks of the hair and of the whole person.
2. Plan an edit: work out the warp and the colour layers, which do not depend on a picture's size. A
   "retouch" is such a layer, which is added to the photo.
3. Draw the plan on a `Canvas`: a picture, with the position of each pixel relative to the face.
   A graph has fixed sizes, so these steps are exported twice: as "small.NAME" for the classifier's
   picture, and as "large.NAME" for the larger one that xaidiff's web page shows.

`xaidiff.web.graphs` calls `export_face_graphs`, and `xaidiff/web/worker/face_renderer.js` chains
the graphs as `xaidiff.faces.renderer` chains the functions. The JavaScript uses the graphs' names,
the keywords of their inputs, and the keys of their results, so a change to any of these needs the
same change in the JavaScript.

Pictures have the shape (1, channels, height, width), and values from -1 to 1. Positions are in "the
face's frame", which runs from -1 to 1 across the rotated square that the face detector found. The
"aligned face" is that square, cut out upright. The `portrait` is an upright crop of the square with
a margin. The inputs in this file are only examples for tracing, so their values do not matter.

The "built-in face model" is a classifier of face attributes that comes with xaidiff, with its own
networks. One of them is the "editor", an image-to-image network, which these steps use to remove
things from a face.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xaidiff.faces import colours, hair, redrawing, retouching, shape, teeth
from xaidiff.faces.canvas import Canvas, bangs_texture, make_canvas, sample_maps, skin_textures
from xaidiff.faces.eyeglasses import draw_eyeglasses
from xaidiff.faces.face import (
    Face,
    Surroundings,
    analyse_face,
    analyse_surroundings,
    feature_prices,
    feature_scores,
    realistic_limits,
)
from xaidiff.faces.features import NAMES
from xaidiff.faces.mesh import PORTRAIT_SIDE, WIDE_SIDE
from xaidiff.faces.photo import EditMask, make_edit_mask
from xaidiff.faces.renderer import limit_change, reshape_face
from xaidiff.faces.view import (
    add_and_quantise,
    crop_aligned_face,
    downscale_change,
    in_other_surroundings,
    limits_under_mask,
)
from xaidiff.images.pixels import luma
from xaidiff.web.tracing import export_named_graph

# Example inputs, under the keywords by which the later steps take them.
Examples = dict[str, Any]


class _Exporter:
    """Exports steps, and collects the paths of their graphs by name."""

    def __init__(self) -> None:
        self.graphs: dict[str, str] = {}

    def export(self, name: str, function: Callable[..., Any], /, **inputs: Any) -> Any:
        """Export one step, and return its result, which serves as an example for later steps."""
        self.graphs[name] = export_named_graph(function, **inputs)
        return function(**inputs)


def _select(examples: Examples, *keywords: str) -> Examples:
    return {keyword: examples[keyword] for keyword in keywords}


def _editor_views(portrait: Tensor) -> dict[str, Tensor]:
    """Return the aligned face at the editor's size and at the portrait's own resolution."""
    return {"small": redrawing.editor_input(portrait), "large": redrawing.crop_to_square(portrait)}


def _limits_and_prices(face: Face, around: Surroundings, log_odds: Tensor) -> dict[str, Tensor]:
    """Return each feature's range of amounts for this face, and its price.

    The price is the cost of using a feature. When xaidiff looks for an edit that changes the
    classifier's answer, it prefers features with a low price.

    Args:
        face: the analysed face.
        around: the masks of its hair and person.
        log_odds: the built-in face classifier's answers for this face. They rule out changes that
            make no sense on it, such as a second pair of eyeglasses.
    """
    # How much of each feature the face has already.
    present_amounts = feature_scores(face)
    allowed = redrawing.restrict_limits(realistic_limits(present_amounts), log_odds, around)
    return {"limits": allowed, "prices": feature_prices(present_amounts)}


def _export_analysis(exporter: _Exporter) -> Examples:
    """Export phase 1. Its inputs are a close crop of the face, and a wide one that has the hair."""
    portrait = torch.zeros(1, 3, PORTRAIT_SIDE, PORTRAIT_SIDE)
    wide = torch.zeros(1, 3, WIDE_SIDE, WIDE_SIDE)
    face = exporter.export("readFace", analyse_face, portrait=portrait)
    around = exporter.export("surroundings", analyse_surroundings, wide=wide, parts=face.parts)
    views = exporter.export("editorViews", _editor_views, portrait=portrait)
    log_odds = redrawing.face_networks().classifier.log_odds(views["small"])
    ranges = exporter.export(
        "limitsAndPrices", _limits_and_prices, face=face, around=around, log_odds=log_odds
    )
    return {"face": face, "around": around, "views": views, "limits": ranges["limits"]}


def _editor_request(ask: Tensor, style: Tensor) -> dict[str, Tensor]:
    """Return the editor's inputs for removing one thing, and the share of its change to use."""
    # `ask` has an amount for each removable feature, and only the one to remove is not 0.
    request, share = redrawing.editor_request(ask, style)
    return request._asdict() | {"share": share}


def _export_removal(exporter: _Exporter, examples: Examples) -> None:
    """Export the steps that run before and after the editor removes something from a face.

    The editor takes off eyeglasses, bangs or a beard, or darkens blond hair. `ask` holds the
    amounts of those four features. The editor's output is converted to a retouch.
    """
    views = examples["views"]
    ask = redrawing.removal_amounts(examples["amounts"])
    exporter.export("editorRequest", _editor_request, ask=ask, style=examples["style"])
    exporter.export(
        "asRetouch",
        redrawing.removal_retouch,
        small=views["small"],
        large=views["large"],
        edited=views["small"],
        ask=ask,
        **_select(examples, "face", "around"),
    )


def _reshaping(points: Tensor, amounts: Tensor) -> dict[str, Tensor]:
    """Return the warp that moves the face's landmarks, and the shape of the mouth that it opens."""
    reshaping = reshape_face(points, amounts)
    return {
        "amounts": reshaping.amounts,
        "warp": reshaping.warp,
        # The shape of the new mouth, and the opacities of drawn teeth and of a line between lips.
        "profile": teeth.mouth_profile(reshaping.points),
        "opacities": reshaping.opacities,
    }


def _export_planning(exporter: _Exporter, examples: Examples) -> Examples:
    """Export phase 2, and return an example of each layer of a plan."""
    face = examples["face"]
    amounts = examples["amounts"]
    style = examples["style"]
    export = exporter.export

    # The basic retouches that smooth, deepen or sharpen the photo's own detail, such as wrinkles.
    # The second step mixes them by the features' amounts.
    skin = export("skinRetouches", retouching.skin_retouches, face=face, around=examples["around"])
    retouch = export("skinRetouch", retouching.mix_skin_retouches, retouches=skin, amounts=amounts)
    return {
        "retouch": retouch,
        **export("reshaping", _reshaping, points=face.points, amounts=amounts),
        # The texture of dyed hair, and the colour changes of make-up and expression.
        "strands": export("strands", hair.strands, face=face),
        "tint": export("tint", colours.tint_layer, amounts=amounts),
        # "textures" are drawn wrinkles and facial hair, blurred to match a pixel of this size.
        # "fringe" is the texture of drawn bangs.
        "textures": export("textures", skin_textures, style=style, pixel=torch.tensor(0.01)),
        "fringe": export("fringe", bangs_texture, style=style),
    }


def _export_locking(exporter: _Exporter, x: Tensor, examples: Examples) -> EditMask:
    """Export the steps for a user's mask of the pixels that may change (an `EditMask`)."""
    lock = exporter.export("lock", make_edit_mask, mask=x[:, :1], to_frame=examples["to_frame"])
    # A mask can rule features out, as when it leaves no room for whole eyeglasses.
    points = examples["face"].points
    exporter.export(
        "limitsUnder", limits_under_mask, lock=lock, limits=examples["limits"], points=points
    )
    return lock


def _canvas(
    picture: Tensor, to_frame: Tensor, photo_pixel: Tensor, lock: EditMask, is_locked: Tensor
) -> Canvas:
    """Return a picture's canvas. A graph has no optional input, so `is_locked` turns `lock` on."""
    everywhere = torch.ones_like(picture[:, :1])
    canvas = make_canvas(picture, to_frame, photo_pixel, everywhere)
    # `free` is 1 where a pixel may change. `lock.at(canvas.places)` samples the user's mask at the
    # canvas's pixels.
    return canvas._replace(free=everywhere.lerp(lock.at(canvas.places), is_locked))


# The steps that take a picture and return it changed, in the order of drawing. With each function
# are the keywords of its other inputs.
_DRAWING_STEPS: dict[str, tuple[Callable[..., Tensor], list[str]]] = {
    "applyRetouch": (retouching.apply_retouch, ["canvas", "face", "retouch"]),
    "applyTint": (colours.apply_tint, ["maps", "face", "tint", "amounts", "style"]),
    "drawFacialHair": (colours.draw_facial_hair, ["maps", "face", "amounts"]),
    "dyeHair": (hair.dye_hair, ["canvas", "maps", "face", "around", "strands", "amounts"]),
    "addBangs": (hair.add_bangs, ["canvas", "maps", "face", "around", "fringe", "amounts"]),
    "applyWarp": (shape.apply_warp, ["canvas", "face", "warp"]),
    "drawMouth": (teeth.draw_mouth, ["canvas", "face", "profile", "opacities"]),
    "drawEyeglasses": (draw_eyeglasses, ["canvas", "maps", "face", "amounts", "style"]),
    "adjustLighting": (colours.adjust_lighting, ["maps", "amounts"]),
    # Keeps a black-and-white photo grey, and undoes any change outside the user's mask.
    "limitChange": (limit_change, ["canvas", "face"]),
}


def _export_drawing(
    exporter: _Exporter, size_name: str, picture: Tensor, examples: Examples
) -> Examples:
    """Export phase 3 for the size of `picture`, and return an example of its canvas and maps.

    The "maps" are the face's masks and textures, sampled at the canvas's pixels.
    """
    picture = picture.expand(-1, 3, -1, -1)
    placement = _select(examples, "to_frame", "photo_pixel", "lock", "is_locked")
    canvas = exporter.export(f"{size_name}.canvas", _canvas, picture=picture, **placement)
    sampled = _select(examples, "face", "around", "textures")
    maps = exporter.export(f"{size_name}.maps", sample_maps, canvas=canvas, **sampled)

    surface = {"canvas": canvas, "maps": maps}
    for name, (function, keywords) in _DRAWING_STEPS.items():
        inputs = _select(examples | surface, *keywords)
        exporter.export(f"{size_name}.{name}", function, picture=picture, **inputs)
    return surface


def _reduce_edit(
    x: Tensor, before: Tensor, after: Tensor, is_lanczos: Tensor, face: Face
) -> Tensor:
    """Return the classifier's 8-bit picture `x` plus the change from `before` to `after`.

    The change was drawn at the large size. A graph cannot branch, so it shrinks the change with
    both a Lanczos and a bilinear filter, and `is_lanczos` picks one result.
    """
    by_lanczos = downscale_change(x, before, after, True)
    by_bilinear = downscale_change(x, before, after, False)
    change = torch.where(is_lanczos > 0, by_lanczos, by_bilinear)
    # `colourfulness` runs from 0 for a black-and-white photo to 1 for a colour photo.
    return add_and_quantise(x, change, face.colourfulness)


def export_face_graphs(x: Tensor, large: Tensor, borrows_priors: bool) -> dict[str, str]:
    """Export all steps for one classifier, and return each graph's path by its name.

    Args:
        x: an example picture at the classifier's size.
        large: an example picture at the size that the page shows.
        borrows_priors: whether the classifier has no diffusion model of its own to score realism.
            The built-in face model's diffusion model then scores realism, and needs its own crop of
            the face.
    """
    exporter = _Exporter()
    examples: Examples = {
        "amounts": torch.zeros(len(NAMES)),
        "style": torch.zeros(1),
        "to_frame": torch.eye(3, 2),  # the affine map from a picture to the face's frame
        "photo_pixel": torch.tensor(0.01),  # the size of the photo's pixels in that frame
        "is_locked": torch.tensor(1.0),
    }
    examples |= _export_analysis(exporter)
    _export_removal(exporter, examples)
    examples |= _export_planning(exporter, examples)
    examples["lock"] = _export_locking(exporter, x, examples)
    face = examples["face"]

    small_surface = _export_drawing(exporter, "small", x, examples)
    # The same head on other backgrounds, to test whether the classifier reads only the face.
    exporter.export("inOtherSurroundings", in_other_surroundings, **small_surface, parts=face.parts)
    if x.shape[1] == 1:
        exporter.export("grey", lambda picture: luma(picture), picture=x.expand(-1, 3, -1, -1))
    if borrows_priors:
        exporter.export("alignedFace", crop_aligned_face, picture=x, to_frame=examples["to_frame"])

    canvas = _export_drawing(exporter, "large", large, examples)["canvas"]
    # Where the warp reads each pixel from. An edit of the uncropped photo is drawn in tiles, and
    # its warp reads across them.
    exporter.export("sources", shape.source_coordinates, canvas=canvas, warp=examples["warp"])
    exporter.export(
        "reduceEdit",
        _reduce_edit,
        x=x,
        before=canvas.picture,
        after=canvas.picture,
        is_lanczos=torch.tensor(1.0),
        face=face,
    )
    return exporter.graphs
