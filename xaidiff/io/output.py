"""Writing a command's output into a folder, without ever losing a user's files.

Users point commands at folders that may hold their own files, or earlier output. Everything that
saves into such a folder keeps three rules with the functions here.

1. **xaidiff replaces only its own files ("ours"), from the same kind of output.** Each kind, such
   as a saved explanation, has a *record*: a JSON file such as `result.json`, which shows that the
   files beside it are ours. A caller reads it with `read_our_record`, and `check_overwrite` then
   refuses to go on if any other file is in the way.
2. **A folder has one writer at a time**, who holds `lock_folder`.
3. **A save is all or nothing.** `replace_files` works through a hidden *staging folder*:

       .xaidiff-saving/new/        the new files, written in full before anything is moved
       .xaidiff-saving/old/        the files that they replace, once these have been moved aside
       .xaidiff-saving/plan.json   the *plan*, which lists both

   Deleting the plan commits the save. So if a plan is found, a save was interrupted, and it is
   *rolled back*: its moves are undone. Whoever locks the folder next does that.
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
from xaidiff.io.migrate import upgrade_save_plan

# `xaidiff fit` trains an editor (a network that edits images), and draws a preview of its edits.
# `xaidiff repair` fine-tunes a classifier, and writes a report. These are the suffixes of those two
# files. Both show the user's images, so they are kept outside the saved model's folder, which the
# user may share.
FIT_PREVIEW = ".editor.png"
REPAIR_REPORT = ".repair.html"

_STAGING = ".xaidiff-saving"
# The plan is {"old": [every name that is replaced, added or removed], "new": {name: checksum}}.
_PLAN = "plan.json"
# A mark is a text that identifies a file as ours. It is looked for in this many of the first bytes.
_MARK_BYTES = 400

# The locks that this process holds, each as a thread's id and a resolved folder.
_held_locks: set[tuple[int, Path]] = set()


def read_our_record(path: Path, *keys: str) -> dict[str, Any]:
    """Return a JSON file's content if it looks like a record of ours, and otherwise {}.

    A record has the key "format", and all of `keys`. A file that is missing or damaged gives {}.
    """
    try:
        content = read_json(path)
    except InputError:
        return {}
    return content if {"format", *keys} <= content.keys() else {}


def starts_with_mark(path: Path, mark: str) -> bool:
    """Whether `mark` occurs near a file's start. This identifies our files that have no record."""
    try:
        with path.open("rb") as file:
            return mark.encode() in file.read(_MARK_BYTES)
    except OSError:
        return False


def is_our_report(path: Path, title: str) -> bool:
    """Whether a file is one of our HTML reports, with a title that starts like this."""
    return starts_with_mark(path, f"<title>{title}")


def check_overwrite(folder: Path, names: Iterable[str], ours: Collection[str], kind: str) -> None:
    """Check that writing these files would overwrite nothing but our own. Nothing is created.

    Args:
        folder: The output folder, which need not exist yet.
        names: The files that will be written, relative to the folder.
        ours: The files that an earlier output of the same kind left, which may be replaced.
        kind: What the error message calls that output, such as "result".

    Raises:
        InputError: If another file is in the way, or the folder cannot be written to.
    """
    check_folder(folder)
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"That would overwrite {folder / name}, which is no part of an earlier {kind}. "
                "Move it, or choose another folder."
            )


def path_beside(folder: Path, suffix: str) -> Path:
    """Return the path next to a folder that has the folder's name and this suffix."""
    if folder.name in ("", ".."):  # "." and ".." do not show the folder's name
        folder = Path(os.path.abspath(folder))
    return folder.parent / (folder.name + suffix)


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Be the folder's only writer during the block. An interrupted save is first rolled back.

    A thread that holds the lock may enter again. In distributed training, the process of rank 0
    holds the lock for all the others.

    Raises:
        InputError: At once, if another thread or process holds the lock.
    """
    resolved = folder.resolve()
    holder = (threading.get_ident(), resolved)
    if holder in _held_locks or os.environ.get("RANK", "0") != "0":
        yield
        return

    check_folder(folder)
    lock_path = _lock_path(resolved)
    lock = filelock.FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another command is writing to {folder}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot lock {folder}: {error}.") from error

    _held_locks.add(holder)
    try:
        _clear_staging(folder)
        yield
    finally:
        _held_locks.remove(holder)
        with contextlib.suppress(OSError):  # this fails on Windows, where releasing removes it
            lock_path.unlink()
        lock.release()


def roll_back(folder: Path) -> None:
    """Restore the folder's last complete state, if a save to it was interrupted."""
    if (folder / _STAGING).exists():
        with lock_folder(folder):
            pass  # taking the lock does it


def replace_files(folder: Path, files: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
    """Write some files and remove others: either all of that happens, or none.

    The folder's other files stay, which is why the whole folder cannot be swapped in one rename.

    Args:
        folder: The output folder. It is created if need be.
        files: The new content, by relative path. The last file must be the record. It is moved
            out first and moved in last, so a mixture of old and new files never has a record.
        outdated: Files to remove, unless they are among `files`.

    Raises:
        InputError: If the folder is locked, or a write fails. The folder is then as it was.
    """
    with lock_folder(folder):
        staging = make_folder(folder) / _STAGING
        removed = [name for name in outdated if name not in files]
        try:
            _stage_and_swap(folder, staging, files, removed)
        except (OSError, InputError) as error:
            # `write_bytes` wraps the system's error in an `InputError`.
            cause = getattr(error.__cause__ or error, "strerror", None) or error
            raise InputError(f"Cannot write to {folder}: {cause}. Nothing was changed.") from error
        finally:
            _clear_staging(folder)


@contextlib.contextmanager
def trial_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `folder`, in which to try a save before long work.

    Only a real write shows a full disk, a quota, or a limit on a file's size. Afterwards, `folder`
    is as it was. An error's message names `folder`, and not the temporary one.
    """
    with lock_folder(folder):
        is_new = not folder.exists()
        trial = make_folder(folder) / _STAGING / "trial"
        try:
            yield trial
        except InputError as error:
            raise InputError(str(error).replace(str(trial), str(folder))) from error
        finally:
            shutil.rmtree(folder / _STAGING, ignore_errors=True)
            if is_new:
                folder.rmdir()


def _lock_path(folder: Path) -> Path:
    """Return the lock file's path: beside the folder if possible, to leave the folder as it is."""
    name = hidden_name(folder, "lock")
    is_root = not folder.name
    if not is_root and os.access(make_folder(folder.parent), os.W_OK):
        return folder.parent / name
    return folder / name


def _stage_and_swap(
    folder: Path, staging: Path, files: Mapping[str, bytes], removed: list[str]
) -> None:
    """Carry out a save. If this stops at any point, `_clear_staging` can undo it."""
    for name, data in files.items():
        write_bytes(staging / "new" / name, data)
    affected = [*removed, *files]
    checksums = {name: _checksum(data) for name, data in files.items()}
    write_json(staging / _PLAN, {"old": affected, "new": checksums})

    for name in reversed(affected):
        if os.path.lexists(folder / name):
            _move(folder / name, staging / "old" / name)
    for name in files:
        _move(staging / "new" / name, folder / name)
    (staging / _PLAN).unlink()


def _clear_staging(folder: Path) -> None:
    """Undo the save in the staging folder unless it was committed, and delete that folder."""
    staging = folder / _STAGING
    if (staging / _PLAN).is_file():
        _undo_moves(folder, staging)
        (staging / _PLAN).unlink()
    shutil.rmtree(staging, ignore_errors=True)


def _undo_moves(folder: Path, staging: Path) -> None:
    """Take out the new files that an interrupted save had moved in, and put the old ones back.

    Raises:
        InputError: Before anything is moved, if the plan is damaged, or someone has since put a
            file where an old one belongs.
    """
    plan = read_json(staging / _PLAN)
    # The plan may have come with a stranger's folder, so it must not reach outside it.
    resolved = folder.resolve()
    if not all((folder / name).resolve().is_relative_to(resolved) for name in plan["old"]):
        raise InputError(f"{staging} is damaged. Remove it.")
    # A plan that an earlier release wrote has no checksums, so add them.
    plan = upgrade_save_plan(plan, folder, staging / _PLAN)
    affected = plan["old"]
    checksums = plan["new"]

    def was_moved_in(name: str) -> bool:
        has_left_staging = name in checksums and not (staging / "new" / name).exists()
        # With another checksum, the file is someone else's, or has been edited since.
        return has_left_staging and _has_checksum(folder / name, checksums[name])

    moved_out = [name for name in affected if os.path.lexists(staging / "old" / name)]
    moved_in = [name for name in affected if was_moved_in(name)]
    for name in moved_out:
        if name not in moved_in and os.path.lexists(folder / name):
            raise InputError(
                f"A save to {folder} was interrupted, and {folder / name} has been put there "
                "since. Move that file away, so that the earlier one can be brought back."
            )

    for name in reversed(moved_in):
        _move(folder / name, staging / "new" / name)
    for name in moved_out:
        _move(staging / "old" / name, folder / name)
    # Remove the subfolders that are now empty. Removing a folder that is not empty fails
    # harmlessly.
    for name in checksums.keys() & affected:
        with contextlib.suppress(OSError):
            os.removedirs((folder / name).parent)


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, destination)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and _checksum(path.read_bytes()) == checksum
