"""Read precomputed results of a paper's method, for the web page's "Compare methods" section.

A counterfactual is a realistic image, close to a photo, to which the classifier gives a target
label such as "smiling=yes". The paper that xaidiff implements (Vaeth et al., 2024, *Generative
Example-Based Explanations*) finds one by steering a diffusion model from pure noise. The page shows
that counterfactual beside the one from xaidiff's faster default method.

The paper's method takes a quarter of a minute for one image. So `scripts/make_paper_results.py`
runs it beforehand, for one of the face classifiers that ship with xaidiff, on each of its example
photos and each label. The results ship in xaidiff's `assets` folder. Each is a dict with the keys
"example" (the photo's name), "target" and "record" (its settings and metrics), and has two picture
files.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from xaidiff.app.messages import Store
from xaidiff.explainer import Explainer
from xaidiff.io.files import read_json, shipped_path

# The built-in model that the results belong to.
MODEL = "faces-128"
# Their folder inside `assets`.
FOLDER = "paper-sampler"
# The file in that folder which lists them, with a hash of the model's weights.
RECORD = "results.json"


class PicturePaths(NamedTuple):
    """The two files of a stored counterfactual."""

    exact: Path  # the pixels that the classifier saw
    enlarged: Path  # a larger, compressed copy for display


def picture_paths(example: str, target: str) -> PicturePaths:
    """Return the files of the counterfactual for this example photo and target."""
    stem = f"{example}-{target.replace('=', '-')}"
    folder = shipped_path("assets") / FOLDER
    return PicturePaths(exact=folder / f"{stem}.png", enlarged=folder / f"{stem}.webp")


@functools.lru_cache(8)
def paper_results(explainer: Explainer) -> list[dict[str, Any]]:
    """Return the stored results, or [] unless they were made with this model's weights and photos.

    Args:
        explainer: One of the page's models: a classifier with the generative networks that edit
            images for it. Its `bundle` holds the weights and the paths of the example photos
            (`examples`), and `bundle.fingerprint()` is a hash of the weights and settings.
    """
    bundle = explainer.bundle
    has_our_photos = all(
        path.parent == shipped_path("assets") / "faces" for path in bundle.examples
    )
    if bundle.name != MODEL or not has_our_photos:
        return []
    record = _read_record()
    if record["fingerprint"] != bundle.fingerprint():
        return []
    return record["results"]


def paper_frame(stored: dict[str, Any], store: Store) -> dict[str, Any]:
    """Return a stored result as a *frame*: the JSON form in which the page gets any result.

    Args:
        stored: One of `paper_results`.
        store: Takes a file's content and media type, and returns a URL for it.
    """
    paths = picture_paths(stored["example"], stored["target"])
    pictures = {
        "image": store(paths.exact.read_bytes(), "image/png"),
        "enlarged": store(paths.enlarged.read_bytes(), "image/webp"),
    }
    # "notes" would hold remarks for the visitor.
    return {"record": stored["record"], "pictures": {"counterfactual": pictures}, "notes": []}


@functools.cache
def _read_record() -> dict[str, Any]:
    return read_json(shipped_path("assets") / FOLDER / RECORD)
