"""The table of proposals. Each makes candidate edits for a scene, and none restricts another."""

from collections.abc import Callable

from xaidiff._methods.fast.proposals import adjust, gradient, recolour, repaint, steered
from xaidiff._methods.fast.scene import Candidate, Scene

PROPOSALS: tuple[Callable[[Scene], list[Candidate]], ...] = (
    gradient.propose,
    repaint.propose,
    recolour.propose,
    steered.propose,
    adjust.propose,
)
