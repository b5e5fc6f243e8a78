"""Putting users' text into Markdown, so that it stays text."""

import re


def _one_line(text: str) -> str:
    """A file's name need not be valid Unicode, and a blank line would end the paragraph."""
    return " ".join(text.encode(errors="backslashreplace").decode().splitlines())


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#|~&$!]", r"\\\g<0>", _one_line(text))


def code(text: str) -> str:
    """Between more backticks than the text has in a row."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return f"{fence}{space}{_one_line(text)}{space}{fence}"
