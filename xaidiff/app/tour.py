"""The tour: a few requests that make one point each. `tests/test_tour.py` holds their texts true.

A step's name is part of its link, as in `?lesson=shortcut`, so it must not change.
"""

from dataclasses import dataclass

from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request


@dataclass(frozen=True)
class Guess:
    """A question that the visitor answers before a step shows its result."""

    title: str
    text: str
    examples: tuple[str, ...]  # on which both classifiers are right


@dataclass(frozen=True)
class Step:
    title: str
    text: str
    request: Request
    spotlight: tuple[str, ...] = ()  # the cards, or "lam", that the text is about
    guess: Guess | None = None
    takes_a_photo: bool = False  # whether the visitor can choose a picture during this step
    is_aside: bool = False  # whether it is reached only by its own button


_FACES = "faces-128"
STEPS = {
    "shortcut": Step(
        "Classifier B reads the backdrop",
        "We asked each one for the smallest change that takes the smile away. A changes the "
        "mouth. B leaves the smile, and darkens the sides: it learned from photos in which smiles "
        "came with bright backdrops. A picture that changes the answer is a counterfactual.",
        Request(_FACES, "portrait_04", target=("smiling=no",), compare=True),
        guess=Guess(
            "One of these classifiers cheats. Which?",
            "Both say whether a face is smiling. Each scored over 90% on its own test photos, and "
            "both get all four of these right. Yet one of them never learned what a smile is.",
            ("portrait_01", "portrait_04", "portrait_02", "portrait_05"),
        ),
    ),
    "bias": Step(
        "A counterfactual shows real biases too",
        "Nobody planted this one. To make our classifier say “lipstick” of this man, red lips are "
        "not enough. What counts most is a less masculine face, because hardly any man in its "
        "training photos wore lipstick.",
        Request(_FACES, "portrait_05", target=("lipstick=yes",)),
        spotlight=("original", "counterfactual"),
    ),
    "adversarial": Step(
        "An adversarial example only fools it",
        "Both of these get “eyeglasses: yes”, but only one has any. The adversarial example adds "
        "faint noise. It is closer to the photo, but it has the worse fidelity, and its label "
        "fails the checks. It does not tell you what the classifier looks for.",
        Request(_FACES, "portrait_05", target=("eyeglasses=yes",)),
        spotlight=("counterfactual", "adversarial"),
    ),
    "boundary": Step(
        "λ trades closeness for validity",
        "At λ = 0.1 the smile has begun, but the answer stays. Slide λ up. The answer flips at "
        "0.2, and from there on the classifier gets surer while the picture moves further from "
        "the photo.",
        Request(_FACES, "portrait_02", target=("smiling=yes",), lam=0.1),
        spotlight=("original", "counterfactual", "lam"),
    ),
    "affirmative": Step(
        "The affirmative checks your reading",
        "Is it really the eyeglasses? The affirmative starts from the counterfactual, and searches "
        "for the way back to the first answer. It puts them on again and changes nothing else, so "
        "you read the counterfactual correctly.",
        Request(_FACES, "portrait_06", target=("eyeglasses=no",)),
        spotlight=("counterfactual", "affirmative"),
    ),
    "yours": Step(
        "Now try your own photo",
        "Upload a portrait, or take one with your camera. Then choose what the classifier should "
        "say about you.",
        Request(_FACES, "portrait_02", target=("smiling=yes",)),
        takes_a_photo=True,
    ),
    "criteria": Step(
        "Why three criteria?",
        "Without closeness you get some other nine, and without validity the same four. Without "
        "fidelity you get the adversarial example. Only all three turn this four into a nine.",
        Request("digits", "4", target=("9",), ablations=True),
        is_aside=True,
    ),
}


def steps_of(registry: OfferedModels) -> dict[str, Step]:
    """Return the steps whose built-in models and examples the page has."""

    def is_possible(step: Step) -> bool:
        request, entry = step.request, registry.entries.get(step.request.model)
        needed = {request.example, *(step.guess.examples if step.guess else ())}
        if entry is None or not needed <= {path.stem for path in entry.examples}:
            return False
        beside = entry.companion.bundle.name if entry.companion else None
        return not request.compare or beside == "faces-shortcut"

    return {name: step for name, step in STEPS.items() if is_possible(step)}
