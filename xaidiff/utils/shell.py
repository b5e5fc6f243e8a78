"""Writing commands and options so that users can paste them into a shell.

Messages and reports often suggest the next command. File names and labels in it come from the user,
and may hold spaces, quotes or commas, so they are quoted here.
"""

import csv
import io
import os
import shlex
import subprocess
from collections.abc import Iterable


def shell_line(*words: object) -> str:
    """Join the words into a command, each quoted as this system's shell needs it."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def option(flag: str, value: object) -> str:
    """Return a flag with its value, quoted."""
    if str(value).startswith("-"):  # on its own, such a value would pass for another flag
        return shell_line(f"{flag}={value}")
    return shell_line(flag, value)


def join_names(names: Iterable[str]) -> str:
    """Join names for an option such as `--classes`.

    The names are separated by commas. As in CSV, a name that has a comma is put in quotes.
    """
    row = io.StringIO()
    csv.writer(row).writerow(names)
    return row.getvalue().removesuffix("\r\n")


def parse_names(text: str) -> list[str]:
    """Split what `join_names` wrote. Spaces around a name do not count."""
    rows = csv.reader(io.StringIO(text), skipinitialspace=True)
    return [name.strip() for row in rows for name in row] or [""]
