"""Tests of the soft edge that a mask gets, so that an edit fades out inside it."""

import pytest
import torch

from xaidiff.images.feathering import feather_mask

Y, X = torch.meshgrid(torch.arange(128), torch.arange(128), indexing="ij")
BLOB = (X - 60) ** 2 + (Y - 70) ** 2 < 30**2
STROKE = (X >= 54) & (X < 74)  # as wide as the page's brush


def shares(free):
    return feather_mask(free.float()[None, None])[0, 0]


def steepest(values):
    return max(values.diff(dim=axis).abs().max() for axis in (0, 1))


@pytest.mark.parametrize(
    "free",
    [X < 64, BLOB, ~BLOB, ~STROKE, X != 64, (X != 64) | (Y != 64)],
    ids=["half", "blob", "locked blob", "locked stroke", "locked line", "locked pixel"],
)
def test_a_wide_region_fades_slowly_from_nothing_to_the_whole_edit(free):
    found = shares(free)
    assert found[~free].max() == 0 and found.max() == 1 and steepest(found) < 0.15


def test_the_middle_of_one_stroke_takes_the_whole_edit():
    found = shares(STROKE)
    assert found[:, 60:68].min() == 1 and found[~STROKE].max() == 0 and steepest(found) < 0.3


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (24, 40)])
def test_the_pictures_border_is_no_edge(size):
    assert shares(torch.ones(size)).min() == 1
