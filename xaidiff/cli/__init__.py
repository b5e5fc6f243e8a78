"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from xaidiff._version import __version__
from xaidiff.cli import app, assess, audit, check, explain, figures, fit, predict, train
from xaidiff.cli.options import Parser
from xaidiff.errors import InputError
from xaidiff.io.output import locked
from xaidiff.utils.memory import is_out_of_memory, keep_freed_memory


def build_parser() -> Parser:
    parser = Parser(
        prog="xaidiff",
        description="Explain an image classifier with counterfactual, affirmative and\n"
        "adversarial examples.",
        epilog=figures.listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"xaidiff {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (explain, predict, assess, app, fit, check, audit, train, figures):
        module.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows pipe cannot encode λ
            stream.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    try:
        args = build_parser().parse_args(arguments)
        out = next(filter(None, map(vars(args).get, ("out", "save", "dry_run"))), None)
        with locked(Path(out)) if out else contextlib.nullcontext():
            return args.run(args) or 0
    except InputError as error:
        print("xaidiff: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except OSError as error:  # such as a name that is too long, or a folder that may not be read
        where = f": {error.filename}" if error.filename else ""
        print(f"xaidiff: error: {error.strerror or error}{where}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print("xaidiff: error: Out of memory. Lower the size, batch or count.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("xaidiff: stopped", file=sys.stderr)
        return 130
