"""Describing the changes to a face in one sentence, such as "A wider smile and lipstick."

A face is edited by named *features* (smile, beard, and so on), each moved by a signed *amount*,
where 1 is a clear change. xaidiff explains a classifier's decision by an edit that changes the
decision, and the sentence that is built here tells the user what that edit did.

For each feature, `FEATURES` has the words for a positive amount (`more`) and for a negative one
(`less`). The templates are in `WORDS`, the table of texts that Python shares with the web page.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xaidiff.faces.features import FEATURES
from xaidiff.utils.words import WORDS


@dataclass(frozen=True)
class FaceWordsConfig:
    """Settings of the sentence. The web page's JavaScript reads them too."""

    # The absolute amount under which a change is called slight.
    slight_amount: float = 0.35


FACE_WORDS = FaceWordsConfig()


def phrase(feature: str, amount: float, is_holding: bool) -> str:
    """Return the words for one change, such as "more make-up (slightly)".

    Args:
        feature: The feature's name.
        amount: How far it was moved, and which way.
        is_holding: Whether the change only keeps the classifier's other labels as they were. Such a
            change does not help to reach the label that the user asked for. Its phrase ends in
            "(to hold the other labels)".
    """
    words = FEATURES[feature].more if amount > 0 else FEATURES[feature].less
    if is_holding:
        return WORDS["phrases"]["holding"].format(change=words)
    # Eyeglasses are drawn whole at any amount, so they are never slight.
    if abs(amount) < FACE_WORDS.slight_amount and feature != "eyeglasses":
        return WORDS["phrases"]["slight"].format(change=words)
    return words


def join_phrases(phrases: Sequence[str], conjunction: str = "and") -> str:
    """Join one or more phrases as "a, b and c"."""
    *others, last = phrases
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def sentence(phrases: Sequence[str]) -> str:
    """Join phrases as "A, b and c." With no phrases, return an empty string."""
    if not phrases:
        return ""
    text = join_phrases(phrases)
    return f"{text[:1].upper()}{text[1:]}."
