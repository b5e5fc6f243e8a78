"""The texts and colours with which xaidiff presents its explanations of image classifiers.

They are data, in `words.json` beside this file, so that Python and the JavaScript of xaidiff's web
page say the same things. This module reads that table, and builds the *notes* from it: remarks that
come with an explanation, such as "The picture was only resized, not aligned."

A note's key in the table is called its *code*. Its entry has a "text", and may have "advice" for
whoever set up the classifier, such as to train a network for longer. A visitor to a public page
cannot act on that advice, so the page leaves it out.
"""

import json
from pathlib import Path
from typing import Any

WORDS: dict[str, Any] = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))


class Note(str):
    """A note's text. It is a plain string that also remembers its key in `WORDS["notes"]`."""

    code: str


def note(code: str, **values: object) -> str:
    """Return the note with this key, advice included. `values` fill its placeholders."""
    template = " ".join(WORDS["notes"][code].values())
    return with_code(template.format(**values), code)


def with_code(text: str, code: str | None) -> str:
    """Return the text as a `Note` with this key, or unchanged if there is no key."""
    if code is None:
        return text
    tagged = Note(text)
    tagged.code = code
    return tagged


def for_visitors(text: str) -> str:
    """Return a note without its advice, for a visitor to a public page."""
    entry = WORDS["notes"].get(getattr(text, "code", None), {})
    return text.removesuffix(entry.get("advice", "")).strip()
