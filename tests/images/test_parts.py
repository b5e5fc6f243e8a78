"""Tests of splitting a mask into its connected components."""

import pytest
import torch

from xaidiff.images.parts import connected_components


@pytest.mark.parametrize(
    ("picture", "areas"),
    [
        ("#.#... ...... ......", [2]),
        ("#..#.. ...... ......", [1, 1]),
        ("#..... ...... ..#..#", [1, 2]),
        ("...... ...... ......", []),
    ],
)
def test_a_gap_of_one_pixel_is_bridged_but_not_filled(picture, areas):
    inside = torch.tensor([[cell == "#" for cell in row] for row in picture.split()])[None, None]
    parts = connected_components(inside)
    assert sorted(parts.sum((1, 2, 3)).tolist()) == areas
    assert torch.equal(parts.sum(0, keepdim=True), inside.float())
