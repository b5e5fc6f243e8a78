"""Measure whether the λ slider shows a real trade-off on faces.

    python -m benchmarks.measure_sweeps CELEBA [SPLIT]

xaidiff edits a face into a *counterfactual*: a similar image to which the classifier gives a wanted
label. The setting λ runs from 0 (stay close to the photo) to 1 (convince the classifier). A *sweep*
is the counterfactuals of one face at λ = 0, 0.1, ..., 1. In a good sweep the pictures differ, move
steadily away from the photo, and are *valid*, which means that they get the wanted label, from a
low λ on. *Closeness* is the distance from the photo in grey levels, so it should rise with λ.

The script sweeps five faces for each label of the default face classifier, in both directions, and
prints how many sweeps pass each test. The results are in docs/benchmarks/.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from torch import Tensor

from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.evaluation.tasks import all_tasks, starting_images
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_uint8, pixel_key
from xaidiff.metrics.closeness import closeness
from xaidiff.models.bundle import read_bundle

MODEL = "faces-128"
IMAGE_SIDE = 128
LAMS = [tenths / 10 for tenths in range(11)]


@dataclass(frozen=True)
class SweepTestConfig:
    """The faces, and the thresholds of the tests. The printed titles repeat the thresholds."""

    # Faces for each label and direction.
    faces_per_task: int = 5
    # Those are chosen among the first so many faces of the split.
    candidate_faces: int = 400
    # A sweep needs this many different pictures.
    min_distinct: int = 10
    # Every picture from this λ up must be valid.
    valid_from: float = 0.3
    # Closeness at λ = 1 must be this many times that at `valid_from`.
    min_growth: float = 1.15


SWEEP_TEST = SweepTestConfig()


def sweep(explainer: Explainer, face: Tensor, settings: Settings) -> list[Tensor]:
    """Return a face's counterfactual at each λ. Images are (3, height, width), in -1..1.

    This drives the search directly, which spares the metrics of a whole explanation.
    `placement.run` calls a function with the explainer's networks on their device.
    """
    inputs = explainer.search_inputs(explainer.as_framed(face), explainer.with_defaults(settings))
    search = explainer.placement.run(lambda models: inputs.start(models, settings.seed))
    results = explainer.placement.run(
        lambda _models: [search.pictures(lam, ["counterfactual"]) for lam in LAMS]
    )
    return [result["counterfactual"].image[0] for result in results]


def check_sweep(explainer: Explainer, face: Tensor, settings: Settings) -> dict[str, bool]:
    """Sweep one face, and return whether it passes each test, by the test's title."""
    images = sweep(explainer, face, settings)
    distances = [closeness(image, face) for image in images]
    distinct_count = len({pixel_key(image) for image in images})
    first_valid = LAMS.index(SWEEP_TEST.valid_from)
    are_valid = all(explainer.meets(image, settings.target) for image in images[first_valid:])
    needed_distance = SWEEP_TEST.min_growth * distances[first_valid]
    tests = {
        "ten of the eleven pictures differ": distinct_count >= SWEEP_TEST.min_distinct,
        "closeness never falls": all(lower <= higher for lower, higher in pairwise(distances)),
        "all from λ = 0.3 up are valid": are_valid,
        "closeness at 1 is 15% above that at 0.3": distances[-1] >= needed_distance > 0,
    }
    return tests | {"all four": all(tests.values())}


def main(celeba: str, split: str = "test") -> None:
    explainer = Explainer.from_bundle(read_bundle(MODEL), "cpu")
    labels = explainer.classifier.labels
    data = load_celeba(
        Path(celeba), split, size=IMAGE_SIDE, limit=SWEEP_TEST.candidate_faces, labels=labels
    )
    passes = Counter[str]()
    sweep_count = 0
    # A task is one label and one direction. It starts from faces that have the opposite answer.
    for task in all_tasks(labels, multilabel=True):
        for index in starting_images(explainer, data, task, SWEEP_TEST.faces_per_task):
            face = from_uint8(data.pixels[index])
            passes.update(check_sweep(explainer, face, Settings(task.target, seed=index)))
            sweep_count += 1
    for title, pass_count in passes.items():
        print(f"{pass_count:d} of {sweep_count}: {title}")


if __name__ == "__main__":
    main(*sys.argv[1:])
