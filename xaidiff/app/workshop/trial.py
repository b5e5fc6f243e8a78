"""Try out a newly trained editing network on single images, in the web page's "Your model" tab.

`xaidiff fit` trains an *editor* for the user's classifier: a network that edits an image until it
gets a *target* label. It saves the editor and the classifier in a folder, called a *bundle*, and an
`Explainer` runs a bundle. The tab then shows some of the user's images. The user picks an image and
a target, and sees the edited image (the counterfactual) beside the three other images in
`MAIN_KINDS`: the original, the affirmative (an edit of the counterfactual that gets the original
label again) and an adversarial example. `routes.py` calls `list_pictures` and `explain_picture` for
this.
"""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xaidiff.app.workshop.work_folder import modification_time
from xaidiff.config import Settings
from xaidiff.data.folder import shuffle_by_hash
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle
from xaidiff.models.fitted import EDITOR_FILE
from xaidiff.results import MAIN_KINDS
from xaidiff.utils.shell import shell_line
from xaidiff.viz.drawing import data_url
from xaidiff.viz.html import render


@dataclass(frozen=True)
class TrialConfig:
    """How much the tab offers to choose from."""

    # Images that are sent at a time.
    page_size: int = 16
    # An image's targets are taken from this many of its likeliest classes. The likeliest of all
    # counts toward the number, but is not offered.
    top_classes: int = 12


TRIAL = TrialConfig()

# Requests come on several threads, and use the bundle's networks one at a time.
_MODEL_LOCK = threading.Lock()


def list_pictures(bundle_folder: Path, image_folder: Path, start: int) -> dict[str, Any]:
    """Return one page of a folder's images, in an order that is mixed but always the same.

    Args:
        bundle_folder: What `fit` wrote.
        image_folder: The user's images.
        start: The position of the page's first image.

    Returns:
        "pictures" has each image's name, the classifier's input as a data URL, and the targets to
        offer, which are labels that the classifier does not give the image now. "next" is the next
        page's start, or None after the last.
    """
    explainer = _open_bundle(bundle_folder)
    names = list_images(image_folder)
    end = start + TRIAL.page_size
    pictures = []
    for name in shuffle_by_hash(names)[start:end]:
        try:
            with _MODEL_LOCK:
                framed = explainer.frame(image_folder / name)  # crops and resizes it
                probabilities = explainer.predict_framed(framed)
        except InputError:
            continue  # the tab's "check" command reports unreadable files
        targets = _unmet_targets(probabilities, explainer.classifier.multilabel)
        pictures.append({"name": name, "image": data_url(framed.image), "targets": targets})
    return {"pictures": pictures, "next": end if end < len(names) else None}


def explain_picture(bundle_folder: Path, photo: Path, target: str, lam: Any) -> dict[str, str]:
    """Explain one image.

    Args:
        bundle_folder: What `fit` wrote.
        photo: The image's file.
        target: One of the targets from `list_pictures`.
        lam: λ, from 0 (stay close to the image) to 1 (convince the classifier). It comes from the
            browser, and `Settings`, which holds an explanation's options, checks it.

    Returns:
        "cards" is the result as HTML. "command" is a command line that gives the same result.
    """
    explainer = _open_bundle(bundle_folder)
    with _MODEL_LOCK:
        framed = explainer.frame(photo)
        settings = Settings(target=explainer.target(target), lam=lam)
        (result,) = explainer.explain_framed(framed, [settings])
        # Rendering may use the networks too: a result computes some fields when they are read.
        cards = render("trial", result=result, kinds=MAIN_KINDS)
    options = [f"--model={bundle_folder}", f"--target={target}", f"--lam={lam}", "--out=result"]
    return {"cards": cards, "command": shell_line("xaidiff", "explain", photo, *options)}


def _unmet_targets(probabilities: dict[str, float], multilabel: bool) -> list[str]:
    """Return the targets that the image does not have yet.

    If the labels are independent yes/no questions (`multilabel`), those are the opposite answer for
    each label. If they are competing classes, those are the likeliest classes after the first.
    """
    if multilabel:
        return [
            f"{label}={'no' if probability > 0.5 else 'yes'}"
            for label, probability in probabilities.items()
        ]
    ranked_classes = sorted(probabilities, key=lambda label: -probabilities[label])
    return ranked_classes[1 : TRIAL.top_classes]


def _open_bundle(folder: Path) -> Explainer:
    """Return the bundle, ready to use. It is loaded again when `fit` has saved a newer editor."""
    return _load_bundle(folder, modification_time(folder / EDITOR_FILE))


@functools.lru_cache(1)
def _load_bundle(folder: Path, editor_time: int) -> Explainer:
    """Load a bundle. `editor_time` serves only as a part of the cache's key."""
    return Explainer.from_bundle(read_bundle(folder))
