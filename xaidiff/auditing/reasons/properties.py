"""Properties of a whole image that a classifier may rely on: brightness, blur, JPEG and the like.

An *audit* finds what a classifier relies on. It tests a property (in `auditing.reasons.search`) by
giving it to images that lack it, and seeing whether the prediction flips. So each entry of
`OPERATIONS` has two functions: one measures the property, and one increases it, by imitating what
would cause it in real photos. An `Operation` is such a pair of functions. Its *strength*, from 0 to
1, is how much it changes an image.

`find_properties` compares the images to which the classifier gives a certain answer (the
*positives*) with the others (the *negatives*). For each measure that is clearly higher among the
positives, it finds the strength of the operation that closes the gap, and returns that as a
`Property`. So a test changes an image only as much as the real images differ. The *template* is a
thumbnail of the mean of the negatives. Zoom is measured against it.

Image tensors are (images, channels, height, width), from -1 to 1. `luma` converts them to grey,
`resize_antialiased` resizes them, and `quantise` rounds them to 8 bits. An `ImageSet` holds many
images as bytes, and its `batch_rows` gives their indices in batches.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.images.blur import blur
from xaidiff.images.pixels import luma, quantise, to_image, to_tensor
from xaidiff.images.resizing import resize_antialiased

_JPEG_BLOCK = 8  # pixels a side
_TEMPLATE_SIZE = (32, 32)  # of the mean image (the template) that is stored with a property


@dataclass(frozen=True)
class PropertyConfig:
    """How properties are found, and what their operations do at a strength from 0 to 1."""

    # The least gap between the two sets' medians that matters, in pooled standard deviations.
    min_effect_size: float = 0.5
    # The least gap that is not put down to chance, in standard errors.
    min_standard_errors: float = 3
    # How many negatives an operation's strength is calibrated on.
    calibration_images: int = 32
    # The steps of the bisection that calibrates the strength.
    bisection_steps: int = 7
    # The sigma of the blur at strength 0, in pixels.
    min_blur: float = 0.2
    # The sigma that full strength adds to `min_blur`.
    added_blur: float = 3
    # The standard deviation of the noise at full strength.
    max_noise: float = 0.3
    # The zoom factor at full strength. A measured zoom lies between 1 / max_zoom and max_zoom.
    max_zoom: float = 1.8
    # How many zoom factors the measure tries.
    zoom_steps: int = 61


PROPERTIES = PropertyConfig()


class Operation(NamedTuple):
    """How one property is measured and increased."""

    # The family of the property, such as "colour" or "brightness", as reports name it. For each
    # label of the classifier, an audit reports at most one property of each family.
    kind: str
    # (images, template) -> one number for each image. The template is a thumbnail of the mean
    # negative, and only the zoom's measure uses it.
    measure: Callable[[Tensor, Tensor], Tensor]
    apply: Callable[[Tensor, float], Tensor]  # (images, strength from 0 to 1) -> new images


def _measure_blur(images: Tensor, _template: Tensor) -> Tensor:
    """Return log(coarser detail / finest detail). In that ratio, the contrast cancels."""

    def log_detail(sigma: float) -> Tensor:
        detail = luma(images - blur(images, sigma))
        return (detail.abs().mean((1, 2, 3)) + 1e-4).log()

    return log_detail(3) - log_detail(1)


def _apply_blur(images: Tensor, strength: float) -> Tensor:
    return blur(images, PROPERTIES.min_blur + PROPERTIES.added_blur * strength)


def _measure_grain(images: Tensor, _template: Tensor) -> Tensor:
    """Return the median size of the second differences. Edges are too few to move a median."""
    differences = images.diff(n=2, dim=2).diff(n=2, dim=3)
    return differences.abs().flatten(1).median(1).values


def _apply_grain(images: Tensor, strength: float) -> Tensor:
    """Add Gaussian noise. Its seed comes from the pixels, so the same input gets the same noise."""
    generator = torch.Generator().manual_seed(int(images.sum().abs() * 255))
    noise = torch.randn(images.shape, generator=generator)
    return images + PROPERTIES.max_noise * strength * noise


def _measure_jpeg(images: Tensor, _template: Tensor) -> Tensor:
    """Return how strongly the edges of JPEG's 8 by 8 blocks show.

    A step is the absolute difference of two neighbouring pixels. The measure is the mean log step
    across block edges, minus the mean log step inside blocks, summed over both axes.
    """
    total = images.new_zeros(len(images))
    for oriented in (images, images.mT):
        log_steps = oriented.diff(dim=3).abs().add(1 / 128).log().mean((1, 2))
        is_block_edge = torch.arange(log_steps.shape[1]) % _JPEG_BLOCK == _JPEG_BLOCK - 1
        gap = log_steps[:, is_block_edge].mean(1) - log_steps[:, ~is_block_edge].mean(1)
        total += gap.nan_to_num()  # an image of one block has no edge between blocks
    return total


def _apply_jpeg(images: Tensor, strength: float) -> Tensor:
    """Compress at a quality from 100 down to 10.

    JPEG's quantisation step goes as 1 / quality, so with this quality the step grows linearly with
    the strength.
    """
    quality = round(100 / (1 + 9 * strength))
    compressed = []
    for image in images:
        file = io.BytesIO()
        to_image(image).save(file, "JPEG", quality=quality)
        compressed.append(to_tensor(Image.open(file)))
    return torch.stack(compressed)


def _magnify(images: Tensor, factor: float) -> Tensor:
    """Scale the images about their centres, and keep their size."""
    transform = torch.eye(2, 3).expand(len(images), 2, 3) / factor
    grid = F.affine_grid(transform, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)


def _measure_zoom(images: Tensor, template: Tensor) -> Tensor:
    """Return the log of the zoom factor at which the template best matches each image."""

    def shape_vectors(thumbnails: Tensor) -> Tensor:
        band_pass = blur(thumbnails, 0.7) - blur(thumbnails, 3)
        return F.normalize(luma(band_pass).flatten(1))

    factors = PROPERTIES.max_zoom ** torch.linspace(-1, 1, PROPERTIES.zoom_steps)
    zoomed_templates = torch.cat([_magnify(template, float(factor)) for factor in factors])
    similarity = (
        shape_vectors(resize_antialiased(images, _TEMPLATE_SIZE))
        @ shape_vectors(zoomed_templates).T
    )
    return factors[similarity.argmax(1)].log()


def _apply_zoom(images: Tensor, strength: float) -> Tensor:
    return _magnify(images, PROPERTIES.max_zoom**strength)


def _gain_operation(kind: str, log_gains: list[float]) -> Operation:
    """Return an operation that multiplies each channel, as exposure or white balance does.

    `log_gains` holds the log of the gain at full strength: one for all channels, or one for each.
    """
    direction = torch.tensor(log_gains).view(-1, 1, 1)

    def measure(images: Tensor, _template: Tensor) -> Tensor:
        return (images * direction).mean((1, 2, 3))

    def apply(images: Tensor, strength: float) -> Tensor:
        return (images + 1) * (strength * direction).exp() - 1  # black, at -1, stays black

    return Operation(kind, measure, apply)


def _spread_operation(kind: str, centre: Callable[[Tensor], Tensor], sign: int) -> Operation:
    """Return an operation that moves pixels away from a centre (sign +1), or toward it (-1).

    If the centre is each pixel's own grey value, the operation changes the saturation. If the
    centre is the image's mean, it changes the contrast.
    """

    def measure(images: Tensor, _template: Tensor) -> Tensor:
        coarse = resize_antialiased(images, (8, 8))  # so that blur and grain do not count
        return sign * (coarse - centre(coarse)).abs().mean((1, 2, 3))

    def apply(images: Tensor, strength: float) -> Tensor:
        return images + sign * strength * (images - centre(images))

    return Operation(kind, measure, apply)


def _image_mean(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3), keepdim=True)


# The colour casts, with their angles on the colour wheel in degrees.
_HUE_ANGLES = {
    "redder": 0,
    "more orange": 30,
    "yellower": 60,
    "greener": 120,
    "more cyan": 180,
    "bluer": 225,
    "pinker": 300,
}
_RGB_ANGLES = torch.tensor([0, 120, 240])
# (hues, 3): a channel's log gain is the cosine of its angle from the hue.
_HUE_LOG_GAINS = (torch.tensor(list(_HUE_ANGLES.values()))[:, None] - _RGB_ANGLES).deg2rad().cos()

# The names are stored in an audit's files, and fill the gap in a report's sentence, such as "A ...
# image speaks for “cat”."
OPERATIONS = {
    "lighter": _gain_operation("brightness", [1]),
    "darker": _gain_operation("brightness", [-1]),
    **{
        name: _gain_operation("colour", log_gains)
        for name, log_gains in zip(_HUE_ANGLES, _HUE_LOG_GAINS.tolist(), strict=True)
    },
    "more colourful": _spread_operation("colour", luma, sign=1),
    "greyer": _spread_operation("colour", luma, sign=-1),
    "higher-contrast": _spread_operation("contrast", _image_mean, sign=1),
    "lower-contrast": _spread_operation("contrast", _image_mean, sign=-1),
    "blurrier": Operation("sharpness", _measure_blur, _apply_blur),
    "grainier": Operation("grain", _measure_grain, _apply_grain),
    "more JPEG-compressed": Operation("compression", _measure_jpeg, _apply_jpeg),
    "more zoomed-in": Operation("framing", _measure_zoom, _apply_zoom),
}


@dataclass(eq=False)
class Property:
    """An operation, with the strength that the audited images call for.

    The names of this class and its fields are stored in an audit's files.
    """

    name: str  # a key of OPERATIONS
    kind: str  # that operation's kind
    mean: Tensor  # the template: a thumbnail of the mean negative
    low: float  # the median measure of the negatives
    high: float  # the median measure of the positives
    strength: float  # the strength of the operation that takes `low` to `high`

    def measure(self, images: Tensor) -> Tensor:
        """Return how much of the property each image has."""
        return OPERATIONS[self.name].measure(images, self.mean)

    def apply(self, images: Tensor, amounts: Tensor) -> Tensor:
        """Give each image its own amount of the property, where 1 is the calibrated strength."""
        operation = OPERATIONS[self.name]
        results = []
        for image, amount in zip(images.split(1), amounts.tolist(), strict=True):
            results.append(operation.apply(image, amount * self.strength) if amount else image)
        return quantise(torch.cat(results))

    def detect(self, images: Tensor) -> Tensor:
        """Return, for each image of a batch, whether its measure is nearer to `high` than `low`."""
        return self.measure(images) > (self.low + self.high) / 2

    def is_present(self, images: ImageSet) -> Tensor:
        return torch.cat([self.detect(images[rows]) for rows in images.batch_rows()])

    def transfer(self, images: Tensor, donors: Tensor) -> Tensor:
        """Give the property to each image whose donor, the one at the same index, has it."""
        return self.apply(images, self.detect(donors).float())


def nearest_hue(colour_change: Tensor) -> str:
    """Return the word, such as "bluer", for a change in each channel."""
    return list(_HUE_ANGLES)[(_HUE_LOG_GAINS * colour_change).sum(1).argmax()]


def find_properties(positives: Tensor, negatives: Tensor) -> Iterator[Property]:
    """Yield the properties of which the positives have clearly more than the negatives."""
    template = resize_antialiased(negatives.mean(0, keepdim=True), _TEMPLATE_SIZE)
    is_greyscale = positives.shape[1] == 1
    # A colour cast raises the measures of several neighbouring hues, so only the hue that matches
    # it best is considered.
    best_hue = nearest_hue(positives.mean((0, 2, 3)) - negatives.mean((0, 2, 3)))

    for name, operation in OPERATIONS.items():
        if name in _HUE_ANGLES and name != best_hue:
            continue
        if operation.kind == "colour" and is_greyscale:
            continue
        high = operation.measure(positives, template)
        low = operation.measure(negatives, template)
        if not _is_clearly_higher(high, low):
            continue
        # A dark border also makes an image darker, so the images' middles must differ too. Zoom
        # (the kind "framing") is exempt, because it is measured against a template of the whole
        # image.
        if operation.kind != "framing":
            high_in_middle = operation.measure(_crop_middle(positives), template)
            low_in_middle = operation.measure(_crop_middle(negatives), template)
            if not _is_clearly_higher(high_in_middle, low_in_middle):
                continue

        count = PROPERTIES.calibration_images
        wanted_median = low[:count].median() + (high.median() - low.median())
        yield Property(
            name=name,
            kind=operation.kind,
            mean=template,
            low=float(low.median()),
            high=float(high.median()),
            strength=_calibrate(operation, negatives[:count], template, wanted_median),
        )


def _is_clearly_higher(high: Tensor, low: Tensor) -> bool:
    """Return whether one sample's median exceeds another's by enough to matter, beyond chance."""
    standard_error = (high.var() / len(high) + low.var() / len(low)).sqrt()
    pooled_std = ((high.var() + low.var()) / 2).sqrt()
    min_gap = torch.maximum(
        PROPERTIES.min_effect_size * pooled_std, PROPERTIES.min_standard_errors * standard_error
    )
    return bool(high.median() - low.median() > min_gap)


def _crop_middle(images: Tensor) -> Tensor:
    """Cut about a quarter off each edge, in whole JPEG blocks if the image is large enough."""

    def margin(side: int) -> int:
        whole_blocks = side // 4 // _JPEG_BLOCK * _JPEG_BLOCK
        return whole_blocks or side // 4

    height, width = images.shape[2:]
    top = margin(height)
    left = margin(width)
    return images[..., top : height - top, left : width - left]


def _calibrate(
    operation: Operation, images: Tensor, template: Tensor, wanted_median: Tensor
) -> float:
    """Find by bisection the strength that brings the images' median measure to `wanted_median`."""
    strength = 0.5
    step = 0.25
    for _ in range(PROPERTIES.bisection_steps):
        changed = quantise(operation.apply(images, strength))
        is_too_weak = operation.measure(changed, template).median() < wanted_median
        strength += step if is_too_weak else -step
        step /= 2
    return strength
