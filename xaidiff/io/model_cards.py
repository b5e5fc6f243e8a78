"""Reading and joining model cards, so that a model's terms of use go wherever its weights go.

A model card is the Markdown README of a model. On the Hugging Face Hub it starts with *front
matter*: a block of YAML between two lines of `---`, in which the hub looks for the licence.

A saved *bundle* (a folder) pairs a classifier with a *prior*, a diffusion model of its images. The
two often come from different sources with different terms, so saving or publishing a bundle
joins their cards.
"""

import re
from pathlib import Path

CARD = "README.md"
# The prior's card is saved under this name if the user wrote the bundle's README.md themselves.
PRIOR_CARD = "PRIOR.md"

_FRONT_MATTER = re.compile(r"---\r?\n.*?\n---\r?(\n|\Z)", flags=re.S)


def read_card(path: Path) -> str:
    """Return a card's text, or "" if there is no such file."""
    if not path.is_file():
        return ""
    return path.read_bytes().decode(errors="replace")


def split_front_matter(card: str) -> tuple[str, str]:
    """Return a card's front matter, which may be empty, and the text after it."""
    match = _FRONT_MATTER.match(card)
    if match is None:
        return "", card
    return match[0], card[match.end() :]


def join_cards(first: str, second: str) -> str:
    """Return one card with the terms of both.

    The text of `second`, the prior's card, is appended without its front matter, unless `first`,
    the classifier's card, already contains that text. If `first` is empty, `second` is returned
    whole.
    """
    if not first:
        return second
    _, second_text = split_front_matter(second)
    if second_text in first:
        return first
    return (
        f"{first}\n---\n\nThe prior comes from another bundle, and keeps its terms:\n{second_text}"
    )
