"""A hook that is called before each pass through a classifier.

With a large classifier, those passes are nearly all of an explanation's time, and many steps make
dozens of them without a word. The hook lets the app count them, and stop between any two.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_watcher: ContextVar[Callable[[int], None] | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching_passes(watcher: Callable[[int], None]) -> Iterator[None]:
    """Call `watcher` with the number of images before each of this thread's passes.

    The watcher may raise an exception, to stop the work.
    """
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce_pass(images: int) -> None:
    """Tell this thread's watcher, if it has one, that these many images are about to be run."""
    if watcher := _watcher.get():
        watcher(images)
