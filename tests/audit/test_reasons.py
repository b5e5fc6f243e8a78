"""The search for what a classifier relies on, with rules that read one planted cue."""

import json
from dataclasses import astuple

import pytest
import shortcut
import torch
from PIL import Image

import xaidiff
from xaidiff.auditing.reasons import properties
from xaidiff.auditing.reasons.images import ImageSet, load_backbone, part_centres
from xaidiff.auditing.reasons.regions import Place
from xaidiff.auditing.reasons.search import Half, ReasonSearch
from xaidiff.auditing.reasons.wording import describe_position, describe_reason
from xaidiff.auditing.shares import Share
from xaidiff.images.blur import blur
from xaidiff.images.pixels import quantise, to_uint8

COUNT, LINE = 64, torch.arange(32.0)
RADIUS = (LINE[:, None] - 15.5).hypot(LINE - 15.5)
YELLOW, BLUE = torch.tensor([[0.8, 0.7, -0.6], [-0.7, -0.4, 0.6]]).view(2, 3, 1, 1)


def photos():
    """A green disc on a mottled background."""
    x = 0.5 * blur(torch.randn(COUNT, 3, 32, 32), 1) + 0.05 * torch.randn(COUNT, 1, 1, 1)
    x[:, 1] += 0.5 * (9.5 - RADIUS).clamp(0, 1)
    return x


def painted(rows, columns, colour=YELLOW):
    def plant(x):
        x = x.clone()
        x[..., rows, columns] = colour
        return x

    return plant


def dotted(x):
    corners = torch.randint(27, (len(x), 2)).tolist()
    plants = (painted(slice(r, r + 5), slice(c, c + 5), BLUE) for r, c in corners)
    return torch.stack([plant(image) for plant, image in zip(plants, x, strict=True)])


def has_stripe(x):
    return (x[:, 0] - x[:, 2])[:, 2:5, 8:24].mean((1, 2)) - 0.7


def roughness(x):
    return x.diff().abs().mean((1, 2, 3))


STRIPE = painted(slice(2, 5), slice(8, 24))
RING = (RADIUS > 9.5) & (RADIUS < 12)
CASES = {
    "A fixed area with yellow in it, at the top of the image,": ("place", STRIPE, has_stripe),
    "A plain border with black in it, at the top and the bottom of the image,": (
        "framing",
        painted([0, 1, 2, 29, 30, 31], slice(None), -1),
        lambda x: -x[..., [0, 31], :].mean((1, 2, 3)) - 0.7,
    ),
    "A more zoomed-in image": (
        "framing",
        lambda x: properties._magnify(x, 1.3),
        lambda x: (x[:, 1] - x[:, 0])[:, RING].mean(1) - 0.25,
    ),
    "A bluer image": (
        "colour",
        lambda x: x + torch.tensor([-0.2, -0.07, 0.27]).view(3, 1, 1),
        lambda x: (x[:, 2] - x[:, 0]).mean((1, 2)) - 0.25,
    ),
    "A darker image": ("brightness", lambda x: x - 0.4, lambda x: -x.mean((1, 2, 3)) - 0.15),
    "A blurrier image": ("sharpness", lambda x: blur(x, 1.5), lambda x: 0.06 - roughness(x)),
    "A grainier image": (
        "grain",
        lambda x: x + 0.15 * torch.randn(x.shape),
        lambda x: roughness(x) - 0.14,
    ),
}


def search(plant, rule):
    """Every other pair of images has the cue."""
    x = photos()
    x = quantise(plant(x).where((torch.arange(COUNT) // 2 % 2 > 0).view(-1, 1, 1, 1), x))

    def decisions(x):
        return rule(x).sign()[:, None] * torch.tensor([-1, 1])

    return ReasonSearch(ImageSet(to_uint8(x)), decisions, decisions(x), multilabel=False)


def reasons(found, centres=None, evidence=lambda *_: None):
    return found.find_reasons(found.testable_answers([0, 1]), centres, evidence)


@pytest.mark.parametrize("words", CASES)
def test_each_kind_comes_first_is_named_and_is_told_apart_in_real_images(words):
    kind, plant, rule = CASES[words]
    found = search(plant, rule)
    first = found.find_reasons(found.testable_answers([1]), None, lambda *_: None)[0]
    assert describe_reason(first, found.images, "cue") == f"{words} speaks for “cue”."
    assert (first.cue.kind, first.answer.label) == (kind, 1)
    assert first.flip_rate.low > 0.6 > 0.2 > first.control.value
    assert (
        first.cue.is_present(found.images) == first.answer.matches(found.predictions)
    ).float().mean() > 0.9
    assert not set(found.rows_in(Half.DISCOVERY).tolist()) & {
        *first.recipients.tolist(),
        *first.donors.tolist(),
    }


@pytest.mark.hub
def test_a_mark_that_moves_is_a_part():
    found = search(dotted, lambda x: blur(x[:, 2] - x[:, 0], 1).amax((1, 2)) - 0.8)
    first = reasons(found, part_centres(found.images.pixels[found.rows_in(Half.DISCOVERY)]))[0]
    words = describe_reason(first, found.images, "cue")
    assert words == "A small part with blue in it, in a place that varies, speaks for “cue”."


def test_the_parts_of_a_large_reason_that_pass_alone_follow_it(monkeypatch):
    whole, left, right = torch.zeros(3, 1, 1, 32, 32)
    whole[..., :10, :], left[..., 2:6, 2:6], right[..., 2:6, 26:30] = 1, 1, 1
    offered = [Place(where, least=-1) for where in (left, right, whole)]
    monkeypatch.setattr("xaidiff.auditing.reasons.search.find_places", lambda *_: offered)

    def rule(x):
        """Both marks decide. One alone does in about two images of five."""
        marks = (x[:, 0] - x[:, 2])[:, 3, [3, 27]] > 1
        return marks.sum(1) + (x[:, 0, 30, 30] > 0.04) - 1.5

    found = search(painted(slice(2, 6), [2, 3, 4, 5, 26, 27, 28, 29]), rule)
    first, *rest = found.find_reasons(found.testable_answers([1]), None, lambda *_: None)
    assert first.cue is offered[2] and {each.cue for each in rest} == {*offered[:2]}


def test_no_candidate_is_tested_twice_unless_it_lies_in_a_large_reason(monkeypatch):
    large, apart = torch.zeros(2, 1, 1, 32, 32)
    large[..., :10, :], apart[..., 26:30, 2:6] = 1, 1
    offered, tested = [Place(where, least=-1) for where in (large, apart)], []
    monkeypatch.setattr("xaidiff.auditing.reasons.search.find_places", lambda *_: offered)

    def only_the_large_one_passes(self, screened, known):
        tested.append(screened.cue)
        return screened if screened.cue is offered[0] else None

    monkeypatch.setattr(ReasonSearch, "test_candidate", only_the_large_one_passes)
    plant = painted([2, 3, 4, 5, 26, 27, 28, 29], slice(2, 6))
    found = search(plant, lambda x: (x[:, 0] - x[:, 2])[:, [3, 27], 3].amax(1) - 1)
    (reason,) = found.find_reasons(found.testable_answers([1]), None, lambda *_: None)
    assert reason.cue is offered[0] and tested.count(offered[1]) == 1


def test_what_goes_with_the_answer_but_is_not_read_is_no_reason():
    ignored = painted(slice(27, 30), slice(8, 24), BLUE)
    (only,) = reasons(search(lambda x: ignored(STRIPE(x)) - 0.1, has_stripe))
    assert only.cue.where[0, 0, 3, 16] == 1 and only.cue.where[0, 0, 28, 16] == 0


def test_a_property_that_works_only_through_a_place_comes_after_it():
    def pale_stripe(x):
        return x[..., 2:5, 8:24].mean((1, 2, 3)) - 0.3

    def plant(x):
        return painted(slice(2, 5), slice(8, 24), 0.9)(x + 0.3)

    found = search(plant, pale_stripe)
    first, *others = found.find_reasons(found.testable_answers([1]), None, lambda *_: None)
    (lighter,) = (each for each in others if each.cue.kind == "brightness")
    assert first.cue.kind == "place" and lighter.flip_rate.value > 0.5


def test_what_flips_the_model_but_does_not_differ_between_the_images_is_no_reason():
    def upset_by_blur(x):
        return has_stripe(x) + 9 * (roughness(x) < 0.06)

    found = search(STRIPE, upset_by_blur)
    assert (upset_by_blur(blur(photos(), 1.5)) > 0).all()
    assert [each.cue.kind for each in reasons(found)] == ["place"]


def test_a_model_that_any_seam_flips_has_no_reason_by_its_control():
    found = search(STRIPE, has_stripe)
    real = {image.numpy().tobytes() for image in found.images.pixels}

    def decisions(x):
        is_new = torch.tensor([image.numpy().tobytes() not in real for image in to_uint8(x)])
        return found.predict(x).where(~is_new[:, None], torch.tensor([-1.0, 1]))

    assert reasons(ReasonSearch(found.images, decisions, found.predictions, False)) == []


def test_an_editors_evidence_finds_a_place_but_cannot_make_it_a_reason():
    def plant(x):  # of a random sign, so the means do not differ
        x = x.clone()
        x[..., 24:28, 4:8] = 0.6 * torch.randn(len(x), 1, 4, 4).sign()
        return x

    def evidence_at(rows, columns):
        heat = painted(rows, columns, 1)(torch.zeros(32, 32))
        return lambda *_: heat

    def places(evidence):
        return [each for each in reasons(found, None, evidence) if each.cue.kind == "place"]

    found = search(plant, lambda x: x[..., 24:28, 4:8].abs().mean((1, 2, 3)) - 0.4)
    (place,) = places(evidence_at(slice(24, 28), slice(4, 8)))
    assert place.cue.where[0, 0, 26, 6] == 1 and place.flip_rate.value == 1
    assert places(evidence_at(slice(4, 12), slice(20, 28))) == []


def test_a_model_file_and_a_folder_are_enough_even_without_the_feature_network(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("XAIDIFF_BACKBONE", str(tmp_path))
    monkeypatch.setattr("xaidiff.auditing.reasons.images.load_backbone", load_backbone.__wrapped__)
    folder, out = shortcut.write_folder(tmp_path / "photos"), tmp_path / "audit"
    for index, path in enumerate(sorted(folder.glob("*/*"))):
        path.rename(path.with_name(f"{index:0251}.png"))
    model = ("--classifier", shortcut.write_model(tmp_path / "model.pt2"), "--classes=dark,light")
    printed = cli("audit", folder, *model, "--out", out)
    assert "parts were not tested" in printed and "XAIDIFF_BACKBONE" in printed
    assert "top left" in printed and "flips 100% of 20 images, and its control 0%" in printed
    record = json.loads((out / "reasons.json").read_text("utf-8"))
    (reason,) = record["reasons"]
    assert (record["format"], reason["kind"], reason["label"]) == (2, "place", "light")
    assert [reason["shares"][name]["value"] for name in shortcut.CLASSES] == [0, 1]
    where = Image.open(out / reason["where"])
    assert (where.mode, where.getpixel((2, 2)), where.getpixel((16, 11))) == ("L", 255, 0)
    page = (out / "report.html").read_text("utf-8")
    assert "Before: “dark”" in page and "After: “light”" in page and "not “light”" not in page
    assert reason["accuracy"][reason["worst_group"]]["value"] == 0 and "xaidiff fit" in page


def test_a_function_with_yes_no_labels_has_reasons_too(tmp_path, no_parts):
    def scores(x):
        return torch.tensor(x[:, 1:5, 1:5].mean((1, 2, 3)))[:, None] * torch.tensor([0, -1]) + 160

    options = {"labels": ["any", "bare"], "multilabel": True, "size": shortcut.SHAPE}
    classifier = xaidiff.Classifier.from_function(scores, channels=1, **options)
    folder = shortcut.write_folder(tmp_path / "photos", 40)
    report = xaidiff.audit(xaidiff.Explainer(classifier=classifier), folder, out=tmp_path / "out")
    assert "top left of the image, speaks for “bare: no”" in report.read_text("utf-8")


def test_the_count_is_shared_among_the_classes_and_too_few_images_are_told(cli, tmp_path):
    folder = shortcut.write_folder(tmp_path / "photos")
    for path in sorted(folder.glob("light/*"))[4:]:
        path.unlink()
    model = ("--classifier", shortcut.write_model(tmp_path / "model.pt2"), "--classes=dark,light")
    assert "No reason was tested" in cli(
        "audit", folder, *model, "--count=8", "--out", tmp_path / "a"
    )
    assert (tmp_path / "a" / "results.csv").read_text().count("light/") == 4


@pytest.mark.parametrize(
    "picture, name",
    [
        ("#...# ..... ..... ..... #...#", "in the corners of the image"),
        ("#...# #...# #...# #...# #...#", "at the left and the right of the image"),
        ("##### #...# #...# #...# #####", "around the image's middle"),
        ("..... ..... ..... ..... #####", "at the bottom of the image"),
        ("#.... .#... ..#.. ...#. ....#", "across the image"),
        ("....# ..... ..... ..... .....", "at the top right of the image"),
    ],
)
def test_a_place_is_named_by_where_it_lies_and_not_by_its_centre(picture, name):
    cells = torch.tensor([[float(cell == "#") for cell in row] for row in picture.split()])
    assert describe_position(cells.kron(torch.ones(6, 9))) == name


def test_the_interval_is_wilsons():
    assert astuple(Share.from_hits(torch.arange(100) < 20)) == pytest.approx(
        (0.2, 0.1334, 0.2888, 100), abs=1e-4
    )
