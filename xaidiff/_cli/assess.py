"""`xaidiff assess`."""

import argparse
import sys
from pathlib import Path

from xaidiff._cli import explaining
from xaidiff._cli.options import Commands, command


def register(commands: Commands) -> None:
    parser = command(commands, "assess", run, "me.jpg edited.png --target eyeglasses=yes")
    parser.add_argument("original", type=Path, help="the photo")
    parser.add_argument("edited", type=Path, help="its edit, of the same size")
    explaining.add_target(parser)
    explaining.add_align(parser)
    explaining.add_model(parser)


def run(args: argparse.Namespace) -> None:
    """Measure an edit that any tool made.

    Prints its closeness, validity and fidelity, and the verdict.
    """
    from xaidiff._engine.assessing import assess
    from xaidiff._render import words

    engine = explaining.open_engine(args, [args.original])
    found = assess(engine, args.original, args.edited, args.target, args.align)
    for note in found.notes:
        print(note, file=sys.stderr)
    for name, (value, unit) in words.metrics(found).items():
        print(f"{name:<10}{value:>7} {unit}")
    assert found.verdict is not None
    print(f"{found.verdict.reason} {words.side_effects(found)}".rstrip())
