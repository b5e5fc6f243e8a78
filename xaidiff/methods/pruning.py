"""Pruning: undoing the parts of an edit that the classifier does not care about.

xaidiff explains a classifier by editing a photo until it gets the *target*: the labels that the
user wants. A generative model that is asked for one label also draws what merely goes with that
label in its training data. Those changes would mislead a user about what the classifier reads. So
the edits from `editor.py` (a trained editing network) and `diffusion.py` (guided diffusion) are
pruned:

1. The largest connected regions of the change are found. They are called seeds, as in image
   segmentation, and have nothing to do with random numbers.
2. Each pixel is shared out among the seeds near it, which cuts the edit into parts. Whatever is too
   faint to belong to a part forms one more part, the faint rest.
3. The classifier is shown the trials: each part alone, and the edit without each part.
4. A part is undone if it adds too little to the target's log-odds for its size. But it stays if a
   held label would flip without it. A held label is one outside the target that should keep its
   answer.
5. The image is finished: lightly denoised where it has changed, and rounded to 8 bits.

`x` is always the image before the edit. Images have the shape (1, channels, height, width) and the
scale -1..1. Seeds and parts are batches of one-channel masks, from 0 to 1.

`Models` holds the classifier and the denoisers. A `Problem` holds `x`, the user's mask of editable
pixels, and a sign for each label: +1 if the image should get it, -1 if it should not, and otherwise
0. Its `goal.signs` has the signs of the target labels, `goal.named` is true for those labels, and
`held` has the signs of the held labels.

`xaidiff.web` traces these functions into ONNX graphs for the browser. So only `find_seeds` and
`make_pruner`, which the browser repeats in JavaScript, may branch on a tensor's values.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.images.batches import per_image, soft_step
from xaidiff.images.blur import blur
from xaidiff.images.parts import connected_components
from xaidiff.images.pixels import GREY_LEVEL, luma, quantise
from xaidiff.images.resizing import resize_antialiased
from xaidiff.methods.problem import Problem
from xaidiff.models.on_device import Models

# Prunes and finishes one particular edit. It takes the edited image, or an image with a fainter or
# more pronounced version of the same edit.
Pruner = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PruningConfig:
    """How an edit is cut into parts, and which parts stay."""

    # In pixels. Seeds are found on a grid with at most this side.
    side: int = 64
    # The most seeds that an edit gets.
    max_parts: int = 6
    # A change under about this share of the largest change belongs to the faint rest.
    faint_threshold: float = 0.1
    # A change over this share of the largest change is bold.
    bold_threshold: float = 0.3
    # A bold region is a seed by itself if it has this share of the whole squared change.
    min_energy_share: float = 0.15
    # A part stays if: its share of the gained log-odds > min_gain_share * its share of the change.
    min_gain_share: float = 0.3
    # The noise level at which an edit is denoised when it is finished, on the -1..1 scale.
    finishing_sigma: float = 0.008
    # How far a seed reaches for pixels: the sigma of a blur, as a share of the grid's side.
    seed_reach: float = 1 / 16


PRUNING = PruningConfig()


def _magnitude(change: Tensor) -> Tensor:
    """Return the mean absolute change around each pixel, as an image with one channel."""
    sigma = max(1, max(change.shape[2:]) / PRUNING.side)
    return blur(change.abs().mean(1, keepdim=True), sigma)


def _soft_threshold(magnitude: Tensor, threshold: Tensor | float) -> Tensor:
    """Return a mask that rises from 0 at half of the threshold to 1 at 1.5 times the threshold."""
    return soft_step(magnitude / threshold)


def change_map(x: Tensor, edited: Tensor) -> Tensor:
    """Return the change's magnitude, divided by its largest value, on the grid for the seeds."""
    magnitude = _magnitude(edited - x)
    grid_size = [min(side, PRUNING.side) for side in magnitude.shape[2:]]
    return resize_antialiased(magnitude / magnitude.max(), grid_size)


def find_seeds(change: Tensor) -> Tensor:
    """Return a mask for each of the main connected regions of a `change_map`, largest first.

    Large bold regions are seeds by themselves, so they stay apart where a weaker change joins
    them. Any other region that is clearly above the faint threshold is a seed as a whole.
    """
    bold_regions = connected_components(change > PRUNING.bold_threshold)
    energies = (bold_regions * change**2).sum((1, 2, 3))
    bold_seeds = bold_regions[energies > PRUNING.min_energy_share * (change**2).sum()]

    # `_soft_threshold` reaches 1 at 1.5 times the threshold, so these pixels are not faint at all.
    regions = connected_components(change > 1.5 * PRUNING.faint_threshold)
    overlap_with_bold = (regions * bold_seeds.sum(0)).sum((1, 2, 3))
    seeds = torch.cat([bold_seeds, regions[overlap_with_bold == 0]])

    largest_first = (seeds * change).sum((1, 2, 3)).argsort(descending=True)
    return seeds[largest_first[: PRUNING.max_parts]]


def _partition(seeds: Tensor, image: Tensor) -> Tensor:
    """Share out the pixels among the seeds: return masks of the image's size that sum to 1.

    An empty seed gets nothing. The browser adds empty seeds, to reach a fixed number.
    """
    nearness = blur(seeds, max(seeds.shape[2:]) * PRUNING.seed_reach)
    # The tiny term keeps the sum above 0 far from every seed.
    nearness = nearness + 1e-20 * seeds.amax((2, 3), keepdim=True)
    return resize_antialiased(nearness / nearness.sum(0), image.shape[2:])


def _parts_and_rest(partition: Tensor, magnitude: Tensor) -> Tensor:
    """Take the faint pixels out of each mask of a partition, and append a mask of those pixels."""
    is_strong = _soft_threshold(magnitude, PRUNING.faint_threshold * magnitude.max())
    return torch.cat([partition * is_strong, 1 - is_strong])


def trial_images(x: Tensor, edited: Tensor, seeds: Tensor) -> Tensor:
    """Return the trials: the images whose log-odds show how much each part contributes.

    With n parts, of which the faint rest is the last, there are 1 + 2n images: the whole edit,
    then each part alone, and then the edit without each part.
    """
    parts = _parts_and_rest(_partition(seeds, x), _magnitude(edited - x))
    return torch.cat([edited, x.lerp(edited, parts), edited.lerp(x, parts)])


def _parts_to_keep(problem: Problem, log_odds: Tensor, change_shares: Tensor) -> Tensor:
    """Return 1 for each part that stays and 0 for each that goes. If none would stay, all do.

    Args:
        problem: The problem that the edit solves.
        log_odds: The classifier's log-odds, with a row for `problem.x` and then for each trial.
        change_shares: Each part's share of the edit's absolute change, of shape (parts, 1).
    """
    # With these signs, more is better for the target labels and the held labels alike.
    signed_log_odds = (problem.goal.signs + problem.held) * log_odds
    count = len(log_odds) // 2 - 1
    before, whole, alone, without = signed_log_odds.split([1, 1, count, count])

    # A part earns what it gains alone, or what the edit loses without it, whichever is more:
    #   max(alone - before, whole - without) > min_gain_share * change_share * (whole - before)
    earned = (alone - before).maximum(whole - without)
    earns_its_size = earned > PRUNING.min_gain_share * change_shares * (whole - before)
    holds_label = (problem.held != 0) & (whole > 0) & (without < 0)
    # Only a target label that was not met before the edit can justify a part.
    wins_label = earns_its_size & problem.goal.named & (before <= 0)
    is_needed = (wins_label | holds_label).any(1)
    return (is_needed | ~is_needed.any()).float()


def finish_image(models: Models, problem: Problem, image: Tensor) -> Tensor:
    """Make an edited image ready to be measured and saved: denoised, within the mask, in 8 bits.

    The denoising is one step of the fine prior, a small denoiser for low noise levels, if the
    models have one. It touches only the places that differ from `problem.x`.
    """
    x = problem.x
    if models.fine is not None:
        denoised = models.fine.denoise(image, x.new_full((1,), PRUNING.finishing_sigma))
        has_changed = _soft_threshold(_magnitude(image - x), GREY_LEVEL)  # one step of 8 bits
        image = image.lerp(denoised, has_changed)
    if models.classifier.channels == 1:
        # This classifier sees no colour. So colour that the edit adds to a grey photo is removed.
        grey = luma(image)
        was_grey = (x == x[:, :1]).all()
        image = grey.where(was_grey, image)
    return quantise(problem.confine(image))  # `confine` undoes any change outside the mask.


def apply_pruning(
    models: Models,
    problem: Problem,
    edited: Tensor,
    seeds: Tensor,
    log_odds: Tensor,
    image: Tensor,
    *,
    fade_at_mask: bool = True,
) -> Tensor:
    """Undo in `image` the parts that the trials of `edited` found needless, and finish it.

    Args:
        models: The networks.
        problem: The problem that the edit solves.
        edited: The edited image on which the parts were found and tried.
        seeds: Its seeds, from `find_seeds`.
        log_odds: The classifier's log-odds, with a row for `problem.x` and then for each trial.
        image: The image to prune. It is `edited`, or the same edit made weaker or stronger.
        fade_at_mask: Whether the edit fades out toward the edge of the user's mask.
    """
    x = problem.x
    magnitude = _magnitude(edited - x)
    partition = _partition(seeds, edited)
    parts = _parts_and_rest(partition, magnitude)
    part_changes = (parts * (edited - x).abs().sum(1, keepdim=True)).sum((1, 2, 3))
    keep = _parts_to_keep(problem, log_odds, part_changes[:, None] / part_changes.sum())
    kept_parts = (per_image(keep[:-1]) * partition).sum(0, keepdim=True)

    # A stronger edit may cover more pixels. So the faint rest is what is faint in both images.
    larger_magnitude = _magnitude(image - x).maximum(magnitude)
    rest = 1 - _soft_threshold(larger_magnitude, PRUNING.faint_threshold * magnitude.max())
    kept = (1 - rest) * kept_parts + rest * keep[-1]
    if fade_at_mask and problem.feathered_mask is not None:
        kept = kept * problem.feathered_mask  # the user's mask, with a soft edge
    return finish_image(models, problem, x.lerp(image, kept))


def make_pruner(
    models: Models, problem: Problem, edited: Tensor, *, fade_at_mask: bool = True
) -> Pruner:
    """Try an edit's parts on the classifier once, and return a function that prunes this edit.

    The function also takes weaker and stronger versions of the edit, and keeps the same parts.

    Args:
        models: The networks.
        problem: The problem that the edit solves.
        edited: The edited image.
        fade_at_mask: Whether the edit fades out toward the edge of the user's mask. The method
            `editor` needs that, since it draws without seeing the mask. A diffusion draws within
            the mask, and fading would leave a ghost of what it has replaced.
    """
    x = problem.x
    if torch.equal(x, edited):
        return functools.partial(finish_image, models, problem)
    seeds = find_seeds(change_map(x, edited).cpu()).to(x.device)
    log_odds_before = models.log_odds(x)
    # `guiding_log_odds` runs a faster copy of the classifier.
    trial_log_odds = models.classifier.guiding_log_odds(trial_images(x, edited, seeds))
    log_odds = torch.cat([log_odds_before, trial_log_odds])
    return functools.partial(
        apply_pruning, models, problem, edited, seeds, log_odds, fade_at_mask=fade_at_mask
    )
