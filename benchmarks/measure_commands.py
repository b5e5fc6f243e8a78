"""Time xaidiff's main commands, from Python and from the command line, and the start of each.

    python -m benchmarks.measure_commands PHOTOS [start] [work]

PHOTOS is a folder of at least 1,000 portraits. The part "start" times how long each command takes
to load and to refuse a missing input, and what `xaidiff explain` spends on imports and on exiting.
The part "work" times `explain` (edit one photo until the classifier changes its answer), `audit`
(find what the classifier relies on) and `evaluate` (score edits), on a small and a large input.

Everything runs on one thread. Run it on an idle machine, with Python's bytecode cache filled. It
fails if the imports and the exit exceed their limit. The results are in docs/benchmarks/speed.md.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

import xaidiff
from xaidiff.models.bundle import bundle_without_prior

# The limit of (imports and exit of `xaidiff explain`) / (a process that only imports torch).
START_LIMIT = 0.9
# A start is timed this often, and the shortest time counts.
REPEATS = 5
LARGE_PHOTO_SIZE = (3000, 4000)
TARGET = "smiling=yes"

# Arguments with which each command loads what it needs, and then finds its input missing.
_MISSING_INPUTS = {
    "explain": "missing.jpg --out out",
    "predict": "missing.jpg",
    "assess": f"missing.jpg missing.png --target {TARGET}",
    "evaluate": f"missing --target {TARGET} --out out",
    "check": "missing --model faces-128",
    "audit": "missing --model faces-128 --out out",
    "repair": "missing --model faces-128 --audit missing --unwanted 1 --out out",
    "fit": "missing --model faces-128 --out out",
    "app": "--model missing --no-browser",
}
_XAIDIFF = [sys.executable, "-m", "xaidiff"]
_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
# In the output of `python -X importtime`, the total microseconds of an import that is not nested.
_OUTER_IMPORT = re.compile(r"\| +(\d+) \| \S")


class Job(NamedTuple):
    """The same work, as a call and as a command's arguments without `--out`."""

    title: str
    call: Callable[[Path], object]  # takes the folder for the output
    arguments: Sequence[object]


def seconds_of_process(line: Sequence[object], folder: Path, status: int = 0) -> float:
    """Run a process in a folder, check its exit status, and return its wall-clock time."""
    start = time.perf_counter()
    words = [str(word) for word in line]
    done = subprocess.run(words, cwd=folder, env=_ENVIRONMENT, capture_output=True, text=True)
    if done.returncode != status or "--help')" in done.stderr:
        raise SystemExit(f"{' '.join(words)} ended with {done.returncode}: {done.stderr}")
    return time.perf_counter() - start


def seconds_of_imports_and_exit(photo: Path, folder: Path) -> float:
    """Return what `xaidiff explain` spends in imports, and after its last line of output."""
    line = [sys.executable, "-X", "importtime", "-m", "xaidiff", "explain", str(photo), "--out=out"]
    imports = 0.0
    with subprocess.Popen(
        line,
        cwd=folder,
        env=_ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        assert process.stdout is not None
        for output in process.stdout:
            last_output_at = time.perf_counter()
            if match := _OUTER_IMPORT.search(output):
                imports += int(match[1]) / 1e6
    if process.returncode:
        raise SystemExit(f"xaidiff explain failed: {output}")
    return imports + time.perf_counter() - last_output_at


def measure_starts(photo: Path, folder: Path) -> bool:
    """Print the time that each command needs to start. Return whether the limit is met."""

    def shortest(line: Sequence[object], status: int = 0) -> float:
        return min(seconds_of_process(line, folder, status) for _ in range(REPEATS))

    only_torch = shortest([sys.executable, "-c", "import torch"])
    print(f"{'a process that imports torch':<40}{only_torch:5.2f} s")
    print(f"{'xaidiff --help':<40}{shortest([*_XAIDIFF, '--help']):5.2f} s")
    for command, arguments in _MISSING_INPUTS.items():
        seconds = shortest([*_XAIDIFF, command, *arguments.split()], status=2)
        print(f"{f'xaidiff {command}, until its error':<40}{seconds:5.2f} s")
    overhead = min(seconds_of_imports_and_exit(photo, folder) for _ in range(REPEATS))
    ratio = overhead / only_torch
    print(f"imports and exit of explain: {overhead:.2f} s, ratio {ratio:.2f}, limit {START_LIMIT}")
    return ratio <= START_LIMIT


def copy_photos(photos: Sequence[Path], folder: Path) -> Path:
    """Copy photos into a new folder, and return it."""
    folder.mkdir()
    for photo in photos:
        shutil.copy(photo, folder)
    return folder


def list_jobs(photos: Sequence[Path], folder: Path) -> list[Job]:
    """Write the inputs into a folder, and return the jobs that use them."""
    explainer = xaidiff.load("faces-128")
    target = {"smiling": True}

    def explain(title: str, photo: Path) -> Job:
        return Job(
            f"explain, {title}",
            lambda out: explainer.explain(photo, target=target).save(out),
            ["explain", photo, "--target", TARGET],
        )

    def evaluate(count: int) -> Job:
        images = copy_photos(photos[:count], folder / f"evaluate-{count}")
        return Job(
            f"evaluate, {count} photos",
            lambda out: xaidiff.evaluate(explainer, images, target=target, out=out),
            ["evaluate", images, "--target", TARGET, "--count", count, "--counterfactuals-only"],
        )

    # An audit of a user's model file draws no edit for each image.
    classifier = explainer.classifier
    example = torch.zeros(2, classifier.channels, *classifier.size)
    model_file = folder / "model.pt"
    torch.jit.trace(classifier.network, example).save(model_file)
    flags = ["--classifier", model_file, "--size", classifier.size[0], *classifier.flags()]
    only_classifier = xaidiff.Explainer.from_bundle(bundle_without_prior(classifier))

    def audit(count: int) -> Job:
        images = copy_photos(photos[:count], folder / f"audit-{count}")
        return Job(
            f"audit, {count} photos",
            lambda out: xaidiff.audit(only_classifier, images, target=target, out=out),
            ["audit", images, "--target", TARGET, *flags],
        )

    unsmiling = next(photo for photo in photos if explainer.predict(photo)["smiling"] < 0.1)
    large_photo = folder / "large.jpg"
    Image.open(unsmiling).resize(LARGE_PHOTO_SIZE).save(large_photo)
    return [
        explain("a small photo", unsmiling),
        explain("12 megapixels", large_photo),
        evaluate(10),
        evaluate(100),
        audit(100),
        audit(1000),
    ]


def measure_work(photos: Sequence[Path], folder: Path) -> None:
    """Print each job's time as a call, with xaidiff already loaded, and as a command."""
    torch.set_num_threads(1)
    jobs = list_jobs(photos, folder)
    jobs[0].call(folder / "warm-up")
    for number, job in enumerate(jobs):
        start = time.perf_counter()
        job.call(folder / f"call-{number}")
        call = time.perf_counter() - start
        line = [*_XAIDIFF, *job.arguments, "--out", f"command-{number}"]
        command = seconds_of_process(line, folder)
        print(f"{job.title:<28}Python {call:6.1f} s   command {command:6.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("parts", nargs="*", default=["start", "work"])
    args = parser.parse_args()
    photos = sorted(args.photos.resolve().glob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        if "work" in args.parts:
            measure_work(photos, Path(folder))
        if "start" in args.parts and not measure_starts(photos[0], Path(folder)):
            raise SystemExit("The imports and the exit exceed their limit.")


if __name__ == "__main__":
    main()
