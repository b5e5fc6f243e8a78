"""MediaPipe's selfie segmentation network, rebuilt in PyTorch: a MobileNetV3 with a small decoder.

It predicts a *matte*, which is a soft mask from 0 to 1. The face renderer, which draws edits such
as a smile on a photo, runs it with two sets of weights. MediaPipe's own weights find the person, at
256x256 pixels, so that an edit can spare or change the background. A copy that we fine-tuned finds
the hair, so that the hair can be dyed.

`scripts/convert_mediapipe.py` copies the weights from TensorFlow Lite by their order. So the layers
must keep their order. The attributes must also keep their names, which are the keys in the stored
files.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _squeeze_excite(channels: int, hidden: int) -> nn.Module:
    """Return a squeeze-and-excitation gate: a weight for each channel, from all channels' means."""
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(channels, hidden, 1),
        nn.ReLU(),
        nn.Conv2d(hidden, channels, 1),
        nn.Sigmoid(),
    )


class _Bottleneck(nn.Module):
    """MobileNetV3's inverted residual block.

    Args:
        widths: The numbers of input, expanded and output channels.
        kernel: The side of the depthwise kernel.
        stride: Its stride. Only a block with the stride 1 has a residual connection.
        gate: The hidden width of the squeeze-and-excitation gate, or 0 for no gate.
    """

    def __init__(
        self, widths: tuple[int, int, int], kernel: int, stride: int = 1, gate: int = 0
    ) -> None:
        super().__init__()
        inputs, hidden, outputs = widths
        activation = nn.Hardswish if kernel == 5 else nn.ReLU
        # TensorFlow pads a strided convolution more on the right and at the bottom.
        before = (kernel - stride) // 2
        after = kernel - stride - before
        self.expand = nn.Sequential(
            nn.Conv2d(inputs, hidden, 1),
            activation(),
            nn.ZeroPad2d((before, after, before, after)),
            nn.Conv2d(hidden, hidden, kernel, stride, groups=hidden),
            activation(),
        )
        self.gate = _squeeze_excite(hidden, gate) if gate else None
        self.project = nn.Conv2d(hidden, outputs, 1)
        self.is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        h = self.expand(x)
        if self.gate is not None:
            h = h * self.gate(h)
        h = self.project(h)
        return x + h if self.is_residual else h


class _DecoderBlock(nn.Module):
    """One step of the decoder, which doubles the resolution and adds a gated skip connection."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(inputs, outputs, 1)
        self.gate = _squeeze_excite(outputs, outputs)
        self.mix = nn.Conv2d(outputs, outputs, 1)
        self.spatial = nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.interpolate(self.reduce(x), scale_factor=2, mode="bilinear")
        h = self.mix(x + skip * self.gate(x + skip)).relu()
        return h + self.spatial(h).relu()


class MatteNetwork(nn.Module):
    """The network. It takes RGB images (batch, 3, height, width) with values in -1..1."""

    def __init__(self) -> None:
        super().__init__()
        # Each stage of the encoder is named after the resolution that it gives.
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
        # At the coarsest level, each pixel's features (`local`) are gated by their mean over the
        # image (`whole`).
        self.local = nn.Conv2d(32, 128, 1)
        self.whole = nn.Conv2d(32, 128, 1)
        self.decoder = nn.ModuleList(
            [_DecoderBlock(128, 24), _DecoderBlock(24, 16), _DecoderBlock(16, 16)]
        )
        self.head = nn.ConvTranspose2d(16, 1, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        """Return the matte (batch, 1, height, width): each pixel's probability of foreground."""
        return self.log_odds(x).sigmoid()

    def log_odds(self, x: Tensor) -> Tensor:
        """Return the matte before the sigmoid."""
        half = self.to_half((x / 2 + 0.5).contiguous(memory_format=torch.channels_last))
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        h = self.to_sixteenth(eighth)
        h = self.local(h).relu() * self.whole(h.mean((2, 3), keepdim=True)).sigmoid()
        for block, skip in zip(self.decoder, (eighth, quarter, half), strict=True):
            h = block(h, skip)
        return self.head(h)


def hair_log_odds(network: MatteNetwork, x: Tensor) -> Tensor:
    """Return the log-odds of hair at half the resolution of `x`, from the fine-tuned network.

    The output is averaged over 2x2 blocks, as it was during the fine-tuning. Without the averaging,
    it would show a checkerboard.
    """
    return F.avg_pool2d(network.log_odds(x), 2)
