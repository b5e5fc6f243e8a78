"""Training the hair network: a copy of the person matte, fine-tuned on hair that rules have found.

CelebA has no masks. But its labels, the mesh and the colours settle most pixels of most photos, and
the network carries that over to the pixels and photos that they do not settle.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from xaidiff.faces.fields import grid, read
from xaidiff.faces.matte_network import hair_log_odds
from xaidiff.faces.mesh import HAIR_SIDE, WIDE_SPAN, matte_network
from xaidiff.images.blur import blur
from xaidiff.images.resizing import stretch

LABELS = ("Bald", "Wearing_Hat", "Male", "Bangs", "Receding_Hairline")
HAIR, NOT_HAIR, UNKNOWN = 1, 0, -1
_SIDE = HAIR_SIDE // 2  # of the labels
_SAMPLES = 96  # pixels that stand for the colours of one part
_COLOUR_WIDTH = 0.12  # of the kernel that compares colours


@dataclass(frozen=True)
class HairTraining:
    steps: int = 4000
    batch: int = 8
    learning_rate: float = 1e-3


def _likeness(colours: Tensor, part: Tensor) -> Tensor:
    """Return the log density of each pixel's colour among the colours of one part."""
    own = colours[part]
    chosen = own[torch.linspace(0, len(own) - 1, _SAMPLES).long()]
    distances = torch.cdist(colours.flatten(0, 1), chosen) / _COLOUR_WIDTH
    return (-distances.square() / 2).clamp(min=-20).logsumexp(1).view(part.shape)


def _comparable(picture: Tensor) -> Tensor:
    """Return the brightness and the hue of each pixel, both as logarithms."""
    red, green, blue = (picture[0] + 1.15).log()
    return torch.stack([0.6 * green, 1.5 * (red - green), 1.5 * (green - blue)], 2)


def hair_by_rules(
    wide: Tensor, matte: Tensor, parts: Tensor, is_in_photo: Tensor, labels: Mapping[str, bool]
) -> Tensor | None:
    """Label a wide view's pixels as HAIR, NOT_HAIR or UNKNOWN. None if the rules cannot tell.

    `parts` has the masks of the face and of its skin, as a field.
    """
    places = grid(_SIDE, WIDE_SPAN)
    x, y = places[0].unbind(2)
    face, skin = read(parts, places)[0] > 0.5
    person = stretch(matte, (_SIDE, _SIDE))[0, 0]
    found = torch.full((_SIDE, _SIDE), UNKNOWN)
    found[(person < 0.15) | (face & (y > -0.1 if labels["Bangs"] else y > -0.3))] = NOT_HAIR

    if labels["Bald"]:
        found[(y < -0.45) | (y > 0.1) | face] = NOT_HAIR
    elif labels["Wearing_Hat"]:
        found[(y < -0.55) | ((y > 0.45) & labels["Male"])] = NOT_HAIR
    else:
        colours = _comparable(stretch(wide, (_SIDE, _SIDE)))
        forehead = (x / 0.6) ** 2 + ((y + 0.2) / 0.6) ** 2 < 1
        crown = (person > 0.95) & (y < -0.25) & ~forehead & ~face & is_in_photo
        if crown.sum() < _SAMPLES:
            return None
        like_hair = _likeness(colours, crown)
        over_skin = like_hair - _likeness(colours, skin & (y > -0.25))
        # Blond hair is much like skin, so less is asked of it.
        enough = (over_skin[crown].median() / 2).clamp(max=1.5)
        may_be_coloured = (like_hair > -1) & (person > 0.6)
        is_hair_coloured = may_be_coloured & (like_hair > 0) & (over_skin > enough)
        is_neck = (y > 0.6) & (x.abs() < 0.3)
        beside_jaw = ~face & (y > 0.4) & (y < 0.65)
        has_long_hair = (beside_jaw & is_hair_coloured).sum() > 45 and not labels["Male"]
        has_short_hair = (beside_jaw & may_be_coloured).sum() < 15 or labels["Male"]
        # Long hair hangs down from the hair above it. Dark clothes lie further out.
        hangs = (y < 0.75) | (x.abs() < 0.95) if has_long_hair else y < 0.25
        is_skin_coloured = over_skin < (enough - 3 if has_short_hair else 2 * enough - 5)
        found[is_skin_coloured | ((like_hair < -5) & (y > 0)) | is_neck] = NOT_HAIR
        found[(y > 0.6) & has_short_hair] = NOT_HAIR
        may_be_hair = ~face | ((y < -0.2) & labels["Bangs"])
        # Strands also fall over the temples and the sides of the face. On men, that is a beard.
        rim = (y < -0.33) | ((x.abs() > 0.42) & (not labels["Male"]))
        may_be_hair |= rim & (over_skin > 4)
        found[is_hair_coloured & hangs & may_be_hair & ~is_neck] = HAIR
        found[crown & (over_skin > (1 if labels["Receding_Hairline"] else -1))] = HAIR
    return torch.where(is_in_photo | (y > 1.4) & labels["Male"], found, UNKNOWN).to(torch.int8)


def train_hair_network(views: Tensor, labels: Tensor, config: HairTraining) -> Iterator[nn.Module]:
    """Train on 8-bit wide views and their `hair_by_rules`. Yields the network after each step."""
    network = copy.deepcopy(matte_network()).requires_grad_(True)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, config.learning_rate, config.steps)
    recolour = v2.Compose([v2.ColorJitter(0.3, 0.3, 0.4, 0.03), v2.RandomGrayscale(0.08)])
    for step in range(config.steps):
        chosen = torch.randint(len(views), (config.batch,))
        x = torch.stack([recolour(view / 255) for view in views[chosen]]) * 2 - 1
        wanted = labels[chosen].float()
        if step % 2:
            x, wanted = x.flip(-1), wanted.flip(-1)
        # CelebA is soft, and the network must not count on that.
        x = x + 2 * torch.rand(config.batch, 1, 1, 1) * (x - blur(x, 1))
        odds = hair_log_odds(network, x.clamp(-1, 1))[:, 0]
        is_known = wanted != UNKNOWN
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(odds[is_known], wanted[is_known]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        schedule.step()
        yield network
