"""BlazeFace (Bazarevsky et al., 2019), for MediaPipe's short-range weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 128
_WIDTHS = (24, 24, 28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 96, 96, 96, 96)
_HALVING = (2, 5, 11)  # the blocks with stride 2
_GRIDS = ((16, 2), (8, 6))  # cells a side, and anchors a cell
_POINTS = 8


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, halve: bool) -> None:
        super().__init__()
        self.halve = halve
        self.spatial = nn.Conv2d(inputs, inputs, 3, 1 + halve, 1 - halve, groups=inputs)
        self.mix = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        # TensorFlow pads a strided convolution on the far sides only.
        h = self.mix(self.spatial(F.pad(x, (0, 1, 0, 1)) if self.halve else x))
        h[:, : x.shape[1]] += F.max_pool2d(x, 2) if self.halve else x
        return h.relu_()


class BlazeFace(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _WIDTHS[0], 5, stride=2)
        self.blocks = nn.Sequential(
            *(_Block(_WIDTHS[i], _WIDTHS[i + 1], i in _HALVING) for i in range(len(_WIDTHS) - 1))
        )
        self.scores = nn.ModuleList([nn.Conv2d(88, 2, 1), nn.Conv2d(96, 6, 1)])
        self.points = nn.ModuleList([nn.Conv2d(88, 4 * _POINTS, 1), nn.Conv2d(96, 12 * _POINTS, 1)])

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each anchor's probability of a face, and 8 points as x + iy in shares of the image.

        The points are the box's centre and its size, the two eyes, the nose, the mouth and the
        two ears.
        """
        x = F.pad(x, (1, 2, 1, 2)).contiguous(memory_format=torch.channels_last)
        fine = self.blocks[: _HALVING[-1]](self.stem(x).relu_())
        features = (fine, self.blocks[_HALVING[-1] :](fine))
        scores, points = [], []
        for level, (cells, anchors) in enumerate(_GRIDS):
            scores.append(self.scores[level](features[level]).permute(0, 2, 3, 1).flatten(1))
            raw = self.points[level](features[level]).permute(0, 2, 3, 1) / SIZE
            steps = (torch.arange(cells) + 0.5) / cells
            centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
            shifts = centres.view(-1, 1, 1, 2) * (torch.arange(_POINTS) != 1)[:, None]
            points.append((raw.reshape(len(x), -1, anchors, _POINTS, 2) + shifts).flatten(1, 2))
        return torch.cat(scores, 1).sigmoid(), torch.view_as_complex(torch.cat(points, 1))
