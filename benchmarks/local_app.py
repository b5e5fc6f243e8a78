"""A private copy of the app on this machine, for the other scripts to drive."""

import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def local_app() -> Iterator[tuple[str, psutil.Process]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = ["app", "--no-browser", "--host=127.0.0.1", f"--port={port}"]
    app = psutil.Popen([sys.executable, "-m", "xaidiff", *arguments])
    try:
        for _ in range(240):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.5)
        else:
            sys.exit("The app did not start.")
        time.sleep(2)  # the port opens a moment before the queue starts
        yield f"http://127.0.0.1:{port}", app
    finally:
        app.terminate()
        app.wait()
