"""The one rule for output: we replace only what we wrote, for the same kind of thing.

Each kind of output has a record, such as `result.json`, that vouches for the files beside it.
A folder has one writer at a time, who first brings back what a killed one left.
"""

import contextlib
import hashlib
import os
import shutil
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from xaidiff.errors import InputError
from xaidiff.io.files import (
    check_folder,
    hidden_name,
    make_folder,
    read_json,
    write_bytes,
    write_json,
)
from xaidiff.io.migrate import save_plan

_STAGE = ".xaidiff-saving"
# These show the user's images. They lie beside a bundle's folder, since the folder gets shared.
FIT_PREVIEW, REPAIR_REPORT = ".editor.png", ".repair.html"
_held: set[tuple[int, Path]] = set()  # threads, and the folders that they have locked


def our_record(path: Path, *keys: str) -> dict[str, Any]:
    """The content of a JSON file that has a format and these keys. Of any other, nothing."""
    with contextlib.suppress(InputError):
        if {"format", *keys} <= (content := read_json(path)).keys():
            return content
    return {}


def starts_with_mark(path: Path, mark: str) -> bool:
    """Whether this text stands in the first bytes of a file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return mark.encode() in file.read(400)
    return False


def is_our_report(path: Path, title: str) -> bool:
    """Whether a file is one of our HTML reports, with a title that starts like this."""
    return starts_with_mark(path, f"<title>{title}")


def claim(folder: Path, names: Iterable[str], ours: Collection[str], kind: str) -> None:
    """Fail unless each name is free in the folder, or among `ours`. Creates nothing."""
    check_folder(folder)
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"That would overwrite {folder / name}, which is no part of an earlier {kind}. "
                "Move it, or choose another folder."
            )


def beside(folder: Path, suffix: str) -> Path:
    """The path next to a folder that has the folder's name and this suffix."""
    named = Path(os.path.abspath(folder)) if folder.name in ("", "..") else folder
    return named.parent / (named.name + suffix)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, target)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and _checksum(path.read_bytes()) == checksum


def _undo(folder: Path, stage: Path) -> None:
    """Take out the new files that the stage's plan had moved in, and put the old ones back."""
    plan, inside = read_json(stage / "plan.json"), folder.resolve()
    # The plan may have come with a stranger's folder.
    if not all((folder / name).resolve().is_relative_to(inside) for name in plan["old"]):
        raise InputError(f"{stage} is damaged. Remove it.")
    plan = save_plan(plan, folder, stage / "plan.json")
    moved_out = [name for name in plan["old"] if os.path.lexists(stage / "old" / name)]
    moved_in = [
        name
        for name in plan["old"]
        if name in plan["new"]
        and not (stage / "new" / name).exists()
        and _has_checksum(folder / name, plan["new"][name])
    ]
    for name in moved_out:
        if name not in moved_in and os.path.lexists(folder / name):
            raise InputError(
                f"A save to {folder} was interrupted, and {folder / name} has been put there "
                "since. Move that file away, so that the earlier one can be brought back."
            )
    for name in reversed(moved_in):
        _move(folder / name, stage / "new" / name)
    for name in moved_out:
        _move(stage / "old" / name, folder / name)
    for name in plan["new"]:
        with contextlib.suppress(OSError):  # unless it is empty
            os.removedirs((folder / name).parent)


def _roll_back(folder: Path) -> None:
    """Put back what an unfinished `replace_files` had moved, even one that was killed."""
    stage = folder / _STAGE
    if (stage / "plan.json").is_file():
        _undo(folder, stage)
        (stage / "plan.json").unlink()
    shutil.rmtree(stage, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. Of the processes of one launch, the first stands for all.

    The lock lies beside the folder where it can, so the folder stays missing or empty.
    """
    real = folder.resolve()
    if (key := (threading.get_ident(), real)) in _held or os.environ.get("RANK", "0") != "0":
        yield
        return
    check_folder(folder)
    parent_is_writable = real.name and os.access(make_folder(real.parent), os.W_OK)
    path = (real.parent if parent_is_writable else real) / hidden_name(real, "lock")
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another command is writing to {folder}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot lock {folder}: {error}.") from error
    _held.add(key)
    try:
        _roll_back(folder)
        yield
    finally:
        _held.remove(key)
        with contextlib.suppress(OSError):  # on Windows, releasing removes it
            path.unlink()
        lock.release()


def roll_back(folder: Path) -> None:
    """Bring back the folder's last whole state, if a writer was killed."""
    if (folder / _STAGE).exists():
        with locked(folder):
            pass


def replace_files(folder: Path, files: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
    """Write the files and remove the outdated ones, all of it or none.

    The last file is the record. It leaves first and arrives last, so the folder never opens as a
    mixture. Other files in the folder stay, which is why it cannot be swapped in one rename.
    """
    with locked(folder):
        _replace(folder, files, outdated)


def _replace(folder: Path, files: Mapping[str, bytes], outdated: Iterable[str]) -> None:
    stage = make_folder(folder) / _STAGE
    old = [*(name for name in outdated if name not in files), *files]
    try:
        for name, data in files.items():
            write_bytes(stage / "new" / name, data)
        checksums = {name: _checksum(data) for name, data in files.items()}
        write_json(stage / "plan.json", {"old": old, "new": checksums})
        for name in reversed(old):
            if os.path.lexists(folder / name):
                _move(folder / name, stage / "old" / name)
        for name in files:
            _move(stage / "new" / name, folder / name)
        (stage / "plan.json").unlink()
    except (OSError, InputError) as error:
        cause = getattr(error.__cause__ or error, "strerror", None) or error
        raise InputError(f"Cannot write to {folder}: {cause}. Nothing was changed.") from error
    finally:
        _roll_back(folder)


@contextlib.contextmanager
def trial_folder(folder: Path) -> Iterator[Path]:
    """A scratch folder in which to try a save before long work. `folder` stays as it is.

    Only a real write shows a full disk, a quota, or a limit on a file's size.
    """
    with locked(folder):
        is_new, scratch = not folder.exists(), make_folder(folder) / _STAGE / "trial"
        try:
            yield scratch
        except InputError as error:
            raise InputError(str(error).replace(str(scratch), str(folder))) from error
        finally:
            shutil.rmtree(folder / _STAGE, ignore_errors=True)
            if is_new:
                folder.rmdir()
