"""The network of MediaPipe's face mesh (Kartynnik et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 192  # of the square picture that it takes
POINTS = 468


class _Block(nn.Module):
    """A depthwise separable convolution around which the input skips."""

    def __init__(self, inputs: int, outputs: int, halve: bool = False) -> None:
        super().__init__()
        self.halve = halve
        stride, padding = (2, 0) if halve else (1, 1)
        self.spatial = nn.Conv2d(inputs, inputs, 3, stride, padding, groups=inputs)
        self.mix = nn.Conv2d(inputs, outputs, 1)
        self.activation = nn.PReLU(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.halve:
            return self.activation(x + self.mix(self.spatial(x)))
        # TensorFlow pads a strided convolution on the far sides only.
        h = self.mix(self.spatial(F.pad(x, (0, 1, 0, 1))))
        new_channels = h.shape[1] - x.shape[1]
        return self.activation(h + F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, new_channels)))


def _stage(inputs: int, outputs: int) -> list[nn.Module]:
    return [_Block(inputs, outputs, halve=True), _Block(outputs, outputs), _Block(outputs, outputs)]


def _head(outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(128, 32, 1), nn.PReLU(32), _Block(32, 32), nn.Conv2d(32, outputs, 3)]


class MeshNetwork(nn.Module):
    """Finds 468 points on a level face that fills two thirds of the picture."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(3, 16, 3, stride=2),
            nn.PReLU(16),
            _Block(16, 16),
            _Block(16, 16),
            *_stage(16, 32),
            *_stage(32, 64),
            *_stage(64, 128),
            *_stage(128, 128),
        )
        self.points = nn.Sequential(*_stage(128, 128), *_head(3 * POINTS))
        self.presence = nn.Sequential(_Block(128, 128, halve=True), *_head(1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points and the probability that there is a face, for pixels in -1..1.

        A point is (x, y, depth). Both x and y run from -1 to 1 across the picture.
        """
        h = self.body((x / 2 + 0.5).contiguous(memory_format=torch.channels_last))
        points = self.points(h).reshape(len(x), POINTS, 3) / (SIZE / 2)
        return points - x.new_tensor([1, 1, 0]), self.presence(h).flatten().sigmoid()
