"""The short texts that describe an explanation, for the figure, the reports and the command line.

The wording itself is in `WORDS`, a dict from a JSON file that the web page reads too. This module
fills it in. The Jinja templates call these functions by name.

A `Result` explains a classifier's answer on one image. Its *target* is the labels that the user
wants instead. It has several *examples*, each an image of some *kind*: the "original", the
"counterfactual" (a realistic image, close to the original, that gets the target), and other edits,
such as an adversarial example. An example is shown under a coloured *stripe*, which tells whether
the classifier gives it the original label, the target, or neither. It is measured by:

- *closeness*: its distance from the original, in grey levels of 255;
- *validity*: the probability of the labels that it aims at;
- *fidelity*: its negative ELBO under a diffusion model, in bits per dimension, where lower is more
  realistic;
- *checks*: how many small perturbations, such as a blur, its label survives. The *verdict* uses
  these measures to say whether the edit is a "Robust change" or, say, only fools the classifier.

A *multilabel* classifier gives independent yes/no labels, and not one of several classes. The
setting λ (`lam`) runs from 0 (stay close to the original) to 1 (convince the classifier).
"""

import textwrap
from typing import NamedTuple

from xaidiff.config import Settings
from xaidiff.results import CHECKS, Example, Result
from xaidiff.target import describe_target
from xaidiff.utils.words import WORDS

TITLES = {kind: entry["title"] for kind, entry in WORDS["kinds"].items()}
MEANINGS = {kind: entry["meaning"] for kind, entry in WORDS["kinds"].items()}  # a sentence each
# The stripe's colour, by the answer that an example gets (`Example.labelled_as`): "original",
# "target" or "neither".
STRIPES = {name: entry["colour"] for name, entry in WORDS["stripes"].items()}
VERDICTS = WORDS["verdicts"]  # the title and the colour of each kind of verdict
EVIDENCE = WORDS["phrases"]["evidence"]  # the legend of the heat map of changed pixels

# `Example.found_by` names the algorithm (the method) that made an image. These run no diffusion, so
# they have no denoising steps to report: "features" makes named edits of a face, such as a smile,
# "editor" is a network that edits an image in one pass, and None means that nothing changed.
_WITHOUT_DIFFUSION = ("features", "editor", None)
# The text that fits on a stripe 256 pixels wide.
_STRIPE_LINE_LENGTH = 34
_STRIPE_MAX_LINES = 4


class Metric(NamedTuple):
    """One measurement, formatted for display."""

    title: str
    value: str
    unit: str
    arrow: str  # "↑" or "↓": the direction that is better
    hint: str  # a tooltip


def says(result: Result, example: Example) -> str:
    """Return the classifier's answer on an example: its top class, or its target labels' values."""
    probabilities = example.probabilities
    if result.multilabel:
        answers = {label: probabilities[label] > 0.5 for label in result.settings.target}
        return describe_target(answers, multilabel=True)
    return max(probabilities, key=probabilities.__getitem__)


def answer_lines(result: Result, example: Example) -> list[str]:
    """Return the classifier's answer on an example, wrapped to fit on a stripe."""
    answer = says(result, example)
    return textwrap.wrap(answer, _STRIPE_LINE_LENGTH, max_lines=_STRIPE_MAX_LINES, placeholder="…")


def stripe_words(example: Example) -> str:
    """Return the stripe's title, such as "Target label"."""
    return WORDS["stripes"][example.labelled_as]["title"]


def outcome(example: Example) -> str:
    """Return the verdict's title, such as "Robust change". The original has none, and gets ""."""
    return VERDICTS[example.verdict.kind]["title"] if example.verdict else ""


def origin(example: Example) -> str:
    """Return a sentence on the method that made an example, or "" if none did."""
    method = WORDS["found_by"].get(example.found_by, example.found_by)
    return WORDS["phrases"]["found_by"].format(way=method) if method else ""


def earnings(example: Example) -> str:
    """List the changed features of a face, as in "smile +0.80 (+4.1 log-odds)".

    The first number is how far the feature was moved. The second is how much that change added to
    the log-odds of the wanted label.
    """
    template = WORDS["phrases"]["change"]
    return ", ".join(
        template.format(
            feature=change.feature,
            amount=f"{change.amount:+.2f}",
            log_odds=f"{change.log_odds:+.1f}",
        )
        for change in example.changes
    )


def side_effects(example: Example) -> str:
    """Return a sentence on the labels outside the target that flipped too, or "" if none did."""
    answers = {label: example.probabilities[label] > 0.5 for label in example.also_changed}
    if not answers:
        return ""
    return WORDS["phrases"]["also_changed"].format(labels=describe_target(answers, multilabel=True))


def percent(probability: float) -> str:
    """Format a probability as a percentage. Only exactly 0 or 1 is shown as 0% or 100%."""
    if 0 < probability < 1:
        return f"{min(max(probability, 0.001), 0.999):.1%}"
    return f"{probability:.0%}"


def metrics(example: Example, settings: Settings | None = None) -> list[Metric]:
    """Return an example's closeness, validity and fidelity, and its checks if any were run.

    The `settings` choose the units. Without them, an L1 distance and one target label are assumed.
    """
    label_count = len(settings.target) if settings else 1
    is_l2 = settings is not None and settings.distance == "l2"
    verdict = example.verdict
    # The rise is the example's fidelity minus the original's.
    rise = f"{round(example.fidelity_rise, 2) + 0:+.2f}"  # adding 0 turns -0.0 into 0.0

    def metric(name: str, value: str, unit_key: str = "unit") -> Metric:
        entry = WORDS["metrics"][name]
        unit = entry[unit_key].format(labels=label_count, rise=rise)
        return Metric(entry["title"], value, unit, entry["arrow"], entry["hint"])

    rows = [
        metric("closeness", f"{example.closeness:.1f}", "unit_l2" if is_l2 else "unit"),
        metric("validity", percent(example.validity), "unit_mean" if label_count > 1 else "unit"),
        metric("fidelity", f"{example.fidelity:.2f}", "unit_rise" if verdict else "unit"),
    ]
    if verdict and verdict.survived is not None:
        template = WORDS["metrics"]["checks"]["value"]
        rows.append(metric("checks", template.format(survived=verdict.survived, checks=CHECKS)))
    return rows


def caption(result: Result) -> str:
    """Return one line with the target and the settings that a result was made with."""
    settings = result.settings
    parts = [
        f"Target: {describe_target(settings.target, result.multilabel)}",
        f"λ = {settings.lam:g}",
        f"seed {settings.seed}",
        f"{settings.method} method",
    ]
    if result.counterfactual.found_by not in _WITHOUT_DIFFUSION:
        parts.append(f"{settings.steps} steps")
    if settings.distance == "l2":
        parts.append("L2 distance")
    has_other_labels = len(result.original.probabilities) > len(settings.target)
    if result.multilabel and has_other_labels:
        # `hold_others` asks the editing algorithm to keep the labels outside the target as they
        # were.
        parts.append("other labels held" if settings.hold_others else "other labels free")
    if result.mask is not None:
        parts.append("only a region may change")
    return "  ·  ".join(parts)
