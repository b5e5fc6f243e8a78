"""Train every network of the built-in face models from the data.

python scripts/train_faces.py CELEBA SHARP OUT [--share 1] [--wide]

SHARP is a folder of faces of at least 256 pixels, cut like CelebA's crop. The same command resumes.
"""

import argparse
import sys
from pathlib import Path

from xaidiff.cli import main as xaidiff

SEVEN = "--size 128 --labels eyeglasses,smiling,blond,young,bangs,beard,lipstick --batch 64"
WIDE_IMAGES = 3_000_000
# The bundle, the part, its number of images, and further options.
STEPS = [
    ("faces", "prior", 2_000_000, "--boost eyeglasses=2 --centre 6 --batch 128"),
    ("faces", "fine", 160_000, "--batch 32 --decay 0.5"),
    ("faces", "enlarger", 200_000, "--batch 32 --lr 0.001 --decay 0.5"),
    ("faces", "classifier", 340_000, ""),
    ("faces", "judge", 150_000, ""),
    ("faces", "editor", 60_000, ""),
    ("faces-128", "classifier", 200_000, f"{SEVEN} --architecture cnn"),
    ("faces-128", "judge", 130_000, SEVEN),
    ("faces-128", "fine", 160_000, "--size 128 --batch 32 --decay 0.5"),
    ("faces-128", "editor", 562_000, ""),
    ("faces-shortcut", "classifier", 25_000, "--plant-shortcut smiling"),
    ("faces-shortcut", "editor", 5000, ""),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("celeba", "sharp", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--share", type=float, default=1, help="of each network's images")
    parser.add_argument("--wide", action="store_true", help="for faces-128, on a GPU")
    args = parser.parse_args()
    for bundle, part, images, options in STEPS:
        data, out = args.sharp if part == "enlarger" else args.celeba, args.out / bundle
        if part == "editor":
            line = ["fit", data, "--model", out]
            if args.wide and bundle == "faces-128":
                line, images = [*line, "--wide"], WIDE_IMAGES
        else:
            line = ["train", part, data, *options.split()]
            line += [] if bundle == "faces" else ["--prior", args.out / "faces"]
        line += ["--out", out, "--images", max(1, round(args.share * images))]
        print("xaidiff", *line, flush=True)
        if status := xaidiff([str(each) for each in line]):
            sys.exit(status)


if __name__ == "__main__":
    main()
