"""Whether the λ slider shows a trade-off. python -m benchmarks.measure_sweeps CELEBA [SPLIT]"""

import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

from torch import Tensor

from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.evaluation.evaluate import all_tasks, starting_images
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_bytes, pixel_key
from xaidiff.metrics.closeness import closeness
from xaidiff.models.bundle import read_bundle

FACES_A_TASK = 5


def sweep(explainer: Explainer, x: Tensor, settings: Settings) -> dict[str, bool]:
    inputs = explainer.search_inputs(explainer.as_framed(x), explainer.completed(settings))
    search = explainer.placement.run(lambda on: inputs.start(on, settings.seed))
    found = explainer.placement.run(
        lambda _: [search.pictures(tenths / 10, ["counterfactual"]) for tenths in range(11)]
    )
    images = [each["counterfactual"].image[0] for each in found]
    moved = [closeness(image, x) for image in images]
    tests = {
        "ten of the eleven pictures differ": len(set(map(pixel_key, images))) >= 10,
        "closeness never falls": all(a <= b for a, b in pairwise(moved)),
        "all from λ = 0.3 up are valid": all(
            explainer.meets(z, settings.target) for z in images[3:]
        ),
        "closeness at 1 is 15% above that at 0.3": moved[10] >= 1.15 * moved[3] > 0,
    }
    return tests | {"all four": all(tests.values())}


def main(celeba: str, split: str = "test") -> None:
    explainer, passed, count = (
        Explainer.from_bundle(read_bundle("faces-128"), "cpu"),
        Counter[str](),
        0,
    )
    labels = explainer.classifier.labels
    data = load_celeba(Path(celeba), split, 128, limit=400, labels=labels)
    for task in all_tasks(labels, multilabel=True):
        for index in starting_images(explainer, data, task, FACES_A_TASK):
            x, count = from_bytes(data.pixels[index]), count + 1
            passed.update(sweep(explainer, x, Settings(task.target, seed=index)))
    for test, times in passed.items():
        print(f"{times:d} of {count}: {test}")


if __name__ == "__main__":
    main(*sys.argv[1:])
