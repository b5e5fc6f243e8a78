"""The fine prior: a small convolutional denoiser for low noise, at any size.

An attack lives in the last few grey levels, where a U-Net that learned shapes knows little.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.utils.device import fast_precision

FINE = "fine.safetensors"
LOWEST_SIGMA, HIGHEST_SIGMA = 0.003, 0.18  # the noise that it learns, on the -1..1 scale

# Brightness and two opponent colours. It is a rotation, so white noise stays white.
_OPPONENT = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
_TEXTURE = 0.03  # the usual size of a photo's finest detail


class FinePrior(nn.Module):
    def __init__(self, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.channels = channels
        self.stem = nn.Conv2d(3 * channels, width, 4, stride=2, padding=1)
        self.gains = nn.Linear(2, blocks * width)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
        self.head = nn.Conv2d(width, 8 * channels, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The expected noise, over `sigma`: a share of each pixel's own detail, and a rest."""
        (height, width), s = noisy.shape[2:], sigma.view(-1, 1, 1, 1)
        rotation = _OPPONENT.to(noisy) if self.channels == 3 else noisy.new_ones(1, 1)
        x = torch.einsum("oc,nchw->nohw", rotation, noisy)
        x = F.pad(x, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
        rows = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]  # quicker than pooling
        smooth = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
        detail = x[..., 1:-1, 1:-1] - smooth
        # Edges are hundreds of times the noise, so they are compressed.
        against_noise = 6 * F.softsign(detail / (4 * s))
        against_texture = 3 * F.softsign(detail / (2 * (s + _TEXTURE)))
        level = (sigma / _TEXTURE).log() / 2
        gains = 1 + self.gains(torch.stack([level, level**2], dim=1))[..., None, None]
        with fast_precision(noisy.device):
            h = torch.cat([against_noise, against_texture, smooth], dim=1)
            h = self.stem(h.contiguous(memory_format=torch.channels_last))
            for block, gain in zip(self.blocks, gains.chunk(len(self.blocks), dim=1), strict=True):
                h = h + block(F.silu(h * gain.to(h.dtype)))
            h = self.head(F.silu(h))
        share, rest = F.pixel_shuffle(h.float(), 2).chunk(2, dim=1)
        noise = (share * against_noise + rest)[..., :height, :width]
        return torch.einsum("oc,nohw->nchw", rotation, noise)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return noisy - sigma.view(-1, 1, 1, 1) * self(noisy, sigma)
