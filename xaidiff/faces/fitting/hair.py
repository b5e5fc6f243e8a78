"""Training the network that finds hair, so that xaidiff can dye the hair in a photo.

The network is a copy of MediaPipe's person segmentation, fine-tuned on CelebA. CelebA has no hair
masks, so `label_hair` makes them by rules, from its attribute labels, the face's position and the
colours. The rules decide most pixels of most photos, and mark the rest as unknown.
`train_hair_network` learns from the decided pixels, and the network generalises to the others.
`scripts/fit_face_model.py` runs both.

Coordinates are in the *face frame*, which runs from -1 to 1 across the square that the face
detector puts around a face, with y down and the eyes at y = 0. The network's input is the *wide
view*: the part of the photo from -2 to 2 of that frame, rotated so that the face is upright, with
colours in -1..1. The *matte* is MediaPipe's soft mask of the person, from 0 to 1.

`matte_network()` returns MediaPipe's network, and `hair_log_odds` runs a network and averages its
log-odds over 2x2 blocks. The input has a side of `HAIR_SIDE` (192) pixels.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from xaidiff.faces.fields import pixel_grid, sample
from xaidiff.faces.matte_network import hair_log_odds
from xaidiff.faces.mesh import HAIR_SIDE, WIDE_SPAN, matte_network
from xaidiff.images.blur import blur
from xaidiff.images.resizing import resize_antialiased

# The CelebA attribute labels that the rules use.
ATTRIBUTES = ("Bald", "Wearing_Hat", "Male", "Bangs", "Receding_Hairline")
LABEL_SIDE = HAIR_SIDE // 2  # pixels of a label map, which has half the input's resolution
# The values in a label map.
HAIR = 1
NOT_HAIR = 0
UNKNOWN = -1


@dataclass(frozen=True)
class HairRulesConfig:
    """Thresholds of the labelling rules. The *crown* is the top of the head, which is hair."""

    # The number of pixels that are sampled to represent the colours of the crown, or of the skin.
    colour_samples: int = 96
    # The width of the Gaussian kernel that compares colours.
    colour_sigma: float = 0.12
    # The person's matte under which a pixel is background.
    background_matte: float = 0.15
    # The person's matte above which a pixel may be hair.
    hair_matte: float = 0.6
    # The person's matte above which a pixel may be part of the crown.
    crown_matte: float = 0.95
    # To be hair, a pixel's log-odds of hair against skin must pass a threshold that depends on the
    # photo. This is the upper limit of that threshold.
    max_hair_threshold: float = 1.5
    # The number of hair-coloured pixels beside the jaw above which the hair is long.
    long_hair_pixels: int = 45
    # The number of possibly hair-coloured pixels beside the jaw under which the hair is short.
    short_hair_pixels: int = 15


@dataclass(frozen=True)
class HairTrainingConfig:
    """Settings of the fine-tuning."""

    # The number of optimiser steps.
    steps: int = 4000
    # The number of images in a step.
    batch: int = 8
    # The peak of the one-cycle schedule.
    learning_rate: float = 1e-3
    # The norm to which the gradient is clipped.
    max_gradient_norm: float = 1
    # The random change of brightness, contrast, saturation and hue.
    colour_jitter: tuple[float, float, float, float] = (0.3, 0.3, 0.4, 0.03)
    # The share of the images that are made grey.
    grey_share: float = 0.08
    # The greatest strength of a random unsharp mask. CelebA's photos are slightly blurry, and the
    # network must also work on sharp ones.
    max_sharpening: float = 2


HAIR_RULES = HairRulesConfig()
HAIR_TRAINING = HairTrainingConfig()


class _Layout(NamedTuple):
    """What is known of each pixel before its colour is looked at. Each is a 2D map."""

    x: Tensor
    y: Tensor
    person: Tensor  # the matte
    is_face: Tensor
    is_skin: Tensor


def _log_colours(picture: Tensor) -> Tensor:
    """Return (height, width, 3): each pixel's log brightness, and two log ratios for its hue."""
    red, green, blue = (picture[0] + 1.15).log()
    return torch.stack([0.6 * green, 1.5 * (red - green), 1.5 * (green - blue)], 2)


def _log_density(colours: Tensor, region: Tensor) -> Tensor:
    """Return how well each pixel's colour matches the colours under the boolean mask `region`.

    The result is the logarithm of an unnormalised kernel density estimate.
    """
    in_region = colours[region]
    samples = in_region[torch.linspace(0, len(in_region) - 1, HAIR_RULES.colour_samples).long()]
    distances = torch.cdist(colours.flatten(0, 1), samples) / HAIR_RULES.colour_sigma
    return (-distances.square() / 2).clamp(min=-20).logsumexp(1).view(region.shape)


def _label_by_colour(
    labels: Tensor, colours: Tensor, crown: Tensor, layout: _Layout, attributes: Mapping[str, bool]
) -> None:
    """Fill in `labels`, by comparing each pixel's colour with the crown's and with the skin's."""
    x, y, person, is_face, is_skin = layout
    is_male = attributes["Male"]
    like_hair = _log_density(colours, crown)
    hair_over_skin = like_hair - _log_density(colours, is_skin & (y > -0.25))
    # Blond hair is much like skin, so the threshold follows how clearly the crown's own colour
    # differs from the skin's.
    threshold = (hair_over_skin[crown].median() / 2).clamp(max=HAIR_RULES.max_hair_threshold)
    may_be_hair_coloured = (like_hair > -1) & (person > HAIR_RULES.hair_matte)
    is_hair_coloured = may_be_hair_coloured & (like_hair > 0) & (hair_over_skin > threshold)

    # The pixels beside the jaw show the hair's length. The hair may be neither clearly long nor
    # short.
    beside_jaw = ~is_face & (y > 0.4) & (y < 0.65)
    sure_count = (beside_jaw & is_hair_coloured).sum()
    possible_count = (beside_jaw & may_be_hair_coloured).sum()
    has_long_hair = not is_male and sure_count > HAIR_RULES.long_hair_pixels
    has_short_hair = is_male or possible_count < HAIR_RULES.short_hair_pixels

    is_neck = (y > 0.6) & (x.abs() < 0.3)
    skin_threshold = threshold - 3 if has_short_hair else 2 * threshold - 5
    labels[hair_over_skin < skin_threshold] = NOT_HAIR
    labels[(like_hair < -5) & (y > 0)] = NOT_HAIR
    labels[is_neck] = NOT_HAIR
    if has_short_hair:
        labels[y > 0.6] = NOT_HAIR

    # Long hair hangs down from the hair above it. Dark clothes lie further out.
    within_reach = (y < 0.75) | (x.abs() < 0.95) if has_long_hair else y < 0.25
    may_be_hair = ~is_face | ((y < -0.2) & attributes["Bangs"])
    # Strands also fall over the temples and the sides of the face. On men, hair at the sides is a
    # beard.
    face_rim = (y < -0.33) | ((x.abs() > 0.42) & (not is_male))
    may_be_hair |= face_rim & (hair_over_skin > 4)
    labels[is_hair_coloured & within_reach & may_be_hair & ~is_neck] = HAIR
    crown_threshold = 1 if attributes["Receding_Hairline"] else -1
    labels[crown & (hair_over_skin > crown_threshold)] = HAIR


def label_hair(
    wide: Tensor, matte: Tensor, parts: Tensor, is_in_photo: Tensor, attributes: Mapping[str, bool]
) -> Tensor | None:
    """Label each pixel of one photo as HAIR, NOT_HAIR or UNKNOWN.

    Args:
        wide: The wide view, as a batch of one.
        matte: The person's matte over the wide view.
        parts: The masks of the face and of its skin, as two channels over -1.25 to 1.25 of the face
            frame.
        is_in_photo: (LABEL_SIDE, LABEL_SIDE): false where the wide view reaches beyond the photo.
        attributes: CelebA's `ATTRIBUTES` for this photo.

    Returns:
        An int8 map (LABEL_SIDE, LABEL_SIDE), or None if too little of the crown is to be seen.
    """
    size = (LABEL_SIDE, LABEL_SIDE)
    # The (x, y) of each pixel of the label map, in the face frame. `WIDE_SPAN` is 2. `sample`
    # interpolates the masks at these coordinates.
    places = pixel_grid(LABEL_SIDE, WIDE_SPAN)
    x, y = places[0].unbind(2)
    is_face, is_skin = sample(parts, places)[0] > 0.5
    person = resize_antialiased(matte, size)[0, 0]

    labels = torch.full(size, UNKNOWN)
    bare_from_y = -0.1 if attributes["Bangs"] else -0.3
    labels[(person < HAIR_RULES.background_matte) | (is_face & (y > bare_from_y))] = NOT_HAIR

    if attributes["Bald"]:  # there may still be hair at the height of the temples
        labels[(y < -0.45) | (y > 0.1) | is_face] = NOT_HAIR
    elif attributes["Wearing_Hat"]:
        labels[(y < -0.55) | ((y > 0.45) & attributes["Male"])] = NOT_HAIR
    else:
        is_forehead = (x / 0.6) ** 2 + ((y + 0.2) / 0.6) ** 2 < 1
        is_top_of_head = (person > HAIR_RULES.crown_matte) & (y < -0.25)
        crown = is_top_of_head & ~is_forehead & ~is_face & is_in_photo
        if crown.sum() < HAIR_RULES.colour_samples:
            return None
        layout = _Layout(x, y, person, is_face, is_skin)
        _label_by_colour(
            labels, _log_colours(resize_antialiased(wide, size)), crown, layout, attributes
        )

    # Beyond the photo nothing is known, except that a man's hair does not reach far down.
    is_trusted = is_in_photo | ((y > 1.4) & attributes["Male"])
    return torch.where(is_trusted, labels, UNKNOWN).to(torch.int8)


def train_hair_network(
    views: Tensor, labels: Tensor, config: HairTrainingConfig = HAIR_TRAINING
) -> Iterator[nn.Module]:
    """Fine-tune a copy of the person segmentation for hair, and yield it after each step.

    Args:
        views: (photos, 3, HAIR_SIDE, HAIR_SIDE): the wide views, as uint8.
        labels: (photos, LABEL_SIDE, LABEL_SIDE): their maps from `label_hair`.
        config: The settings.
    """
    network = copy.deepcopy(matte_network()).requires_grad_(True)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, config.learning_rate, config.steps)
    recolour = v2.Compose(
        [v2.ColorJitter(*config.colour_jitter), v2.RandomGrayscale(config.grey_share)]
    )
    for step in range(config.steps):
        indices = torch.randint(len(views), (config.batch,))
        x = torch.stack([recolour(view / 255) for view in views[indices]]) * 2 - 1
        targets = labels[indices].float()
        if step % 2:  # every other batch is flipped horizontally
            x = x.flip(-1)
            targets = targets.flip(-1)
        sharpening = config.max_sharpening * torch.rand(config.batch, 1, 1, 1)
        x = x + sharpening * (x - blur(x, 1))

        log_odds = hair_log_odds(network, x.clamp(-1, 1))[:, 0]
        is_known = targets != UNKNOWN
        loss = F.binary_cross_entropy_with_logits(log_odds[is_known], targets[is_known])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), config.max_gradient_norm)
        optimiser.step()
        schedule.step()
        yield network
