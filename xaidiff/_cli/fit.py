"""`xaidiff fit`."""

import argparse
from pathlib import Path

from xaidiff._cli import explaining
from xaidiff._cli.options import Commands, command, count, positive, share, whole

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
    add("--seed", type=whole, default=0, help="default: 0")
    explaining.add_align(parser)
    explaining.add_model(parser, device=False)


def run(args: argparse.Namespace) -> None:
    """Train an editor on what the classifier says about images.

    Counterfactuals then take one pass, and need no gradient. A judge of realism,
    and a prior if there is none, get a share of the minutes. Each minute, the
    current edits are drawn to BUNDLE/.training/editor.png. Run the same command
    again to go on. Ctrl-C saves first. Under
    `accelerate launch -m xaidiff fit ...` the work spreads over processes.
    """
    from xaidiff._data.folder import list_files
    from xaidiff._training.fit import fit_into, fit_schedule

    folder = Path(args.folder)
    photos = [folder / name for name in list_files(folder)] if folder.is_dir() else []
    bundle = explaining.open_bundle(args, photos, needs_prior=False)
    schedule = fit_schedule(
        args.minutes or (None if args.images else _MINUTES), args.images, args.seed, args.decay
    )
    fit_into(bundle, args.folder, args.align, schedule, args.out)
    if bundle.classifier.storable:
        print(f"Use it with --model {args.out}")
    else:
        print(f"Use it with --classifier {args.classifier} --prior {args.out}")
