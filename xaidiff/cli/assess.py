"""`xaidiff assess`."""

import argparse
import sys
from pathlib import Path

from xaidiff.cli import explaining, models
from xaidiff.cli.options import Commands, command


def register(commands: Commands) -> None:
    parser = command(commands, "assess", run, "me.jpg edited.png --target eyeglasses=yes")
    parser.add_argument("original", type=Path, help="the photo")
    parser.add_argument("edited", type=Path, help="its edit, of the same size")
    explaining.add_target(parser)
    models.add_model(parser)


def run(args: argparse.Namespace) -> None:
    """Measure an edit that any tool made.

    Prints its closeness, validity and fidelity, and the verdict.
    """
    from xaidiff.viz import words

    explainer = models.open_explainer(args)
    found = explainer.assess(args.original, args.edited, target=args.target, align=args.align)
    for note in found.notes:
        print(note, file=sys.stderr)
    for metric in words.metrics(found):
        print(f"{metric.title:<10}{metric.value:>7} {metric.unit}")
    assert found.verdict is not None
    print(f"{found.verdict.reason} {words.side_effects(found)}".rstrip())
