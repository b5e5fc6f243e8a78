"""A result in words, from the table that the page, the figure and the reports share."""

import textwrap
from typing import NamedTuple

from xaidiff.config import Settings
from xaidiff.results import CHECKS, Example, Result
from xaidiff.target import describe
from xaidiff.utils.words import WORDS

TITLES = {kind: entry["title"] for kind, entry in WORDS["kinds"].items()}
MEANINGS = {kind: entry["meaning"] for kind, entry in WORDS["kinds"].items()}
STRIPES = {name: entry["colour"] for name, entry in WORDS["stripes"].items()}
VERDICTS, EVIDENCE = WORDS["verdicts"], WORDS["phrases"]["evidence"]
_WITHOUT_STEPS = ("features", "editor", None)  # the ways of finding that are no diffusion


class Metric(NamedTuple):
    title: str
    value: str
    unit: str
    arrow: str  # the way that is better
    hint: str


def says(result: Result, example: Example) -> str:
    """What the classifier says about the labels in question."""
    p = example.probabilities
    if result.multilabel:
        return describe({label: p[label] > 0.5 for label in result.settings.target}, True)
    return max(p, key=p.__getitem__)


def says_in_lines(result: Result, example: Example) -> list[str]:
    """For a stripe over a picture of 256 pixels."""
    return textwrap.wrap(says(result, example), 34, max_lines=4, placeholder="…")


def stripe_words(example: Example) -> str:
    return WORDS["stripes"][example.labelled_as]["title"]


def outcome(example: Example) -> str:
    """The verdict in a word or three; nothing for the original."""
    return VERDICTS[example.verdict.kind]["title"] if example.verdict else ""


def origin(example: Example) -> str:
    """How it was found, as a sentence."""
    way = WORDS["found_by"].get(example.found_by, example.found_by)
    return WORDS["phrases"]["found_by"].format(way=way) if way else ""


def earnings(example: Example) -> str:
    """Each changed feature with its amount and its log-odds, in one line."""
    each = WORDS["phrases"]["change"]
    listed = [
        each.format(feature=c.feature, amount=f"{c.amount:+.2f}", log_odds=f"{c.log_odds:+.1f}")
        for c in example.changes
    ]
    return ", ".join(listed)


def side_effects(example: Example) -> str:
    now = {label: example.probabilities[label] > 0.5 for label in example.also_changed}
    return WORDS["phrases"]["also_changed"].format(labels=describe(now, True)) if now else ""


def percent(probability: float) -> str:
    """Never rounds to a certainty that the classifier does not have."""
    return (
        f"{min(max(probability, 0.001), 0.999):.1%}"
        if 0 < probability < 1
        else f"{probability:.0%}"
    )


def metrics(example: Example, settings: Settings | None = None) -> list[Metric]:
    """Closeness, validity, fidelity, and the checks that its label survived."""
    labels, verdict = len(settings.target) if settings else 1, example.verdict
    survived, rise = verdict and verdict.survived, f"{round(example.fidelity_rise, 2) + 0:+.2f}"

    def metric(name: str, value: str, unit: str = "unit") -> Metric:
        entry = WORDS["metrics"][name]
        unit = entry[unit].format(labels=labels, rise=rise)
        return Metric(entry["title"], value, unit, entry["arrow"], entry["hint"])

    is_l2 = settings and settings.distance == "l2"
    count = WORDS["metrics"]["checks"]["value"].format(survived=survived, checks=CHECKS)
    return [
        metric("closeness", f"{example.closeness:.1f}", "unit_l2" if is_l2 else "unit"),
        metric("validity", percent(example.validity), "unit_mean" if labels > 1 else "unit"),
        metric("fidelity", f"{example.fidelity:.2f}", "unit_rise" if verdict else "unit"),
        *([] if survived is None else [metric("checks", count)]),
    ]


def caption(result: Result, region: str = "only a region may change") -> str:
    settings = result.settings
    parts = [
        f"Target: {describe(settings.target, result.multilabel)}",
        f"λ = {settings.lam:g}",
        f"seed {settings.seed}",
        f"{settings.method} method",
        *[f"{settings.steps} steps"] * (result.counterfactual.found_by not in _WITHOUT_STEPS),
        *["L2 distance"] * (settings.distance == "l2"),
    ]
    if result.multilabel and len(result.original.probabilities) > len(settings.target):
        parts.append(f"other labels {'held' if settings.hold_others else 'free'}")
    return "  ·  ".join(parts + [region] * (result.mask is not None))
