"""The network of MediaPipe's selfie segmentation: a MobileNetV3 with a small decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 256  # of the square picture that it takes


def _gate(channels: int, hidden: int) -> nn.Module:
    """Squeeze and excitation: a weight for each channel, from the means of all channels."""
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(channels, hidden, 1),
        nn.ReLU(),
        nn.Conv2d(hidden, channels, 1),
        nn.Sigmoid(),
    )


class _Bottleneck(nn.Module):
    """MobileNetV3's inverted residual block."""

    def __init__(
        self, widths: tuple[int, int, int], kernel: int, stride: int = 1, gate: int = 0
    ) -> None:
        super().__init__()
        inputs, hidden, outputs = widths
        activation = nn.Hardswish if kernel == 5 else nn.ReLU
        # TensorFlow pads a strided convolution more on the far sides.
        near = (kernel - stride) // 2
        far = kernel - stride - near
        self.expand = nn.Sequential(
            nn.Conv2d(inputs, hidden, 1),
            activation(),
            nn.ZeroPad2d((near, far, near, far)),
            nn.Conv2d(hidden, hidden, kernel, stride, groups=hidden),
            activation(),
        )
        self.gate = _gate(hidden, gate) if gate else None
        self.project = nn.Conv2d(hidden, outputs, 1)
        self.is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        h = self.expand(x)
        if self.gate is not None:
            h = h * self.gate(h)
        h = self.project(h)
        return x + h if self.is_residual else h


class _Up(nn.Module):
    """One step of the decoder, which doubles the size and takes in the encoder's features."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(inputs, outputs, 1)
        self.gate = _gate(outputs, outputs)
        self.mix = nn.Conv2d(outputs, outputs, 1)
        self.spatial = nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs)

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        x = F.interpolate(self.reduce(x), scale_factor=2, mode="bilinear")
        h = self.mix(x + skipped * self.gate(x + skipped)).relu()
        return h + self.spatial(h).relu()


class MatteNetwork(nn.Module):
    """Tells people from their background."""

    def __init__(self) -> None:
        super().__init__()
        self.to_half = nn.Sequential(
            nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 16, 3, stride=2), nn.Hardswish()
        )
        self.to_quarter = _Bottleneck((16, 16, 16), 3, stride=2, gate=8)
        self.to_eighth = nn.Sequential(
            _Bottleneck((16, 72, 24), 3, stride=2), _Bottleneck((24, 88, 24), 3)
        )
        self.to_sixteenth = nn.Sequential(
            _Bottleneck((24, 96, 32), 5, stride=2, gate=24),
            _Bottleneck((32, 128, 32), 5, gate=32),
            _Bottleneck((32, 128, 32), 5, gate=32),
            _Bottleneck((32, 96, 32), 5, gate=24),
            _Bottleneck((32, 96, 32), 5, gate=24),
        )
        self.local = nn.Conv2d(32, 128, 1)
        self.whole = nn.Conv2d(32, 128, 1)
        self.decoder = nn.ModuleList([_Up(128, 24), _Up(24, 16), _Up(16, 16)])
        self.head = nn.ConvTranspose2d(16, 1, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        """Return each pixel's probability of showing a person, for pixels in -1..1."""
        return self.log_odds(x).sigmoid()

    def log_odds(self, x: Tensor) -> Tensor:
        half = self.to_half((x / 2 + 0.5).contiguous(memory_format=torch.channels_last))
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        h = self.to_sixteenth(eighth)
        h = self.local(h).relu() * self.whole(h.mean((2, 3), keepdim=True)).sigmoid()
        for up, skipped in zip(self.decoder, (eighth, quarter, half), strict=True):
            h = up(h, skipped)
        return self.head(h)


def hair_log_odds(network: MatteNetwork, x: Tensor) -> Tensor:
    """The hair network is trained at half the size. Its single pixels would show a checkerboard."""
    return F.avg_pool2d(network.log_odds(x), 2)
