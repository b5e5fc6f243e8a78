"""The search for what a classifier relies on, with rules that read one planted cue."""

import json
from dataclasses import astuple, replace

import pytest
import shortcut
import torch
from known import ROOT
from PIL import Image

import xaidiff
from xaidiff.auditing.reasons import properties
from xaidiff.auditing.reasons.describing import ReasonDescriber
from xaidiff.auditing.reasons.images import ImageSet, load_backbone, part_centres
from xaidiff.auditing.reasons.record import read_cue, read_reasons, write_reasons
from xaidiff.auditing.reasons.regions import Place
from xaidiff.auditing.reasons.search import ReasonSearch
from xaidiff.auditing.reasons.trials import Answer, Half, Trial
from xaidiff.auditing.reasons.wording import describe_position, describe_reason
from xaidiff.auditing.shares import Share
from xaidiff.images.blur import blur
from xaidiff.images.pixels import image_to_uint8, quantise, to_uint8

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
NEAR_EDGE = (LINE < 5) | (LINE > 26)
CORNERS = NEAR_EDGE[:, None] & NEAR_EDGE
GLOW = 0.8 * (-(LINE[:, None] ** 2 + LINE**2) / 128).exp()
WAVE = (LINE * 2 * torch.pi / 3 * 1j).exp()


def whiten(where, opacity=1):
    return lambda x: x.lerp(torch.ones(()), opacity * where.float())


def top_left(x):
    return x[..., :4, :4].mean((1, 2, 3)) - 0.25


def scan_lines(x):
    """They lie differently in each image, so the mean image has none."""
    return x + 0.06 * (WAVE[:, None] * (7j * torch.rand(len(x), 1, 1, 1)).exp()).real


def has_scan_lines(x):
    return (x.mean((1, 3)) * WAVE).mean(1).abs() - 0.017


RING = (RADIUS > 9.5) & (RADIUS < 12)
CASES = {
    "A fixed area with white in it, in the corners of the image,": (
        "place",
        whiten(CORNERS),
        top_left,
    ),
    "A soft glow, at the top left of the image,": ("shading", whiten(GLOW), top_left),
    "A soft shadow, in the corners of the image,": (
        "shading",
        lambda x: (x + 1) * (1 - RADIUS**2 / 700) - 1,
        lambda x: -x[..., CORNERS].mean((1, 2)) - 0.25,
    ),
    "A repeating pattern, with horizontal lines about 3 pixels apart,": (
        "stripes",
        scan_lines,
        has_scan_lines,
    ),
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
    return search_in(plant(x).where((torch.arange(COUNT) // 2 % 2 > 0).view(-1, 1, 1, 1), x), rule)


def search_in(x, rule):
    def decisions(x):
        return rule(x).sign()[:, None] * torch.tensor([-1, 1])

    x = quantise(x)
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


def offer_only(monkeypatch, places):
    monkeypatch.setattr("xaidiff.auditing.reasons.overlays.find_marks", lambda *_: [])
    monkeypatch.setattr("xaidiff.auditing.reasons.search.find_places", lambda *_: places)


def test_the_parts_of_a_large_reason_that_pass_alone_follow_it(monkeypatch):
    whole, left, right = torch.zeros(3, 1, 1, 32, 32)
    whole[..., :10, :], left[..., 2:6, 2:6], right[..., 2:6, 26:30] = 1, 1, 1
    offered = [Place(where, least=-1) for where in (left, right, whole)]
    offer_only(monkeypatch, offered)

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
    offer_only(monkeypatch, offered)

    def only_the_large_one_passes(self, screened, known):
        tested.append(screened.cue)
        return screened if screened.cue is offered[0] else None

    monkeypatch.setattr(ReasonSearch, "test_candidate", only_the_large_one_passes)
    plant = painted([2, 3, 4, 5, 26, 27, 28, 29], slice(2, 6))
    found = search(plant, lambda x: (x[:, 0] - x[:, 2])[:, [3, 27], 3].amax(1) - 1)
    (reason,) = found.find_reasons(found.testable_answers([1]), None, lambda *_: None)
    assert reason.cue is offered[0] and tested.count(offered[1]) == 1


@pytest.mark.parametrize(
    "plant, where",
    [
        (whiten(CORNERS, 0.5), CORNERS),
        (whiten(RADIUS > 15), RADIUS > 15),
        (whiten(((RADIUS - 14) / 4).clamp(0, 1)), RADIUS > 15.5),
        (lambda x: x * ~CORNERS, CORNERS),  # the mean colour, so that the mean image is unchanged
    ],
    ids=["translucent", "round", "feathered", "grey"],
)
def test_a_mark_is_one_whole_reason_though_the_model_reads_one_piece(plant, where):
    def rule(x):
        corner = x[..., :4, :4]
        return torch.maximum(top_left(x), 0.02 - corner.abs().mean((1, 2, 3)))

    (only,) = reasons(search(plant, rule))
    mask = only.cue.where[0, 0]
    assert mask[where].min() > 0.5 and mask[RADIUS < 11].max() == 0


def test_pieces_that_look_different_are_one_reason_if_each_is_needed():
    blue = painted(slice(27, 30), slice(8, 24), BLUE)

    def both(x):
        return has_stripe(x).minimum((x[:, 2] - x[:, 0])[:, 27:30, 8:24].mean((1, 2)) - 0.7)

    first = reasons(search(lambda x: blue(STRIPE(x)), both))[0]
    assert first.cue.where[0, 0, [3, 28], 16].tolist() == [1, 1] and first.flip_rate.value == 1


def test_a_piece_of_the_same_colour_in_mostly_the_same_images_stays_apart():
    """The lower stripe may be what the model should read."""

    def plant(x):
        x = STRIPE(x)
        is_exception = (torch.arange(COUNT) % 16 < 4).view(-1, 1, 1, 1)
        return x.where(is_exception, painted(slice(27, 30), slice(8, 24))(x))

    (only,) = reasons(search(plant, has_stripe))
    assert only.cue.where[0, 0, [3, 28], 16].tolist() == [1, 0]


def test_a_zoom_that_only_crops_a_mark_away_is_no_reason():
    """The images without the mark really are more zoomed-in, but the model reads only the mark."""
    is_marked = (torch.arange(COUNT) // 2 % 2 > 0).view(-1, 1, 1, 1)
    x = photos()
    found = search_in(whiten(CORNERS)(x).where(is_marked, properties._magnify(x, 1.4)), top_left)
    cues = found._cues_from_comparison(Answer(0, 1), lambda *_: None, known=[])
    (zoom,) = (cue for cue in cues if cue.kind == "framing")
    assert found.run_trial(zoom, Answer(0, 1), Half.TEST).flip_rate.value > 0.9
    assert [reason.cue.kind for reason in reasons(found)] == ["place"]


@pytest.mark.parametrize(
    "plant, rule, kind",
    [(scan_lines, has_scan_lines, "stripes"), (whiten(GLOW), top_left, "shading")],
)
def test_a_region_that_only_carries_an_overlay_is_no_reason(monkeypatch, plant, rule, kind):
    left = Place((LINE < 22).float().expand(1, 1, 32, 32), least=-1)
    offer_only(monkeypatch, [left])
    found = search(plant, rule)
    assert found.run_trial(left, Answer(1, 1), Half.TEST).flip_rate.value > 0.7
    assert [reason.cue.kind for reason in reasons(found)] == [kind]


def test_a_model_that_ignores_the_overlays_has_none_as_a_reason():
    def plant(x):
        x = scan_lines(whiten(CORNERS)(whiten(GLOW)(x)))
        return painted(slice(14, 18), slice(14, 18), BLUE)(x)

    (only,) = reasons(search(plant, lambda x: (x[:, 2] - x[:, 0])[:, 15, 15] - 0.9))
    assert only.cue.where[0, 0, 15, 15] == 1 and only.area < 0.05


def describer_of(found):
    files = [f"{row}.png" for row in range(COUNT)]
    return ReasonDescriber(found, ["no", "cue"], files, found.predictions)


@pytest.mark.parametrize("words", list(CASES)[:4])
def test_an_overlay_is_stored_whole(words, tmp_path):
    found = search(*CASES[words][1:])
    first = reasons(found)[0]
    reason, files = describer_of(found).describe(1, first)
    write_reasons(tmp_path, [reason], files, {}, [])
    (stored,), _ = read_reasons(tmp_path)
    cue = read_cue(tmp_path, stored)
    assert stored == reason and stored.worst_group and not stored.ubiquitous
    assert cue.is_present(found.images).equal(first.cue.is_present(found.images))
    moved = found.move_cue(first, first.donors)
    assert found.move_cue(replace(first, cue=cue), first.donors).equal(moved)


def test_reasons_of_format_2_open_with_their_groups_and_their_cue():
    folder = ROOT / "tests/files/0.5.0/work/runs/audit-55dc49f8"
    assert json.loads((folder / "reasons.json").read_text("utf-8"))["format"] == 2
    (reason, *_), _ = read_reasons(folder)
    assert reason.worst_group and not reason.ubiquitous
    cue, (height, width) = read_cue(folder, reason), shortcut.SHAPE
    pixels = [image_to_uint8(shortcut.picture(0, True, marked)) for marked in (False, True)]
    assert cue.is_present(ImageSet(torch.stack(pixels))).tolist() == [False, True]
    assert cue.where.shape == (1, 1, height, width)


def test_a_reason_that_every_image_has_gets_no_group_figures(monkeypatch):
    offer_only(monkeypatch, [Place(CORNERS.float()[None, None], least=-1)])
    found = search(whiten(CORNERS, 0.5), top_left)
    monkeypatch.setattr("xaidiff.auditing.reasons.overlays.find_shading", lambda *_: [])
    reason, _ = describer_of(found).describe(1, reasons(found)[0])
    assert (reason.ubiquitous, reason.accuracy, reason.worst_group) == (True, {}, None)


def test_a_white_region_stands_out_from_the_rest_of_its_picture():
    found = search(whiten(CORNERS), top_left)
    picture = describer_of(found).pictures(reasons(found)[0]).donors[0]
    assert picture.getpixel((5, 5)) == (255, 255, 255)
    assert picture.crop((45, 0, 115, 160)).convert("L").getextrema()[1] <= 170


def test_a_region_on_a_face_is_named_by_its_part():
    paths = sorted((ROOT / "assets/faces").glob("*.*g"))[:3]
    faces = [image_to_uint8(Image.open(path).convert("RGB").resize((64, 64))) for path in paths]
    mouth = torch.zeros(1, 1, 64, 64)
    mouth[..., 42:53, 22:42] = 1
    rows = torch.arange(3)
    trial = Trial(Place(mouth), Answer(0, 1), recipients=rows, donors=rows, area=0.05)
    words = describe_reason(trial, ImageSet(torch.stack(faces)), "cue")
    assert words == "The look of the mouth speaks for “cue”."


def test_what_goes_with_the_answer_but_is_not_read_is_no_reason():
    ignored = painted(slice(27, 30), slice(8, 24), BLUE)
    (only,) = reasons(search(lambda x: ignored(STRIPE(x)) - 0.1, has_stripe))
    assert only.cue.where[0, 0, 3, 16] == 1 and only.cue.where[0, 0, 28, 16] == 0


def test_a_property_that_works_only_through_a_place_comes_after_it():
    def pale_stripe(x):
        return x[..., 2:5, 8:24].mean((1, 2, 3)) - 0.3

    def plant(x):
        return painted(slice(2, 5), slice(8, 24), 0.9)(x + 0.4)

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


def test_an_editors_evidence_finds_a_place_but_cannot_make_it_a_reason(monkeypatch):
    monkeypatch.setattr("xaidiff.auditing.reasons.overlays.find_marks", lambda *_: [])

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
    assert (record["format"], reason["kind"], reason["label"]) == (3, "place", "light")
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
