"""Reporting an explanation's progress to the caller's `on_progress` callback.

An explanation edits a photo until a classifier gives it another label. One call may make several
results, one for each strength of the edit or for each seed. Each result has several kinds of image,
such as the counterfactual (a realistic edit) and the adversarial example (an unrealistic one). The
images are first drawn, and then measured for distance, realism and the classifier's answer.
`ProgressReporter` maps all of that onto one fraction that rises from 0 to 1.
"""

from collections.abc import Sequence

from torch import Tensor

from xaidiff.images.pixels import to_image
from xaidiff.results import OnProgress, Progress

_DRAWING_SHARE = 0.9  # of one result's progress; the rest stands for measuring


class ProgressReporter:
    """Calls `on_progress`, if there is one, while `count` results are made.

    Attributes:
        cancelled: Whether the callback has raised an exception, which is how a caller cancels.
    """

    def __init__(self, on_progress: OnProgress | None = None, count: int = 1) -> None:
        self._on_progress = on_progress
        self._count = count
        self._finished = 0
        self._fraction = 0.0
        self.cancelled = False

    def drawing(self, kind: str, kinds: Sequence[str], done: float, image: Tensor) -> None:
        """Report that the image of one of the `kinds` is partly drawn. `done` is from 0 to 1."""
        self._report(kind, _DRAWING_SHARE * (kinds.index(kind) + done) / len(kinds), image)

    def finish_result(self) -> None:
        """Report that one result is drawn and measured."""
        self._report("measuring", 1, None)
        self._finished += 1

    def _report(self, stage: str, share: float, image: Tensor | None) -> None:
        if not self._on_progress:
            return
        # Work that is repeated after a device has failed must not move the fraction back.
        self._fraction = max(self._fraction, (self._finished + share) / self._count)
        preview = None if image is None else to_image(image[0])
        self.cancelled = True  # it stays so if the callback raises
        self._on_progress(Progress(stage, self._fraction, preview))
        self.cancelled = False
