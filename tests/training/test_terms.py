import pytest
import torch

from xaidiff._models.editor import Layers
from xaidiff._training.terms import grid, misuse


def cost(gain=0.0, offset=0.0, paint=0.5, opacity=0.5):
    return float(misuse(Layers(*map(torch.tensor, (gain, offset, paint, opacity)))))


@pytest.mark.parametrize("edit", [{"gain": -0.7}, {"gain": 0.7, "offset": 0.5}, {"opacity": 1.0}])
def test_darkening_lightening_and_painting_are_each_layers_job(edit):
    assert cost(**edit) == 0


@pytest.mark.parametrize("edit", [{"gain": -1.0, "offset": 1.0}, {"paint": -3.0}, {"opacity": 0.0}])
def test_erasing_by_tint_wild_paint_and_a_dead_opacity_cost(edit):
    assert 0 < cost(**edit) < torch.inf


@pytest.mark.parametrize("cell", [[[1, 1], [0, 0]], [[1, 0], [1, 0]], [[1, 0], [0, 1]]])
def test_a_grid_costs_where_it_is_new_and_a_tint_does_not(cell):
    x = torch.rand(2, 3, 21, 35, generator=torch.Generator().manual_seed(0)) / 10
    gridded = x + 0.2 * torch.tensor(cell).repeat(11, 18)[:21, :35]
    assert grid(x, gridded) > 1
    assert grid(gridded, gridded + 0.3) < 1e-3
    assert grid(gridded, x) < grid(x, gridded) / 100
