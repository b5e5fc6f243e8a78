"""Progress of long work, written to standard error.

A terminal gets a bar that redraws itself. A log file or a pipe cannot redraw, so it gets a short
line every few seconds instead.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
_SECONDS_BETWEEN_LOG_LINES = 3


def progress(items: Iterable[T], title: str) -> Iterable[T]:
    """Yield the items, and show how many of them are done."""
    if sys.stderr.isatty():
        return tqdm(items, title, leave=False)
    return tqdm(
        items,
        title,
        mininterval=_SECONDS_BETWEEN_LOG_LINES,
        delay=_SECONDS_BETWEEN_LOG_LINES,
        bar_format="{desc}: {percentage:.0f}%, {remaining} left\n",
    )


@contextmanager
def counting(title: str, unit: str) -> Iterator[Callable[[], object]]:
    """Show a counter for work of unknown length. Call the yielded function after each piece."""
    line = "{desc}: {n} {unit}, {elapsed}"
    interval = 0.1
    if not sys.stderr.isatty():
        line += "\n"
        interval = _SECONDS_BETWEEN_LOG_LINES
    with tqdm(desc=title, unit=unit, bar_format=line, mininterval=interval, miniters=1) as counter:
        yield counter.update
