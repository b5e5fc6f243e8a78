"""Where shipped files are, and how files get written without being left half done."""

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


def shipped(name: str) -> Path:
    """Find a top-level file or folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).exists() else package.parent / name


def check_folder(path: Path) -> None:
    """Fail before the work, not after it, if results cannot go to this folder. Creates nothing."""
    try:
        path.lstat()
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"Cannot use {path} as a folder: its name is too long.") from error
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
    if not nearest.is_dir():
        raise InputError(f"Cannot use {path} as a folder: {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot use {path} as a folder: {nearest} is not writable.")


def make_folder(folder: PathLike) -> Path:
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {path} as a folder: {error.strerror}.") from error
    return path


def hidden_name(path: Path, suffix: str) -> str:
    """A short name for a helper file beside a path, however long the path's own name is."""
    return f".xaidiff-{zlib.crc32(os.fsencode(path.name)):08x}.{suffix}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once the block has succeeded.

    A path always has the same scratch file, so the next write clears what a killed one left.
    That means that only one writer may work on a path at a time.
    """
    scratch = make_folder(path.parent) / hidden_name(path, "tmp")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, json_bytes(content))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {first_line(error)}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it should hold a JSON object.")
    return content
