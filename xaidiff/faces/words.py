"""A list of changes as one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

from xaidiff.faces.features import FEATURES
from xaidiff.utils.words import WORDS


@dataclass(frozen=True)
class FaceWordsConfig:
    # the amount under which the sentence calls a change slight
    slight_amount: float = 0.35


FACE_WORDS = FaceWordsConfig()


def phrase(feature: str, amount: float, is_holding: bool) -> str:
    """A change that `is_holding` earned nothing, and is there for the other labels' sake."""
    words = FEATURES[feature].more if amount > 0 else FEATURES[feature].less
    if is_holding:
        return WORDS["phrases"]["holding"].format(change=words)
    is_slight = abs(amount) < FACE_WORDS.slight_amount and feature != "eyeglasses"
    return WORDS["phrases"]["slight"].format(change=words) if is_slight else words


def sentence(phrases: Sequence[str]) -> str:
    """Join phrases in their order. None give no sentence."""
    *first, last = phrases or [""]
    text = f"{', '.join(first)} and {last}" if first else last
    return text and f"{text[0].upper()}{text[1:]}."
