"""The editor network's notch filter, which removes a pixel grid from large images only."""

import pytest
import torch
import torch.nn.functional as F

from xaidiff.models.networks.editor import STYLE_SIZE, Editor, EditRequest


@pytest.mark.parametrize(("size", "kept"), [((64, 64), 1), ((128, 128), 0), ((100, 150), 0)])
def test_only_a_small_editor_can_draw_a_grid(size, kept):
    editor, x, one = Editor(size, 1, 1), torch.zeros(1, 1, *size), torch.ones(1, 1)
    editor.apart.bias.data[:4] = torch.tensor([3.0, 1, 1, -1])  # a mean of 1, and a grid
    offset = (
        editor(x, EditRequest(one, one, torch.zeros(1, STYLE_SIZE), x))
        .offset[..., 8:-8, 8:-8]
        .detach()
    )
    assert float(F.avg_pool2d(offset, 2).mean()) == pytest.approx(0.2, abs=1e-3)
    assert float(offset.max() - offset.min()) == pytest.approx(0.8 * kept, abs=1e-3)
