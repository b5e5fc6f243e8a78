"""The command `xaidiff assess`, which scores the edits that any tool has made.

It prints the metrics that xaidiff gives its own counterfactuals (realistic edits that change a
classifier's answer), so that other tools can be compared with it. `Explainer.assess` scores one
photo, and `xaidiff.evaluate` scores two folders. An explainer is a classifier with its helper
networks, such as a diffusion model that measures realism. The *target* is the label that the edit
should make the classifier give. The docstring of `run` is the command's `--help` text.
"""

import argparse
import sys
from pathlib import Path

from xaidiff.cli.evaluate import add_dinov2_options
from xaidiff.cli.model_options import add_model_options, open_explainer
from xaidiff.cli.parsing import Commands, add_command
from xaidiff.cli.search_options import add_target_option


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "photos/ edits/ --target smiling=yes --out scores"
    parser = add_command(commands, "assess", run, example=example)
    parser.add_argument(
        "original", type=Path, help="the photo before the edit, or a folder of them"
    )
    parser.add_argument(
        "edited",
        type=Path,
        help="the edited photo, of the same size and crop, or a folder of them",
    )
    add_target_option(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="a folder for summary.json, results.csv and a PNG of each edit",
    )
    add_dinov2_options(parser, default_real="the originals that have it already")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    """Score an edited photo, or a folder of them, from any tool.

    For one photo, prints its closeness (the distance from the original, in
    grey levels of 255), its validity (the classifier's probability of the
    target) and its fidelity (bits per dimension under a diffusion model; lower
    is more realistic). A last line gives the verdict: whether the new label
    survives small perturbations, such as a blur.

    For two folders, or with --out or --real, prints the means with their 95%
    intervals, and also the flip rate, COUT, how many other labels changed, the
    similarity to the original and a kernel distance to real images. Files are
    paired by name, whatever their extensions.
    """
    if args.original.is_dir() or args.edited.is_dir() or args.out or args.real:
        _assess_many(args)
    else:
        _assess_one(args)


def _assess_many(args: argparse.Namespace) -> None:
    from xaidiff.evaluation.public import evaluate

    evaluation = evaluate(
        open_explainer(args),
        args.original,
        args.edited,
        target=args.target,
        out=args.out,
        real=args.real,
        dinov2=not args.no_dinov2,
        align=args.align,
    )
    print(evaluation)
    if args.out:
        print(f"Saved to {args.out}")


def _assess_one(args: argparse.Namespace) -> None:
    from xaidiff.viz import words

    explainer = open_explainer(args)
    # `align` says whether to find the face in each photo, and crop to it.
    scored = explainer.assess(args.original, args.edited, target=args.target, align=args.align)
    for note in scored.notes:  # warnings, such as that no face was found
        print(note, file=sys.stderr)
    for metric in words.metrics(scored):
        print(f"{metric.title:<10}{metric.value:>7} {metric.unit}")
    assert scored.verdict is not None
    # `verdict.reason` is the verdict as a sentence. The side effects are the classifier's other
    # labels, outside the target, that the edit has changed too.
    print(f"{scored.verdict.reason} {words.side_effects(scored)}".rstrip())
