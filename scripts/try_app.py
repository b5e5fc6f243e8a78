"""Smoke-test xaidiff's web app from outside, and then stop it. CI runs this.

    python scripts/try_app.py PID

PID is a launcher that has just been started, and that runs the app as a child process. The script
waits until a child listens on a port. It uploads a portrait through the Gradio API, and asks for a
*counterfactual*: an edit after which the classifier sees eyeglasses.

It exits with 1 unless that edit is *valid*, which means that the classifier does see them, and was
found by the default method, "features", which draws named edits onto the face.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from gradio_client import Client, handle_file

PORTRAIT = Path(__file__).resolve().parents[1] / "assets" / "faces" / "portrait_01.jpg"
_POLL_SECONDS = 0.5
_MAX_POLLS = 240  # two minutes
_QUEUE_START_SECONDS = 2  # the port opens a moment before Gradio's request queue starts


def find_port(launcher: psutil.Process) -> int | None:
    """Return the port on which a descendant of the launcher listens, or None if none does yet."""
    for child in launcher.children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # the launcher's set-up has short-lived children
            for connection in child.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    return connection.laddr.port
    return None


def wait_for_app(launcher: psutil.Process) -> int:
    """Return the app's port once it takes requests. End this program if that takes too long."""
    for _ in range(_MAX_POLLS):
        port = find_port(launcher)
        if port is not None:
            time.sleep(_QUEUE_START_SECONDS)
            return port
        time.sleep(_POLL_SECONDS)
    sys.exit("The app did not start.")


def main(launcher: psutil.Process) -> None:
    try:
        client = Client(f"http://127.0.0.1:{wait_for_app(launcher)}", analytics_enabled=False)
        record, *_images = client.predict(
            image=handle_file(PORTRAIT),
            target="eyeglasses=yes",
            model="faces-128",
            api_name="/explain",
        )
    finally:
        for child in launcher.children(recursive=True):
            child.terminate()

    is_valid = record["counterfactual"]["valid"]
    method = record["why"]["counterfactual"]["found_by"]
    print(f"The app's counterfactual: valid is {is_valid}, found by {method}.")
    if not is_valid or method != "features":
        sys.exit(1)


if __name__ == "__main__":
    main(psutil.Process(int(sys.argv[1])))
