"""Visitors' data in memory. It is dropped as soon as their uploads are."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

from xaidiff.app.uploads import KEPT_MINUTES

T = TypeVar("T")


class Kept(Generic[T]):
    """Holds the `most` latest values, each for a limited time. Any thread may use it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[Hashable, tuple[T, threading.Timer]] = {}
        self._lock = threading.RLock()

    def _drop(self, key: Hashable) -> None:
        with self._lock:
            if key in self._entries:
                _, timer = self._entries.pop(key)
                timer.cancel()

    def put(self, key: Hashable, value: T) -> None:
        timer = threading.Timer(60 * KEPT_MINUTES, self._drop, [key])
        timer.daemon = True
        with self._lock:
            self._drop(key)
            self._entries[key] = value, timer
            for oldest in list(self._entries)[: -self._most]:
                self._drop(oldest)
        timer.start()

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None
