"""The command `xaidiff explain`, which explains a classifier's answer for one photo.

It opens the classifier, makes one `Result` for each random seed, saves each to a folder, and prints
its metrics. The docstring of `run` is the command's `--help` text, and defines the images of a
result and their metrics. In the code, each of those images is an `Example`, and its *kind* is its
name, such as "counterfactual".

The *model*, or `explainer`, is a classifier with the generative networks that edit images for it.
The *target* is the label that the user wants the classifier to give. A *method* is an algorithm
that searches for the edit, and "paper" is that of Vaeth et al. (2024), *Generative Example-Based
Explanations*. λ (`lam`) runs from 0 (stay close to the photo) to 1 (convince the classifier). To
*frame* a photo is to crop, align and resize it into the classifier's input. `xaidiff.viz.words`
formats the printed phrases.
"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from xaidiff.cli.model_options import add_model_options, open_explainer
from xaidiff.cli.parsing import Commands, add_command, positive_int
from xaidiff.cli.search_options import add_search_options, add_target_option, method_settings
from xaidiff.errors import InputError
from xaidiff.target import top_answers

if TYPE_CHECKING:
    from xaidiff.results import Progress, Result

# With --generations, the result of each seed goes into a subfolder with this name and the seed.
_SEED_FOLDER_PREFIX = "seed-"


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "me.jpg --target eyeglasses=yes --out result"
    parser = add_command(commands, "explain", run, example=example)
    parser.add_argument(
        "photo",
        type=Path,
        help="the image to explain: JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF",
    )
    add_target_option(parser, required=False)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the result's files"
    )
    add_model_options(parser)

    search = add_search_options(parser)
    search.add_argument(
        "--hold-others",
        action=argparse.BooleanOptionalAction,
        help="keep the labels outside the target as they are (default: yes, except with the method "
        "'paper')",
    )
    search.add_argument(
        "--ablations",
        action="store_true",
        help="add two images that show why each demand is needed: one need not stay close to the "
        "photo, and one need not get the target label",
    )
    search.add_argument(
        "--generations",
        type=positive_int,
        metavar="N",
        help="make N results, with N seeds from --seed up; that of seed S goes to DIR/seed-S",
    )

    picture = parser.add_argument_group("picture")
    picture.add_argument(
        "--face",
        type=positive_int,
        metavar="N",
        help="in a photo with several faces, use the Nth largest (default: 1)",
    )
    picture.add_argument(
        "--mask",
        type=Path,
        metavar="IMAGE",
        help="an image that is white where the photo may change, and black where it must not",
    )


def run(args: argparse.Namespace) -> None:
    """Show how one photo must change for the classifier to answer otherwise.

    It makes three images. The counterfactual is a realistic edit of the photo
    that gets the target label. The affirmative is an edit of the
    counterfactual that gets the original label again. The adversarial example
    gets the target label by faint noise, and is there for contrast.

    For each it prints closeness (the distance from the photo, in grey levels
    of 255), validity (the probability of the label that it aims at) and
    fidelity (bits per dimension under a diffusion model; lower is more
    realistic).

    With no --target, it aims at the runner-up class, or at the opposite of the
    least certain label if the labels are independent yes/no decisions.

    DIR gets original.png, counterfactual.png, affirmative.png and
    adversarial.png (the exact images that were measured), an enlarged copy of
    each, any alternatives (other counterfactuals for the same target),
    evidence.safetensors (how much each changed pixel adds to the log-odds of
    the new label), figure.png and result.json.
    """
    from xaidiff.viz.result_folder import write_result

    seeds = range(args.seed, args.seed + (args.generations or 1))
    _check_output_folders(args, seeds)
    results = _explain(args, seeds)
    print(f"The model says: {top_answers(results[0].original.probabilities, 3)}")
    for result in results:
        folder = args.out
        if args.generations:
            folder = args.out / f"{_SEED_FOLDER_PREFIX}{result.settings.seed}"
        saved_folder = write_result(result, folder)
        _print_result(result)
        print(f"Saved to {saved_folder}")


def _explain(args: argparse.Namespace, seeds: range) -> list["Result"]:
    """Return one result for each seed, and show a progress bar meanwhile."""
    from tqdm.auto import tqdm

    from xaidiff.config import Settings

    explainer = open_explainer(args)
    framed = explainer.frame(args.photo, args.align, args.face)
    target = explainer.target(args.target) if args.target else explainer.default_target(framed)
    # One `Settings` for each seed. `checked_list` returns the seeds as a list, and raises if their
    # results would not fit in memory.
    variants = [
        Settings(
            target=target,
            lam=args.lam,
            seed=seed,
            hold_others=args.hold_others,
            **method_settings(args),
        )
        for seed in explainer.checked_list("seeds", seeds)
    ]
    # With `disable=None`, the bar appears only in a terminal.
    with tqdm(total=100, leave=False, disable=None, bar_format="{l_bar}{bar}| {elapsed}") as bar:

        def show_progress(progress: "Progress") -> None:
            bar.update(int(100 * progress.fraction) - bar.n)

        return list(
            explainer.explain_framed(framed, variants, args.ablations, args.mask, show_progress)
        )


def _check_output_folders(args: argparse.Namespace, seeds: range) -> None:
    """Raise before the work if saving would overwrite one of the user's own files."""
    from xaidiff.results import ABLATIONS, MAIN_KINDS
    from xaidiff.viz.result_folder import check_result_folder

    folders = _existing_seed_folders(args.out, seeds) if args.generations else [args.out]
    # `MAIN_KINDS` are the original and the three edits. `ABLATIONS` are the two further images that
    # --ablations asks for.
    kinds = (*MAIN_KINDS, *ABLATIONS) if args.ablations else MAIN_KINDS
    has_mask = args.mask is not None
    inputs = [args.photo, args.mask] if has_mask else [args.photo]
    for folder in folders:
        # This raises for a file that xaidiff did not write. It returns the files of an earlier
        # result, which saving would replace.
        for name in check_result_folder(folder, kinds, has_mask):
            for path in inputs:
                if path.exists() and path.samefile(folder / name):
                    raise InputError(f"The result would overwrite {path}. Choose another --out.")


def _existing_seed_folders(out: Path, seeds: range) -> list[Path]:
    """Return the folders of these seeds that exist.

    It lists the contents of `out`, because there may be too many seeds to test one by one.
    """
    folders = []
    for folder in out.glob(f"{_SEED_FOLDER_PREFIX}*"):
        seed = folder.name.removeprefix(_SEED_FOLDER_PREFIX)
        if seed.isdecimal() and int(seed) in seeds:
            folders.append(folder)
    return folders


def _print_result(result: "Result") -> None:
    """Print a result's warnings, its target and settings, and a line or two for each image."""
    from xaidiff.results import examples_of
    from xaidiff.viz import words

    for note in result.notes:
        print(note, file=sys.stderr)
    print(words.caption(result))
    for kind, example in examples_of(result).items():
        metrics = "  ".join(
            f"{metric.title.lower()} {metric.value:>6}" for metric in words.metrics(example)
        )
        # Whether the image's new label survives small perturbations, such as a blur.
        robustness = words.outcome(example)
        method = words.origin(example)
        other_changed_labels = words.side_effects(example)
        line = f"{words.TITLES[kind]:<18}{metrics}  {robustness}  {method}  {other_changed_labels}"
        print(line.rstrip())
        # Only an image that is made of named edits of a face, such as a smile, has a summary.
        if example.summary:
            log_odds_by_edit = words.earnings(example)
            print(f"{'':<18}{example.summary}  {log_odds_by_edit}")
    for alternative in result.alternatives:
        description = alternative.summary or words.origin(alternative)
        print(f"{'Alternative':<18}closeness {alternative.closeness:6.1f}  {description}")
