"""Measure our counterfactuals beside three bad edits, with `xaidiff.evaluate`.

    python -m benchmarks.measure_evaluation draw CELEBA OUT [METHOD ...]
    python -m benchmarks.measure_evaluation score CELEBA OUT [METHOD_OR_CONTROL ...]

A *counterfactual* is a realistic edit of a photo to which a classifier gives a wanted label, the
*target*. A useful metric must prefer it to an edit that gets the target in a way that explains
nothing. Three such *controls* are scored beside xaidiff's four methods:

- "pasted-mouth": a rectangle around the mouth of another person, who has the target.
- "another-person": that whole other photo.
- "blurred": our default method's counterfactual, blurred.

`draw` writes the counterfactuals into `OUT/TASK/METHOD/`, and goes on where it stopped. `score`
scores as many as have been drawn. It prints the tables in docs/benchmarks/faces.md, and whether
each method beats the controls.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image, ImageFilter
from torch import Tensor

import xaidiff
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.data.dataset import Dataset
from xaidiff.evaluation.record import format_figure
from xaidiff.evaluation.task_images import images_with
from xaidiff.evaluation.tasks import EvaluationTask, starting_images
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_uint8, to_image
from xaidiff.io.files import read_json
from xaidiff.methods.paper import paper_path
from xaidiff.models.on_device import Models

MODEL = "faces-128"
METHODS = ("features", "editor", "diffusion", "paper")
TARGETS = {"smiling": {"smiling": True}, "young": {"young": False}}
CONTROLS = ("pasted-mouth", "another-person", "blurred")
# The figures of each of the two tables.
TABLES = (
    ("flip_rate", "judge_agrees", "cout", "judge_other_labels_changed"),
    ("closeness", "fidelity_rise", "similarity", "kernel_distance"),
)


@dataclass(frozen=True)
class BenchmarkConfig:
    """The sizes of the benchmark, and how the controls are made."""

    # The test faces that are edited for each target.
    faces: int = 200
    # All faces are chosen among the first so many of a split.
    candidates: int = 2000
    # The paper's sampler draws this many faces at once, which is quicker than one by one.
    batch: int = 8
    # The most real faces with the target that the edits are compared with.
    real: int = 300
    # The pasted mouth's (left, top, right, bottom), in the aligned face of 128 pixels.
    mouth: tuple[int, int, int, int] = (38, 84, 90, 114)
    # The standard deviation of the blur, in pixels.
    blur: float = 1.5


BENCHMARK = BenchmarkConfig()


def load_faces(celeba: str, split: str) -> Dataset:
    """Return the first faces of a split of CelebA, aligned as the classifier takes them."""
    return load_celeba(Path(celeba), split, 128, BENCHMARK.candidates, list(TARGETS))


def sample_paper(explainer: Explainer, faces: Tensor, settings: Settings) -> Tensor:
    """Run the paper's sampler on a batch of faces, each with noise of its own."""
    settings = explainer.with_defaults(settings)
    inputs = explainer.search_inputs(explainer.as_framed(faces[0]), settings)

    def sample(models: Models) -> Tensor:
        # This method holds no other labels, so the faces' problems differ only in the image.
        problem = replace(inputs.start(models, settings.seed).problem, x=faces.to(models.device))
        return paper_path(models, problem, lambda *_: None).at(settings.lam).cpu()

    return explainer.placement.run(sample)


def draw_batch(
    explainer: Explainer, data: Dataset, indices: list[int], settings: Settings
) -> list[Tensor]:
    """Return the counterfactuals of some faces. The seeds come from the faces' indices."""
    faces = from_uint8(data.pixels[indices])
    if settings.method == "paper":
        return list(sample_paper(explainer, faces, replace(settings, seed=indices[0])))
    return [
        explainer.counterfactual(face, replace(settings, seed=index)).image
        for face, index in zip(faces, indices, strict=True)
    ]


def draw(celeba: str, out: Path, methods: list[str]) -> None:
    """Write the counterfactuals that are not there yet. The targets take turns."""
    explainer = xaidiff.load(MODEL)
    data = load_faces(celeba, "test")
    starts = {
        task: starting_images(explainer, data, EvaluationTask(target), BENCHMARK.faces)
        for task, target in TARGETS.items()
    }
    for method in methods:
        for first in range(0, BENCHMARK.faces, BENCHMARK.batch):
            for task, target in TARGETS.items():
                indices = starts[task][first : first + BENCHMARK.batch]
                paths = [out / task / method / f"{index:05}.png" for index in indices]
                if all(path.exists() for path in paths):
                    continue
                paths[0].parent.mkdir(parents=True, exist_ok=True)
                edits = draw_batch(explainer, data, indices, Settings(target, method=method))
                for edit, path in zip(edits, paths, strict=True):
                    to_image(edit).save(path)


def paste_mouth(face: Image.Image, donor: Image.Image) -> Image.Image:
    """Return a face with a rectangle from another one."""
    pasted = face.copy()
    pasted.paste(donor.crop(BENCHMARK.mouth), BENCHMARK.mouth)
    return pasted


def faces_with(
    explainer: Explainer, data: Dataset, labels: dict[str, bool], count: int
) -> list[Image.Image]:
    """Return the first faces that have these labels, in truth and according to the classifier."""
    indices = images_with(explainer, data, labels, count)
    return [to_image(from_uint8(data.pixels[index])) for index in indices]


def score(celeba: str, out: Path, names: list[str]) -> None:
    """Score these methods and controls for each target, into `OUT/TASK/scores/NAME/`."""
    explainer = xaidiff.load(MODEL)
    data = load_faces(celeba, "test")
    # The controls borrow from training faces, so that no edit shows one of the real test faces.
    training = load_faces(celeba, "train")
    blur = ImageFilter.GaussianBlur(BENCHMARK.blur)
    for task, target in TARGETS.items():
        starts = starting_images(explainer, data, EvaluationTask(target), BENCHMARK.faces)
        originals = [to_image(from_uint8(data.pixels[index])) for index in starts]
        real = faces_with(explainer, data, target, BENCHMARK.real)
        donors = faces_with(explainer, training, target, len(starts))

        edits: dict[str, Iterable[Any]] = {
            method: [out / task / method / f"{index:05}.png" for index in starts]
            for method in METHODS
        }
        edits["pasted-mouth"] = map(paste_mouth, originals, donors)
        edits["another-person"] = donors
        edits["blurred"] = (Image.open(path).filter(blur) for path in edits["features"])
        for name in names:
            folder = out / task / "scores" / name
            xaidiff.evaluate(
                explainer, originals, edits[name], target=target, real=real, out=folder
            )


def print_tables(summaries: dict[str, dict[str, Any]]) -> None:
    """Print one target's figures as Markdown."""
    for figures in TABLES:
        print(f"\n| Edit | Faces | {' | '.join(figures)} |")
        print("| --- " * (len(figures) + 2) + "|")
        for name, summary in summaries.items():
            cells = [format_figure(figure, summary) for figure in figures]
            print(f"| {name} | {summary['images']} | {' | '.join(cells)} |")
    default = next(iter(summaries.values()))
    print(f"\nReal faces: {default['real_images']}")
    for figure in ("original_kernel_distance", "kernel_distance_floor"):
        print(f"{figure}: {format_figure(figure, default)}")


def beats_controls(ours: dict[str, Any], summaries: dict[str, dict[str, Any]]) -> bool:
    """Tell whether a method's edits are the more similar, and the nearer to the real faces.

    Another person is a real face, and so is left out of the second comparison.
    """
    is_more_similar = all(ours["similarity"] > summaries[name]["similarity"] for name in CONTROLS)
    is_nearer = all(
        ours["kernel_distance"] < summaries[name]["kernel_distance"]
        for name in ("pasted-mouth", "blurred")
    )
    return is_more_similar and is_nearer


def report(out: Path) -> None:
    """Print the figures of all that has been scored."""
    for task, target in TARGETS.items():
        paths = {name: out / task / "scores" / name / "summary.json" for name in METHODS + CONTROLS}
        summaries = {name: read_json(path) for name, path in paths.items() if path.exists()}
        print(f"\n## {target}")
        print_tables(summaries)
        if summaries.keys() >= set(CONTROLS):
            for method in filter(summaries.__contains__, METHODS):
                print(
                    f"{method} beats the controls: {beats_controls(summaries[method], summaries)}"
                )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["draw", celeba, out, *methods]:
            draw(celeba, Path(out), methods or list(METHODS))
        case ["score", celeba, out, *names]:
            score(celeba, Path(out), names or [*METHODS, *CONTROLS])
            report(Path(out))
        case _:
            sys.exit(__doc__)
