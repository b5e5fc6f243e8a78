"""`xaidiff check`."""

import argparse
from pathlib import Path

from xaidiff.cli import models
from xaidiff.cli.options import Commands, Parser, command


def add_labels(parser: Parser) -> None:
    text = "a table of true labels (default: one subfolder a class)"
    parser.add_argument("--labels", type=Path, metavar="CSV", help=text)


def register(commands: Commands) -> None:
    parser = command(commands, "check", run_check, "photos/ --classifier mine:build --prior faces")
    parser.add_argument("folder", type=Path, nargs="?", help="images like those you will explain")
    parser.add_argument("--save", type=Path, metavar="BUNDLE", help="if all is well, save a bundle")
    add_labels(parser)
    models.add_model(parser)


def run_check(args: argparse.Namespace) -> int:
    """Catch the usual mistakes with a classifier or prior before a long run.

    The exit status is 1 if a check fails.
    """
    from xaidiff.auditing.check import check
    from xaidiff.data.listing import list_images
    from xaidiff.models.saving import write_bundle

    images = list_images(args.folder) if args.folder else []
    explainer, failed = models.open_explainer(args), False
    for finding in check(explainer, args.folder, images, args.labels):
        print(f"{finding.status:<4}  {finding.name}: {finding.detail}")
        failed |= not finding.passed
    if not images:
        print("Name a folder of images to check its answers to them too.")
    if args.save:
        print(
            "Nothing was saved."
            if failed
            else f"Saved to {write_bundle(explainer.bundle, args.save)}"
        )
    return int(failed)
