"""Train every network of the built-in face models, by a fixed list of `xaidiff` commands.

    python scripts/train_faces.py CELEBA SHARP OUT [--share 1] [--wide]

SHARP is a folder of faces of at least 256 pixels, cropped like our crop of CelebA. Running the same
command again resumes the training.

Each model is a "bundle": a folder under OUT with a classifier and the networks that explain it. The
bundles are `faces` (64 pixels), `faces-128` (128 pixels), and `faces-shortcut`, whose classifier is
taught a spurious cue on purpose. Their parts are:

- prior: an unconditional diffusion model of faces. The other two bundles use that of `faces`.
- fine: a small denoiser for low noise levels.
- enlarger: a super-resolution network.
- classifier: the network that is to be explained.
- judge: a second classifier, which only scores explanations.
- editor: a network that edits an image toward a label in one pass.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from xaidiff.cli import main as xaidiff


class Job(NamedTuple):
    """The training of one network."""

    bundle: str
    part: str
    images: int  # how many training images it is shown, counting repeats
    options: str = ""  # further options of `xaidiff train`


OPTIONS_128 = "--size 128 --labels eyeglasses,smiling,blond,young,bangs,beard,lipstick --batch 64"
WIDE_EDITOR_IMAGES = 3_000_000  # for the wider editor of `faces-128` that --wide trains
JOBS = [
    Job("faces", "prior", 2_000_000, "--boost eyeglasses=2 --centre 6 --batch 128"),
    Job("faces", "fine", 160_000, "--batch 32 --decay 0.5"),
    Job("faces", "enlarger", 200_000, "--batch 32 --lr 0.001 --decay 0.5"),
    Job("faces", "classifier", 340_000),
    Job("faces", "judge", 150_000),
    Job("faces", "editor", 60_000),
    Job("faces-128", "classifier", 200_000, f"{OPTIONS_128} --architecture cnn"),
    Job("faces-128", "judge", 130_000, OPTIONS_128),
    Job("faces-128", "fine", 160_000, "--size 128 --batch 32 --decay 0.5"),
    Job("faces-128", "editor", 562_000),
    Job("faces-shortcut", "classifier", 25_000, "--plant-shortcut smiling"),
    Job("faces-shortcut", "editor", 5000),
]


def command_for(job: Job, args: argparse.Namespace) -> list[str]:
    """Return the arguments of the `xaidiff` command that does a job."""
    data = args.sharp if job.part == "enlarger" else args.celeba
    out = args.out / job.bundle
    images = job.images
    if job.part == "editor":
        command = ["fit", data, "--model", out]
        if args.wide and job.bundle == "faces-128":
            command.append("--wide")
            images = WIDE_EDITOR_IMAGES
    else:
        command = ["train", job.part, data, *job.options.split()]
        if job.bundle != "faces":
            command += ["--prior", args.out / "faces"]
    command += ["--out", out, "--images", max(1, round(args.share * images))]
    return [str(argument) for argument in command]


def main() -> None:
    """Run the jobs in order, and stop at the first that fails."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("celeba", "sharp", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--share", type=float, default=1, help="of each network's images")
    parser.add_argument("--wide", action="store_true", help="for faces-128, on a GPU")
    args = parser.parse_args()
    for job in JOBS:
        command = command_for(job, args)
        print("xaidiff", *command, flush=True)
        if status := xaidiff(command):
            sys.exit(status)


if __name__ == "__main__":
    main()
