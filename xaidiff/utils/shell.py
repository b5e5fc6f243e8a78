"""Writing commands and options so that users can paste them into a shell."""

import csv
import io
import os
import shlex
import subprocess
from collections.abc import Iterable


def shell_line(*words: object) -> str:
    """The words, each quoted as this system's shell needs it."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def option(flag: str, value: object) -> str:
    """A flag with its value. A value that starts with a dash would pass for another flag."""
    return shell_line(f"{flag}={value}") if str(value).startswith("-") else shell_line(flag, value)


def join_names(names: Iterable[str]) -> str:
    """Names as one row of CSV, so that a name with a comma stands in double quotes."""
    row = io.StringIO()
    csv.writer(row).writerow(names)
    return row.getvalue().removesuffix("\r\n")


def parse_names(text: str) -> list[str]:
    """The reverse of `join_names`. Spaces around a name do not count."""
    rows = csv.reader(io.StringIO(text), skipinitialspace=True)
    return [name.strip() for row in rows for name in row] or [""]
