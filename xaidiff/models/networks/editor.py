"""The editor: a network that edits an image toward a wanted label in one forward pass.

The command `xaidiff fit` trains it on one classifier's answers (predictions), to make small and
realistic edits that change those answers. Such an edited image is a *counterfactual*, and the
editor finds one far faster than a diffusion model does. It is trained as the generator of a GAN.

An `EditRequest` says which labels to turn on or off, and gives a *level* for each:

    level = (the log-odds of the wanted answer) / (their median on real images with that answer)

So 0 is the decision boundary, and 1 is a typical image beyond it. A random *style* vector chooses
among the many edits that would give that answer. The *grain*, an image of noise, is a source of
fine texture.

The network does not return an image. It returns `EditLayers` to lay over the photo. The layers can
be stretched to a photo of any size, and the photo keeps its own detail wherever they are
transparent. Two stages draw the layers:

1. A U-Net on *cells* of 4x4 pixels decides what to draw, and gives a smooth colour adjustment.
2. The *thin stage*, which has few channels, works on cells of 2x2 pixels. It draws the new colours
   and their alpha, down to single pixels.

Images are (images, channels, height, width) on the -1..1 scale. The arguments of `Editor` and the
names of all layers are stored in checkpoints. The trained weights also depend on the constant
factors in this module, such as `_GRAIN_SCALE`. A `Block` is a residual block of two convolutions,
whose input is scaled and shifted by the request's embedding.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.images.resizing import resize_antialiased, resize_lanczos
from xaidiff.models.networks.unet import EMBEDDING_SIZE, Block, normalise_channels, zero_init

LARGEST_SIDE = 256  # of the images that an editor is trained on, in pixels
# The lowest level that a request asks for. The edit has begun to show there, but the classifier
# does not yet give the wanted answer.
LOWEST_LEVEL = -0.6
STYLE_SIZE = 4  # the length of a style vector

_CELL_SIDE = 4  # in pixels, at the U-Net's finest resolution
_MAX_COARSEST_CELLS = 10  # the U-Net halves its resolution until a side has at most so many cells
_WIDTHS = (128, 64, 32, 24)  # its channels at about 8, 16, 32 and 64 cells a side
_REQUEST_MAPS = 16  # a request is turned into this many feature maps at the coarsest resolution

# In training, a style is also encoded from the difference between the input and a real image that
# the edit should give.
_STYLE_ENCODER_SIDE = 16  # the side to which that difference is shrunk, in pixels
_STYLE_NOISE = 0.7  # the weight of the random style that is added to the encoded one
_GRAIN_SCALE = 0.3  # the factor on the grain
_ADJUSTMENT_SCALE = 0.2  # the factor on the outputs that adjust the photo's own colours
_LEAKY_SLOPE = 0.2  # of the thin stage's leaky ReLUs
# The factor on the thin stage's learned position embedding. It speeds up that embedding's training,
# so that a pattern at a fixed place, such as a watermark, is learned within minutes.
_FIXED_PATTERN_GAIN = 8
# Images with at least this side go through `_notch_filter`, which removes a grid pattern of single
# pixels. In a smaller image, true detail is often only one pixel wide.
_NOTCH_MIN_SIDE = 128
_NOTCH_SIGMA = 1.5  # the width of that filter's Gaussian window, in pixels


class EditRequest(NamedTuple):
    """What to change in each image of a batch. The labels are those that the editor has learned."""

    signs: Tensor  # (images, labels): +1 to turn a label on, -1 to turn it off, 0 to leave it
    levels: Tensor  # (images, labels): 0 is the decision boundary, and 1 a typical image beyond it
    style: Tensor  # (images, `STYLE_SIZE`), standard normal
    grain: Tensor  # (images, 1, height, width), standard normal: a source of fine texture


class EditLayers(NamedTuple):
    """An edit, as maps of the image's size.

    A colour adjustment changes the photo's colours and keeps its texture. A layer of new colours is
    then blended over that, and replaces the texture.
    """

    gain: Tensor  # the adjustment multiplies each channel's distance from black by 1 + gain
    offset: Tensor  # what the adjustment adds to each channel
    colour: Tensor  # the new colours
    alpha: Tensor  # their alpha, in one channel: from 0 (hidden) to 1 (covering the photo)

    def apply_to(self, x: Tensor) -> Tensor:
        """Return the images `x` with this edit applied. The result is not clamped."""
        # adjusted = x + offset + gain * (x + 1), where -1 is black
        adjusted = torch.addcmul(x + self.offset, self.gain, x + 1)
        return adjusted + self.alpha * (self.colour - adjusted)


def _notch_filter(side: int) -> Tensor:
    """Return the matrix that removes, from a line, what alternates from each pixel to the next.

    Flipping every other sign turns that alternation into a constant. A Gaussian blur picks the
    constant out, the signs are flipped back, and the result is subtracted.
    """
    positions = torch.arange(side)
    signs = 1 - 2 * (positions % 2)
    distances = positions - positions[:, None]
    gaussian = (-(distances**2) / (2 * _NOTCH_SIGMA**2)).softmax(1)
    blur = gaussian * (distances.abs() < 5 * _NOTCH_SIGMA)
    return torch.eye(side) - signs[:, None] * blur * signs


def _plain_blocks(width: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(Block(width, attend=False) for _ in range(count))


class _Level(nn.Module):
    """One resolution of the editor's U-Net, with all coarser ones nested inside it as `inner`.

    A "level" in this class is such a resolution, and is unrelated to the levels of a request.

    Args:
        depth: How many coarser levels there are.
        cells: The rows and columns of cells at this level.
        multiplier: A factor on the number of channels (the argument `width` of `Editor`).
    """

    def __init__(self, depth: int, cells: Sequence[int], multiplier: int) -> None:
        super().__init__()
        is_coarsest = depth == 0
        width = multiplier * _WIDTHS[depth]
        self.position = nn.Parameter(torch.zeros(1, width, *cells))
        self.inner: _Level | None = None
        if is_coarsest:
            # These turn the request into spatial maps, so that it can say where to edit.
            self.places = nn.Linear(EMBEDDING_SIZE, _REQUEST_MAPS * math.prod(cells))
            self.placed = nn.Conv2d(_REQUEST_MAPS, width, 1)
        else:
            self.inner = _Level(depth - 1, [side // 2 for side in cells], multiplier)
            inner_width = multiplier * _WIDTHS[depth - 1]
            self.down = nn.Conv2d(width, inner_width, 3, stride=2, padding=1)
            self.up = nn.Conv2d(inner_width, width, 1)
        # Only the two coarsest levels have a block on the way down.
        self.before = Block(width, attend=is_coarsest) if depth < 2 else None
        self.after = Block(width, attend=False)
        self.further = _plain_blocks(width, count=0 if is_coarsest else multiplier - 1)

    def forward(self, hidden: Tensor, embedding: Tensor) -> Tensor:
        hidden = hidden + self.position
        if self.inner is None:
            request_maps = self.places(embedding).view(len(hidden), *hidden.shape[2:], -1)
            hidden = hidden + self.placed(request_maps.permute(0, 3, 1, 2))
        if self.before is not None:
            hidden = self.before(hidden, embedding)
        if self.inner is not None:
            coarse = self.inner(self.down(F.silu(hidden)), embedding)
            hidden = hidden + F.interpolate(self.up(coarse), scale_factor=2)
        for block in (self.after, *self.further):
            hidden = block(hidden, embedding)
        return hidden


class Editor(nn.Module):
    """The network that maps images and an `EditRequest` to the `EditLayers` of an edit.

    Args:
        size: The height and width of the images, in pixels.
        channels: The images' channels.
        labels: How many labels it learns.
        width: A multiplier. 2 doubles every layer's channels, and adds blocks at the finer levels.
    """

    def __init__(self, size: Sequence[int], channels: int, labels: int, width: int = 1) -> None:
        super().__init__()
        self.size = (size[0], size[1])
        self.channels = channels
        depth = max(0, math.ceil(math.log2(max(size) / _CELL_SIDE / _MAX_COARSEST_CELLS)))
        coarsest_cell = _CELL_SIDE * 2**depth
        self.padded_size = [math.ceil(side / coarsest_cell) * coarsest_cell for side in size]
        unet_cells = [side // _CELL_SIDE for side in self.padded_size]
        thin_cells = [side // 2 for side in self.padded_size]
        unet_width = width * _WIDTHS[depth]
        thin_width = max(16 * width, unet_width // 2)

        # The request's embedding. A label has four vectors: for on, for off, and for their levels.
        self.targets = nn.Parameter(torch.randn(4 * labels, EMBEDDING_SIZE))
        self.styles = nn.Linear(STYLE_SIZE, EMBEDDING_SIZE, bias=False)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE), nn.SiLU())

        # The U-Net. `modulation` scales the channels of both stages by the request, and `tint`
        # gives the colour adjustment.
        self.stem = nn.Conv2d(channels, unet_width, 6, stride=_CELL_SIDE, padding=1)
        self.body = _Level(depth, unet_cells, multiplier=width)
        self.modulation = zero_init(nn.Linear(EMBEDDING_SIZE, unet_width + thin_width))
        self.tint = zero_init(nn.Conv2d(unet_width, 2 * channels, 1))

        # The thin stage. It adds up the U-Net's features (`up`), the image and its grain
        # (`pixels`) and a learned fixed pattern (`position`).
        self.up = nn.Conv2d(unet_width, thin_width, 1)
        self.pixels = nn.Conv2d(channels + 1, thin_width, 4, stride=2, padding=1)
        self.position = nn.Parameter(torch.zeros(1, thin_width, *thin_cells))
        self.further = _plain_blocks(thin_width, count=width - 1)
        self.fine = nn.Conv2d(thin_width, thin_width + 8, 3, padding=1)
        # `shared` draws what a cell's four pixels have in common, and `apart` how they differ. The
        # difference starts at zero, or there would be a grid pattern from the start.
        self.shared = zero_init(nn.Conv2d(thin_width + 8, channels + 1, 1))
        self.apart = zero_init(nn.Linear(thin_width + 8, 4 * (2 * channels + 1)))
        self.vertical_notch: Tensor
        self.horizontal_notch: Tensor
        padded_height, padded_width = self.padded_size
        self.register_buffer("vertical_notch", _notch_filter(padded_height), persistent=False)
        self.register_buffer("horizontal_notch", _notch_filter(padded_width), persistent=False)

        # It reads a style from the change that is wanted, and serves only in training.
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, 16, 4, stride=4),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, STYLE_SIZE),
            nn.Tanh(),
        )

    def forward(self, x: Tensor, request: EditRequest, toward: Tensor | None = None) -> EditLayers:
        """Return the layers of the requested edits.

        Args:
            x: Images of the editor's own size.
            request: What to change in each.
            toward: Only in training: the real images that the edits should give. Their difference
                from `x` is encoded into the style. That gives the styles a meaning, as in a
                conditional VAE, so that different random styles give different edits.
        """
        style = request.style
        if toward is not None:
            change = resize_antialiased(toward - x, (_STYLE_ENCODER_SIDE, _STYLE_ENCODER_SIDE))
            style = self.encoder(8 * change) + _STYLE_NOISE * style
        embedding = self._embed_request(request, style)
        inputs = self._padded_inputs(x, request.grain)
        scales = 1 + self.modulation(embedding)[..., None, None]
        unet_scale, thin_scale = scales.split([self.up.in_channels, self.up.out_channels], dim=1)

        # The U-Net sees the image without the grain.
        features = normalise_channels(self.body(self.stem(inputs[:, :-1]), embedding)) * unet_scale
        adjustment = resize_antialiased(
            _ADJUSTMENT_SCALE * self.tint(features).float(), self.padded_size
        )
        gain, offset = adjustment.chunk(2, dim=1)

        # The thin stage. The fixed pattern is trained only in passes that have real images as
        # `toward`. In other passes, the GAN discriminator's gradient would stamp a texture on it.
        hidden = F.interpolate(self.up(features), scale_factor=2) + self.pixels(inputs) * thin_scale
        fixed_pattern = self.position.detach() if toward is None else self.position
        hidden = hidden + _FIXED_PATTERN_GAIN * fixed_pattern
        for block in self.further:
            hidden = block(hidden, embedding)
        hidden = F.leaky_relu(self.fine(F.leaky_relu(hidden, _LEAKY_SLOPE)), _LEAKY_SLOPE)

        per_pixel = self._per_pixel_outputs(hidden)
        offset_detail, new_layer = per_pixel.split([self.channels, self.channels + 1], dim=1)
        new_layer = new_layer + resize_antialiased(self.shared(hidden).float(), self.padded_size)
        colour, alpha_logit = new_layer.split([self.channels, 1], dim=1)
        offset = offset + _ADJUSTMENT_SCALE * offset_detail
        alpha = (4 * alpha_logit - 3).sigmoid()  # it starts nearly transparent, at 0.05

        height, width = self.size
        return EditLayers(*(layer[..., :height, :width] for layer in (gain, offset, colour, alpha)))

    def _embed_request(self, request: EditRequest, style: Tensor) -> Tensor:
        """Return the vector that conditions the network, of shape (images, `EMBEDDING_SIZE`)."""
        directions = torch.cat([request.signs > 0, request.signs < 0], dim=1).float()
        level_offsets = directions * (request.levels.repeat(1, 2) - 1)  # 0 for a typical image
        coefficients = torch.cat([directions, level_offsets], dim=1)
        return self.embed(coefficients @ self.targets + self.styles(style))

    def _padded_inputs(self, x: Tensor, grain: Tensor) -> Tensor:
        """Return the images with the grain as a last channel, padded to whole coarsest cells."""
        height, width = self.size
        padded_height, padded_width = self.padded_size
        inputs = torch.cat([2 * x, _GRAIN_SCALE * grain], dim=1)
        inputs = F.pad(inputs, (0, padded_width - width, 0, padded_height - height))
        return inputs.contiguous(memory_format=torch.channels_last)

    def _per_pixel_outputs(self, hidden: Tensor) -> Tensor:
        """Return each pixel's own offset, colour and alpha, from the features of its 2x2 cell."""
        # This is the layer `apart` and a pixel shuffle. Written as a product, it has its channels
        # first, and the copy below is then much quicker than `pixel_shuffle`.
        batch = len(hidden)
        weight, bias = self.apart.parameters()
        outputs = torch.baddbmm(bias[:, None], weight.expand(batch, -1, -1), hidden.flatten(2))
        outputs = outputs.view(batch, -1, 2, 2, *hidden.shape[2:]).permute(0, 1, 4, 2, 5, 3)
        outputs = outputs.reshape(batch, -1, *self.padded_size).float()
        if max(self.size) >= _NOTCH_MIN_SIDE:  # the cells would leave a grid
            outputs = self.vertical_notch @ outputs @ self.horizontal_notch.T
        return outputs


@dataclass(frozen=True)
class FittedEditor:
    """A trained editor, with what its training recorded about the classifier.

    The fields after `network` have the names of their entries in the checkpoint's header, which is
    its JSON metadata.

    Attributes:
        network: The editor.
        columns: For each label that it has learned, that label's index in the classifier.
        typical: The median size of the log-odds on real images, for whichever answer the classifier
            gives least confidently.
        typicals: The size of the median log-odds for each learned label: a row for the images that
            get a yes, and a row for those that get a no.
    """

    network: Editor
    columns: list[int]
    typical: float = math.inf
    typicals: Sequence[Sequence[float]] = ()

    @classmethod
    def from_header(cls, network: Editor, header: Mapping[str, Any]) -> Self:
        """Combine a network with its checkpoint's header, which may lack the typical log-odds."""
        recorded = {key: header[key] for key in ("typical", "typicals") if key in header}
        return cls(network, header["columns"], **recorded)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width at which the network works."""
        return self.network.size

    def typical_for(self, signs: Tensor, multilabel: bool) -> float:
        """Return the lowest typical log-odds among the wanted answers, or infinity if unknown.

        Args:
            signs: For each of the classifier's labels, +1 for yes, -1 for no, or 0 for either.
            multilabel: Whether the labels are independent yes/no questions. If they are competing
                classes, the result is `typical`, whichever class is wanted.
        """
        if not (multilabel and self.typicals):
            return self.typical
        is_wanted = torch.stack([signs > 0, signs < 0])[:, self.columns].cpu()
        return min(torch.tensor(self.typicals)[is_wanted].tolist(), default=math.inf)

    def edit(self, x: Tensor, request: EditRequest) -> Tensor:
        """Edit images of any size: draw the layers at the network's size, and stretch them."""
        layers = self.network(resize_lanczos(x, self.size), request)
        stretched = EditLayers(*(resize_antialiased(layer, x.shape[2:]) for layer in layers))
        return stretched.apply_to(x).clamp(-1, 1)
