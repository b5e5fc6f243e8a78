"""The counterfactuals of the paper's sampler on the example faces, for "Compare methods".

Each takes a quarter of a minute, so `scripts/make_paper_results.py` computes them beforehand.
"""

import functools
from pathlib import Path
from typing import Any

from xaidiff.app.messages import Store
from xaidiff.explainer import Explainer
from xaidiff.io.files import read_json, shipped

MODEL = "faces-128"
FOLDER = "paper-sampler"  # in `assets`
RECORD = "results.json"


def picture_paths(example: str, target: str) -> tuple[Path, Path]:
    """Return the files of a counterfactual's exact pixels, and of its sharp picture."""
    stem = f"{example}-{target.replace('=', '-')}"
    folder = shipped("assets") / FOLDER
    return folder / f"{stem}.png", folder / f"{stem}.webp"


@functools.cache
def _record() -> dict[str, Any]:
    return read_json(shipped("assets") / FOLDER / RECORD)


@functools.lru_cache(8)
def paper_results(explainer: Explainer) -> list[dict[str, Any]]:
    """Return the stored results, if they came from this explainer's weights and photos."""
    bundle = explainer.bundle
    has_our_photos = all(path.parent == shipped("assets") / "faces" for path in bundle.examples)
    if bundle.name != MODEL or not has_our_photos:
        return []
    return _record()["results"] if _record()["fingerprint"] == bundle.fingerprint() else []


def as_frame(result: dict[str, Any], store: Store) -> dict[str, Any]:
    """Return a stored result as the page gets any other. It has only a counterfactual."""
    exact, sharp = picture_paths(result["example"], result["target"])
    pictures = {
        "image": store(exact.read_bytes(), "image/png"),
        "enlarged": store(sharp.read_bytes(), "image/webp"),
    }
    return {"record": result["record"], "pictures": {"counterfactual": pictures}, "notes": []}
