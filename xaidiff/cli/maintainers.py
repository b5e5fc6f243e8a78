"""The commands for maintainers: `xaidiff reproduce` and `xaidiff bench`.

`reproduce` repeats the experiments of *the paper*, which xaidiff implements: Vaeth et al. (2024),
"Generative Example-Based Explanations". `bench` measures time and memory.

This module only declares the arguments and prints the figures, and `xaidiff.evaluation` does the
work. The docstring of each `run_` function is its command's `--help` text.

A *model*, or *bundle*, is a classifier with the generative networks that edit images for it. A
*method* is an algorithm that finds such edits: "paper" is the paper's own, and "fast" is xaidiff's
default. *SportBalls* is the paper's synthetic data set of scenes with balls, which xaidiff draws by
itself.
"""

import argparse
from pathlib import Path

from xaidiff.cli.model_options import DEFAULT_MODEL, MODEL_HELP, add_device_option
from xaidiff.cli.parsing import Commands, add_command, positive_int

# The bundles that come with xaidiff for the paper's three data sets.
_PAPER_MODELS = ("sportballs", "faces", "digits")


def register(commands: Commands) -> None:
    """Add the two commands to the parser."""
    _register_reproduce(commands)
    _register_bench(commands)


def list_maintainer_commands() -> str:
    """Return the end of `xaidiff --help`, which lists these commands apart from the others."""
    functions = {"reproduce": run_reproduce, "bench": run_bench}
    lines = ["for maintainers:"]
    for name, function in functions.items():
        summary, _, _ = (function.__doc__ or "").partition("\n")
        lines.append(f"    {name:<10}{summary}")
    return "\n".join(lines)


def _register_reproduce(commands: Commands) -> None:
    example = "--celeba celeba/ --mnist mnist/ --out paper"
    parser = add_command(commands, "reproduce", run_reproduce, example=example, listed=False)
    parser.add_argument(
        "--celeba",
        type=Path,
        metavar="FOLDER",
        help="the CelebA data set, which the tables on faces need",
    )
    parser.add_argument(
        "--mnist", type=Path, metavar="FOLDER", help="MNIST's idx files, which table 15 needs"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for report.html and each experiment's results",
    )
    parser.add_argument(
        "--only",
        choices=_PAPER_MODELS,
        action="append",
        help="run only the experiments on this model's data set; repeat the option for several",
    )
    parser.add_argument(
        "--method",
        choices=("fast", "paper"),
        help="run only xaidiff's default method, or only the paper's sampler (default: both)",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="use two images and few steps, only to see that everything runs",
    )
    add_device_option(parser)


def run_reproduce(args: argparse.Namespace) -> None:
    """Run the paper's experiments, and check its claims.

    The paper is "Generative Example-Based Explanations" (Vaeth et al., 2024).
    This covers its tables 2, 4, 5, 7, 10, 11, 13 and 15, and their pictures.
    Run the same command again to resume.
    """
    from xaidiff.evaluation.reproduce import ReproductionPlan, reproduce

    plan = ReproductionPlan(
        out=args.out,
        models=args.only or _PAPER_MODELS,
        methods=[args.method] if args.method else ("paper", "fast"),
        celeba=args.celeba,
        mnist=args.mnist,
        quick=args.quick,
        device=args.device,
    )
    for section in reproduce(plan):
        # A section is one experiment's part of the report. A claim is one of the paper's
        # conclusions, and its `evidence` is our figures that decide whether it holds.
        title = section["experiment"].title
        for method, claims in section["claims"].items():
            failed = [claim for claim in claims if not claim.holds]
            held_count = len(claims) - len(failed)
            print(f"{title}, {method} method: {held_count} of {len(claims)} claims hold")
            for claim in failed:
                print(f"  FAILS: {claim.text} ({claim.evidence})")
    print(f"Report: {args.out / 'report.html'}")


def _register_bench(commands: Commands) -> None:
    example = "--audit --model digits"
    parser = add_command(commands, "bench", run_bench, example=example, listed=False)
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help=f"{MODEL_HELP} (default: {DEFAULT_MODEL})"
    )
    parser.add_argument(
        "--repeats",
        type=positive_int,
        default=5,
        help="how often each thing is timed; the median is printed (default: 5)",
    )
    parser.add_argument(
        "--audit",
        action="store_true",
        help="time 'xaidiff audit' on 50 and on 500 images, in place of single explanations",
    )
    add_device_option(parser)


def run_bench(args: argparse.Namespace) -> None:
    """Measure xaidiff's speed and memory, beside the paper's set-up.

    The paper's set-up is a U-Net of the published size, with the published
    number of steps. Both are timed in the same run, so that their ratio
    depends little on the machine. Close other programs first.
    """
    from xaidiff.evaluation.bench import bench_audit, bench_speed

    # `xaidiff audit` is the command that examines a classifier on a whole folder of images.
    if args.audit:
        measurements = bench_audit(args.model, args.device)
    else:
        measurements = bench_speed(args.model, args.device, args.repeats)
    for name, value in measurements:
        print(f"{name:<46}{value}", flush=True)
