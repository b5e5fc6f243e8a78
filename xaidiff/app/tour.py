"""The web page's guided tour: a few fixed requests, each with a text that makes one point.

The page explains an image classifier (a *model*) by editing a photo until it gets a *target*: the
label that the visitor asks for. A step's `Request` sets the model, one of its example photos and a
target. The page then shows the edited images, with the step's text above them. The page gets the
steps as JSON, so the field names here are read by JavaScript. `tests/test_tour.py` checks that what
each text claims is true of the classifiers that come with xaidiff.

The texts use these terms:
    counterfactual  A realistic image, close to the photo, that gets the target label.
    affirmative     A realistic image, close to the counterfactual, with the original label again.
    adversarial     An image that is close and gets the target label, but is not realistic.
    closeness       The distance from the photo.
    validity        The classifier's probability of the target label.
    fidelity        How realistic an image is to a diffusion model.
    three criteria  Closeness, validity and fidelity.
    checks          Small perturbations, such as a blur, which a real change of label survives.
    λ (`lam`)       The trade-off from 0 (stay close) to 1 (convince the classifier).
"""

from dataclasses import dataclass

from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request

_FACE_MODEL = "faces-128"
# One step compares `_FACE_MODEL`, an ordinary classifier of faces, with this classifier. It was
# trained on photos in which the background gives the smile away. That step calls the ordinary one
# "A", and this one "B".
_SHORTCUT_MODEL = "faces-shortcut"


@dataclass(frozen=True)
class Guess:
    """A question that the visitor answers before a step shows its result."""

    title: str
    text: str
    # The example photos to show with it. Both classifiers are right about each.
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """One stop of the tour."""

    title: str
    text: str
    request: Request
    # The parts of the page to highlight: images, such as "original" or "counterfactual", or "lam"
    # for the slider of λ.
    spotlight: tuple[str, ...] = ()
    guess: Guess | None = None
    # Whether the visitor can choose a photo during this step.
    takes_a_photo: bool = False
    # Whether the step lies outside the tour's sequence, and is reached by a button of its own.
    is_aside: bool = False


# In the tour's order. A step's name is part of its link, as in `?lesson=shortcut`, so it must not
# change. In a request, `compare` adds a second classifier, and `ablations` adds two images: one
# that need not stay close to the photo, and one that need not get the target label.
STEPS = {
    "shortcut": Step(
        title="Classifier B reads the backdrop",
        text="We asked each one for the smallest change that takes the smile away. A changes the "
        "mouth. B leaves the smile, and darkens the sides: it learned from photos in which smiles "
        "came with bright backdrops. A picture that changes the answer is a counterfactual.",
        request=Request(_FACE_MODEL, "portrait_04", target=("smiling=no",), compare=True),
        guess=Guess(
            title="One of these classifiers cheats. Which?",
            text="Both say whether a face is smiling. Each scored over 90% on its own test photos, "
            "and both get all four of these right. Yet one of them never learned what a smile is.",
            examples=("portrait_01", "portrait_04", "portrait_02", "portrait_05"),
        ),
    ),
    "bias": Step(
        title="A counterfactual shows real biases too",
        text="Nobody planted this one. To make our classifier say “lipstick” of this man, red "
        "lips are not enough. What counts most is a less masculine face, because hardly any man "
        "in its training photos wore lipstick.",
        request=Request(_FACE_MODEL, "portrait_05", target=("lipstick=yes",)),
        spotlight=("original", "counterfactual"),
    ),
    "adversarial": Step(
        title="An adversarial example only fools it",
        text="Both of these get “eyeglasses: yes”, but only one has any. The adversarial example "
        "adds faint noise. It is closer to the photo, but it has the worse fidelity, and its "
        "label fails the checks. It does not tell you what the classifier looks for.",
        request=Request(_FACE_MODEL, "portrait_05", target=("eyeglasses=yes",)),
        spotlight=("counterfactual", "adversarial"),
    ),
    "boundary": Step(
        title="λ trades closeness for validity",
        text="At λ = 0.1 the smile has begun, but the answer stays. Slide λ up. The answer flips "
        "at 0.2, and from there on the classifier gets surer while the picture moves further from "
        "the photo.",
        request=Request(_FACE_MODEL, "portrait_02", target=("smiling=yes",), lam=0.1),
        spotlight=("original", "counterfactual", "lam"),
    ),
    "affirmative": Step(
        title="The affirmative checks your reading",
        text="Is it really the eyeglasses? The affirmative starts from the counterfactual, and "
        "searches for the way back to the first answer. It puts them on again and changes nothing "
        "else, so you read the counterfactual correctly.",
        request=Request(_FACE_MODEL, "portrait_06", target=("eyeglasses=no",)),
        spotlight=("counterfactual", "affirmative"),
    ),
    "yours": Step(
        title="Now try your own photo",
        text="Upload a portrait, or take one with your camera. Then choose what the classifier "
        "should say about you.",
        request=Request(_FACE_MODEL, "portrait_02", target=("smiling=yes",)),
        takes_a_photo=True,
    ),
    "criteria": Step(
        title="Why three criteria?",
        text="Without closeness you get some other nine, and without validity the same four. "
        "Without fidelity you get the adversarial example. Only all three turn this four into a "
        "nine.",
        request=Request("digits", "4", target=("9",), ablations=True),
        is_aside=True,
    ),
}


def available_steps(models: OfferedModels) -> dict[str, Step]:
    """Return the steps that a page with these models can show, by name."""
    return {name: step for name, step in STEPS.items() if _is_available(step, models)}


def _is_available(step: Step, models: OfferedModels) -> bool:
    """Return whether the page has the step's models and example photos."""
    # `entries` is the page's menu of models.
    entry = models.entries.get(step.request.model)
    if entry is None:
        return False
    needed_photos = {step.request.example}
    if step.guess:
        needed_photos.update(step.guess.examples)
    if not needed_photos <= {path.stem for path in entry.example_paths}:
        return False
    if step.request.compare:
        # A model's companion is the second classifier that the page shows beside it.
        return entry.companion is not None and entry.companion.bundle.name == _SHORTCUT_MODEL
    return True
