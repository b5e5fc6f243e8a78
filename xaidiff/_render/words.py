"""The words and colours that the page, the figure and the reports share."""

from xaidiff._results import Example, Explanation
from xaidiff._target import describe

TITLES = {
    "original": "Original",
    "counterfactual": "Counterfactual",
    "affirmative": "Affirmative",
    "adversarial": "Adversarial",
    "without_closeness": "Without closeness",
    "without_validity": "Without validity",
}
MEANINGS = {
    "original": "Your picture, as the model sees it.",
    "counterfactual": "A small, realistic change meant to win the target label.",
    "affirmative": "The counterfactual, changed back to the original label.",
    "adversarial": "A tiny, unrealistic change meant to win the target label.",
    "without_closeness": "Free to drift, it keeps no link to your picture.",
    "without_validity": "With no push from the classifier, it has no reason to change label.",
}
EVIDENCE = (
    "Red is where the change made the classifier surer of the example's label, and blue where it "
    "made it less sure. A change that did neither has no colour."
)
BETTER = {
    "Closeness": ("↓", "Lower is better"),
    "Validity": ("↑", "Higher is better"),
    "Fidelity": ("↓", "Lower is better"),
}
STRIPES = {"original": "#1d5fc2", "target": "#15803d", "neither": "#c62828"}
_SHORTER = {
    "The search failed": "Search failed",
    "A genuine change": "Genuine change",
    "A robust change": "Robust change",
    "It only fools the classifier": "Only fools the classifier",
}
_PROPOSALS = {
    "editor": "the fitted editor",
    "gradient": "guided diffusion",
    "repaint": "erasing and repainting",
    # Stored results may name these two.
    "recolour": "recolouring",
    "spot": "trying spots of plain colour",
    "steered": "diffusion that was fitted to the classifier",
    "paper": "the paper's sampler",
    "attack": "attacking the pixels",
}
_STRIPE_WORDS = {"original": "Original label", "target": "Target label", "neither": "Neither label"}


def says(result: Explanation, example: Example) -> str:
    """What the classifier says about the labels in question."""
    p = example.probabilities
    if result.multilabel:
        return describe({label: p[label] > 0.5 for label in result.settings.target}, True)
    return max(p, key=p.__getitem__)


def stripe_words(example: Example) -> str:
    return _STRIPE_WORDS[example.labelled_as]


def outcome(example: Example) -> str:
    """The verdict in a word or three; nothing for the original."""
    if example.verdict is None:
        return ""
    headline = example.verdict.reason.partition(":")[0]
    return _SHORTER.get(headline, headline)


def origin(example: Example) -> str:
    """How it was found, as a sentence."""
    if (name := example.found_by) is None:
        return ""
    ways = (_PROPOSALS.get(each, f"{each} of the whole image") for each in name.split(" and "))
    return f"Found by {', then '.join(ways)}."


def side_effects(example: Example) -> str:
    now = {label: example.probabilities[label] > 0.5 for label in example.also_changed}
    return f"Also changed: {describe(now, True)}." if now else ""


def percent(probability: float) -> str:
    """Never rounds to a certainty that the classifier does not have."""
    return (
        f"{min(max(probability, 0.001), 0.999):.1%}"
        if 0 < probability < 1
        else f"{probability:.0%}"
    )


def metrics(example: Example, distance: str = "l1") -> dict[str, tuple[str, str]]:
    """Each metric's value and unit."""
    return {
        "Closeness": (
            f"{example.closeness:.1f}",
            "grey levels" if distance == "l1" else "RMS levels",
        ),
        "Validity": (percent(example.validity), "probability"),
        "Fidelity": (f"{example.fidelity:.2f}", "bits/dim"),
    }


def caption(result: Explanation, region: str = "only a region may change") -> str:
    settings = result.settings
    parts = [
        f"Target: {describe(settings.target, result.multilabel)}",
        f"λ = {settings.lam:g}",
        f"seed {settings.seed}",
        f"{settings.method} sampler",
        # The editor takes no steps.
        *[f"{settings.steps} steps"] * (result.counterfactual.found_by not in ("editor", None)),
        *["L2 distance"] * (settings.distance == "l2"),
    ]
    if result.multilabel and len(result.original.probabilities) > len(settings.target):
        parts.append(f"other labels {'held' if settings.hold_others else 'free'}")
    return "  ·  ".join(parts + [region] * (result.mask is not None))
