"""How far each face feature moves a classifier's answer, for the audit of a folder of faces.

A *face feature* is a named edit, such as a smile or a darker skin, that is drawn by warping and
recolouring a photo. `face_effects_trials` draws each at its two *ends*, a step less and a step
more, on up to 64 faces, and a `FaceTrial` holds the classifier's log-odds for one face. This module
sums those up.

A feature's *effect* on a label is the mean, over the faces, of

    p(label | one end) - p(label | the other end)

with the ends in the order that makes it positive. Among several labels, a feature is reported with
the one that it moves most. The template `face_effects.html` shows the result.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from xaidiff.auditing.face_effects_trials import (
    SKIN_TONE,
    TRIALS,
    TRIED_FEATURES,
    FaceTrial,
    draw_again,
    try_faces,
)
from xaidiff.classifier import Classifier
from xaidiff.explainer import Explainer
from xaidiff.faces.words import join_phrases
from xaidiff.methods.goal import predict_signs
from xaidiff.metrics.intervals import t_quantile

Strength = Literal["strong", "weak", "negligible", "unclear"]
_ROW = {feature: row for row, feature in enumerate(TRIED_FEATURES)}  # in a trial's tensors


@dataclass(frozen=True)
class FaceEffectsConfig:
    """When an effect is claimed. Effects are differences of probability, from 0 to 1."""

    # An effect is "negligible" if its whole interval lies under this. Otherwise it is "unclear" if
    # the interval includes 0, and else "weak" or "strong".
    least_effect: float = 0.05
    # A strong effect has its whole interval above `least_effect`, and is at least this large,
    strong_effect: float = 0.1
    # and at least this share of the largest effect on the same label. An edit never changes only
    # one thing, so a classifier that one feature moves far is moved a little by many.
    strong_share: float = 0.25
    # The most features that the sentence names.
    named_features: int = 3
    # If no effect is strong, the sentence names a feature that changes at least this many answers,
    # in whichever direction.
    unsettled_answers: int = 16


FACE_EFFECTS = FaceEffectsConfig()


@dataclass(frozen=True)
class FeatureEffect:
    """What one feature does. The field names are keys in an audit's `summary.json`."""

    feature: str
    effect: float  # the mean gain in the label's probability, from 0 to 1
    low: float  # the lower end of its interval
    high: float  # the upper end
    strength: Strength
    label: str
    direction: Literal["less", "more"]  # the end of the feature at which the label is likelier
    change: str  # that end in words, such as "a less masculine face"
    log_odds: float  # the mean gain in the label's log-odds
    faces: int  # the number of faces on which the feature could be drawn
    answers_changed: int  # the number of those whose answer differs between the two ends
    # The mean gain, or loss, of each further label that the same change clearly moves.
    other_labels: dict[str, float]


class Picture(NamedTuple):
    """One face, as it is or with a feature changed."""

    image: Image.Image
    caption: str
    probability: float  # of the effect's label


class Illustration(NamedTuple):
    """A face that a feature moves about as far as it moves the faces on average."""

    effect: FeatureEffect
    file: str
    pictures: list[Picture]  # the photo between the ends, with the label's likelier end last


@dataclass(frozen=True)
class FaceEffects:
    """How far each face feature moves the answer."""

    effects: Sequence[FeatureEffect]  # largest first
    face_count: int
    # For the largest effect, those that the sentence names, and the skin's tone, in the same order.
    illustrations: Sequence[Illustration]

    def records(self) -> list[dict[str, Any]]:
        """Return the effects as JSON, largest first."""
        return [asdict(effect) for effect in self.effects]

    def sentence(self) -> str:
        """Return one sentence for a summary, which names only strong effects."""
        named = _named_effects(self.effects)
        if not named:
            return self._sentence_without_strong_effect()
        causes_by_label: dict[str, list[str]] = {}
        for effect in named:
            unit = "" if causes_by_label else " percentage points"
            cause = f"{effect.change} (+{100 * effect.effect:.0f}{unit})"
            causes_by_label.setdefault(effect.label, []).append(cause)
        clauses = [
            f"“{label}” becomes likelier with {join_phrases(causes)}"
            for label, causes in causes_by_label.items()
        ]
        return f"When face features are changed one at a time, {'; '.join(clauses)}."

    def _sentence_without_strong_effect(self) -> str:
        start = f"On {self.face_count} faces, no face feature clearly moves the answer far"
        most = max(self.effects, key=lambda effect: effect.answers_changed)
        if most.answers_changed < FACE_EFFECTS.unsettled_answers:
            return f"{start}."
        return (
            f"{start} in one direction, although “{most.feature}” changes it for "
            f"{most.answers_changed} of {most.faces}."
        )


def measure_face_effects(
    explainer: Explainer,
    folder: Path,
    names: Sequence[str],
    labels: Sequence[str],
    align: bool | None,
) -> FaceEffects | None:
    """Measure how far each face feature moves the classifier's answer.

    Args:
        explainer: The explainer that holds the classifier. It needs no editor and no gradient.
        folder: The folder of images.
        names: Its files, in order of preference. Only the first are used.
        labels: The names of the labels whose probabilities are watched.
        align: Whether to find and align a face in each image. With None, the classifier's own
            preprocessing decides.

    Returns:
        The effects, or None if the folder is not one of faces.
    """
    trials = try_faces(explainer, folder, names, align)
    if not trials:
        return None
    effects = summarise_trials(trials, explainer.classifier, labels)
    shown = {SKIN_TONE, *(effect.feature for effect in [effects[0], *_named_effects(effects)])}
    illustrations = [
        _illustrate(explainer, folder, align, trials, effect)
        for effect in effects
        if effect.feature in shown
    ]
    return FaceEffects(effects, len(trials), illustrations)


def summarise_trials(
    trials: Sequence[FaceTrial], classifier: Classifier, labels: Sequence[str]
) -> list[FeatureEffect]:
    """Return the effects on these labels of the features that enough faces had, largest first."""
    columns = [classifier.labels.index(label) for label in labels]
    if len(columns) == len(classifier.labels) == 2 and not classifier.multilabel:
        columns = [1]  # what one of two classes gains, the other loses
    effects = []
    for feature in TRIED_FEATURES:
        drawn = _trials_with(feature, trials)
        if len(drawn) >= TRIALS.min_faces:
            log_odds = torch.stack([trial.log_odds[_ROW[feature]] for trial in drawn])
            effects.append(_feature_effect(feature, log_odds, classifier, columns))
    effects.sort(key=lambda effect: (effect.effect, effect.log_odds), reverse=True)

    largest_by_label: dict[str, float] = {}
    for index, effect in enumerate(effects):
        largest = largest_by_label.setdefault(effect.label, effect.effect)
        effects[index] = replace(effect, strength=_strength(effect, largest))
    return effects


def _strength(effect: FeatureEffect, largest: float) -> Strength:
    """Rate an effect, given the largest effect of any feature on its label."""
    if effect.high < FACE_EFFECTS.least_effect:
        return "negligible"
    if effect.low <= 0:
        return "unclear"
    is_large = effect.effect >= max(FACE_EFFECTS.strong_effect, FACE_EFFECTS.strong_share * largest)
    return "strong" if is_large and effect.low > FACE_EFFECTS.least_effect else "weak"


def _trials_with(feature: str, trials: Sequence[FaceTrial]) -> list[FaceTrial]:
    """Return the trials in which at least one end of the feature was drawn."""
    return [trial for trial in trials if trial.amounts[_ROW[feature]].any()]


def _feature_effect(
    feature: str, log_odds: Tensor, classifier: Classifier, columns: list[int]
) -> FeatureEffect:
    """Sum up one feature's (faces, 2, labels) log-odds. The caller rates the strength."""
    less, more = log_odds.double().unbind(1)
    gains = more.sigmoid() - less.sigmoid()
    means = gains.mean(0)
    # Student's t interval: mean ± t * standard deviation / sqrt(faces)
    margins = t_quantile(len(gains)) * gains.std(0) / len(gains) ** 0.5
    is_clear = (means.abs() - margins > FACE_EFFECTS.least_effect).tolist()

    order = means[columns].abs().argsort(descending=True, stable=True)
    column, *other_columns = torch.tensor(columns)[order].tolist()
    sign = 1 if means[column] >= 0 else -1
    mean = abs(float(means[column]))
    margin = float(margins[column])

    multilabel = classifier.multilabel
    differs = predict_signs(less, multilabel) != predict_signs(more, multilabel)
    is_changed = differs[:, column] if multilabel else differs.any(1)
    words = TRIED_FEATURES[feature]
    return FeatureEffect(
        feature=feature,
        effect=mean,
        low=max(mean - margin, -1.0),
        high=min(mean + margin, 1.0),
        strength="unclear",
        label=classifier.labels[column],
        direction="more" if sign > 0 else "less",
        change=words.more if sign > 0 else words.less,
        log_odds=sign * float((more - less)[:, column].mean()),
        faces=len(gains),
        answers_changed=int(is_changed.sum()),
        other_labels={
            classifier.labels[other]: sign * float(means[other])
            for other in other_columns
            if is_clear[other]
        },
    )


def _named_effects(effects: Sequence[FeatureEffect]) -> list[FeatureEffect]:
    strong = [effect for effect in effects if effect.strength == "strong"]
    return strong[: FACE_EFFECTS.named_features]


def _illustrate(
    explainer: Explainer,
    folder: Path,
    align: bool | None,
    trials: Sequence[FaceTrial],
    effect: FeatureEffect,
) -> Illustration:
    """Draw the feature on the face whose own gain is nearest to the effect."""
    row = _ROW[effect.feature]
    column = explainer.classifier.labels.index(effect.label)
    sign = 1 if effect.direction == "more" else -1

    def distance_from_mean(trial: FaceTrial) -> float:
        less, more = trial.log_odds[row, :, column].sigmoid().tolist()
        return abs(sign * (more - less) - effect.effect)

    trial = min(_trials_with(effect.feature, trials), key=distance_from_mean)
    words = TRIED_FEATURES[effect.feature]
    lower, upper = trial.amounts[row].tolist()
    less, more = trial.log_odds[row, :, column]
    # An end that was not drawn has the amount 0, so the photo replaces it.
    by_amount = {
        lower: (words.less, less),
        upper: (words.more, more),
        0.0: ("the photo", trial.photo_log_odds[column]),
    }
    amounts = sorted(by_amount, reverse=sign < 0)
    images = draw_again(explainer, folder, trial, align, effect.feature, amounts)
    pictures = []
    for amount, image in zip(amounts, images, strict=True):
        caption, log_odds = by_amount[amount]
        pictures.append(Picture(image, caption, float(log_odds.sigmoid())))
    return Illustration(effect, trial.file, pictures)
