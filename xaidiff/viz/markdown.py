"""Putting a user's text, such as a label or a file's name, into Markdown.

xaidiff writes a Markdown model card for a classifier that it has fine-tuned. Text from the user
must show there as it is, and never act as formatting, a link or HTML.
"""

import re

_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>#|~&$!]")


def _one_line(text: str) -> str:
    """Return the text as one line of valid Unicode.

    A file's name need not be valid Unicode, and a blank line would end the paragraph.
    """
    return " ".join(text.encode(errors="backslashreplace").decode().splitlines())


def escape_markdown(text: str) -> str:
    """Return the text with a backslash before each character that means something in Markdown."""
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", _one_line(text))


def inline_code(text: str) -> str:
    """Return the text as inline code, fenced by more backticks than its own longest run."""
    longest_run = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    padding = " " if longest_run else ""  # or a backtick at either end would join the fence
    return f"{fence}{padding}{_one_line(text)}{padding}{fence}"
