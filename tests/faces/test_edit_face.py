"""Tests that the face renderer draws each feature where it belongs, on photos of any size."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from known import PORTRAITS, WITH_GLASSES, distance, grey, pixels
from PIL import Image

import xaidiff
from xaidiff.faces import landmarks, photo
from xaidiff.faces.features import FEATURES, Edit
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.face_detector import find_faces

PLAIN = Image.open(PORTRAITS[0])
SIDE = PLAIN.width
# Where each feature may act, as (left, top, right, bottom) in shares of the aligned portrait.
PLACES = {
    "lipstick": (0.35, 0.68, 0.65, 0.88),
    "moustache": (0.25, 0.58, 0.75, 0.95),
    "thick_brows": (0.22, 0.3, 0.78, 0.52),
    "eyeglasses": (0.12, 0.36, 0.88, 0.66),
    "beard": (0.15, 0.5, 0.85, 1),
    "bangs": (0.1, 0, 0.9, 0.52),
}


@functools.cache
def renderer_and_face(path):
    (face,) = find_faces(picture := Image.open(path))
    return FaceRenderer.from_photo(picture, face), face


def drawn(changes, path=PORTRAITS[0], style=0):
    renderer, face = renderer_and_face(path)
    with torch.no_grad():
        return photo.draw_on_photo(
            Image.open(path), face, renderer, Edit.from_amounts(changes, style)
        )


def change_of(changes):
    return abs(pixels(drawn(changes)) - pixels(PLAIN)).max(2)


def test_no_change_gives_the_photo():
    assert distance(xaidiff.edit_face(PLAIN, {}), PLAIN) == 0


@pytest.mark.parametrize("name", xaidiff.FACE_FEATURES)
def test_every_feature_shows(name):
    assert change_of({name: min(1, FEATURES[name].highest)}).max() > 8


@pytest.mark.parametrize("name", PLACES)
def test_a_feature_stays_on_its_part(name):
    change = change_of({name: 1})
    left, top, right, bottom = (round(SIDE * share) for share in PLACES[name])
    assert change[top:bottom, left:right].sum() > 0.97 * change.sum()


@pytest.mark.parametrize("dye", ["blond_hair", "grey_hair", "dark_hair"])
def test_a_dye_leaves_the_background_the_forehead_and_the_cheeks(dye):
    change = change_of({dye: 1})
    assert change[:40, :40].max() <= 1 and change[215:250, 140:245].max() <= 2
    assert change[115:135, 175:210].mean() < 2 < 5 < change[150:300, 40:75].mean()


def test_the_background_feature_leaves_the_face():
    change = change_of({"background": 1})
    assert change[130:300, 140:245].max() <= 2 and change[:40, :40].min() > 20


def test_the_mesh_sees_a_smile_widen_the_mouth_and_part_the_lips():
    def mouth(amount):
        renderer = FaceRenderer.from_photo(
            drawn({"smile": amount}), renderer_and_face(PORTRAITS[0])[1]
        )
        x, y, _ = renderer.face.points.unbind(1)
        width = x[landmarks.RIGHT_MOUTH_CORNER] - x[landmarks.LEFT_MOUTH_CORNER]
        return width, y[landmarks.LOWER_LIP_MIDDLE] - y[landmarks.UPPER_LIP_MIDDLE]

    (narrow, _), (own, shut), (wide, opened) = map(mouth, (-1, 0, 1.2))
    assert narrow < own < wide and opened > shut + 0.03


def test_thin_eyeglasses_are_as_opaque_as_bold_ones():
    thin, bold = (change_of({"eyeglasses": amount}) for amount in (0.4, 1.6))
    assert thin.max() > 0.85 * bold.max() and (bold > 60).sum() > 2 * (thin > 60).sum()


def test_eyeglasses_come_off(faces):
    assert faces.predict(drawn({"eyeglasses": -1}, WITH_GLASSES))["eyeglasses"] < 0.1


def test_a_seed_chooses_the_style():
    first, again, other = (xaidiff.edit_face(PLAIN, {"eyeglasses": 1}, seed=s) for s in (0, 0, 1))
    assert distance(first, again) == 0 < 0.5 < distance(first, other)


MANY = {"smile": 1.1, "eyeglasses": 1, "blond_hair": 1, "wrinkles": 1, "lipstick": 1, "warmth": 1}


def test_a_black_and_white_photo_stays_so():
    edited = pixels(xaidiff.edit_face(PLAIN.convert("L"), MANY))
    assert np.ptp(edited, axis=2).max() <= 1 and distance(edited[..., 0], PLAIN.convert("L")) > 5


def test_a_larger_and_turned_photo_gets_the_same_edit():
    larger = PLAIN.resize((3 * SIDE,) * 2, Image.LANCZOS).rotate(12, Image.BICUBIC)
    edited = xaidiff.edit_face(larger, MANY)
    assert edited.size == larger.size
    middle = (80, 80, SIDE - 80, SIDE - 40)
    back = edited.rotate(-12, Image.BICUBIC).resize(PLAIN.size, Image.LANCZOS).crop(middle)
    expected = drawn(MANY).crop(middle)
    assert distance(back, expected) < 0.35 * distance(PLAIN.crop(middle), expected)


def test_strips_leave_no_seam(monkeypatch):
    whole = drawn(MANY)
    narrow_strips = dataclasses.replace(photo.FACE_PHOTO, strip_pixels=50 * SIDE)
    monkeypatch.setattr(photo, "FACE_PHOTO", narrow_strips)
    assert abs(pixels(drawn(MANY)) - pixels(whole)).max() <= 1


def test_only_the_chosen_face_changes():
    pair = Image.new("RGB", (3 * SIDE, SIDE), "grey")
    pair.paste(PLAIN)
    pair.paste(PLAIN.resize((300, 300)), (3 * SIDE - 300, 0))
    change = abs(pixels(xaidiff.edit_face(pair, {"blond_hair": 1}, face=2)) - pixels(pair))
    assert change[:, :SIDE].max() == 0 < 50 < change[:, -300:].max()


@pytest.mark.parametrize(
    ("image", "changes", "cause"),
    [
        (PLAIN, {"grin": 1}, "Unknown feature 'grin'"),
        (PLAIN, {"smile": 9}, "smile takes an amount from"),
        (PLAIN, {"smile": float("nan")}, "smile takes an amount from"),
        (PLAIN, {"smile": "yes"}, "smile takes an amount from"),
        (PLAIN, ["smile"], "map features to amounts"),
        (grey(size=200), {"smile": 1}, "No face was found"),
    ],
)
def test_bad_input_is_named(image, changes, cause):
    with pytest.raises(xaidiff.InputError, match=cause):
        xaidiff.edit_face(image, changes)
