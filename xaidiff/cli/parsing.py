"""What every `xaidiff` command uses to parse its arguments, on top of argparse.

`add_command` adds a subcommand. The other functions are argparse `type`s: each turns a text into a
value, or refuses it with a message that says what was expected.

An `InputError` is xaidiff's exception for a user's mistake. The command line prints its message as
one line, with no traceback.
"""

import argparse
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

from xaidiff.errors import InputError
from xaidiff.utils.shell import parse_names

# The exit status after bad input, as with argparse.
ERROR_STATUS = 2

# What `add_subparsers()` returns. argparse does not publish its type.
Commands = Any
# Runs a command, and returns its exit status. None stands for 0.
CommandFunction = Callable[[argparse.Namespace], int | None]

# A whole number must fit into a signed 64-bit integer.
_INTEGER_LIMIT = 2**63


class Parser(argparse.ArgumentParser):
    """A parser that raises an `InputError`, where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def add_command(
    commands: Commands, name: str, run: CommandFunction, example: str, listed: bool = True
) -> Parser:
    """Add a subcommand, and return its parser.

    Args:
        commands: The main parser's subcommands.
        name: What the user types after `xaidiff`.
        run: Becomes `args.run`. Its docstring is the command's description in `--help`.
        example: Arguments for the example at the end of `--help`.
        listed: Whether `xaidiff --help` lists the command, with the docstring's first line.
    """
    lines = [line.strip() for line in (run.__doc__ or name).splitlines()]
    # argparse lists every command that is given `help`, even as None.
    summary = {"help": lines[0]} if listed else {}
    parser = commands.add_parser(
        name,
        description="\n".join(lines),
        epilog=f"example:\n  xaidiff {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # a prefix that works today would break with the next new flag
        **summary,
    )
    parser.set_defaults(run=run)
    return parser


def positive_int(text: str) -> int:
    return _parse_number(text, int, lambda n: 0 < n < _INTEGER_LIMIT, "a whole number above 0")


def non_negative_int(text: str) -> int:
    return _parse_number(text, int, lambda n: 0 <= n < _INTEGER_LIMIT, "a whole number from 0")


def port_number(text: str) -> int:
    return _parse_number(text, int, lambda n: 0 < n < 65536, "a port from 1 to 65535")


def positive_float(text: str) -> float:
    return _parse_number(text, float, lambda x: x > 0, "a number above 0")


def proportion(text: str) -> float:
    return _parse_number(text, float, lambda x: 0 <= x <= 1, "a number from 0 to 1")


def numbers(text: str) -> list[float]:
    """Parse numbers that are separated by commas. Each may be a fraction, such as 1/255."""
    return [
        _parse_number(part, _decimal_or_fraction, lambda _: True, "a number")
        for part in parse_names(text)
    ]


def image_size(text: str) -> int | list[int]:
    """Parse the side of a square, as "64", or a height and a width, as "96x128"."""
    sides = [positive_int(side) for side in text.lower().split("x")]
    return sides[0] if len(sides) == 1 else sides


def _decimal_or_fraction(text: str) -> float:
    return float(Fraction(text))


def _parse_number(
    text: str, convert: Callable[[str], Any], is_allowed: Callable[[float], bool], expected: str
) -> Any:
    """Return `convert(text)` if that is finite and allowed. Otherwise say what was `expected`."""
    try:
        value = convert(text)
        if math.isfinite(value) and is_allowed(value):
            return value
    except (ValueError, ArithmeticError):
        pass
    raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
