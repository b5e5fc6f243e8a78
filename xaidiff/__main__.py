"""The program `xaidiff`, which is also `python -m xaidiff`.

Hugging Face's `accelerate launch -m xaidiff ...` needs the second form to start a command in
several processes. The commands are in `xaidiff.cli`. This module only starts and ends the process.
"""

import atexit
import os
import sys
from typing import NoReturn


def run() -> NoReturn:
    """Run the command in `sys.argv`, and end the process with its exit status."""
    statuses: list[int] = []
    # Exit handlers run in reverse order, so this one must be registered before any library's.
    atexit.register(_exit_without_teardown, statuses)
    from xaidiff.cli import main

    statuses.append(main())
    raise SystemExit(statuses[0])


def _exit_without_teardown(statuses: list[int]) -> None:
    """End the process at once, if the command has returned a status.

    By now Python has joined the threads and run the other exit handlers. What remains is to free
    every object, one by one, which takes 0.4 s once torch is loaded. The system frees them faster.
    """
    if not statuses:
        return
    # If a stream cannot be written, the error stops this handler, and Python exits as usual.
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
    os._exit(statuses[0])


if __name__ == "__main__":
    run()
