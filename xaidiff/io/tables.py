"""Writing CSV tables that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_DECIMALS = 4


def csv_bytes(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """Return the content of a CSV file. None becomes an empty cell, and floats are rounded."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (columns, *rows):
        writer.writerow([_cell(value) for value in row])
    return text.getvalue().encode(errors="backslashreplace")  # a file's name need not be UTF-8


def _cell(value: Any) -> Any:
    """Format one value. Text that a spreadsheet would run gets a leading quote."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return round(value, _DECIMALS) if isinstance(value, float) else value
