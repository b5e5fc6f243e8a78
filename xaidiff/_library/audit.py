"""`xaidiff.audit`."""

from pathlib import Path

from xaidiff._audit.audit import audit as run_audit
from xaidiff._audit.store import REPORT
from xaidiff._errors import InputError
from xaidiff._files import PathLike
from xaidiff._library.explainer import Explainer
from xaidiff._methods.samplers import DEFAULT_LAM
from xaidiff._settings import Settings
from xaidiff._target import TargetLike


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
) -> Path:
    """Explain every image in a folder, and report what the classifier relies on.

    Writes `report.html`, `results.csv` and `reasons.json` to `out`, and returns the report's path.
    The same call resumes. With no `target`, it goes both ways. `labels` is a table of true labels;
    by default, subfolders give them. `objects` is a folder of masks, named as the images and white
    on the object: with it, the report says how much evidence lies on the background. With `rated`,
    only so many images get a fidelity and a verdict, which is most of a fitted model's time. The
    rest is as in `explain`.
    """
    if not isinstance(explainer, Explainer):
        raise InputError(f"audit takes an Explainer first, not {type(explainer).__name__}.")
    engine = explainer._engine  # noqa: SLF001
    wanted = {} if target is None else engine.target(target)
    settings = Settings(wanted, lam, seed, method, steps, distance=distance)
    masks, table = (Path(each) if each else None for each in (objects, labels))
    run_audit(engine, Path(folder), settings, align, Path(out), masks, table, rated=rated)
    return Path(out) / REPORT
