"""The public call `xaidiff.audit`, which finds what a classifier relies on in a folder of images.

This module only converts the user's arguments. `auditing.audit` does the work, for this call and
for the command line. An `Explainer` holds the user's classifier, with any generative networks that
can edit images for it.
"""

from collections.abc import Sequence
from pathlib import Path

from xaidiff.auditing.audit import audit as run_audit
from xaidiff.auditing.limits import Limits
from xaidiff.auditing.store import REPORT_FILE
from xaidiff.config import Settings
from xaidiff.errors import InputError, LimitError
from xaidiff.explainer import Explainer
from xaidiff.io.files import PathLike
from xaidiff.registry import DEFAULT_LAM
from xaidiff.target import TargetLike


def audit(
    explainer: Explainer,
    folder: PathLike,
    *,
    target: TargetLike | None = None,
    out: PathLike,
    lam: float = DEFAULT_LAM,
    seed: int = 0,
    method: str = "fast",
    steps: int | None = None,
    distance: str = "l1",
    align: bool | None = None,
    objects: PathLike | None = None,
    labels: PathLike | None = None,
    rated: int | None = None,
    count: int | None = None,
    check: bool = True,
    groups: str | Sequence[str] | None = None,
    min_accuracy: float | None = None,
    max_gap: float | None = None,
) -> Path:
    """Find what a classifier relies on in a folder of images, and write a report.

    The report opens with a summary, the accuracy by class, the confusion matrix and the most
    confident mistakes. `summary.json`, beside the report, holds the same figures.

    The audit then lists the classifier's *reasons*: regions, or properties such as brightness, that
    differ between the folder's images and flip the prediction when they are copied from one image
    to another. This needs no training and no gradient.

    Each image may also get a *counterfactual*: a realistic, slightly changed image with another
    label. For that, the explainer needs an editor or a prior. An *editor* is a network that
    `Explainer.fit` trains to change this classifier's predictions. A *prior* is a diffusion model
    of such images. If the call is repeated, it makes only the counterfactuals that are missing.

    Args:
        explainer: The explainer that holds the classifier to audit.
        folder: The images, in any subfolders.
        target: The labels that the counterfactuals should get, as a label's name or index, a list
            of names, or a dict from names to True or False. By default, each image is edited away
            from its own prediction. If a target is given for a multi-label classifier, the audit
            looks for reasons only for the labels that the target names.
        out: The folder for `report.html`, `summary.json`, `results.csv` and `reasons.json`.
        lam: How far each counterfactual goes, from 0 (stay close) to 1 (convince the classifier).
        seed: The seed from which each image's own seed is derived.
        method: The name of the method that draws the counterfactuals, as in `Explainer.explain`.
            "fast" picks one that suits the explainer's networks.
        steps: The number of diffusion steps. The default depends on the prior and the method.
        distance: How the size of a change is measured: "l1" or "l2".
        align: Whether to find and align a face in each image. By default, the classifier's own
            preprocessing decides.
        objects: A folder of masks, named like the images. Each is white on the object that its
            image shows, and black on the background. With masks, the report says how much of the
            counterfactuals' gain in log-odds comes from the background.
        labels: A CSV file of true labels. By default, the subfolders' names give them. Without
            true labels, the report has no accuracies.
        rated: How many counterfactuals also get two slow, automatic measurements: how realistic
            they are, and whether their new label survives small perturbations. By default, all.
        count: How many images to use, taken evenly from the true classes. By default, all.
        check: Whether to test first that the classifier's predictions on the folder make sense.
        groups: A column of the label table, such as "sex", or a list of columns. The audit compares
            the error rates of the images with each value. If subfolders give the true labels, the
            table needs only the file names and these columns.
        min_accuracy: The lowest accuracy that passes, from 0 to 1. It needs true labels.
        max_gap: The largest difference that passes between two groups, in the false-positive rate
            and in the false-negative rate, from 0 to 1. It needs `groups`.

    Returns:
        The path of the HTML report.

    Raises:
        InputError: An argument is invalid; the folder has no readable image; `check` finds that the
            classifier was loaded wrongly, as with a wrong normalisation; or `out` holds an audit
            with other settings, or other files that would be overwritten. It is also raised, before
            the long work, for a limit that these labels and groups do not allow to be checked.
        LimitError: The classifier does not meet `min_accuracy` or `max_gap`. All the files have
            been written.

    Example:
        ```python
        classifier = xaidiff.Classifier.from_file("model.pt2", labels=["cat", "dog"])
        explainer = xaidiff.Explainer(classifier=classifier)
        report = xaidiff.audit(explainer, "photos", out="audit")
        xaidiff.audit(explainer, "photos", out="audit", labels="a.csv", groups="site", max_gap=0.05)
        ```
    """
    if not isinstance(explainer, Explainer):
        raise InputError(f"audit takes an Explainer first, not {type(explainer).__name__}.")
    # `explainer.target` parses the target into a dict from label names to True or False.
    target_labels = {} if target is None else explainer.target(target)
    settings = Settings(
        target=target_labels, lam=lam, seed=seed, method=method, steps=steps, distance=distance
    )
    result = run_audit(
        explainer,
        Path(folder),
        settings,
        align=align,
        out=Path(out),
        objects=Path(objects) if objects else None,
        labels=Path(labels) if labels else None,
        count=count,
        rated=rated,
        check=check,
        groups=_column_names(groups),
        limits=Limits(min_accuracy, max_gap),
    )
    report = Path(out) / REPORT_FILE
    if result and result.summary.unmet_limits:  # of several processes, only one has a result
        failures = [
            f"{check.limit} is not met. {check.words}" for check in result.summary.unmet_limits
        ]
        raise LimitError(" ".join([*failures, f"See {report}."]))
    return report


def _column_names(groups: object) -> list[str]:
    if groups is None:
        return []
    names = [groups] if isinstance(groups, str) else groups
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"groups must be a column's name, or a list of names, not {groups!r}.")
    return list(names)
