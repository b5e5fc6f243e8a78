"""The command `xaidiff fit`, which trains the networks that explain a user's classifier.

The main one is the *editor*. It edits an image in one pass, so that the image gets a label that the
user asks for, and the result is a *counterfactual*: a realistic image, close to the original, that
changes the classifier's answer. Two more networks tell how realistic an image is: the *prior*, a
diffusion model of the images, and the *fine prior*, a small denoiser for low noise levels. All are
saved with the classifier in one folder, called a *bundle*. "The model" below is the classifier with
whichever of these networks it has already.

This module only declares the arguments, and `xaidiff.training.fit` does the work. The docstring of
`run` is the command's `--help` text.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from xaidiff.cli.model_options import add_model_options, add_no_check_option, open_bundle
from xaidiff.cli.parsing import (
    Commands,
    add_command,
    non_negative_int,
    positive_float,
    positive_int,
    proportion,
)
from xaidiff.io.manifest import is_built_in
from xaidiff.utils.shell import option


@dataclass(frozen=True)
class FitDefaults:
    """The training budget and schedule, where the user gives none."""

    # The length of a run, if neither --minutes nor --images is given.
    minutes: float = 5
    # The last share of a run, over which the learning rate falls to 0.
    decay: float = 0.3


FIT_DEFAULTS = FitDefaults()


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "photos/ --classifier model.pt2 --classes a,b --out b"
    parser = add_command(commands, "fit", run, example=example)
    parser.add_argument(
        "folder", help="images like those that you will explain; they need no labels"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="BUNDLE",
        help="the folder for the classifier and the trained networks; it opens with --model",
    )
    parser.add_argument(
        "--minutes",
        type=positive_float,
        help=f"stop this run after so many minutes (default: {FIT_DEFAULTS.minutes}, or no limit "
        "with --images)",
    )
    parser.add_argument(
        "--images",
        type=positive_int,
        help="stop when the editor has trained on so many images, earlier runs included",
    )
    parser.add_argument(
        "--decay",
        type=proportion,
        default=FIT_DEFAULTS.decay,
        help="the last share of this run, over which the learning rate falls to 0 (default: "
        f"{FIT_DEFAULTS.decay})",
    )
    parser.add_argument(
        "--wide",
        action="store_true",
        help="give a new editor twice as many channels; this is meant for a GPU",
    )
    parser.add_argument(
        "--seed", type=non_negative_int, default=0, help="the random seed (default: 0)"
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="CSV",
        help="a table of the images' file names and true labels, which serve only to test the "
        "classifier first (default: each subfolder is a class)",
    )
    add_no_check_option(parser)
    add_model_options(parser, with_device=False)


def run(args: argparse.Namespace) -> None:
    """Train a network that edits images to change a classifier's answer.

    This "editor" learns from the classifier's own answers for a folder of
    images. With it, an explanation takes one pass, and needs no gradient. A
    share of the minutes goes to the denoisers that measure how realistic an
    image is: the fine prior, and a prior if the model has none.

    Each minute, the current edits are drawn to BUNDLE.editor.png, beside the
    folder. Ctrl-C saves first. Run the same command again to train further, or
    use 'accelerate launch -m xaidiff fit ...' to train in several processes.
    """
    from xaidiff.data.sources import DataLocation
    from xaidiff.models.graph_export import CannotStore
    from xaidiff.training.fit import fit_into, fit_schedule

    bundle = open_bundle(args)
    if args.check:
        # `vet` tests the classifier on the folder's true labels. It raises if the classifier seems
        # to be set up wrongly, such as with its classes in the wrong order.
        DataLocation(args.folder, labels=args.labels).vet(bundle.classifier)
    minutes = args.minutes
    if not args.minutes and not args.images:
        minutes = FIT_DEFAULTS.minutes
    schedule = fit_schedule(minutes, args.images, args.seed, args.decay)
    try:
        fit_into(bundle, args.folder, schedule, args.out, args.wide)
    except CannotStore:
        # The classifier cannot be exported to a file. This error comes before any training, so
        # nothing is lost by starting again with the classifier left out of the bundle.
        bundle.classifier.storable = False
        fit_into(bundle, args.folder, schedule, args.out, args.wide)
    print("Use it with", *_options_to_open(args, has_classifier=bundle.classifier.storable))


def _options_to_open(args: argparse.Namespace, has_classifier: bool) -> list[str]:
    """Return the options with which other commands open the new bundle, quoted for a shell."""
    # A bare name such as "faces" would open the model of that name that ships with xaidiff, and not
    # the folder. So such a name gets "./" in front.
    folder = f"./{args.out}" if is_built_in(str(args.out)) else args.out
    if has_classifier:
        return [option("--model", folder)]
    # The bundle lacks the classifier, so the user must name it again. --prior then takes the
    # trained networks from the bundle.
    options = [option("--classifier", args.classifier)]
    if args.align:
        options.append("--align")  # crop each photo to its face, as in this run
    options.append(option("--prior", folder))
    return options
