"""Refusing work that cannot fit in memory, before the system ends the process for it."""

import ctypes
import sys
from pathlib import Path

import psutil

from xaidiff.errors import InputError


def memory_limit() -> int:
    """Bytes: the machine's, or less if this process is limited."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: float, what: str, remedy: str) -> None:
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{what} would take at least {needed / 1e9:,.0f} GB of memory, and there are "
            f"{limit / 1e9:.0f} GB. {remedy}"
        )


def require_room_for(path: Path) -> None:
    """Weights are held twice while they are read."""
    require_memory(2 * path.stat().st_size, f"{path} is too large: it", "Use a smaller model.")


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has no error type for this on a CPU or on MPS."""
    signs = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, at a page fault per 4 kB.

    It does so most eagerly for threads other than the main one.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)
        mallopt(arenas, 1)
