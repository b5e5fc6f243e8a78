"""`xaidiff fit`."""

import argparse
from pathlib import Path

from xaidiff.cli import models
from xaidiff.cli.options import Commands, command, count, positive, share, whole
from xaidiff.io.manifest import is_built_in
from xaidiff.utils.shell import option

_MINUTES, _DECAY = 5, 0.3


def register(commands: Commands) -> None:
    parser = command(commands, "fit", run, "photos/ --classifier model.pt2 --classes a,b --out b")
    add = parser.add_argument
    add("folder", help="images like those you will explain; they need no labels")
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the fitted bundle's folder")
    add(
        "--minutes",
        type=positive,
        help=f"stop this run after so many minutes (default: {_MINUTES})",
    )
    add("--images", type=count, help="stop at so many images, earlier runs included")
    add(
        "--decay",
        type=share,
        default=_DECAY,
        help=f"the last share of this run, over which the rate falls to 0 (default: {_DECAY})",
    )
    add("--wide", action="store_true", help="a new editor of twice the width, for a GPU")
    add("--seed", type=whole, default=0, help="default: 0")
    add("--labels", type=Path, metavar="CSV", help="true labels to check the classifier against")
    models.add_check(parser)
    models.add_model(parser, device=False)


def run(args: argparse.Namespace) -> None:
    """Train an editor on what the classifier says about images.

    Counterfactuals then take one pass, and need no gradient. A fine prior,
    and a prior if there is none, get a share of the minutes. Each minute, the
    current edits are drawn to BUNDLE.editor.png, beside the bundle. Run the same
    command again to go on. Ctrl-C saves first. Under
    `accelerate launch -m xaidiff fit ...` the work spreads over processes.
    """
    from xaidiff.data.sources import DataLocation
    from xaidiff.models.graph_export import CannotStore
    from xaidiff.training.fit import fit_into, fit_schedule

    bundle = models.open_bundle(args)
    if args.check:
        DataLocation(args.folder, labels=args.labels).vet(bundle.classifier)
    schedule = fit_schedule(
        args.minutes or (None if args.images else _MINUTES), args.images, args.seed, args.decay
    )
    try:
        fit_into(bundle, args.folder, schedule, args.out, args.wide)
    except CannotStore:  # it is raised before any training
        bundle.classifier.storable = False
        fit_into(bundle, args.folder, schedule, args.out, args.wide)
    # A built-in model would win over a folder of the same name.
    folder = f"./{args.out}" if is_built_in(str(args.out)) else args.out
    if bundle.classifier.storable:
        print("Use it with", option("--model", folder))
    else:
        align = ["--align"] if args.align else []
        classifier, prior = option("--classifier", args.classifier), option("--prior", folder)
        print("Use it with", classifier, *align, prior)
