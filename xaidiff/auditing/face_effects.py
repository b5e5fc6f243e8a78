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
    TRIED_FEATURES,
    FaceTrial,
    draw_again,
    try_faces,
)
from xaidiff.classifier import Classifier
from xaidiff.explainer import Explainer
from xaidiff.methods.goal import predict_signs

Strength = Literal["strong", "weak", "unclear"]
_ROW = {feature: row for row, feature in enumerate(TRIED_FEATURES)}  # in a trial's tensors


@dataclass(frozen=True)
class FaceEffectsConfig:
    """When an effect is claimed. Effects are differences of probability, from 0 to 1."""

    # An effect is "strong" if its whole interval lies above this,
    strong_effect: float = 0.05
    # and if it is at least this share of the largest effect on the same label. An edit never
    # changes only one thing, so a classifier that is moved far by one feature is moved a little by
    # many.
    strong_share: float = 0.25
    # Any other effect is "weak" if its whole interval lies above this, and otherwise "unclear".
    weak_effect: float = 0.01
    # The confidence of the intervals.
    confidence: float = 0.95
    # A feature that is drawn on fewer faces than this is left out.
    min_faces: int = 3
    # The most features that the sentence names.
    named_features: int = 3
    # If no effect is strong, the sentence names a feature that changes at least this share of the
    # answers, in whichever direction.
    unsettling_share: float = 0.25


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
    # For the largest effect, then the others that the sentence names, and the skin's tone.
    illustrations: Sequence[Illustration]

    def records(self) -> list[dict[str, Any]]:
        """Return the effects as JSON, largest first."""
        return [asdict(effect) for effect in self.effects]

    def sentence(self) -> str:
        """Return one sentence for a summary, which names only strong effects."""
        named = _named_effects(self.effects)
        if not named:
            return self._sentence_without_strong_effect()
        has_one_label = len({effect.label for effect in named}) == 1
        phrases = []
        for effect in named:
            toward = "" if has_one_label else f" for “{effect.label}”"
            phrases.append(f"{effect.change} (+{100 * effect.effect:.0f} points{toward})")
        *others, last = phrases
        listed = f"{', '.join(others)} and {last}" if others else last
        moved = f"the probability of “{named[0].label}”" if has_one_label else "the probabilities"
        return f"Among face features, what raises {moved} most is {listed}."

    def _sentence_without_strong_effect(self) -> str:
        start = f"On {self.face_count} faces, no face feature clearly moves the answer far"
        most = max(self.effects, key=lambda effect: effect.answers_changed / effect.faces)
        if most.answers_changed < FACE_EFFECTS.unsettling_share * most.faces:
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
    shown = [effects[0], *_named_effects(effects)]
    shown += [effect for effect in effects if effect.feature == SKIN_TONE]
    illustrations = [
        _illustrate(explainer, folder, align, trials, effect) for effect in dict.fromkeys(shown)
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
        if len(drawn) >= FACE_EFFECTS.min_faces:
            log_odds = torch.stack([trial.log_odds[_ROW[feature]] for trial in drawn])
            effects.append(_feature_effect(feature, log_odds, classifier, columns))
    effects.sort(key=lambda effect: (effect.effect, effect.log_odds), reverse=True)

    largest_by_label: dict[str, float] = {}
    for index, effect in enumerate(effects):
        largest = largest_by_label.setdefault(effect.label, effect.effect)
        is_major = effect.effect >= FACE_EFFECTS.strong_share * largest
        if effect.low > FACE_EFFECTS.strong_effect and is_major:
            effects[index] = replace(effect, strength="strong")
    return effects


def _trials_with(feature: str, trials: Sequence[FaceTrial]) -> list[FaceTrial]:
    """Return the trials in which at least one end of the feature was drawn."""
    return [trial for trial in trials if trial.amounts[_ROW[feature]].any()]


def _feature_effect(
    feature: str, log_odds: Tensor, classifier: Classifier, columns: list[int]
) -> FeatureEffect:
    """Sum up one feature's (faces, 2, labels) log-odds, as a weak or an unclear effect."""
    from scipy.special import stdtrit

    less, more = log_odds.double().unbind(1)
    all_gains = more.sigmoid() - less.sigmoid()
    column = columns[all_gains[:, columns].mean(0).abs().argmax()]
    sign = 1 if all_gains[:, column].mean() >= 0 else -1
    gains = sign * all_gains[:, column]

    # Student's t interval: mean ± t * standard deviation / sqrt(faces)
    t = stdtrit(len(gains) - 1, (1 + FACE_EFFECTS.confidence) / 2)
    margin = float(t * gains.std() / len(gains) ** 0.5)
    mean = float(gains.mean())

    multilabel = classifier.multilabel
    differs = predict_signs(less, multilabel) != predict_signs(more, multilabel)
    is_changed = differs[:, column] if multilabel else differs.any(1)
    words = TRIED_FEATURES[feature]
    return FeatureEffect(
        feature=feature,
        effect=mean,
        low=max(mean - margin, -1.0),
        high=min(mean + margin, 1.0),
        strength="weak" if mean - margin > FACE_EFFECTS.weak_effect else "unclear",
        label=classifier.labels[column],
        direction="more" if sign > 0 else "less",
        change=words.more if sign > 0 else words.less,
        log_odds=sign * float((more - less)[:, column].mean()),
        faces=len(gains),
        answers_changed=int(is_changed.sum()),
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
