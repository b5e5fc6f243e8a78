"""Tests of finding faces and digits in a photo, and cropping them to a classifier's input."""

import cmath
import math

import numpy as np
import pytest
from known import PORTRAITS, distance, pixels
from PIL import Image, ImageDraw, ImageOps

from xaidiff import InputError
from xaidiff.images import framing
from xaidiff.images.face_detector import find_faces
from xaidiff.images.loading import load_image
from xaidiff.images.pasting import paste_edit
from xaidiff.images.region import Region, cut_region

EYES = (0.365 + 0.48j, 0.635 + 0.48j)


def frame(image, kind, side, channels, **options):
    return framing.frame(image, framing.Framing((side, side), kind), channels, **options)


def test_a_cut_matches_the_training_crop():
    photo = load_image(PORTRAITS[0])
    expected = photo.crop((15, 40, 163, 188)).resize((64, 64), Image.Resampling.LANCZOS)
    assert distance(cut_region(photo, Region(15 + 40j, 148, 148j), 64), expected) < 0.6


def test_the_detector_repeats_its_answer():
    """The other tests get remembered faces."""
    first, second = (find_faces(load_image(PORTRAITS[0])) for _ in range(2))
    assert first == second and len(first) == 1


@pytest.mark.parametrize("index", range(12))
def test_a_small_tilted_face_is_aligned_like_the_upright_one(index):
    photo, degrees = load_image(PORTRAITS[index]).resize((438, 438)), 25 if index % 2 else -25
    (upright,) = find_faces(photo)
    scene = Image.new("RGB", (2400, 1600), (120, 140, 160))
    scene.paste(photo.rotate(degrees, Image.Resampling.BICUBIC), (1500, 300))
    (found,) = find_faces(scene)
    middle, turn = 219 + 219j, cmath.rect(1, -math.radians(degrees))
    for eye in EYES:
        expected = 1500 + 300j + middle + (upright.point(eye) - middle) * turn
        assert abs(found.point(eye) - expected) * 64 / abs(upright.right) < 1.5


def test_several_faces_give_the_largest_or_the_chosen_one():
    large, small = load_image(PORTRAITS[0]).resize((438, 438)), load_image(PORTRAITS[1])
    scene = Image.new("RGB", (800, 500), "grey")
    scene.paste(small.resize((260, 260)), (20, 100))
    scene.paste(large, (340, 30))
    framed = frame(scene, "face", 64, 3)
    assert framed.notes == ("2 faces were found, and the largest is used.",)
    assert framed.region.point(0.5 + 0.5j).real > 340
    assert frame(scene, "face", 64, 3, face=2).region.point(0.5 + 0.5j).real < 280
    with pytest.raises(InputError, match="no face 3: the photo has 2"):
        frame(scene, "face", 64, 3, face=3)


def test_an_upside_down_face_is_turned_upright():
    photo = load_image(PORTRAITS[0])
    upright, turned = (frame(each, "face", 64, 3) for each in (photo, photo.rotate(180)))
    assert distance(upright.image, turned.image) < 4


def test_a_small_face_in_a_large_photo_is_found():
    scene = Image.new("RGB", (4000, 3000), (120, 140, 160))
    scene.paste(load_image(PORTRAITS[0]).resize((130, 130)), (2500, 1000))
    (found,) = find_faces(scene)
    assert abs(found.point(0.5 + 0.5j) - (2565 + 1065j)) < 12


def test_every_face_of_a_group_is_found():
    scene = Image.new("RGB", (1800, 900), "grey")
    for place in range(18):
        face = load_image(PORTRAITS[place % 12]).resize((240, 240))
        scene.paste(face, (300 * (place % 6), 300 * (place // 6)))
    assert len(find_faces(scene)) == 18


def test_a_face_that_the_photos_edge_cuts_gets_a_note():
    photo = load_image(PORTRAITS[0])
    assert not frame(photo, "face", 64, 3).notes
    (remark,) = frame(photo.crop((60, 110, 324, 384)), "face", 64, 3).notes
    assert "lies outside the photo" in remark


@pytest.mark.parametrize("size", [(300, 100), (1, 1), (3, 900)])
def test_without_a_face_the_centre_is_used(size):
    photo = Image.new("RGB", size, "blue")
    photo.paste("red", (0, 0, size[0] // 4, size[1]))
    framed = frame(photo, "face", 64, 3)
    assert "No face was found" in framed.notes[0]
    assert distance(framed.image, Image.new("RGB", (64, 64), "blue")) == 0


def test_an_image_of_the_models_size_is_left_alone_and_no_align_only_resizes():
    photo = load_image(PORTRAITS[0])
    small = photo.resize((64, 64), Image.Resampling.LANCZOS)
    assert distance(frame(small, "face", 64, 3).image, small) == 0
    assert distance(frame(photo, "face", 64, 3, align=False).image, small) == 0
    assert distance(frame(small, "face", 64, 3, align=True).image, small) > 1


def test_a_digit_is_centred_white_on_black_from_either_ink():
    paper = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(paper).ellipse((20, 20, 80, 110), outline="black", width=12)
    image = frame(paper, "digit", 16, 1).image
    assert distance(image, frame(ImageOps.invert(paper), "digit", 16, 1).image) < 1
    assert distance(image, image.rotate(180)) < 6
    assert pixels(image)[0].max() < 10 < 200 < pixels(image).max()
    with pytest.raises(InputError, match="blank"):
        frame(Image.new("RGB", (50, 50), "white"), "digit", 16, 1)


def test_an_edit_goes_back_where_it_was_cut_and_nowhere_else():
    photo, region = (
        load_image(PORTRAITS[0]).resize((438, 438)),
        Region.square(230 + 200j, cmath.rect(260, 0.4)),
    )
    before = cut_region(photo, region, 64)
    after = before.copy()
    after.paste("blue", (10, 30, 24, 40))
    edited = paste_edit(photo, region, before, after)
    assert distance(cut_region(edited, region, 64), after) < 0.2 * distance(before, after)
    rows, columns = np.nonzero((pixels(edited) != pixels(photo)).any(2))
    assert np.abs(columns + 1j * rows - region.point((17 + 35j) / 64)).max() < 55
