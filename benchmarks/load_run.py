"""Test xaidiff's web app under load: ten visitors at once send it ten requests each.

    python -m benchmarks.load_run

The script starts its own copy of the app. Each request uploads one of the example portraits that
come with the model "faces", and asks for an edit that flips the classifier's answer on eyeglasses.
Of every ten requests, one has a truncated file, one names a label that the model lacks, and two
are cancelled.

It exits with 1 if a visitor gets a result that was not asked for, or an error that does not name
its cause, or if the app's memory grows by over 15% between the tenth request and the last.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from benchmarks.local_app import local_app
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle

MODEL = "faces"

# What can be wrong with a request. The first two are words that the app's error must contain.
_TRUNCATED = "cut off"
_UNKNOWN_LABEL = "Unknown label"
_CANCELLED = "cancelled"
# The fault at each place in a cycle of requests. The other places are good requests.
_FAULTS = {3: _TRUNCATED, 6: _UNKNOWN_LABEL, 8: _CANCELLED, 9: _CANCELLED}
_CYCLE_LENGTH = 10


@dataclass(frozen=True)
class LoadConfig:
    """The size of the test, and its limits."""

    # Clients that run at the same time.
    visitors: int = 10
    # Requests that each of them sends, one after another.
    requests_per_visitor: int = 10
    # The app's last resident memory may be this many times that after the tenth request.
    allowed_growth: float = 1.15
    # The truncated upload keeps this many bytes of a JPEG file.
    truncated_bytes: int = 5000
    # Seconds after which a request is cancelled, if it is one of those.
    cancel_seconds: float = 1
    # Seconds that a visitor waits for a result.
    timeout_seconds: float = 300


LOAD = LoadConfig()


class Portrait(NamedTuple):
    """A photo to upload, with what to ask and what must come back."""

    path: Path
    # The answer that the classifier does not give yet, such as "eyeglasses=True".
    target: str
    # The crop that the classifier gets. The app returns it as the "original" of its result.
    expected_original: np.ndarray


def load_portraits() -> list[Portrait]:
    """Return the model's example portraits, as the Python library crops and classifies them."""
    explainer = Explainer.from_bundle(read_bundle(MODEL), "cpu")
    portraits = []
    for path in explainer.bundle.examples:
        crop = explainer.frame(path)
        lacks_eyeglasses = explainer.predict_framed(crop)["eyeglasses"] < 0.5
        portraits.append(Portrait(path, f"eyeglasses={lacks_eyeglasses}", np.asarray(crop.image)))
    return portraits


class LoadTest:
    """The visitors of one running app. Each calls `visit`, in a thread of its own."""

    def __init__(
        self, url: str, app: psutil.Process, portraits: list[Portrait], scratch: Path
    ) -> None:
        self._url = url
        self._app = app
        self._portraits = portraits
        self._scratch = scratch
        self._truncated_file = scratch / "cut.jpg"
        self._truncated_file.write_bytes(portraits[0].path.read_bytes()[: LOAD.truncated_bytes])
        # The app's resident memory after each request, in the order in which they ended.
        self.memory_bytes: list[int] = []

    def visit(self, visitor: int) -> list[str]:
        """Send one visitor's requests, and return the outcome of each."""
        client = Client(
            self._url, verbose=False, analytics_enabled=False, download_files=self._scratch
        )
        outcomes = []
        for number in range(LOAD.requests_per_visitor):
            outcomes.append(self._request(client, visitor, number))
            self.memory_bytes.append(self._app.memory_info().rss)
        client.close()
        return outcomes

    def _request(self, client: Client, visitor: int, number: int) -> str:
        """Send one request, and return its outcome in words. A failure begins with "WRONG"."""
        portrait = self._portraits[(visitor + number) % len(self._portraits)]
        fault = _FAULTS.get((visitor + number) % _CYCLE_LENGTH)
        # No two requests share a seed, so a result's seed shows whose it is.
        seed = visitor * LOAD.requests_per_visitor + number
        file = self._truncated_file if fault == _TRUNCATED else portrait.path
        target = "beard" if fault == _UNKNOWN_LABEL else portrait.target

        job = client.submit(handle_file(file), target, model=MODEL, seed=seed, api_name="/explain")
        if fault == _CANCELLED:
            time.sleep(LOAD.cancel_seconds)
            job.cancel()
            return _CANCELLED
        try:
            record, original_file, *_ = job.result(timeout=LOAD.timeout_seconds)
        except AppError as error:
            if fault and fault in str(error):
                return "clear message"
            return f"WRONG: {error}"

        has_own_seed = record["settings"]["seed"] == seed
        original = np.asarray(Image.open(original_file))
        has_own_picture = np.array_equal(original, portrait.expected_original)
        if has_own_seed and has_own_picture and not fault:
            return "own result"
        return "WRONG: not the result that was asked for"


def run_load_test(scratch: Path) -> bool:
    """Run the test with its files in `scratch`, print the outcomes, and say whether it passed."""
    portraits = load_portraits()
    outcomes = Counter[str]()
    with local_app() as (url, app), ThreadPoolExecutor(LOAD.visitors) as pool:
        test = LoadTest(url, app, portraits, scratch)
        for visitor_outcomes in pool.map(test.visit, range(LOAD.visitors)):
            outcomes.update(visitor_outcomes)

    at_tenth = test.memory_bytes[9]
    at_last = test.memory_bytes[-1]
    print(dict(outcomes))
    print(f"Memory: {at_tenth / 1e6:.0f} MB at the tenth, {at_last / 1e6:.0f} MB at the last")
    any_wrong = any(outcome.startswith("WRONG") for outcome in outcomes)
    return at_last / at_tenth <= LOAD.allowed_growth and not any_wrong


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        passed = run_load_test(Path(folder))
    sys.exit(0 if passed else 1)
