"""Run an xaidiff command under the control of another program, which talks to it through two files.

    python -m xaidiff.cli.supervised STATUS CANCEL COMMAND [ARGUMENT ...]

xaidiff's web page has a "Your model" tab, in which users run commands on their own classifier. The
web server starts those commands, such as a training run, in this way.

- When the command ends, its exit status is written to the file STATUS. The web server may have been
  restarted by then, and could no longer get the status from the process.
- When the file CANCEL appears, the command stops as on Ctrl-C, and so can save its work first. A
  signal would not do, since on Windows it ends a process at once.
"""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from xaidiff.cli import main

# The time between two looks for the file CANCEL.
_POLL_SECONDS = 0.2


def run_supervised(status_file: Path, cancel_file: Path, arguments: Sequence[str]) -> None:
    """Run `xaidiff` with these arguments, until it ends or `cancel_file` appears."""
    # A process that was started in the background ignores Ctrl-C, unless it is told otherwise.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_interrupt_when_present, args=[cancel_file], daemon=True).start()
    status = main(arguments)
    status_file.write_text(str(status))


def _interrupt_when_present(cancel_file: Path) -> None:
    """Wait until the file exists, and then act as Ctrl-C on the main thread."""
    while not cancel_file.exists():
        time.sleep(_POLL_SECONDS)
    _thread.interrupt_main()


if __name__ == "__main__":
    run_supervised(
        status_file=Path(sys.argv[1]), cancel_file=Path(sys.argv[2]), arguments=sys.argv[3:]
    )
