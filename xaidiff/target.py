"""Reading a target as people write it."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from xaidiff.errors import InputError

TargetLike = Mapping[str, bool] | str | int | Sequence[str]

_WORDS = dict.fromkeys(("yes", "y", "true", "on", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "off", "0"), False
)
_LISTED = 12


def plain(text: str) -> str:
    """Without the differences that people do not see or mean."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _find(name: str, labels: Sequence[str]) -> str | None:
    """The exact label, or the only one that differs in case or is "name, other names"."""
    if name in labels:
        return name
    wanted = plain(name)
    matches = [label for label in labels if plain(label) == wanted] or [
        label for label in labels if wanted in map(plain, label.split(","))
    ]
    return matches[0] if len(matches) == 1 else None


def _likeness(name: str, label: str) -> tuple[bool, float]:
    """A label that has the name's words comes first, and then one with a word spelled like it."""
    wanted, words = plain(name), re.findall(r"[^\W_]+", plain(label))
    parts = (*words, *map(plain, label.split(",")))
    spelling = max(difflib.SequenceMatcher(None, wanted, part).ratio() for part in parts)
    return set(re.findall(r"[^\W_]+", wanted)) <= set(words), spelling


def _label(name: str, labels: Sequence[str]) -> str:
    if (label := _find(name, labels)) is not None:
        return label
    if len(labels) <= _LISTED:
        raise InputError(f"Unknown label {name!r}. The labels are: {', '.join(labels)}.")
    near = sorted(labels, key=lambda label: _likeness(name, label), reverse=True)[:3]
    raise InputError(
        f"Unknown label {name!r}. The nearest of {len(labels)} labels are: {'; '.join(near)}."
    )


def _value(label: str, value: object) -> bool:
    word = str(value) if isinstance(value, str | Integral | np.bool_) else ""
    if plain(word) not in _WORDS:
        raise InputError(f"The target for {label!r} must be yes or no, not {value!r}.")
    return _WORDS[plain(word)]


def _pair(text: object, labels: Sequence[str]) -> tuple[str, object]:
    if not isinstance(text, str | Integral) or isinstance(text, bool):
        raise InputError(f"A target maps labels to True or False, or names a class: not {text!r}.")
    name, equals, value = str(text).rpartition("=")
    return (name, value) if equals and _find(str(text), labels) is None else (str(text), True)


def parse_target(target: TargetLike, labels: Sequence[str], multilabel: bool) -> dict[str, bool]:
    """Accepts {"smiling": True}, "smiling=yes", a class name, or a list of such texts."""
    pairs: list[tuple[str, object]]
    if isinstance(target, Mapping):
        pairs = [(str(name), value) for name, value in target.items()]
    elif isinstance(target, list | tuple):
        pairs = [_pair(text, labels) for text in target]
    else:
        pairs = [] if target is None else [_pair(target, labels)]
    if not pairs:
        raise InputError("No target was given: name at least one label.")
    parsed: dict[str, bool] = {}
    for name, value in pairs:
        label = _label(name, labels)
        wanted = _value(label, value)
        if parsed.setdefault(label, wanted) != wanted:
            raise InputError(f"The target asks for {label!r} to be both yes and no.")
    if not multilabel and len(parsed) > 1:
        raise InputError("This classifier gives one class at a time, so name a single class.")
    return parsed


def describe(target: Mapping[str, bool], multilabel: bool) -> str:
    """For people: "eyeglasses: yes, smiling: no", or a class's name."""
    if multilabel:
        return ", ".join(f"{label}: {'yes' if on else 'no'}" for label, on in target.items())
    return ", ".join(label if on else f"not {label}" for label, on in target.items())


def top_answers(probabilities: Mapping[str, float], count: int) -> str:
    """For people: "cat 93.5%, dog 4.1%"."""
    top = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[:count]
    return ", ".join(f"{label} {probabilities[label]:.1%}" for label in top)
