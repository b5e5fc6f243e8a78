"""Running a command for the "Your model" tab, which talks to it through two files.

python -m xaidiff.cli.supervised STATUS CANCEL COMMAND [ARGUMENT ...]

The exit status is written to STATUS, since the app may have been restarted by then. When the file
CANCEL appears, the command stops as on Ctrl-C, and so saves first. A signal would not do: on
Windows it ends a process at once.
"""

import _thread
import signal
import sys
import threading
import time
from pathlib import Path

from xaidiff.cli import main

_POLL_SECONDS = 0.2


def _interrupt_when_present(cancel: Path) -> None:
    while not cancel.exists():
        time.sleep(_POLL_SECONDS)
    _thread.interrupt_main()


def supervise(status: str, cancel: str, *arguments: str) -> None:
    # A process that was started in the background inherits that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_interrupt_when_present, args=[Path(cancel)], daemon=True).start()
    Path(status).write_text(str(main(arguments)))


if __name__ == "__main__":
    supervise(*sys.argv[1:])
