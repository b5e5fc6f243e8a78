"""Explaining single pictures with a bundle that the tab has fitted."""

import functools
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from xaidiff.app.workshop.steps import stamp
from xaidiff.config import Settings
from xaidiff.data.folder import shuffled
from xaidiff.data.listing import list_images
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle
from xaidiff.models.fitted import EDITOR
from xaidiff.results import MAIN_KINDS
from xaidiff.utils.shell import shell_line
from xaidiff.viz.drawing import data_url
from xaidiff.viz.html import render

_PAGE, _CLASSES = 16, 12
_ONE_AT_A_TIME = threading.Lock()


@functools.lru_cache(1)
def _opened(bundle: Path, fitted: int) -> Explainer:
    return Explainer.from_bundle(read_bundle(bundle))


def pictures(bundle: Path, folder: Path, start: int) -> dict[str, Any]:
    """A page of the folder's images, each with the targets that it does not meet."""
    explainer, names, found = _opened(bundle, stamp(bundle / EDITOR)), list_images(folder), []
    for name in shuffled(names)[start : start + _PAGE]:
        with suppress(InputError), _ONE_AT_A_TIME:  # the check reports a bad file
            says = explainer.predict_framed(framed := explainer.frame(folder / name))
            targets = sorted(says, key=lambda label: -says[label])[1:_CLASSES]
            if explainer.classifier.multilabel:
                targets = [f"{label}={'no' if p > 0.5 else 'yes'}" for label, p in says.items()]
            found.append({"name": name, "image": data_url(framed.image), "targets": targets})
    return {"pictures": found, "next": start + _PAGE if start + _PAGE < len(names) else None}


def explained(bundle: Path, photo: Path, target: str, lam: Any) -> dict[str, str]:
    explainer = _opened(bundle, stamp(bundle / EDITOR))
    with _ONE_AT_A_TIME:
        (result,) = explainer.explain_framed(
            explainer.frame(photo), [Settings(explainer.target(target), lam)]
        )
        cards = render("trial", result=result, kinds=MAIN_KINDS)
    flags = f"--model={bundle}", f"--target={target}", f"--lam={lam}", "--out=result"
    return {"cards": cards, "command": shell_line("xaidiff", "explain", photo, *flags)}
