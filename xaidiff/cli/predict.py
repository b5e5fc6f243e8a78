"""`xaidiff predict`."""

import argparse
import sys
from pathlib import Path

from xaidiff.cli import models
from xaidiff.cli.options import Commands, command, count
from xaidiff.errors import InputError
from xaidiff.target import top_answers


def register(commands: Commands) -> None:
    parser = command(commands, "predict", run, "a.jpg b.jpg --classifier model.pt2 --classes a,b")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE")
    parser.add_argument("--top", type=count, default=5, help="answers an image (default: 5)")
    models.add_model(parser)


def run(args: argparse.Namespace) -> int:
    """Print the classifier's top answers to each image.

    Compare them with your own code's, before you trust an explanation. The exit
    status is 2 if an image cannot be used.
    """
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import bundle_for

    explainer, status = (
        Explainer.from_bundle(bundle_for(models.open_classifier(args)), args.device),
        0,
    )
    for path in args.images:
        try:
            answers = explainer.predict_framed(framed := explainer.frame(path))
        except InputError as error:
            print(f"xaidiff: error: {error}", file=sys.stderr)
            status = 2
            continue
        for note in framed.notes:
            print(f"{path}: {note}", file=sys.stderr)
        print(f"{path}: {top_answers(answers, args.top)}")
    return status
