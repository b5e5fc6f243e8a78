"""The penalty on an edit whose colour adjustment and paint do each other's jobs."""

import pytest
import torch

from xaidiff.models.networks.editor import EditLayers
from xaidiff.training.editor_losses import layer_misuse_loss


def cost(gain=0.0, offset=0.0, colour=0.5, alpha=0.5):
    return float(layer_misuse_loss(EditLayers(*map(torch.tensor, (gain, offset, colour, alpha)))))


@pytest.mark.parametrize("edit", [{"gain": -0.7}, {"gain": 0.7, "offset": 0.5}, {"alpha": 1.0}])
def test_darkening_lightening_and_painting_are_each_layers_job(edit):
    assert cost(**edit) == 0


@pytest.mark.parametrize("edit", [{"gain": -1.0, "offset": 1.0}, {"colour": -3.0}, {"alpha": 0.0}])
def test_erasing_by_adjustment_an_impossible_colour_and_zero_alpha_each_cost(edit):
    assert 0 < cost(**edit) < torch.inf
