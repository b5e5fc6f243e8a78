"""The command `xaidiff assess`, which scores an edited photo that any tool has made.

It prints the metrics that xaidiff gives its own counterfactuals (realistic edits that change a
classifier's answer), so that other tools can be compared with it. `Explainer.assess` does the work:
an explainer is a classifier with its helper networks, such as a diffusion model that measures
realism. The *target* is the label that the edit should make the classifier give. The docstring of
`run` is the command's `--help` text, and defines the metrics. `xaidiff.viz.words` formats them.
"""

import argparse
import sys
from pathlib import Path

from xaidiff.cli.model_options import add_model_options, open_explainer
from xaidiff.cli.parsing import Commands, add_command
from xaidiff.cli.search_options import add_target_option


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "me.jpg edited.png --target eyeglasses=yes"
    parser = add_command(commands, "assess", run, example=example)
    parser.add_argument("original", type=Path, help="the photo before the edit")
    parser.add_argument("edited", type=Path, help="the edited photo, of the same size and crop")
    add_target_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    """Score an edited photo that any tool has made.

    Prints its closeness (the distance from the original, in grey levels of
    255), its validity (the classifier's probability of the target) and its
    fidelity (bits per dimension under a diffusion model; lower is more
    realistic). A last line gives the verdict: whether the new label survives
    small perturbations, such as a blur.
    """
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
