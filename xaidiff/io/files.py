"""Basic file operations for the whole package: atomic writes, JSON, and finding shipped data.

A file is written under a temporary name and then renamed, so a crash or a full disk never leaves
half of one. Failures are raised as `InputError`, whose message is shown to the user as it is.
`output.py` builds on this to replace several files at once.
"""

import errno
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xaidiff.errors import InputError, first_line

PathLike = str | os.PathLike[str]


def shipped_path(name: str) -> Path:
    """Return the path of a file or folder that comes with xaidiff, such as its weights' folder.

    An installed wheel has these inside the package, and a git checkout has them beside it.
    """
    package = Path(__file__).resolve().parents[1]
    if (package / name).exists():
        return package / name
    return package.parent / name


def check_folder(path: Path) -> None:
    """Raise an `InputError` if this folder could not be created or written to.

    Commands call this before their work, so as not to fail after it. Nothing is created.
    """
    try:
        path.lstat()
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"Cannot use {path} as a folder: its name is too long.") from error
    path_and_parents = (path, *path.absolute().parents)
    nearest_existing = next(filter(os.path.exists, path_and_parents))
    if not nearest_existing.is_dir():
        raise InputError(f"Cannot use {path} as a folder: {nearest_existing} is a file.")
    if not os.access(nearest_existing, os.W_OK):
        raise InputError(f"Cannot use {path} as a folder: {nearest_existing} is not writable.")


def make_folder(folder: PathLike) -> Path:
    """Create a folder and its parents if they are missing, and return its path."""
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {path} as a folder: {error.strerror}.") from error
    return path


def hidden_name(path: Path, suffix: str) -> str:
    """Return the name of a hidden temporary file or lock that belongs to `path`.

    It is made from a hash, so it stays short even if the path's own name is as long as allowed.
    """
    name_hash = zlib.crc32(os.fsencode(path.name))
    return f".xaidiff-{name_hash:08x}.{suffix}"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    A path always gets the same temporary file, so the next write clears what a killed one left.
    That also means that only one writer may work on a path at a time.
    """
    temporary = make_folder(path.parent) / hidden_name(path, "tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # the content must be on the disk before it gets the name
        os.replace(temporary, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically, and create its folder if need be."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)


def json_bytes(content: dict[str, Any]) -> bytes:
    """Return the content of an indented JSON file."""
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write an indented JSON file atomically."""
    write_bytes(path, json_bytes(content))


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file. Raise an `InputError` if it is unreadable or has none."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it should hold a JSON object.")
    return content
