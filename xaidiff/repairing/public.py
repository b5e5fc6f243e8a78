"""`xaidiff.repair`."""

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
    """Fine-tune a copy of the model to ignore some of its reasons, and return that copy.

    `audit` is an audit's folder or report, and `unwanted` lists numbers of its reasons. `folder`
    holds training images, with true labels as subfolders or in the table `labels`. `test` is a
    folder of labelled images to compare both models on; without it, the repair is unverified.
    A new or empty `out` gets `model.pt2`, `weights.safetensors` under the model's own names, and
    the bundle. The report shows your images, so it lies beside that folder, as `OUT.repair.html`.
    """
    if not isinstance(explainer, Explainer):
        raise InputError(f"repair takes an Explainer first, not {type(explainer).__name__}.")
    audited = Path(audit).parent if Path(audit).is_file() else Path(audit)
    table, target, tested = (Path(each) if each else None for each in (labels, out, test))
    after, summary = run_repair(
        explainer, Path(folder), audited, unwanted, table, target, seed, tested, check
    )
    print(summary, file=sys.stderr)
    return after
