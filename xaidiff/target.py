"""Reading a target as people write it, and writing it back for them.

xaidiff explains a classifier by editing an image until it gets other labels. A *target* says which
labels the edited image should get. Users may write `{"smiling": True}`, `"smiling=yes"`, a class's
name, or a list of such texts. `parse_target` turns them all into a dict from the classifier's own
label names to True or False. It forgives case and spaces, and suggests near labels for a name that
it does not know.

A *multilabel* classifier decides each label on its own, so a target may name several. Any other
classifier picks one class, and a target names one.
"""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from xaidiff.errors import InputError

TargetLike = Mapping[str, bool] | str | int | Sequence[str]

_YES = ("yes", "y", "true", "on", "1")
_NO = ("no", "n", "false", "off", "0")
_WORD = re.compile(r"[^\W_]+")  # a run of letters or digits
# With up to this many labels, an error lists them all. With more, it lists the three most similar.
_MAX_LISTED_LABELS = 12


def parse_target(target: TargetLike, labels: Sequence[str], multilabel: bool) -> dict[str, bool]:
    """Return the target as a dict from names in `labels` to True or False.

    Raises:
        InputError: If it is empty or contradicts itself, or a label or a value is unknown.
    """
    pairs: list[tuple[str, object]]
    if isinstance(target, Mapping):
        pairs = [(str(name), value) for name, value in target.items()]
    elif isinstance(target, list | tuple):
        pairs = [_split_text(text, labels) for text in target]
    else:
        pairs = [] if target is None else [_split_text(target, labels)]
    if not pairs:
        raise InputError("No target was given: name at least one label.")

    parsed: dict[str, bool] = {}
    for name, value in pairs:
        label = _require_label(name, labels)
        wanted = _parse_yes_or_no(label, value)
        if label in parsed and parsed[label] != wanted:
            raise InputError(f"The target asks for {label!r} to be both yes and no.")
        parsed[label] = wanted
    if not multilabel and len(parsed) > 1:
        raise InputError("This classifier gives one class at a time, so name a single class.")
    return parsed


def describe_target(target: Mapping[str, bool], multilabel: bool) -> str:
    """Write a target for people: "eyeglasses: yes, smiling: no", or a class's name."""
    if multilabel:
        parts = [f"{label}: {'yes' if wanted else 'no'}" for label, wanted in target.items()]
    else:
        parts = [label if wanted else f"not {label}" for label, wanted in target.items()]
    return ", ".join(parts)


def top_answers(probabilities: Mapping[str, float], count: int) -> str:
    """Write the most likely labels for people: "cat 93.5%, dog 4.1%"."""
    ranked = sorted(probabilities, key=lambda label: probabilities[label], reverse=True)
    return ", ".join(f"{label} {probabilities[label]:.1%}" for label in ranked[:count])


def normalise_text(text: str) -> str:
    """Normalise text for comparing: drop case, outer spaces and differences of Unicode form."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _split_text(text: object, labels: Sequence[str]) -> tuple[str, object]:
    """Split "name=value" into the name and the value. A bare name gets the value True.

    A text that is itself a label counts as a bare name, even if it contains "=".
    """
    if not isinstance(text, str | Integral) or isinstance(text, bool):
        raise InputError(f"A target maps labels to True or False, or names a class: not {text!r}.")
    name, equals, value = str(text).rpartition("=")
    if equals and _find_label(str(text), labels) is None:
        return name, value
    return str(text), True


def _parse_yes_or_no(label: str, value: object) -> bool:
    word = normalise_text(str(value)) if isinstance(value, str | Integral | np.bool_) else ""
    if word not in _YES + _NO:
        raise InputError(f"The target for {label!r} must be yes or no, not {value!r}.")
    return word in _YES


def _find_label(name: str, labels: Sequence[str]) -> str | None:
    """Return the one label that `name` stands for, or None if there is none or several."""
    if name in labels:
        return name
    wanted = normalise_text(name)
    matches = [label for label in labels if normalise_text(label) == wanted]
    if not matches:
        matches = [label for label in labels if wanted in _synonyms(label)]
    return matches[0] if len(matches) == 1 else None


def _synonyms(label: str) -> list[str]:
    """Split a label that lists several names, as ImageNet's "tabby, tabby cat" does."""
    return [normalise_text(part) for part in label.split(",")]


def _require_label(name: str, labels: Sequence[str]) -> str:
    label = _find_label(name, labels)
    if label is not None:
        return label
    if len(labels) <= _MAX_LISTED_LABELS:
        raise InputError(f"Unknown label {name!r}. The labels are: {', '.join(labels)}.")
    nearest = sorted(labels, key=lambda label: _similarity(name, label), reverse=True)[:3]
    raise InputError(
        f"Unknown label {name!r}. The nearest of {len(labels)} labels are: {'; '.join(nearest)}."
    )


def _similarity(name: str, label: str) -> tuple[bool, float]:
    """Return a sort key: whether the label has all the name's words, then the best spelling."""
    wanted = normalise_text(name)
    label_words = _WORD.findall(normalise_text(label))
    has_all_words = set(_WORD.findall(wanted)) <= set(label_words)
    parts = [*label_words, *_synonyms(label)]
    spelling = max(difflib.SequenceMatcher(None, wanted, part).ratio() for part in parts)
    return has_all_words, spelling
