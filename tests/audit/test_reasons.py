"""Reasons, from edits whose cause is known."""

from dataclasses import replace

import pytest
import torch
from known import gaussian_prior
from torch import nn

import xaidiff
from xaidiff._audit.reasons import finding, trials
from xaidiff._audit.reasons.causes import Foreground, Thing
from xaidiff._audit.reasons.edits import Edits
from xaidiff._audit.reasons.properties import SPOTS, TONES, Property
from xaidiff._audit.reasons.wording import place_name, sentence
from xaidiff._images.blur import blur
from xaidiff._images.pixels import quantise
from xaidiff._repair.comparing import Scores, summary

COUNT = 48
CHECKS = (-1.0) ** (torch.arange(18) // 3 + torch.arange(18)[:, None] // 3)


class Rule(nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, x):
        return self.rule(2 * x - 1)[:, None]


def photos():
    x = 0.3 * blur(torch.randn(COUNT, 3, 32, 32), 1.5) + 0.1 * torch.randn(COUNT, 1, 1, 1)
    x[:, 1, 7:25, 7:25] += 0.5
    return x


def stamped(x):
    x = x.clone()
    x[..., 2:6, 10:22:2] = 1
    return x


def dotted(x):
    x = x.clone()
    for image, (row, column) in zip(x, torch.randint(28, (len(x), 2)).tolist(), strict=True):
        image[:, row : row + 4, column : column + 4] = torch.tensor([-0.6, -0.3, 0.7])[
            :, None, None
        ]
    return x


def grounded(x):
    lighter = x + 0.6
    lighter[..., 7:25, 7:25] = x[..., 7:25, 7:25]
    return lighter


def speckled(x):
    x = x.clone()
    x[:, :, 7:25, 7:25] += torch.tensor([0.15, -0.15, 0]).view(3, 1, 1) * CHECKS
    x[:, :, 7:25, 7:25] += 0.1
    return x


def blueness(x):
    return x[:, 2] - x[:, 0]


CASES = {
    "Toward “cue”, the same light pattern appears at the top of the image.": (
        stamped,
        lambda x: x[..., 2:6, 10:22:2].mean((1, 2, 3)) - 0.5,
    ),
    "A small blue mark, in a place that varies from image to image, speaks for “cue”.": (
        dotted,
        lambda x: blueness(x).amax((1, 2)) - 0.8,
    ),
    "Toward “cue”, the background gets lighter.": (
        grounded,
        lambda x: x[..., :6, :].mean((1, 2, 3)) - 0.3,
    ),
    "Toward “cue”, the foreground gets": (
        speckled,  # it takes both the tone and the pattern to convince this one
        lambda x: (
            9
            * torch.minimum(
                ((x[:, 0] - x[:, 1])[:, 7:25, 7:25] * CHECKS).mean((1, 2)) - 0.27,
                (x[..., 7:25, 7:25].mean((1, 2, 3)) - x[..., :6, :].mean((1, 2, 3))) - 0.22,
            )
        ),
    ),
    "Toward “cue”, the whole image gets more colourful and bluer.": (
        lambda x: x + torch.tensor([-0.2, 0, 0.2]).view(3, 1, 1),
        lambda x: blueness(x)[:, 7:25].mean((1, 2)) - 0.2,
    ),
    "Toward “cue”, the whole image gets sharper.": (
        lambda x: x + 0.2 * (-1) ** torch.arange(32),
        lambda x: (x.diff() * (-1) ** torch.arange(1, 32)).mean((1, 2, 3)) - 0.3,
    ),
}


def reasons_of(plant, rule, also=lambda x: x, ways=(1.0, 1, -1, -1), **options):
    classifier = xaidiff.Classifier(Rule(rule), labels=["cue"], size=32)
    engine = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(size=32))._engine
    clean, signs = quantise(photos()), torch.tensor(ways).repeat(COUNT // 4)
    marked, comes = quantise(also(plant(clean))), signs.view(-1, 1, 1, 1) > 0
    x, z = clean.where(comes, marked), marked.where(comes, clean)
    edits = Edits(0, [""] * COUNT, x, z - x, (z - x).abs().mean(1, keepdim=True), signs)
    found = sorted(
        finding._tested(engine, edits, **options), key=lambda reason: -reason.flips_alone
    )
    return engine, found, x, -signs


@pytest.mark.parametrize("words", CASES)
def test_each_kind_is_named_and_told_apart_in_real_images(words):
    engine, found, x, has = reasons_of(*CASES[words])
    assert sentence(found[0].cause, engine.bundle).startswith(words)
    assert found[0].flips.low > 0.6 > found[0].control.value
    presence = found[0].cause.presence(x)
    assert ((presence > trials.threshold(presence)) == (has > 0)).float().mean() > 0.9


def test_what_the_edits_draw_but_the_model_ignores_is_no_reason():
    plant, rule = next(iter(CASES.values()))
    _, found, _, _ = reasons_of(plant, rule, also=lambda x: stamped(x.flip(2)).flip(2))
    assert [(r.cause.kind, int(r.cause.region[0, 0, 3, 16])) for r in found] == [("place", 1)]


def test_a_background_is_named_though_scrambling_it_upsets_the_model_too():
    def rule(x):  # any light patch beside the middle will do
        return torch.cat([x[..., :6, :], x[..., 26:, :]], 2).mean(1).amax((1, 2)) - 0.5

    def kinds(**options):
        found = reasons_of(grounded, rule, ways=[1.0] * 4, **options)[1]
        return [each.cause.kind for each in found]

    assert kinds()[0] == "background"
    assert "background" not in kinds(method=1)  # as a stored audit of release 0.4.0 has it


def test_two_words_for_a_foregrounds_colour_leave_room_for_a_third():
    engine, found, _, _ = reasons_of(grounded, lambda x: x.mean((1, 2, 3)) - 0.25)
    edits = found[0].edits
    browner = torch.tensor([0.1, 0, -0.1]).view(3, 1, 1) * edits.signs.view(-1, 1, 1, 1)
    cause = Foreground(replace(edits, change=browner), torch.zeros(1, 1, 32, 32))
    cause.properties = {n: Property(TONES["warmth"].measure, n, "") for n in ("a", "b", "c")}
    assert sentence(cause, engine.bundle).endswith("gets a, b and c.")
    assert sentence(cause, engine.bundle, method=1).endswith("gets a and b.")


def test_a_moved_control_edit_is_as_large_and_leaves_the_mask_alone():
    mask = (grounded(torch.zeros(4, 1, 32, 32)) > 0).float()
    moved = trials.elsewhere(change := mask * torch.randn(4, 3, 32, 32), mask)
    assert not (moved * mask).any()
    assert torch.allclose(*(each.abs().sum((1, 2, 3)) for each in (moved, change)))


def test_a_pattern_that_only_the_edits_draw_is_not_said_to_be_in_the_images():
    plant, rule = next(iter(CASES.values()))
    cause = reasons_of(plant, rule)[1][0].cause
    drawn = cause.edits.rows(cause.edits.signs > 0)
    assert cause.is_stamp() and not replace(cause, edits=drawn).is_stamp()


def test_a_thing_that_never_moves_is_a_place():
    plant, rule = next(iter(CASES.values()))
    cause = reasons_of(plant, rule)[1][0].cause
    settled = Thing(cause.edits, cause.taken).settled()
    assert settled.kind == "place" and settled.region[0, 0, 3, 16] == 1


@pytest.mark.parametrize(
    "picture, name",
    [
        ("#...# ..... ..... ..... #...#", "in the corners of"),
        ("##### ..... ..... ..... #####", "at the top and the bottom of"),
        ("#...# #...# #...# #...# #...#", "at the left and the right of"),
        ("##### #...# #...# #...# #####", "along the edges of"),
        ("..... ..... ..... ..... #####", "at the bottom of"),
        ("#.... .#... ..#.. ...#. ....#", "across"),
        ("....# ..... ..... ..... .....", "at the top right of"),
    ],
)
@pytest.mark.parametrize("faces", [False, True])
def test_a_place_is_named_by_where_it_lies_and_not_by_its_centre(picture, name, faces):
    cells = torch.tensor([[float(cell == "#") for cell in row] for row in picture.split()])
    assert place_name(cells.kron(torch.ones(6, 9))[None, None], faces) == f"{name} the image"


def test_spots_are_of_another_hue_and_not_of_shade():
    green = torch.tensor([-0.3, 0.3, -0.3]).view(1, 3, 1, 1).expand(1, 3, 18, 18)
    spotted, shaded = green * CHECKS, green + 0.3 * CHECKS
    spots = SPOTS["spots"].measure(torch.cat([green, shaded, spotted]), torch.ones(1, 1, 18, 18))
    assert spots[:2].max() < 1e-5 and spots[2] > 0.05


def test_the_interval_is_wilsons():
    share = trials.Share.among(torch.arange(100) < 20)
    assert share == pytest.approx((0.2, 0.1334, 0.2888, 100), abs=1e-4)


def test_a_repair_that_did_not_help_says_so_first():
    def scores(right):
        share = trials.Share.among(torch.arange(100) < right)
        return Scores(share, share, [], None, "")

    assert summary(scores(40), scores(30)).startswith("The model got no better")
    assert summary(scores(10), scores(80)).startswith("The model got better")
