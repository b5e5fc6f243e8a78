"""`xaidiff explain`."""

import argparse
import sys
from pathlib import Path

from xaidiff.cli import explaining, models
from xaidiff.cli.options import Commands, command, count
from xaidiff.errors import InputError
from xaidiff.target import top_answers


def register(commands: Commands) -> None:
    parser = command(commands, "explain", run, "me.jpg --target eyeglasses=yes --out result")
    parser.add_argument("photo", type=Path, help="JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF")
    explaining.add_target(parser, required=False)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the result's folder"
    )
    models.add_model(parser)
    add = explaining.add_search(parser).add_argument
    add(
        "--hold-others",
        action=argparse.BooleanOptionalAction,
        help="keep the other labels as they are (default: yes, but not with the paper's method)",
    )
    add("--ablations", action="store_true", help="add examples without closeness and validity")
    add("--generations", type=count, metavar="N", help="N seeds, each in DIR/seed-S")
    picture = parser.add_argument_group("picture")
    picture.add_argument("--face", type=count, metavar="N", help="use the Nth largest face")
    picture.add_argument(
        "--mask", type=Path, metavar="IMAGE", help="white may change; black is locked"
    )


def _claim_folders(args: argparse.Namespace) -> None:
    """Refuse before the work what saving would refuse after it, and spare the inputs."""
    from xaidiff.results import ABLATIONS, MAIN_KINDS
    from xaidiff.viz.result_folder import claim_result

    folders = [args.out]
    if args.generations:
        seeds = range(args.seed, args.seed + args.generations)
        folders = [f for f in args.out.glob("seed-*") if f.name[5:].isdecimal()]
        folders = [folder for folder in folders if int(folder.name[5:]) in seeds]
    kinds = MAIN_KINDS + ABLATIONS * args.ablations
    for folder in folders:
        for name in claim_result(folder, kinds, args.mask is not None):
            for source in filter(None, (args.photo, args.mask)):
                if source.exists() and source.samefile(folder / name):
                    raise InputError(f"The result would overwrite {source}. Choose another --out.")


def run(args: argparse.Namespace) -> None:
    """Explain one photo.

    With no --target, it aims at the runner-up class, or at the opposite of the
    least certain yes/no label.

    Writes original.png, counterfactual.png, affirmative.png and adversarial.png
    (the exact images that were measured), an enlarged copy of each, any
    alternatives, evidence.safetensors, figure.png and result.json.
    """
    from tqdm.auto import tqdm

    from xaidiff.config import Settings
    from xaidiff.results import examples_of
    from xaidiff.viz import words
    from xaidiff.viz.result_folder import write_result

    _claim_folders(args)
    explainer = models.open_explainer(args)
    framed = explainer.frame(args.photo, args.align, args.face)
    search = explaining.search_options(args)
    target = explainer.target(args.target) if args.target else explainer.runner_up(framed)
    variants = [
        Settings(target, args.lam, seed, hold_others=args.hold_others, **search)
        for seed in explainer.listed("seeds", range(args.seed, args.seed + (args.generations or 1)))
    ]
    with tqdm(total=100, leave=False, disable=None, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        explanations = explainer.explain_framed(
            framed,
            variants,
            args.ablations,
            args.mask,
            lambda progress: bar.update(int(100 * progress.fraction) - bar.n),
        )
        results = list(explanations)
    print(f"The model says: {top_answers(results[0].original.probabilities, 3)}")
    for result in results:
        folder = write_result(
            result, args.out / f"seed-{result.settings.seed}" if args.generations else args.out
        )
        for note in result.notes:
            print(note, file=sys.stderr)
        print(words.caption(result))
        for kind, example in examples_of(result).items():
            shown = words.metrics(example)
            numbers = "  ".join(f"{each.title.lower()} {each.value:>6}" for each in shown)
            remarks = (
                f"{words.outcome(example)}  {words.origin(example)}  {words.side_effects(example)}"
            )
            print(f"{words.TITLES[kind]:<18}{numbers}  {remarks}".rstrip())
            if example.summary:
                print(f"{'':<18}{example.summary}  {words.earnings(example)}")
        for other in result.alternatives:
            how = other.summary or words.origin(other)
            print(f"{'Alternative':<18}closeness {other.closeness:6.1f}  {how}")
        print(f"Saved to {folder}")
