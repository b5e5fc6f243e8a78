"""The cache of what a site is made from. It can be deleted at any time.

Each file has its checksum beside it. One that is missing or damaged is made again.
"""

import functools
import hashlib
import os
from pathlib import Path

import filelock
import torch

from xaidiff.io.files import make_folder, shipped, write_bytes

RUNTIME_VERSION = "1.31.1"  # of onnxruntime-web


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "xaidiff", f"onnxruntime-web-{RUNTIME_VERSION}")


@functools.cache
def _installation() -> bytes:
    """Return a digest of all that decides what a built-in model gives: code, weights and photos."""
    package = Path(__file__).parents[1]
    paths = [*package.rglob("*.py"), package / "utils/words.json"]
    paths += [path for name in ("checkpoints", "assets") for path in shipped(name).glob("*/*.*")]
    digest = hashlib.sha256(torch.__version__.encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.digest()


def name_for(*what: object) -> str:
    """Return a file's stem for this value. It changes with any change to the installed xaidiff."""
    return hashlib.sha256(_installation() + repr(what).encode()).hexdigest()[:16]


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
