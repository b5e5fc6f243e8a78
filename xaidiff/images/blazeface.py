"""The BlazeFace face detector (Bazarevsky et al., 2019), for MediaPipe's short-range weights.

"Short-range" is MediaPipe's variant for faces that are close to the camera. This module is only the
network. `face_detector.py` loads its weights, runs it over a photo, and merges its outputs into
faces.

BlazeFace is a single-shot detector. It has 896 *anchors*: fixed places in the input, on a 16x16
and an 8x8 grid. Each anchor predicts whether a face is near it, and where that face's box and
keypoints lie. The modules' attribute names are the keys of the stored weights.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The input's side, in pixels.
SIZE = 128
# The channels after the stem, and then after each block.
_WIDTHS = (24, 24, 28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 96, 96, 96, 96)
# The indices of the blocks with stride 2.
_HALVING_BLOCKS = (2, 5, 11)
# For each grid of anchors: the number of cells along a side, and the number of anchors per cell.
_GRIDS = ((16, 2), (8, 6))
# An anchor predicts 8 pairs (x, y): see `BlazeFace.forward`.
_POINTS = 8
# The indices of the two pairs that describe the face's box.
BOX_CENTRE = 0
BOX_SIZE = 1


class _Block(nn.Module):
    """A residual depthwise-separable convolution, which may halve the resolution."""

    def __init__(self, inputs: int, outputs: int, halve: bool) -> None:
        super().__init__()
        self.halve = halve
        self.spatial = nn.Conv2d(
            inputs,
            inputs,
            kernel_size=3,
            stride=2 if halve else 1,
            padding=0 if halve else 1,
            groups=inputs,
        )
        self.mix = nn.Conv2d(inputs, outputs, kernel_size=1)

    def forward(self, x: Tensor) -> Tensor:
        # The weights come from TensorFlow, which pads a strided convolution right and below only.
        padded = F.pad(x, (0, 1, 0, 1)) if self.halve else x
        output = self.mix(self.spatial(padded))
        skip = F.max_pool2d(x, 2) if self.halve else x
        # The output may have more channels than the input. The extra ones get no skip connection.
        output[:, : x.shape[1]] += skip
        return output.relu_()


class BlazeFace(nn.Module):
    """The detector: a backbone, and for each grid of anchors a head for scores and for points."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _WIDTHS[0], kernel_size=5, stride=2)
        blocks = [
            _Block(_WIDTHS[index], _WIDTHS[index + 1], halve=index in _HALVING_BLOCKS)
            for index in range(len(_WIDTHS) - 1)
        ]
        self.blocks = nn.Sequential(*blocks)
        # The 16x16 grid has 88 channels and 2 anchors per cell. The 8x8 grid has 96 channels and 6
        # anchors per cell.
        self.scores = nn.ModuleList([nn.Conv2d(88, 2, 1), nn.Conv2d(96, 6, 1)])
        self.points = nn.ModuleList(
            [nn.Conv2d(88, 2 * _POINTS * 2, 1), nn.Conv2d(96, 6 * _POINTS * 2, 1)]
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return every anchor's prediction.

        Args:
            x: RGB images of shape (images, 3, 128, 128), on a scale from -1 to 1.

        Returns:
            The probability of a face, of shape (images, anchors), and the points, of shape
            (images, anchors, 8). A point is a complex number x + iy, in fractions of the image's
            side from its top left corner. The points are the box's centre, the box's size, the
            two eyes, the nose, the mouth and the two ears.
        """
        x = F.pad(x, (1, 2, 1, 2)).contiguous(memory_format=torch.channels_last)
        last_halving = _HALVING_BLOCKS[-1]
        fine_features = self.blocks[:last_halving](self.stem(x).relu_())
        coarse_features = self.blocks[last_halving:](fine_features)

        logits = []
        points = []
        for grid, features in enumerate((fine_features, coarse_features)):
            cells, anchors = _GRIDS[grid]
            logits.append(self.scores[grid](features).permute(0, 2, 3, 1).flatten(1))
            offsets = self.points[grid](features).permute(0, 2, 3, 1) / SIZE
            offsets = offsets.reshape(len(x), -1, anchors, _POINTS, 2)
            points.append((offsets + _origins(cells)).flatten(1, 2))
        return torch.cat(logits, 1).sigmoid(), torch.view_as_complex(torch.cat(points, 1))


def _origins(cells: int) -> Tensor:
    """Return what each predicted point is relative to, of shape (cells², 1, 8, 2).

    A point is relative to the centre of its anchor's cell. The box's size is not a position, so its
    origin is 0.
    """
    steps = (torch.arange(cells) + 0.5) / cells
    centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    is_position = torch.arange(_POINTS) != BOX_SIZE
    return centres.view(-1, 1, 1, 2) * is_position[:, None]
