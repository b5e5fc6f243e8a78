"""Try out a newly trained editing network on single images, in the web page's "Your model" tab.

`xaidiff fit` trains an *editor* for the user's classifier: a network that edits an image until it
gets a *target* label. It saves the editor and the classifier in a folder, called a *bundle*, and an
`Explainer` runs a bundle. The tab then shows some of the user's images. The user picks an image and
a target, and sees the edited image (the counterfactual) beside the three other images in
`MAIN_KINDS`: the original, the affirmative (an edit of the counterfactual that gets the original
label again) and an adversarial example. `trial_panel.py` holds the controls for this.
"""

import functools
import math
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xaidiff.app.workshop.form import typed_path
from xaidiff.app.workshop.run import Run
from xaidiff.app.workshop.wording import in_tab_words
from xaidiff.config import Settings
from xaidiff.data.folder import shuffle_by_hash
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle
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


class Picture(NamedTuple):
    """One of the user's images."""

    name: str  # its path within the folder
    url: str  # the classifier's input, as a data URL


class Trial(NamedTuple):
    """The explanation of one image."""

    targets: list[str]  # the labels that the classifier does not give the image now
    target: str  # the one that was explained
    cards: str  # the result, as HTML, with a command line that gives the same


def list_pictures(fit: Run, page: int) -> list[Picture]:
    """Return one page of a fit's images, in an order that is mixed but always the same.

    After the last page comes the first again.
    """
    explainer = _open_bundle(fit)
    folder = _image_folder(fit)
    names = shuffle_by_hash(list_images(folder))
    start = page % math.ceil(len(names) / TRIAL.page_size) * TRIAL.page_size
    pictures = []
    for name in names[start : start + TRIAL.page_size]:
        try:
            with _MODEL_LOCK:
                framed = explainer.frame(folder / name)  # crops and resizes it
        except InputError:
            continue  # the tab's "check" command reports unreadable files
        pictures.append(Picture(name, data_url(framed.image)))
    return pictures


def explain_picture(fit: Run, name: str, target: str | None, lam: Any) -> Trial:
    """Explain one image.

    Args:
        fit: The run that trained the editor.
        name: The image's path within that run's folder of images, as the browser has it.
        target: The label to reach. If it is None or is met already, the first unmet one is taken.
        lam: λ, from 0 (stay close to the image) to 1 (convince the classifier). It comes from the
            browser, and `Settings`, which holds an explanation's options, checks it.
    """
    explainer = _open_bundle(fit)
    photo = typed_path(str(_image_folder(fit) / name))
    with _MODEL_LOCK:
        framed = explainer.frame(photo)
        targets = _unmet_targets(explainer.predict_framed(framed), explainer.classifier.multilabel)
        if target is None or target not in targets:
            target = targets[0]
        settings = Settings(target=explainer.target(target), lam=lam)
        (result,) = explainer.explain_framed(framed, [settings])
        options = [f"--model={fit.path()}", f"--target={target}", f"--lam={lam}", "--out=result"]
        # Rendering may use the networks too: a result computes some fields when they are read.
        cards = render(
            "trial",
            result=result,
            notes=[in_tab_words(note) for note in result.notes],
            kinds=MAIN_KINDS,
            command=shell_line("xaidiff", "explain", photo, *options),
        )
    return Trial(targets, target, cards)


def _image_folder(run: Run) -> Path:
    # A run's "images" are command-line arguments, and the first is the folder of images.
    return Path(run.record["images"][0])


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


def _open_bundle(fit: Run) -> Explainer:
    """Return the bundle, ready to use. It is loaded again when `fit` has saved a newer editor."""
    return _load_bundle(fit.path(), fit.editor_time())


@functools.lru_cache(1)
def _load_bundle(folder: Path, editor_time: int) -> Explainer:
    """Load a bundle. `editor_time` serves only as a part of the cache's key."""
    return Explainer.from_bundle(read_bundle(folder))
