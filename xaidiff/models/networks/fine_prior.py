"""The fine prior: a small convolutional denoiser for low noise levels, at any image size.

xaidiff measures how realistic an image is by how well a diffusion model, the *prior*, denoises it.
But an adversarial attack moves each 8-bit pixel value by only a few steps, and the prior, which has
learned shapes, knows little about such faint changes. So this network takes over at low noise. When
xaidiff has edited an image to change its label, this network also gives it one last denoising step.
The commands `xaidiff fit` and `xaidiff train fine` train it.

It works in four steps:

1. Rotate the colours into brightness and two colour differences.
2. Split the image into its 3x3 mean and the *detail*, which is the rest.
3. Run a few residual convolutions on both, at half the resolution. The noise level sets a gain for
   each channel of each convolution.
4. Predict the noise as a share of each pixel's own detail, plus a correction.

Images are (images, channels, height, width), and both they and the noise's standard deviation sigma
are on the -1..1 scale. The constructor's arguments and the layers' names are stored in checkpoints,
and the trained weights depend on the constant factors in `forward`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.models.networks.unet import zero_init
from xaidiff.utils.device import fast_precision

FINE_PRIOR_FILE = "fine.safetensors"
# The range of noise levels that the network is trained on.
LOWEST_SIGMA = 0.003
HIGHEST_SIGMA = 0.18

# From RGB to brightness and two opponent colours. It is orthonormal, so white noise stays white.
_TO_OPPONENT_COLOURS = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
_TEXTURE_SCALE = 0.03  # the usual amplitude of a photo's finest detail, on the -1..1 scale


def _mean_3x3(padded: Tensor) -> Tensor:
    """Return the mean around each pixel but the outermost. These sums are quicker than pooling."""
    row_sums = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (row_sums[..., :-2] + row_sums[..., 1:-1] + row_sums[..., 2:]) / 9


class FinePrior(nn.Module):
    """A network that predicts the noise in a slightly noisy image.

    Args:
        channels: The images' channels, 1 or 3.
        width: The channels of the hidden layers.
        blocks: The number of residual convolutions.
    """

    def __init__(self, channels: int, width: int, blocks: int) -> None:
        super().__init__()
        self.channels = channels
        self.stem = nn.Conv2d(3 * channels, width, 4, stride=2, padding=1)
        self.gains = nn.Linear(2, blocks * width)  # from the noise level, for each block's channels
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
        # A share and a correction for each channel, in each of the 2x2 pixels that one position at
        # half the resolution covers.
        self.head = zero_init(nn.Conv2d(width, 8 * channels, 3, padding=1))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Return the expected noise divided by `sigma`, which has one value for each image."""
        height, width = noisy.shape[2:]
        image_sigma = sigma.view(-1, 1, 1, 1)
        rotation = _TO_OPPONENT_COLOURS.to(noisy) if self.channels == 3 else noisy.new_ones(1, 1)
        rotated = torch.einsum("oc,nchw->nohw", rotation, noisy)
        # The 3x3 mean needs one pixel of padding all round. One more pixel makes an odd side even.
        padded = F.pad(rotated, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
        smooth = _mean_3x3(padded)
        detail = padded[..., 1:-1, 1:-1] - smooth

        # The network sees the detail in units of the noise, and in units of usual texture. Edges
        # are hundreds of times the noise, so a softsign compresses both.
        detail_over_noise = 6 * F.softsign(detail / (4 * image_sigma))
        detail_over_texture = 3 * F.softsign(detail / (2 * (image_sigma + _TEXTURE_SCALE)))
        noise_level = (sigma / _TEXTURE_SCALE).log() / 2
        gains = 1 + self.gains(torch.stack([noise_level, noise_level**2], dim=1))[..., None, None]
        with fast_precision(noisy.device):  # bf16 where that is faster
            inputs = torch.cat([detail_over_noise, detail_over_texture, smooth], dim=1)
            hidden = self.stem(inputs.contiguous(memory_format=torch.channels_last))
            for block, gain in zip(self.blocks, gains.chunk(len(self.blocks), dim=1), strict=True):
                hidden = hidden + block(F.silu(hidden * gain.to(hidden.dtype)))
            output = self.head(F.silu(hidden))

        share, correction = F.pixel_shuffle(output.float(), 2).chunk(2, dim=1)
        noise = (share * detail_over_noise + correction)[..., :height, :width]
        return torch.einsum("oc,nohw->nchw", rotation, noise)  # the transpose rotates back to RGB

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Return the expected clean images x, given `noisy` = x + sigma * N(0, 1)."""
        return noisy - sigma.view(-1, 1, 1, 1) * self(noisy, sigma)
