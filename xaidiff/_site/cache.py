"""The cache of the browser's runtime and of exported graphs. It can be deleted at any time.

Each file has its checksum beside it. One that is missing or damaged is made again.
"""

import hashlib
import os
from pathlib import Path

import filelock

from xaidiff._files import make_folder, write_bytes

RUNTIME_VERSION = "1.31.1"  # of onnxruntime-web


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "xaidiff", f"onnxruntime-web-{RUNTIME_VERSION}")


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def is_cached(name: str) -> bool:
    """Whether the file is there, and is as it was stored."""
    try:
        stored = (cache_folder() / f"{name}.sha256").read_bytes()
        return _checksum((cache_folder() / name).read_bytes()) == stored
    except OSError:
        return False


def store(name: str, data: bytes) -> None:
    folder = make_folder(cache_folder())
    with filelock.FileLock(folder / "writing.lock"):  # two commands may export the same graph
        write_bytes(folder / name, data)
        write_bytes(folder / f"{name}.sha256", _checksum(data))
