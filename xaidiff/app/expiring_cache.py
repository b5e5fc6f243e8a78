"""A small in-memory cache whose entries expire, for the web server.

The server caches things that were made from visitors' photos, such as edited copies that await a
download. The server's web page promises that uploads are deleted after `UPLOAD_LIFETIME_MINUTES`,
and that promise must also cover whatever was made from an upload. So each entry has a timer, which
removes it even if the cache is never used again.
"""

import threading
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from xaidiff.app.uploads import UPLOAD_LIFETIME_MINUTES

T = TypeVar("T")


class _Entry(NamedTuple, Generic[T]):
    value: T
    expiry_timer: threading.Timer


class ExpiringCache(Generic[T]):
    """Holds the values that were put in last, each for a limited time. It is thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry[T]] = {}  # the oldest first
        self._lock = threading.RLock()

    def put(self, key: Hashable, value: T) -> None:
        """Store a value, and drop the oldest ones if there are then too many."""
        timer = threading.Timer(60 * UPLOAD_LIFETIME_MINUTES, self._remove, [key])
        timer.daemon = True
        with self._lock:
            self._remove(key)
            self._entries[key] = _Entry(value, timer)
            for old_key in list(self._entries)[: -self._capacity]:
                self._remove(old_key)
        timer.start()

    def get(self, key: Hashable) -> T | None:
        """Return the value, or None if it is gone. Reading it does not extend its time."""
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def _remove(self, key: Hashable) -> None:
        with self._lock:
            if key in self._entries:
                self._entries.pop(key).expiry_timer.cancel()
