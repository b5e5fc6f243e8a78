"""The COUT metric, on a classifier that reads a known stripe of pixels."""

import pytest
import torch

from xaidiff.evaluation.cout import cout


def test_cout_rewards_a_change_whose_largest_pixels_matter(toy):
    dark = torch.full((3, 16, 16), -0.9)
    focused, distracted = dark.clone(), torch.ones_like(dark)
    focused[:, 2:5] = distracted[:, 2:5] = 0.9
    # The label flips once half of the cue's 48 pixels are in: after 24 of all 256, or after 232.
    scores = [cout(toy, {"top": True}, dark, after) for after in (focused, distracted)]
    assert scores == pytest.approx([1 - 2 * 24 / 256, 1 - 2 * 232 / 256], abs=0.02)
