"""`xaidiff.evaluate`: the public call that scores many counterfactuals, ours or anyone else's.

A *counterfactual* is a realistic edit of an image to which a classifier gives the *target*, the
labels that the user asks for. This module checks the arguments, `pairs` matches the originals with
their edits, and `scoring` does the work.
"""

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.evaluation.pairs import Images, pair_up, real_images
from xaidiff.evaluation.record import Evaluation
from xaidiff.evaluation.scoring import ScoringPlan, score_pairs
from xaidiff.explainer import Explainer
from xaidiff.io.files import PathLike
from xaidiff.registry import DEFAULT_LAM
from xaidiff.target import TargetLike


def evaluate(
    explainer: Explainer,
    originals: Images,
    edited: Images | None = None,
    *,
    target: TargetLike,
    out: PathLike | None = None,
    real: Images | None = None,
    dinov2: bool = True,
    align: bool | None = None,
    distance: str = "l1",
    method: str = "fast",
    lam: float = DEFAULT_LAM,
    seed: int = 0,
    steps: int | None = None,
    hold_others: bool | None = None,
) -> Evaluation:
    """Score the counterfactuals of many images, and give each figure with a 95% interval.

    The figures are the flip rate, closeness, fidelity, COUT, the number of other labels that
    changed, the similarity to the original, and a kernel distance to real images. An original that
    has the target already is not scored, and nor is a file that cannot be read or has no partner.
    The summary's notes count those.

    Args:
        explainer: The classifier's explainer, from `xaidiff.load` or `xaidiff.Explainer`.
        originals: A folder, a batch, or a list or iterable of images or batches. An image is a
            path, a PIL image, a uint8 array, or a tensor of uint8 or of floats from 0 to 1.
        edited: Another tool's edits. Two folders are paired by their files' names, whatever the
            extensions, and anything else by position. By default, xaidiff makes the edits.
        target: The labels that every edit should get, as for `Explainer.explain`.
        out: A folder for `summary.json`, `results.csv` and a PNG of each edit in `edited/`.
        real: Real images for the kernel distance, of which the first 1,000 that get the target are
            used. By default they are the originals that have the target already.
        dinov2: Whether to measure the similarity and the kernel distance. They use the features of
            `facebook/dinov2-small`, which needs the `hub` extra and a download of 88 MB. If that
            network cannot be had, they are None, and a note says why.
        align: Whether to find a face and crop to it. By default, the classifier decides.
        distance: "l1" or "l2", for the closeness and for xaidiff's search.
        method: How xaidiff makes the edits, as for `Explainer.explain`. This option and those below
            have no effect if `edited` is given.
        lam: From 0 (stay close to the image) to 1 (convince the classifier).
        seed: The first image's seed. Each further image's is one higher.
        steps: The number of diffusion steps.
        hold_others: Whether to keep the labels outside the target as they are.

    Returns:
        The `summary`, which is a dict of the figures, and the `rows`, one for each original.

    Raises:
        InputError: If no edit can be scored, if the originals and the edits cannot be paired, if a
            tensor or an array is not an image, or if a user's file in `out` is in the way.

    Example:
        >>> explainer = xaidiff.load()
        >>> ours = xaidiff.evaluate(explainer, "photos", target={"smiling": True}, out="scores")
        >>> theirs = xaidiff.evaluate(explainer, "photos", "their-edits", target={"smiling": True})
        >>> print(ours.summary["flip_rate"], theirs.summary["flip_rate"])
    """
    if not isinstance(explainer, Explainer):
        raise InputError(
            "evaluate takes an explainer first: xaidiff.load(), or "
            f"xaidiff.Explainer(classifier=...), not {type(explainer).__name__}."
        )
    settings = Settings(
        target=explainer.target(target),
        lam=lam,
        seed=seed,
        method=method,
        steps=steps,
        hold_others=hold_others,
        distance=distance,
    )
    pairs = pair_up(originals, edited)
    plan = ScoringPlan(
        settings=settings,
        makes_edits=edited is None,
        real=None if real is None else real_images(real),
        align=align,
        dinov2=dinov2,
        out=out,
    )
    return score_pairs(explainer, pairs, plan)
