"""Tests of naming the part of the face on which a region lies."""

import pytest
import torch
from known import PORTRAITS

from xaidiff.faces.parts import name_face_part
from xaidiff.images.pixels import luma, to_tensor

SIDE = 64
EYES = (29, 35, 18, 46)  # top, bottom, left and right, on an aligned face
MOUTH = (46, 56, 23, 41)


@pytest.fixture(scope="module")
def images(faces):
    return torch.stack([to_tensor(faces.frame(path).image) for path in PORTRAITS[:4]])


def masks_of(*boxes):
    masks = torch.zeros(len(boxes), 1, SIDE, SIDE)
    for mask, (top, bottom, left, right) in zip(masks, boxes, strict=True):
        mask[:, top:bottom, left:right] = 1
    return masks


@pytest.mark.parametrize(
    ("box", "name"),
    [
        (EYES, "the eyes"),
        ((23, 35, 17, 47), "the eyes and eyebrows"),
        ((29, 39, 19, 45), "the eyes and nose"),  # it holds only half of the nose
        (MOUTH, "the mouth"),
        ((16, 62, 14, 50), "the whole face"),
        ((0, 14, 0, 14), None),  # a corner
        ((2, 10, 10, 54), None),  # a line of text over the hair
        ((56, 63, 6, 58), None),  # and one over the chin
        ((37, 46, 16, 25), None),  # a logo on one cheek
        ((0, 0, 0, 0), None),
    ],
)
def test_a_region_gets_a_name_only_if_it_is_a_part(images, box, name):
    assert name_face_part(images, masks_of(*[box] * 4)) == name


def test_a_logo_that_wanders_over_the_face_gets_no_name(images):
    masks = masks_of(MOUTH, (26, 38, 17, 31), (34, 46, 26, 38), (14, 26, 26, 40))
    assert name_face_part(images, masks) is None


def test_the_name_follows_the_face_and_not_the_place(images):
    def in_wide_picture(batch):
        return torch.cat([luma(batch), torch.zeros(4, 1, SIDE, SIDE // 2)], 3)

    masks = masks_of(*[EYES] * 4)
    assert name_face_part(in_wide_picture(images), in_wide_picture(masks)) == "the eyes"
    assert name_face_part(torch.rand_like(images), masks) is None
