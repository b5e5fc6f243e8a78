"""Upload a portrait to the app that a process is starting, check the answer, and stop the app.

python scripts/try_app.py PID
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from gradio_client import Client, handle_file

PORTRAIT = Path(__file__).resolve().parents[1] / "assets" / "faces" / "portrait_01.jpg"


def port_of(process: psutil.Process) -> int:
    for _ in range(240):
        for child in process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # some children of the set-up are brief
                for connection in child.net_connections():
                    if connection.status == psutil.CONN_LISTEN:
                        time.sleep(2)  # the port opens a moment before the queue starts
                        return connection.laddr.port
        time.sleep(0.5)
    sys.exit("The app did not start.")


def main(process: psutil.Process) -> None:
    try:
        client = Client(f"http://127.0.0.1:{port_of(process)}", analytics_enabled=False)
        asked = {"image": handle_file(PORTRAIT), "target": "eyeglasses=yes", "model": "faces-128"}
        result = client.predict(**asked, api_name="/explain")[0]
    finally:
        for child in process.children(recursive=True):
            child.terminate()
    found = result["counterfactual"]["valid"], result["why"]["counterfactual"]["found_by"]
    print("The app's counterfactual: valid is {}, found by {}.".format(*found))
    if found != (True, "features"):
        sys.exit(1)


if __name__ == "__main__":
    main(psutil.Process(int(sys.argv[1])))
