"""Requests that make one point each."""

from dataclasses import dataclass

from xaidiff._ui.registry import Registry
from xaidiff._ui.request import Request


@dataclass(frozen=True)
class Lesson:
    title: str
    text: str
    request: Request


LESSONS = {
    "shortcut": Lesson(
        "Catch a shortcut",
        "Two classifiers get the same question. One of them learned from photos in which smiles "
        "came with bright side borders. Accuracy on such photos would not tell them apart.",
        Request("faces", "portrait_04", target=("smiling=no",), compare=True),
    ),
    "adversarial": Lesson(
        "Adversarial or counterfactual?",
        "Both win the target label, but only the counterfactual shows why. The adversarial change "
        "is so faint that it keeps the photo's Fidelity, so it takes the verdict to expose it.",
        Request("faces-128", "portrait_03", target=("eyeglasses=yes",)),
    ),
    "boundary": Lesson(
        "Cross the boundary",
        "At λ = 0.1 the change has begun, but the label stays. Slide λ up: the label flips at 0.2, "
        "and every later step buys less certainty with more change.",
        Request("faces-128", "portrait_01", target=("bangs=yes",), lam=0.1),
    ),
    "criteria": Lesson(
        "Why three criteria?",
        "Without closeness you get some other nine, and without validity the same four. Without "
        "fidelity you get the adversarial example. Only all three together explain anything.",
        Request("digits", "4", target=("9",), ablations=True),
    ),
}


def lessons_of(registry: Registry) -> dict[str, Lesson]:
    """Those whose built-in models the page has."""

    def possible(request: Request) -> bool:
        entry = registry.entries.get(request.model)
        if entry is None or not any(path.stem == request.example for path in entry.examples):
            return False
        beside = entry.companion.bundle.name if entry.companion else None
        return not request.compare or beside == "faces-shortcut"

    return {name: lesson for name, lesson in LESSONS.items() if possible(lesson.request)}
