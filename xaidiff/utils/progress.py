"""Progress of long work, on a terminal or in a log."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
_LOG_SECONDS = 3


def progress(items: Iterable[T], title: str) -> Iterable[T]:
    """A log gets a short line every few seconds, in place of a bar."""
    if sys.stderr.isatty():
        return tqdm(items, title, leave=False)
    line = "{desc}: {percentage:.0f}%, {remaining} left\n"
    return tqdm(items, title, mininterval=_LOG_SECONDS, delay=_LOG_SECONDS, bar_format=line)


@contextmanager
def counting(title: str, unit: str) -> Iterator[Callable[[], object]]:
    """For work of unknown length. It gives the function to call after each piece."""
    is_log = not sys.stderr.isatty()
    line = "{desc}: {n} {unit}, {elapsed}" + "\n" * is_log
    pace = _LOG_SECONDS if is_log else 0.1
    with tqdm(desc=title, unit=unit, bar_format=line, mininterval=pace, miniters=1) as counter:
        yield counter.update
