"""Ten visitors make 100 requests to a local app at once; some are bad, some cancelled.

It fails if anyone gets another's picture or an unclear error, or if memory grows by over 15%.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from benchmarks.local_app import local_app
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle

VISITORS, REQUESTS = 10, 10
ALLOWED_GROWTH = 1.15


def main(scratch: Path) -> bool:
    faces = Explainer.from_bundle(read_bundle("faces"), "cpu")
    portraits = faces.bundle.examples
    framed = [faces.frame(path) for path in portraits]
    seen = [np.asarray(each.image) for each in framed]
    targets = [f"eyeglasses={faces.predict_framed(each)['eyeglasses'] < 0.5}" for each in framed]
    (scratch / "cut.jpg").write_bytes(portraits[0].read_bytes()[:5000])
    memory: list[int] = []

    def ask(client: Client, visitor: int, number: int) -> str:
        which, seed = (visitor + number) % len(portraits), visitor * REQUESTS + number
        kind = {3: "cut off", 6: "Unknown label", 8: "cancelled", 9: "cancelled"}.get(
            (visitor + number) % 10
        )
        image = scratch / "cut.jpg" if kind == "cut off" else portraits[which]
        target = "beard" if kind == "Unknown label" else targets[which]
        job = client.submit(handle_file(image), target, seed=seed, api_name="/explain")
        if kind == "cancelled":
            time.sleep(1)
            job.cancel()
            return kind
        try:
            record, original, *_ = job.result(timeout=300)
        except AppError as error:
            return "clear message" if kind and kind in str(error) else f"WRONG: {error}"
        own = record["settings"]["seed"] == seed and np.array_equal(
            np.asarray(Image.open(original)), seen[which]
        )
        return "own result" if own and not kind else "WRONG: not the result that was asked for"

    def visit(visitor: int) -> list[str]:
        client = Client(url, verbose=False, analytics_enabled=False, download_files=scratch)
        outcomes = []
        for number in range(REQUESTS):
            outcomes.append(ask(client, visitor, number))
            memory.append(app.memory_info().rss)
        client.close()
        return outcomes

    with local_app() as (url, app), ThreadPoolExecutor(VISITORS) as pool:
        outcomes = Counter(each for mine in pool.map(visit, range(VISITORS)) for each in mine)
    growth = memory[-1] / memory[9]
    print(dict(outcomes))
    print(f"Memory: {memory[9] / 1e6:.0f} MB at the tenth, {memory[-1] / 1e6:.0f} MB at the last")
    return growth <= ALLOWED_GROWTH and not any(each.startswith("WRONG") for each in outcomes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(folder)) else 1)
