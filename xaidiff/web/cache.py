"""A cache on disk for the slow parts of writing a static web page that explains classifiers.

It holds downloaded JavaScript libraries, networks that were exported as ONNX graphs, and
precomputed explanations for the built-in models: the image classifiers that come with xaidiff. A
file is known by its path within the cache's folder, such as "runtime/cpu.js".

Beside each file is another, NAME.sha256, with its checksum. A file that is missing or fails its
checksum counts as not cached, and the caller makes it again. The folder can therefore be deleted at
any time.
"""

import functools
import hashlib
import os
from pathlib import Path

import filelock
import torch

from xaidiff.io.files import make_folder, shipped_path, write_bytes

RUNTIME_VERSION = "1.31.1"  # of onnxruntime-web, the library that runs ONNX graphs in a browser


def cache_folder() -> Path:
    """Return the cache's folder, which may not exist yet. Each runtime version has its own."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(user_cache, "xaidiff", f"onnxruntime-web-{RUNTIME_VERSION}")


@functools.cache
def _installation_digest() -> bytes:
    """Return a digest of everything that determines a built-in model's explanations.

    That is PyTorch's version, our Python code, the titles and phrases that explanations use
    (words.json), and the weights and example photos that are installed with the package.
    """
    package = Path(__file__).parents[1]
    paths = [*package.rglob("*.py"), package / "utils/words.json"]
    for folder in ("checkpoints", "assets"):
        # `shipped_path` finds a folder of data that is installed with the package.
        paths += shipped_path(folder).glob("*/*.*")
    digest = hashlib.sha256(torch.__version__.encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.digest()


def cache_key(*key: object) -> str:
    """Return a file name, without a suffix, under which to cache what was computed for `key`.

    The name depends on `repr(key)` and on the installed xaidiff, so a result that was computed with
    other code or other weights is never reused.
    """
    return hashlib.sha256(_installation_digest() + repr(key).encode()).hexdigest()[:16]


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def is_cached(name: str) -> bool:
    """Return whether the cache holds this file, undamaged."""
    folder = cache_folder()
    try:
        stored_checksum = (folder / f"{name}.sha256").read_bytes()
        return _checksum((folder / name).read_bytes()) == stored_checksum
    except OSError:
        return False


def store(name: str, data: bytes) -> None:
    """Write a file and its checksum into the cache."""
    folder = make_folder(cache_folder())
    with filelock.FileLock(folder / "writing.lock"):  # two commands may export the same graph
        write_bytes(folder / name, data)
        write_bytes(folder / f"{name}.sha256", _checksum(data))
