"""The benchmark commands, which are for maintainers: `xaidiff evaluate`, `reproduce` and `bench`.

xaidiff explains an image classifier with a *counterfactual*: a realistic edit of an image that gets
a *target*, which is the label that the user asks for. `evaluate` scores counterfactuals on a data
set. It can also make an *affirmative* (an edit of the counterfactual that gets the original label
again) and an adversarial example for each. `reproduce` repeats the experiments of *the paper*,
which xaidiff implements: Vaeth et al. (2024), "Generative Example-Based Explanations". `bench`
measures time and memory.

A *task* is one target, tried on many images. A classifier has either competing *classes*, or
independent *yes/no labels*, and in the second case it is `multilabel`.

This module only declares the arguments and prints the figures, and `xaidiff.evaluation` does the
work. The docstring of each `run_` function is its command's `--help` text.

A *model*, or *bundle*, is a classifier with the generative networks that edit images for it, and an
`Explainer` runs one. One of those networks is the *prior*, a diffusion model of the images. A
*method* is an algorithm that finds counterfactuals: "paper" is the paper's own, and "fast" is
xaidiff's default. *SportBalls* is the paper's synthetic data set of scenes with balls, which
xaidiff draws by itself.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaidiff.cli.model_options import (
    DEFAULT_MODEL,
    MODEL_HELP,
    add_device_option,
    add_labels_option,
    add_model_options,
    open_explainer,
)
from xaidiff.cli.parsing import Commands, add_command, positive_int
from xaidiff.cli.search_options import add_search_options, add_target_option, method_settings
from xaidiff.errors import InputError

if TYPE_CHECKING:
    from xaidiff.data.sources import DataLocation
    from xaidiff.evaluation.evaluate import EvaluationTask
    from xaidiff.explainer import Explainer

# The bundles that come with xaidiff for the paper's three data sets.
_PAPER_MODELS = ("sportballs", "faces", "digits")


def register(commands: Commands) -> None:
    """Add the three commands to the parser."""
    _register_evaluate(commands)
    _register_reproduce(commands)
    _register_bench(commands)


def list_maintainer_commands() -> str:
    """Return the end of `xaidiff --help`, which lists these commands apart from the others."""
    functions = {"evaluate": run_evaluate, "reproduce": run_reproduce, "bench": run_bench}
    lines = ["for maintainers:"]
    for name, function in functions.items():
        summary, _, _ = (function.__doc__ or "").partition("\n")
        lines.append(f"    {name:<10}{summary}")
    return "\n".join(lines)


def _register_evaluate(commands: Commands) -> None:
    example = "celeba/ --target eyeglasses=yes --out scores"
    parser = add_command(commands, "evaluate", run_evaluate, example=example, listed=False)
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
        help="the folder for scores.json and the contact sheets",
    )
    parser.add_argument(
        "--split",
        choices=("val", "test"),
        default="test",
        help="the part of the data to use; choose val while you tune settings (default: test)",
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
    add_model_options(parser)
    add_search_options(parser, several_lams=True)


def run_evaluate(args: argparse.Namespace) -> None:
    """Score a model's explanations on a data set.

    A task is one target, tried on many images. With --target there is one
    task. Otherwise the tasks turn each yes/no label on, each off and several
    on together, or turn each class into each other. Each task gets its mean
    scores, and a contact sheet: a picture of its first results, unselected.
    """
    from xaidiff.config import Settings
    from xaidiff.evaluation.evaluate import MEMORISATION, Evaluation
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
    evaluation = Evaluation(explainer, data, args.split, args.sheet, kinds)

    # "flipped" is the share of a task's images whose counterfactual got the target label. It is
    # repeated for each image, so that the mean of this list weights the tasks by their images.
    flip_rates = []
    for row in evaluation.run(tasks, variants, args.count, args.out):
        print(f"{row['task']} ({row['images']} images){_format_scores(row)}", flush=True)
        flip_rates += [row.get("flipped", 0)] * row["images"]
    # `placement` tracks the device that the networks run on. It has a `note` only if a GPU failed,
    # and the CPU took over.
    if explainer.placement.note:
        print(explainer.placement.note)
    if len(tasks) > 1 and flip_rates:
        print(f"All tasks: {sum(flip_rates) / len(flip_rates):.1%} of {len(flip_rates)} flipped")

    if args.memorisation:
        scores = evaluation.memorisation()
        write_json(args.out / MEMORISATION, {"format": 1, **scores})
        print(f"Nearest training images{_format_scores(scores)}")


def _choose_tasks(args: argparse.Namespace, explainer: "Explainer") -> list["EvaluationTask"]:
    """Return the task that --target and --from name, or else every task for the classifier."""
    from xaidiff.evaluation.evaluate import EvaluationTask, all_tasks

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
    """Return each of the floats on a new, indented line."""
    return "".join(
        f"\n  {name:<31}{value:.3f}" for name, value in scores.items() if isinstance(value, float)
    )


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
