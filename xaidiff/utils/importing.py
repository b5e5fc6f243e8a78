"""Importing large libraries, such as torch, without the garbage collector's delay."""

import gc
import importlib
import sys


def import_without_collecting(*names: str) -> None:
    """Import modules, and keep the garbage collector away from the objects that they create.

    torch alone creates hundreds of thousands of objects that live as long as the process. The
    collector would search them again and again, and that takes a fifth of the import's time.
    """
    missing = [name for name in names if name not in sys.modules]
    if not missing:
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        for name in missing:
            importlib.import_module(name)
        gc.freeze()  # later collections skip every object that exists now
    finally:
        if was_enabled:
            gc.enable()
