"""Explain a slow classifier *on demand*: piece by piece, as the web page's visitor asks for more.

The page shows a *counterfactual*, which is an edit of a photo that gets the wanted label, with some
other edits beside it. Together they are one `Result`. Further down, it offers:

- a result for each other value of λ, which runs from 0 (stay close) to 1 (convince the classifier);
- each edit's *evidence*, a heat map of the log-odds that each changed pixel gained;
- saliency maps of the photo, such as Grad-CAM;
- *alternatives*: results with other counterfactuals for the same label.

For a quick classifier, the server computes all of that at once. But it takes about ten times the
classifier's passes of the first result, which would be minutes for a large network. So for a
classifier that `is_slow`, the server stops after the first result, and keeps its search in a
`KeptExplanation`. The page then asks for each further *part* when the visitor turns to it. The
results are the same either way. `on_demand.js` is the browser's side.

An `Explainer` is a classifier with the networks that edit images for it. An `Example` is one image
of a result, with its measurements. It computes its evidence when that is first read.
"""

import time
import weakref
from dataclasses import dataclass, replace

import numpy as np

from xaidiff.classifier import probe_images
from xaidiff.config import Settings
from xaidiff.explainer import Explainer
from xaidiff.models.on_device import Models
from xaidiff.pipeline.explaining import PhotoExplanation
from xaidiff.pipeline.progress import ProgressReporter
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import ABLATIONS, MAIN_KINDS, Example, OnProgress, Result, examples_of
from xaidiff.utils.lazy import replace_lazily


@dataclass(frozen=True)
class OnDemandConfig:
    """Which classifiers are slow, and how much is kept for them."""

    # A classifier is slow if one image takes it this many seconds. Computing everything at once
    # would then take most of a minute.
    slow_seconds: float = 0.04
    # The passes that must all be slow, since the first one warms up, and any may be held up.
    timed_passes: int = 3
    # Explanations whose search is kept, of some 50 MB each. Any other must search again.
    max_kept: int = 6
    # The share of the first result's progress bar that stands for finding the counterfactual.
    counterfactual_share: float = 0.6


ON_DEMAND = OnDemandConfig()

_slowness: weakref.WeakKeyDictionary[Explainer, bool] = weakref.WeakKeyDictionary()


def is_slow(explainer: Explainer) -> bool:
    """Return whether the classifier is slow on its device. It is timed only once."""
    if explainer.classifier.trained_here:
        return False  # xaidiff trains only small networks, and a busy machine must not change that
    if explainer not in _slowness:
        _slowness[explainer] = explainer.placement.run(_passes_are_slow)
    return _slowness[explainer]


def _passes_are_slow(models: Models) -> bool:
    classifier = models.classifier
    images = probe_images(classifier.channels, classifier.size).to(models.device)
    for image in images[-ON_DEMAND.timed_passes :].split(1):
        start = time.perf_counter()
        classifier.outputs(image).cpu()  # the copy waits for a GPU to finish
        if time.perf_counter() - start < ON_DEMAND.slow_seconds:
            return False
    return True


class KeptExplanation:
    """The explanation of one photo for one target, which grows as its parts are asked for.

    Each part is computed once. Work that was cancelled halfway can be asked for again. Only one
    thread may use it.

    Args:
        explanation: What searches for the images, and measures them.
        settings: The visitor's settings, with the defaults filled in. Their λ is not used.
        ablations: Whether each result has the two further images that drop one criterion each.

    Attributes:
        saliency: The saliency maps by their technique, once somebody has put them here.
    """

    def __init__(self, explanation: PhotoExplanation, settings: Settings, ablations: bool) -> None:
        self.saliency: dict[str, np.ndarray] | None = None
        self._explanation = explanation
        self._settings = settings
        self._kinds = MAIN_KINDS + ABLATIONS if ablations else MAIN_KINDS
        # These two are keyed by λ and the choice, as `result` takes them.
        self._results: dict[tuple[float, int], Result] = {}
        self._with_evidence: set[tuple[float, int]] = set()

    def counterfactual(self, lam: float, on_progress: OnProgress) -> dict[str, Example]:
        """Return the original and the counterfactual, which are ready long before their result."""
        settings = replace(self._settings, lam=lam)
        examples = self._explanation.counterfactual(settings, ProgressReporter(on_progress))
        return {kind: replace_lazily(example, evidence=None) for kind, example in examples.items()}

    def count_alternatives(self, on_progress: OnProgress) -> int:
        """Search for alternatives, and return their number. They all have the default λ."""
        return len(self._whole_result(DEFAULT_LAM, 0, on_progress).alternatives)

    def result(
        self, lam: float, choice: int, needs_evidence: bool, on_progress: OnProgress
    ) -> Result:
        """Return one result.

        Args:
            lam: Its λ.
            choice: 0 for the main result, and n for the nth alternative.
            needs_evidence: Whether to compute its evidence. Otherwise, it has that only if it was
                needed before.
            on_progress: Is told of the work.
        """
        result = self._whole_result(lam, choice, on_progress)
        examples = examples_of(result)
        if needs_evidence:
            for example in examples.values():
                _ = example.evidence  # reading it computes it
            self._with_evidence.add((lam, choice))
        if (lam, choice) in self._with_evidence:
            return result
        bare = {kind: replace_lazily(example, evidence=None) for kind, example in examples.items()}
        return replace_lazily(result, **bare)

    def _whole_result(self, lam: float, choice: int, on_progress: OnProgress) -> Result:
        if (lam, choice) not in self._results:
            given = None
            if choice:
                alternatives = self._whole_result(lam, 0, on_progress).alternatives
                given = self._explanation.candidate_from(alternatives[choice - 1])
            self._results[lam, choice] = self._explanation.result(
                replace(self._settings, lam=lam), self._kinds, ProgressReporter(on_progress), given
            )
        return self._results[lam, choice]
