"""The public call `xaidiff.repair`, which trains a classifier's copy to ignore a shortcut.

This module only converts the user's arguments. `repairing.repair` does the work, for this call and
for the command line. An `Explainer` holds the user's classifier, with any generative networks that
can edit images for it.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import PathLike
from xaidiff.repairing.repair import repair as run_repair


def repair(
    explainer: Explainer,
    folder: PathLike,
    *,
    audit: PathLike,
    unwanted: Sequence[int],
    labels: PathLike | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    test: PathLike | None = None,
    check: bool = True,
) -> Explainer:
    """Fine-tune a copy of a classifier to ignore some of the reasons that an audit found.

    An audit (`xaidiff.audit`) lists a classifier's *reasons*: regions or image properties that the
    classifier relies on, such as a watermark. An unwanted reason is a *shortcut*. The repair moves
    such regions between the training images at random, and applies such properties by random
    amounts, so that they no longer predict the labels. A summary of the result is printed to
    standard error.

    Args:
        explainer: The explainer that holds the classifier to repair. It is not changed. Its
            classifier must be a PyTorch network with weights and a gradient.
        folder: Training images with true labels. Some are held out, to compare the two models.
        audit: The folder or the report of an earlier `xaidiff.audit` of this classifier.
        unwanted: The numbers of the reasons to ignore, as the report gives them.
        labels: A CSV file of true labels. By default, the subfolders' names give them.
        out: A new or empty folder for the result. It gets `model.pt2` (a `torch.export` program),
            `weights.safetensors` (a state dict with the original's parameter names), and the files
            from which `xaidiff.load` makes an explainer. The HTML report shows your images, which
            you may not want to share with the model. So it is written beside the folder, as
            `OUT.repair.html`. By default, nothing is written.
        seed: The seed of the training batches.
        test: A folder of labelled images without the shortcut. Only such images can show that the
            repair helped. Without them, the summary calls the repair unverified.
        check: Whether to test the classifier on the folder first, for mistakes such as a wrong
            order of classes or a wrong input normalisation.

    Returns:
        A new explainer for the repaired classifier. It has no *editor*, which is the network that
        `Explainer.fit` trains to change a classifier's predictions by editing images. An editor
        suits only the classifier that it was trained for.

    Raises:
        InputError: The classifier cannot be trained; the audit is of another model, or has no such
            reason; the images lack true labels, or are too few; or `out` is not empty.

    Example:
        ```python
        report = xaidiff.audit(explainer, "photos", out="audit")
        repaired = xaidiff.repair(
            explainer, "photos", audit=report, unwanted=[1], test="clean", out="repaired"
        )
        ```
    """
    if not isinstance(explainer, Explainer):
        raise InputError(f"repair takes an Explainer first, not {type(explainer).__name__}.")
    audit_folder = Path(audit).parent if Path(audit).is_file() else Path(audit)
    result = run_repair(
        explainer,
        Path(folder),
        audit=audit_folder,
        unwanted=unwanted,
        labels=Path(labels) if labels else None,
        out=Path(out) if out else None,
        seed=seed,
        test=Path(test) if test else None,
        check=check,
    )
    print(result.summary, file=sys.stderr)
    return result.explainer
