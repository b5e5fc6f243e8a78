"""Progress of long work, written to standard error.

A terminal gets a bar that redraws itself. A log file or a pipe cannot redraw, so it gets a short
line every few seconds instead.
"""

import sys
import time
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


class TimeLeft:
    """Writes the lines of `progress` to a log, for work that knows what share of it is done.

    It writes nothing to a terminal, where such work draws a bar of its own.
    """

    def __init__(self, title: str) -> None:
        self._title = title
        self._written_at = time.monotonic()
        self._written_share = 0.0

    def update(self, share_done: float, seconds_left: float) -> None:
        """Write a line if one is due. Hours of work get no more than a line for each percent."""
        is_due = time.monotonic() - self._written_at >= _SECONDS_BETWEEN_LOG_LINES
        has_advanced = not self._written_share or share_done - self._written_share >= 0.01
        if is_due and has_advanced and not sys.stderr.isatty():
            left = tqdm.format_interval(seconds_left)
            print(f"{self._title}: {share_done:.0%}, {left} left", file=sys.stderr)
            self._written_at = time.monotonic()
            self._written_share = share_done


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
