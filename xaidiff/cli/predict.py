"""The command `xaidiff predict`, which prints a classifier's probabilities for some images.

xaidiff's other commands explain a classifier by editing images, but this one only classifies. It
lets users confirm that xaidiff prepares an image for their classifier as their own code does. The
docstring of `run` is the command's `--help` text.

The classifier runs inside an `Explainer`, the object that makes those edits, so that it gets the
same input as in an explanation. An `Explainer` is built from a *bundle*: a classifier with its
helper networks, such as a diffusion model. `default_bundle` wraps a bare classifier in one.
"""

import argparse
import sys
from pathlib import Path

from xaidiff.cli.model_options import add_model_options, open_classifier
from xaidiff.cli.parsing import ERROR_STATUS, Commands, add_command, positive_int
from xaidiff.errors import InputError
from xaidiff.target import top_answers


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "a.jpg b.jpg --classifier model.pt2 --classes a,b"
    parser = add_command(commands, "predict", run, example=example)
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE", help="the image files to classify"
    )
    parser.add_argument(
        "--top",
        type=positive_int,
        default=5,
        help="how many labels to print for each image (default: 5)",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    """Print the classifier's likeliest labels for each image.

    Before you trust an explanation, compare these with what your own code
    gives. An image that cannot be used is skipped, and the exit status is
    then 2.
    """
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import default_bundle

    explainer = Explainer.from_bundle(default_bundle(open_classifier(args)), args.device)
    status = 0
    for path in args.images:
        try:
            framed = explainer.frame(path)  # crops, aligns and resizes it for the classifier
            probabilities = explainer.predict_framed(framed)
        except InputError as error:
            print(f"xaidiff: error: {error}", file=sys.stderr)
            status = ERROR_STATUS
            continue
        for note in framed.notes:  # warnings, such as that no face was found
            print(f"{path}: {note}", file=sys.stderr)
        print(f"{path}: {top_answers(probabilities, args.top)}")
    return status
