"""Find stripes: a fine pattern that repeats across the image, such as scan lines or a grid.

An *audit* finds what a classifier relies on. It compares the images to which the classifier gives
some answer (the *positives*) with the others (the *negatives*). A repeating pattern may be faint in
every pixel, and may lie differently in every image. But all of its power falls on a few spatial
frequencies. So it shows as *peaks* in the *gap*: the positives' mean log power spectrum, minus the
negatives'. It is moved by copying those frequencies from one real image into another.

Image tensors are (images, channels, height, width), from -1 to 1. Maps of frequencies are (height,
width), in the order of `torch.fft.fft2`.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy import ndimage
from torch import Tensor

from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.images.pixels import GREY_LEVEL


@dataclass(frozen=True)
class StripesConfig:
    """How stripes are found. Gaps are differences of natural logarithms."""

    # The most images of each set whose spectra are compared.
    max_images: int = 48
    # A pattern must repeat at least this often across the image.
    min_cycles: float = 4
    # A peak rises above most of a square of frequencies with this side. Blur, grain and
    # things with an outline change a broad range of frequencies, and so make no peak.
    neighbourhood: int = 7
    percentile: float = 65
    # The least height of a peak, and the same in standard errors.
    min_peak: float = 1.2
    min_standard_errors: float = 5
    # The least height of the same peak in every part of the image. A bar or a text has none there.
    min_local_peak: float = 0.4
    # A pattern that does not fit the image a whole number of times leaks into nearby frequencies.
    # Those are moved too, as far as the gap exceeds this many standard errors.
    leak_standard_errors: float = 2
    # The farthest that a leak is followed, in cycles across the image.
    max_leak: int = 10


STRIPES = StripesConfig()


def _log_power(images: Tensor, tapered: bool = True) -> Tensor:
    """Return the log power spectrum of each image. Tapering its edges keeps the peaks narrow."""
    height, width = images.shape[2:]
    images = images - images.mean((2, 3), keepdim=True)
    if tapered:
        images = images * torch.hann_window(height)[:, None] * torch.hann_window(width)
    spectrum = torch.fft.fft2(images, norm="ortho")
    power = (spectrum.real.square() + spectrum.imag.square()).mean(1)
    return (power + GREY_LEVEL**2 / 12).log()  # the floor is the noise of rounding to 8 bits


def _frequencies(height: int, width: int) -> tuple[Tensor, ...]:
    """Return the maps of the downward and the rightward frequency, in cycles per pixel."""
    return torch.meshgrid(torch.fft.fftfreq(height), torch.fft.fftfreq(width), indexing="ij")


@dataclass(eq=False)
class Stripes:
    """A few spatial frequencies. The names of this class and its fields are stored in audits."""

    band: Tensor  # 1 at the frequencies that are moved, and 0 elsewhere
    peaks: Tensor  # the weight of each frequency in the detector. The weights sum to 1.
    least: float  # an image has the stripes if sum(peaks * log power) > least
    frequency: list[float]  # the strongest one, downward and rightward, in cycles per pixel

    kind = "stripes"

    def extract(self, images: Tensor) -> Tensor:
        """Return the part of each image that lies in the band."""
        return torch.fft.ifft2(torch.fft.fft2(images) * self.band).real

    def transfer(self, images: Tensor, donors: Tensor) -> Tensor:
        """Replace the band in each image with that of the donor at the same index."""
        return (images + self.extract(donors - images)).clamp(-1, 1)

    def is_present(self, images: ImageSet) -> Tensor:
        powers = (_log_power(images[rows]) for rows in images.batch_rows())
        return torch.cat([(power * self.peaks).sum((1, 2)) for power in powers]) > self.least


def find_stripes(positives: Tensor, negatives: Tensor) -> Iterator[Stripes]:
    """Yield the repeating pattern that the positives have and the negatives lack, if any."""
    positives = positives[: STRIPES.max_images]
    negatives = negatives[: STRIPES.max_images]
    height, width = positives.shape[2:]
    high = _log_power(positives)
    low = _log_power(negatives)
    gap = high.mean(0) - low.mean(0)
    standard_error = (high.var(0) / len(high) + low.var(0) / len(low)).mean().sqrt()
    # A dip in the negatives' spectrum would make a peak in the gap too.
    peak_height = gap.minimum(_prominence(gap)).minimum(_prominence(high.mean(0)))

    down, right = _frequencies(height, width)
    is_fine = (down * height).hypot(right * width) >= STRIPES.min_cycles
    min_peak = max(STRIPES.min_peak, STRIPES.min_standard_errors * float(standard_error))
    is_peak = is_fine & (peak_height > min_peak)
    if is_peak.any():
        is_peak &= _least_local_peak(positives, negatives) > STRIPES.min_local_peak
    if not is_peak.any():
        return

    plain_gap = _log_power(positives, False).mean(0) - _log_power(negatives, False).mean(0)
    may_leak = is_fine & (plain_gap > STRIPES.leak_standard_errors * standard_error)
    band = is_fine & _grow(is_peak)
    for _ in range(STRIPES.max_leak):
        band |= may_leak & _grow(band)

    peaks = is_peak * peak_height / peak_height[is_peak].sum()
    midpoint = ((high * peaks).sum((1, 2)).median() + (low * peaks).sum((1, 2)).median()) / 2
    strongest = (is_peak * (high.mean(0).exp() - low.mean(0).exp())).argmax()
    yield Stripes(
        band=band.float(),
        peaks=peaks,
        least=float(midpoint),
        frequency=[float(down.flatten()[strongest]), float(right.flatten()[strongest])],
    )


def _prominence(spectrum: Tensor) -> Tensor:
    """Return how far each frequency rises above most of those around it."""
    surroundings = ndimage.percentile_filter(
        spectrum.numpy(), STRIPES.percentile, STRIPES.neighbourhood, mode="wrap"
    )
    return spectrum - torch.from_numpy(surroundings)


def _grow(frequencies: Tensor) -> Tensor:
    """Add the neighbours to a boolean map of frequencies, which wraps around at its edges."""
    return torch.from_numpy(ndimage.maximum_filter(frequencies.numpy(), 3, mode="wrap"))


def _least_local_peak(positives: Tensor, negatives: Tensor) -> Tensor:
    """Return, for each frequency, the least height of its peak in nine windows on the image.

    The windows overlap, and have half of the image's height and width.
    """
    height, width = positives.shape[2:]
    half_height, half_width = height // 2, width // 2
    peak_heights = []
    for top, left in itertools.product((0, height // 4, half_height), (0, width // 4, half_width)):
        window = (..., slice(top, top + half_height), slice(left, left + half_width))
        gap = _log_power(positives[window]).mean(0) - _log_power(negatives[window]).mean(0)
        peak_heights.append(gap.minimum(_prominence(gap)))
    least = torch.stack(peak_heights).amin(0)
    down, right = _frequencies(height, width)
    return least[(down * half_height).round().long(), (right * half_width).round().long()]
