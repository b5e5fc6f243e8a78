"""Model cards, which carry the weights' terms of use wherever the weights go."""

import re
from pathlib import Path

CARD, PRIOR_CARD = "README.md", "PRIOR.md"


def read_card(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.is_file() else ""


def split_front_matter(card: str) -> tuple[str, str]:
    """A card's YAML block, in which the hub looks for its licence, and its text."""
    found = re.match(r"---\r?\n.*?\n---\r?(\n|\Z)", card, flags=re.S)
    return (found[0], card[found.end() :]) if found else ("", card)


def join_cards(first: str, second: str) -> str:
    """One model card with the terms of both. Only the first keeps its front matter."""
    body = split_front_matter(second)[1]
    if not first or body in first:
        return first or second
    return f"{first}\n---\n\nThe prior comes from another bundle, and keeps its terms:\n{body}"
