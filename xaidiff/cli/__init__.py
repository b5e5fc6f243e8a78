"""The `xaidiff` command line.

xaidiff explains an image classifier by editing a photo until the classifier changes its answer.
`main` parses the arguments, runs one command, and turns its errors into one line of text.

Each command's module has `register`, which adds its arguments to the parser, and a function that
runs it. That function's docstring is the command's `--help` text. It imports the heavy modules only
when it runs, so that `--help` answers at once and never loads torch.

Commands:
    explain, predict, assess   Edit one image, classify images, or score another tool's edits.
    app                        `app`, `site`, `gallery` and `deploy`: serve or publish the web page.
    check                      Tests whether a user's classifier is set up correctly.
    audit                      `audit` finds what a classifier relies on in a folder of images, and
                               `repair` fine-tunes a copy to ignore some of those things.
    fit                        Trains the networks that edit images for a user's classifier.
    train                      Trains one network from scratch or from pretrained weights.
    evaluate                   Makes counterfactuals of many images, and scores them.
    maintainers                `reproduce` and `bench`: benchmarks, for maintainers.

Shared by them:
    parsing          The parser, and the types of numeric arguments.
    model_options    The options that choose a classifier and the networks that edit its images, and
                     the functions that open them.
    search_options   The options of the search for an edit.
    supervised       Runs a command on behalf of the web page.

The help text names three kinds of edit. A *counterfactual* is a realistic edit that gets the wanted
label. An *affirmative* is an edit of the counterfactual that gets the original label again. An
*adversarial example* gets the wanted label by faint noise. A *method* is an algorithm that searches
for a counterfactual, and a *prior* is a diffusion model of the images, which keeps edits realistic.
"""

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from xaidiff._version import __version__
from xaidiff.app import on_zero_gpu
from xaidiff.cli import (
    app,
    assess,
    audit,
    check,
    evaluate,
    explain,
    fit,
    maintainers,
    predict,
    train,
)
from xaidiff.cli.parsing import ERROR_STATUS, Parser
from xaidiff.errors import InputError
from xaidiff.io.output import lock_folder
from xaidiff.utils.importing import import_without_collecting
from xaidiff.utils.memory import is_out_of_memory, keep_freed_memory

_DESCRIPTION = """\
Explain an image classifier with counterfactual, affirmative and
adversarial examples.

A counterfactual is a realistic edit of your photo that changes the
classifier's answer, and so shows what the classifier looks at.
To begin, run 'xaidiff app'. Every command has its own --help."""

# What a shell reports for a command that Ctrl-C ended.
_INTERRUPTED_STATUS = 130
# The options with which a command names the folder that it writes. `--dry-run` is one of them,
# since `xaidiff deploy --dry-run DIR` writes the files that it would upload.
_OUTPUT_OPTIONS = ("out", "save", "dry_run")


def build_parser() -> Parser:
    """Return the parser of all commands. `--method` offers the methods registered so far."""
    parser = Parser(
        prog="xaidiff",
        description=_DESCRIPTION,
        epilog=maintainers.list_maintainer_commands(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"xaidiff {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (explain, predict, assess, evaluate, app, fit, check, audit, train, maintainers):
        module.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one xaidiff command in this process, and return its exit status.

    Call it from a script that has registered its own method, prior or data set. The `xaidiff`
    program would not know those, since a registration lasts only for its process.

    Args:
        arguments: The words that would follow `xaidiff` in a shell. By default, `sys.argv[1:]`.

    Returns:
        0 on success, 1 if `xaidiff check` found a fault or `xaidiff audit` a limit that is not
        met, 2 after bad input or a lack of memory, and 130 after Ctrl-C. An error is printed to
        standard error as one line.

    Raises:
        SystemExit: After `--help` or `--version` has been printed.

    Example:
        >>> import xaidiff
        >>> from xaidiff.cli import main
        >>> xaidiff.register_method("brighten", brighten)  # a function of your own
        >>> status = main(["explain", "me.jpg", "--method", "brighten", "--out", "result"])
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows cannot encode characters such as λ.
            stream.reconfigure(errors="backslashreplace")
    keep_freed_memory()  # tunes the C allocator, which makes large tensors quicker to allocate
    try:
        args = build_parser().parse_args(arguments)
        if not on_zero_gpu():  # there, the library `spaces` must be imported before torch
            import_without_collecting("torch")
        with _lock_output_folder(args):
            return args.run(args) or 0
    except InputError as error:
        return _report_error(" ".join(str(error).splitlines()))
    except OSError as error:  # such as a name that is too long, or a folder that may not be read
        message = str(error.strerror or error)
        if error.filename:
            message += f": {error.filename}"
        return _report_error(message)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _report_error("Out of memory. Lower the size, batch or count.")
    except KeyboardInterrupt:
        print("xaidiff: stopped", file=sys.stderr)
        return _INTERRUPTED_STATUS


def _lock_output_folder(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Return a context in which no other command may write to this command's folder, if any."""
    for option in _OUTPUT_OPTIONS:
        if folder := getattr(args, option, None):
            return lock_folder(Path(folder))
    return contextlib.nullcontext()


def _report_error(message: str) -> int:
    print(f"xaidiff: error: {message}", file=sys.stderr)
    return ERROR_STATUS
