"""Requests that make one point each. `tests/test_lessons.py` holds their texts true."""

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
        "Two classifiers get the same question. One looks at the mouth. The other learned from "
        "photos in which smiles came with bright side borders, so darker sides change its mind.",
        Request("faces-128", "portrait_04", target=("smiling=no",), compare=True),
    ),
    "adversarial": Lesson(
        "Adversarial or counterfactual?",
        "Both win the target label, and the adversarial example is the closer. But it has the "
        "worse Fidelity, and its label fails the checks. Only the counterfactual shows why.",
        Request("faces-128", "portrait_05", target=("eyeglasses=yes",)),
    ),
    "boundary": Lesson(
        "Cross the boundary",
        "At λ = 0.1 the change has begun, but the label stays. Slide λ up: the label flips at 0.2, "
        "and is firm by 0.3. From there on, the change only grows.",
        Request("faces-128", "portrait_01", target=("bangs=yes",), lam=0.1),
    ),
    "criteria": Lesson(
        "Why three criteria?",
        "Without closeness you get some other nine, and without validity the same four. Without "
        "fidelity you get the adversarial example. Only all three turn this four into a nine.",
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
