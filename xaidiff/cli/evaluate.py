"""The command `xaidiff evaluate`, which scores xaidiff's counterfactuals on a data set.

A *counterfactual* is a realistic edit of an image that gets a *target*, which is the label that the
user asks for. The command can also make an *affirmative* (an edit of the counterfactual that gets
the original label again) and an adversarial example for each. A *task* is one target, tried on many
images. A classifier has either competing *classes*, or independent *yes/no labels*, and in the
second case it is `multilabel`.

This module only declares the arguments and prints the figures, and `xaidiff.evaluation.tasks` does
the work. The docstring of `run` is the command's `--help` text.

A *model*, or *bundle*, is a classifier with the generative networks that edit images for it, and an
`Explainer` runs one. One of those networks is the *prior*, a diffusion model of the images.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaidiff.cli.model_options import add_labels_option, add_model_options, open_explainer
from xaidiff.cli.parsing import Commands, Parser, add_command, positive_int
from xaidiff.cli.search_options import add_search_options, add_target_option, method_settings
from xaidiff.errors import InputError

if TYPE_CHECKING:
    from xaidiff.data.sources import DataLocation
    from xaidiff.evaluation.tasks import EvaluationTask
    from xaidiff.explainer import Explainer


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "photos/ --target smiling=yes --out scores"
    parser = add_command(commands, "evaluate", run, example=example)
    parser.add_argument(
        "data",
        help="a folder of images, the folder of CelebA or of MNIST, or the word sportballs for "
        "the built-in synthetic scenes",
    )
    add_target_option(parser, required=False)
    parser.add_argument(
        "--from",
        dest="source",
        metavar="CLASS",
        help="with a --target class, start only from images of this class",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for scores.json, and for each task's contact sheet, table and edits",
    )
    parser.add_argument(
        "--split",
        choices=("val", "test", "all"),
        default="test",
        help="the part of labelled data to use; choose val while you tune settings; a folder "
        "without labels is used whole (default: test)",
    )
    parser.add_argument(
        "--count",
        type=positive_int,
        default=100,
        help="how many images to explain for each task (default: 100)",
    )
    parser.add_argument(
        "--sheet",
        type=positive_int,
        default=24,
        metavar="N",
        help="how many of them the task's contact sheet shows (default: 24)",
    )
    add_labels_option(parser)
    parser.add_argument(
        "--counterfactuals-only",
        action="store_true",
        help="make no affirmative and no adversarial examples, which is faster",
    )
    parser.add_argument(
        "--memorisation",
        action="store_true",
        help="also check that the prior's samples are no copies of training images",
    )
    add_dinov2_options(parser, default_real="those in the data")
    add_model_options(parser)
    add_search_options(parser, several_lams=True)


def add_dinov2_options(parser: Parser, default_real: str) -> None:
    """Add the options for the figures that compare images in the features of DINOv2."""
    parser.add_argument(
        "--real",
        type=Path,
        metavar="FOLDER",
        help=f"real images that have the target, for the kernel distance (default: {default_real})",
    )
    parser.add_argument(
        "--no-dinov2",
        action="store_true",
        help="leave out the similarity and the kernel distance, which download "
        "facebook/dinov2-small (88 MB)",
    )


def run(args: argparse.Namespace) -> None:
    """Make counterfactuals of many images, and score them.

    A task is one target, tried on many images. With --target there is one
    task. Otherwise the tasks turn each yes/no label on, each off and several
    on together, or turn each class into each other. Each task gets its
    figures with 95% intervals, a row and a PNG for each image, and a contact
    sheet: a picture of its first results, unselected. To score another tool's
    edits in the same way, use 'xaidiff assess'.
    """
    from xaidiff.config import Settings
    from xaidiff.evaluation.tasks import MEMORISATION, TaskOptions, TaskRunner
    from xaidiff.io.files import write_json
    from xaidiff.results import MAIN_KINDS

    explainer = open_explainer(args)
    tasks = _choose_tasks(args, explainer)
    # A `Settings` holds the options for one counterfactual. There is one for each value of λ, which
    # runs from 0 (stay close to the image) to 1 (convince the classifier). Each task later fills in
    # its own target.
    variants = [
        Settings(target={}, lam=lam, seed=args.seed, **method_settings(args)) for lam in args.lam
    ]
    data = _locate_data(args, explainer, tasks)
    # The images to make. `MAIN_KINDS` adds the affirmative and the adversarial example.
    kinds = ("original", "counterfactual") if args.counterfactuals_only else MAIN_KINDS
    options = TaskOptions(
        split=args.split,
        count=args.count,
        on_sheet=args.sheet,
        kinds=kinds,
        real=args.real,
        align=args.align,
        dinov2=not args.no_dinov2,
    )
    runner = TaskRunner(explainer, data, tasks, options)

    # "flipped" is the share of a task's images whose counterfactual got the target label. It is
    # repeated for each image, so that the mean of this list weights the tasks by their images.
    flip_rates = []
    printed_notes = set()
    for row in runner.run(variants, args.out):
        print(f"{row['task']} ({row['images']} images){_format_scores(row)}", flush=True)
        flip_rates += [row.get("flipped", 0)] * row["images"]
        for note in row.get("notes", ["No image has the labels that this task starts from."]):
            if note not in printed_notes:
                print(note, file=sys.stderr)
            printed_notes.add(note)
    if len(tasks) > 1 and flip_rates:
        print(f"All tasks: {sum(flip_rates) / len(flip_rates):.1%} of {len(flip_rates)} flipped")

    if args.memorisation:
        scores = runner.memorisation()
        write_json(args.out / MEMORISATION, {"format": 1, **scores})
        print(f"Nearest training images{_format_scores(scores)}")


def _choose_tasks(args: argparse.Namespace, explainer: "Explainer") -> list["EvaluationTask"]:
    """Return the task that --target and --from name, or else every task for the classifier."""
    from xaidiff.evaluation.tasks import EvaluationTask, all_tasks

    classifier = explainer.classifier
    if args.source and (not args.target or classifier.multilabel):
        raise InputError("--from names a class, and goes with a --target class.")
    if args.target:
        return [EvaluationTask(explainer.target(args.target), args.source)]
    return all_tasks(classifier.labels, classifier.multilabel)


def _locate_data(
    args: argparse.Namespace, explainer: "Explainer", tasks: Sequence["EvaluationTask"]
) -> "DataLocation":
    """Return where the data is, and how to read it for this classifier."""
    from xaidiff.data.sources import DataLocation

    # `framing` is the way in which a photo is cropped into the classifier's input.
    needs_aligned_faces = explainer.bundle.framing == "face"
    data = DataLocation(args.data, labels=args.labels, align=needs_aligned_faces)
    if data.kind != "celeba" or data.labels:
        return data
    # For CelebA, `labels` is no file, but names the attributes to read, separated by commas.
    names: list[str] = []
    for task in tasks:
        names += [label for label in task.target if label not in names]
    return replace(data, labels=Path(",".join(names)))


def _format_scores(scores: dict[str, Any]) -> str:
    """Return each of the floats on a new, indented line, with its interval if it has one."""
    text = ""
    for name, value in scores.items():
        if isinstance(value, float):
            text += f"\n  {name:<31}{value:z.3f}"
            if interval := scores.get("intervals", {}).get(name):
                text += f"  ({interval[0]:z.3f} to {interval[1]:z.3f})"
    return text
