"""The options for a search, shared by the commands that explain."""

import argparse
from typing import Any

from xaidiff.cli.options import Parser, count, whole
from xaidiff.registry import DEFAULT_LAM, METHODS


def add_search(parser: Parser, lam: bool = True) -> Any:
    group = parser.add_argument_group("search")
    if lam:
        group.add_argument(
            "--lam",
            type=float,
            default=DEFAULT_LAM,
            help=f"λ, from 0 (stay close) to 1 (convince the classifier); default: {DEFAULT_LAM}",
        )
    group.add_argument("--seed", type=whole, default=0, help="default: 0")
    group.add_argument("--method", choices=list(METHODS), default="fast", help="default: fast")
    group.add_argument("--steps", type=count, help="more are slower and more careful")
    group.add_argument("--distance", choices=("l1", "l2"), default="l1", help="default: l1")
    return group


def add_target(parser: Parser, required: bool = True) -> None:
    parser.add_argument(
        "--target",
        action="append",
        required=required,
        metavar="LABEL=yes|no",
        help="the label to reach, or a class's name; repeat it for several labels",
    )


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("method", "steps", "distance")}
