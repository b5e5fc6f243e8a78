"""The command `xaidiff check`, which tests whether a user's classifier is set up correctly.

A classifier that gets a wrongly prepared input still gives answers, and explanations of those
answers would mislead. `xaidiff.auditing.check` runs the tests, and this module prints them. The
docstring of `run` is the command's `--help` text.

xaidiff explains a classifier by editing images until its answer changes. A *prior* is a diffusion
model that keeps those edits realistic. A *bundle* is a folder with a classifier and its prior,
which other commands open with --model. An *explainer* is the object that runs a bundle's networks.
"""

import argparse
from pathlib import Path

from xaidiff.cli.model_options import add_labels_option, add_model_options, open_explainer
from xaidiff.cli.parsing import Commands, add_command


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    # "mine:build" is the function `build` in the module `mine`, which returns the classifier.
    # "faces" is a prior that ships with xaidiff.
    example = "photos/ --classifier mine:build --prior faces"
    parser = add_command(commands, "check", run, example=example)
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        help="images like those that you will explain (default: only fixed test patterns are used)",
    )
    parser.add_argument(
        "--save",
        type=Path,
        metavar="BUNDLE",
        help="if no check fails, save the classifier and its prior to this folder, for --model",
    )
    add_labels_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    """Catch the usual mistakes with a classifier before a long run.

    It tests that the answers vary, that a gradient reaches the image, and that
    the prior (the diffusion model) suits your images. With true labels it also
    measures the accuracy, and tries whether another normalisation or order of
    the classes does better. The exit status is 1 if a check fails.
    """
    from xaidiff.auditing.check import check
    from xaidiff.data.listing import list_images
    from xaidiff.models.saving import write_bundle

    image_names = list_images(args.folder) if args.folder else []
    explainer = open_explainer(args)
    has_failed = False
    # Each finding is the outcome of one test. `args.labels` is a CSV file of true labels, or None.
    for finding in check(explainer, args.folder, image_names, args.labels):
        print(f"{finding.status:<4}  {finding.name}: {finding.detail}")
        if not finding.passed:
            has_failed = True
    if not image_names:
        print("Name a folder of images to check its answers to them too.")

    if has_failed:
        if args.save:
            print("Nothing was saved.")
        return 1
    if args.save:
        folder = write_bundle(explainer.bundle, args.save)
        print(f"Saved to {folder}")
    return 0
