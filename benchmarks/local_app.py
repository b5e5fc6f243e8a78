"""Run xaidiff's web app in a child process, for scripts that measure it or take pictures of it.

The app is the Gradio server of the command `xaidiff app`. Here it listens on a free port of
127.0.0.1, so it disturbs no other copy, and no other machine can reach it.
"""

import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.5
_MAX_POLLS = 240  # two minutes
_QUEUE_START_SECONDS = 2  # the port opens a moment before Gradio's request queue starts


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return probe.getsockname()[1]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _wait_until_ready(port: int) -> None:
    """Return once the app takes requests. End this program if that takes too long."""
    for _ in range(_MAX_POLLS):
        if _is_listening(port):
            time.sleep(_QUEUE_START_SECONDS)
            return
        time.sleep(_POLL_SECONDS)
    sys.exit("The app did not start.")


@contextmanager
def local_app() -> Iterator[tuple[str, psutil.Process]]:
    """Start the app, yield its URL and its process once it is ready, and stop it afterwards."""
    port = _free_port()
    arguments = ["app", "--no-browser", f"--host={_HOST}", f"--port={port}"]
    process = psutil.Popen([sys.executable, "-m", "xaidiff", *arguments])
    try:
        _wait_until_ready(port)
        yield f"http://{_HOST}:{port}", process
    finally:
        process.terminate()
        process.wait()
