"""`xaidiff.audit`."""

from pathlib import Path

from xaidiff.auditing.audit import audit as run_audit
from xaidiff.auditing.store import REPORT
from xaidiff.config import Settings
from xaidiff.errors import InputError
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
) -> Path:
    """Find what the classifier relies on in a folder. It needs no fit and no gradient.

    Writes `report.html`, `results.csv` and `reasons.json` to `out`, and returns the report's path.
    `labels` is a table of true labels; by default, subfolders give them. `count` limits the files.

    With an editor or a prior, each image also gets a counterfactual, as in `explain`, and the same
    call resumes those. With no `target`, they go both ways. With `rated`, only so many get a
    fidelity and a verdict. `objects` is a folder of masks, named as the images and white on the
    object: with it, the report says how much of their evidence lies on the background.
    """
    if not isinstance(explainer, Explainer):
        raise InputError(f"audit takes an Explainer first, not {type(explainer).__name__}.")
    wanted = {} if target is None else explainer.target(target)
    settings = Settings(wanted, lam, seed, method, steps, distance=distance)
    masks, table = (Path(each) if each else None for each in (objects, labels))
    run_audit(
        explainer, Path(folder), settings, align, Path(out), masks, table, count, rated, check
    )
    return Path(out) / REPORT
