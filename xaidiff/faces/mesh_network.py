"""MediaPipe's face mesh network (Kartynnik et al., 2019), rebuilt in PyTorch.

It takes an upright crop of a face, and regresses 468 three-dimensional landmarks and the
probability that a face is there. The face renderer, which draws edits such as a smile on a photo,
places everything by these landmarks. `xaidiff.faces.mesh` makes the crop and runs the network.

The weights are MediaPipe's own, and `scripts/convert_mediapipe.py` copies them from TensorFlow Lite
by their order. So the layers must keep their order. The attributes must also keep their names,
which are the keys in the stored file.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

INPUT_SIDE = 192  # pixels
LANDMARK_COUNT = 468


class _Block(nn.Module):
    """A depthwise separable convolution with a residual connection.

    With `halve`, it halves the height and the width. The residual is then max-pooled, and padded
    with zeros to the new number of channels. Otherwise `inputs` must equal `outputs`.
    """

    def __init__(self, inputs: int, outputs: int, halve: bool = False) -> None:
        super().__init__()
        self.halve = halve
        stride = 2 if halve else 1
        padding = 0 if halve else 1
        self.spatial = nn.Conv2d(inputs, inputs, 3, stride, padding, groups=inputs)
        self.mix = nn.Conv2d(inputs, outputs, 1)
        self.activation = nn.PReLU(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.halve:
            return self.activation(x + self.mix(self.spatial(x)))
        # TensorFlow pads a strided convolution on the right and at the bottom only.
        h = self.mix(self.spatial(F.pad(x, (0, 1, 0, 1))))
        new_channels = h.shape[1] - x.shape[1]
        residual = F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, new_channels))
        return self.activation(h + residual)


def _stage(inputs: int, outputs: int) -> list[nn.Module]:
    """Return three blocks, of which the first halves the resolution."""
    return [_Block(inputs, outputs, halve=True), _Block(outputs, outputs), _Block(outputs, outputs)]


def _head(outputs: int) -> list[nn.Module]:
    """Return the layers that reduce a 3x3 feature map to `outputs` numbers."""
    return [nn.Conv2d(128, 32, 1), nn.PReLU(32), _Block(32, 32), nn.Conv2d(32, outputs, 3)]


class MeshNetwork(nn.Module):
    """The network. It expects an upright face that fills two thirds of the image."""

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
        self.points = nn.Sequential(*_stage(128, 128), *_head(3 * LANDMARK_COUNT))
        self.presence = nn.Sequential(_Block(128, 128, halve=True), *_head(1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Find the landmarks in a batch of RGB images (batch, 3, 192, 192), with values in -1..1.

        Returns:
            The landmarks (batch, 468, 3), and the probability that there is a face (batch,). A
            landmark is (x, y, depth). Both x and y run from -1 to 1 across the image, and depth
            has the same scale.
        """
        h = self.body((x / 2 + 0.5).contiguous(memory_format=torch.channels_last))
        in_pixels = self.points(h).reshape(len(x), LANDMARK_COUNT, 3)
        points = in_pixels / (INPUT_SIDE / 2) - x.new_tensor([1, 1, 0])
        presence = self.presence(h).flatten().sigmoid()
        return points, presence
