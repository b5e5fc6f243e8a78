"""Argument types and groups that several commands share."""

import argparse
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

from xaidiff.errors import InputError
from xaidiff.utils.shell import parse_names

Commands = Any  # argparse does not publish the type of `add_subparsers()`
Run = Callable[[argparse.Namespace], int | None]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def command(commands: Commands, name: str, run: Run, example: str, listed: bool = True) -> Parser:
    """Add a command whose help is its function's docstring."""
    text = "\n".join(line.strip() for line in (run.__doc__ or name).splitlines())
    parser = commands.add_parser(
        name,
        **({"help": text.splitlines()[0]} if listed else {}),
        description=text,
        epilog=f"example:\n  xaidiff {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # a prefix that works today would break with the next new flag
    )
    parser.set_defaults(run=run)
    return parser


def _number(
    kind: Callable[[str], Any], fits: Callable[[float], bool], expected: str
) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if math.isfinite(value := kind(text)) and fits(value):
                return value
        except (ValueError, ArithmeticError):
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


count = _number(int, lambda value: 0 < value < 2**63, "a whole number above 0")
whole = _number(int, lambda value: 0 <= value < 2**63, "a whole number from 0")
port = _number(int, lambda value: 0 < value < 65536, "a port from 1 to 65535")
positive = _number(float, lambda value: value > 0, "a number above 0")
share = _number(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")
finite = _number(lambda text: float(Fraction(text)), lambda _: True, "a number")


def numbers(text: str) -> list[float]:
    return [finite(name) for name in parse_names(text)]


def sides(text: str) -> int | list[int]:
    found = [count(side) for side in text.lower().split("x")]
    return found[0] if len(found) == 1 else found
