"""The command-line options that steer the search for a counterfactual.

A counterfactual is a realistic image, close to a photo, to which the classifier gives the *target*:
the label that the user asks for. A *method* is an algorithm that searches for a counterfactual.
`METHODS` is the table of methods, which a user's script can add to. The commands `explain` (one
photo), `audit` (a folder) and `evaluate` (many images) share all these options. `assess`, which
scores another tool's edits, has only --target.

In the help texts, "the model" is the classifier with the generative networks that edit images for
it. The method "features" draws named edits such as a smile or a beard, and "paper" is the diffusion
sampler of the paper that xaidiff implements, *Generative Example-Based Explanations* (Vaeth et al.,
2024). A "yes/no label" is decided independently of other labels, whereas classes compete.
"""

import argparse
from typing import Any

from xaidiff.cli.parsing import Parser, non_negative_int, positive_int
from xaidiff.registry import DEFAULT_LAM, METHODS

_LAM_HELP = "λ, from 0 (stay close to the photo) to 1 (convince the classifier)"


def add_target_option(parser: Parser, required: bool = True) -> None:
    parser.add_argument(
        "--target",
        action="append",
        required=required,
        metavar="LABEL=yes|no",
        help="the answer that the classifier should give: a yes/no label, as in smiling=yes, or a "
        "class's name; repeat the option for several labels",
    )


def add_search_options(parser: Parser, several_lams: bool = False) -> Any:
    """Add the options as a group, and return that group so that a command can add its own.

    Args:
        parser: A command's parser.
        several_lams: Whether --lam takes a list of values, and not just one.
    """
    group = parser.add_argument_group("search")
    if several_lams:
        group.add_argument(
            "--lam",
            type=float,
            nargs="+",
            default=[DEFAULT_LAM],
            help=f"one or more values of {_LAM_HELP} (default: {DEFAULT_LAM})",
        )
    else:
        group.add_argument(
            "--lam", type=float, default=DEFAULT_LAM, help=f"{_LAM_HELP} (default: {DEFAULT_LAM})"
        )
    group.add_argument(
        "--seed", type=non_negative_int, default=0, help="the random seed (default: 0)"
    )
    group.add_argument(
        "--method",
        choices=list(METHODS),
        default="fast",
        help="how to search: 'features' draws named edits on a face, 'editor' uses the network "
        "that 'xaidiff fit' trained, 'diffusion' guides a diffusion model from the photo, 'paper' "
        "is the published sampler and is slow, and 'fast' takes the first of the first three that "
        "suits the model and the photo (default: fast)",
    )
    group.add_argument(
        "--steps",
        type=positive_int,
        help="the steps of a diffusion; more are slower and more careful (default: the model's "
        "own setting, which is usually 9, or 400 for the method 'paper')",
    )
    group.add_argument(
        "--distance",
        choices=("l1", "l2"),
        default="l1",
        help="how the distance from the photo is measured: l1 is the mean absolute difference of "
        "the pixels, and l2 the root mean square (default: l1)",
    )
    return group


def method_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that are the same for every λ and seed.

    They are keyword arguments for `Settings`, the class that holds the settings of one search.
    """
    return {"method": args.method, "steps": args.steps, "distance": args.distance}
