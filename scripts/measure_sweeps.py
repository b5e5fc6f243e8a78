"""Whether the λ slider shows a trade-off. python scripts/measure_sweeps.py CELEBA"""

import sys
from itertools import pairwise
from pathlib import Path

from xaidiff._data.celeba import load_celeba
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._evaluation.evaluate import all_tasks, starting_images
from xaidiff._images.pixels import from_bytes
from xaidiff._models.bundle import read_bundle
from xaidiff._settings import Settings

FACES_A_TASK = 6


def main(celeba: Path) -> None:
    engine, data = Engine(read_bundle("faces")), load_celeba(celeba, "test")
    crossing, rising = [], []
    for task in all_tasks(engine.classifier.labels, multilabel=True):
        for index in starting_images(engine, data, task, FACES_A_TASK):
            x = from_bytes(data.pixels[index])
            cases = [Case(x, Settings(task.target, n / 10, index)) for n in range(11)]
            stops = [each["counterfactual"] for each in engine.examples(cases, ["counterfactual"])]
            crossing.append(sum(0.02 < stop.validity < 0.98 for stop in stops[1:]) >= 2)
            steps = pairwise(stops)
            rising.append(
                all(a.closeness <= b.closeness and a.validity <= b.validity for a, b in steps)
            )
    both = sum(a and b for a, b in zip(crossing, rising, strict=True))
    print(f"Of {len(rising)} sweeps, {sum(crossing)} have two stops between 2% and 98%,")
    print(f"in {sum(rising)} distance and validity never fall, and {both} do both.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
