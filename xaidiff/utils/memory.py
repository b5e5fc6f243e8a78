"""Memory: refusing work that cannot fit, and tuning the allocator.

When a process runs out of memory, the system often kills it with no message. So code that can
estimate its need in advance calls `require_memory`, and the user gets an error with a remedy.
"""

import ctypes
import sys
from pathlib import Path

import psutil

from xaidiff.errors import InputError

# The numbers of three options of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def memory_limit() -> int:
    """Return the machine's memory and swap in bytes, or this process's limit if that is lower."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        limits.append(soft_limit)
    return min(limit for limit in limits if limit > 0)  # "unlimited" is negative


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raise an `InputError`, which users see as a plain message, if `needed` bytes cannot fit.

    The message begins with `what`, the name of the work, and ends with `remedy`.
    """
    limit = memory_limit()
    if needed > limit:
        raise InputError(
            f"{what} would take at least {needed / 1e9:,.0f} GB of memory, and there are "
            f"{limit / 1e9:.0f} GB. {remedy}"
        )


def require_room_for(path: Path) -> None:
    """Refuse a model file that is too large. Its weights are held twice while they are read."""
    require_memory(2 * path.stat().st_size, f"{path} is too large: it", "Use a smaller model.")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that memory ran out.

    It looks at the error's text, because PyTorch has no exception type for a lack of memory on a
    CPU or on MPS (Apple's GPUs).
    """
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of freed tensors, which speeds up work on a CPU.

    By default it returns each large block to the system, most eagerly in threads other than the
    main one. The next tensor then costs a page fault for every 4 kB.
    """
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_TRIM_THRESHOLD, 2**30)  # keep up to 1 GB of free memory
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # take blocks under 32 MB from that memory
        mallopt(_M_ARENA_MAX, 1)  # and let all threads share it
