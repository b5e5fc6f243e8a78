"""The words and colours of a result. They are data, so that a browser can use them too."""

import json
from pathlib import Path
from typing import Any

WORDS: dict[str, Any] = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))


class Note(str):
    """A remark for the reader. Its code is its key in the table."""

    code: str


def note(code: str, **values: object) -> str:
    """Its text, and any advice for the model's owner."""
    return coded(" ".join(WORDS["notes"][code].values()).format(**values), code)


def coded(text: str, code: str | None) -> str:
    if code is not None:
        text = Note(text)
        text.code = code
    return text


def for_visitors(remark: str) -> str:
    """Without the advice, which only the model's owner could take."""
    entry = WORDS["notes"].get(getattr(remark, "code", None), {})
    return remark.removesuffix(entry.get("advice", "")).strip()
