"""The commands `xaidiff audit` and `xaidiff repair`, which find and fix a classifier's shortcuts.

An *audit* finds what an image classifier relies on in a folder of images. Each such thing is a
*reason*, such as a watermark or the brightness. The audit tests a reason by moving it between two
real images that get different answers, and counting how often the classifier's answer for the
receiving image *flips*. What is moved is a *part* (a region of pixels) or a *property* of the whole
image. In the *control*, the same part or property is moved between two images that get the same
answer. A *repair* fine-tunes a copy of the classifier to ignore the reasons that the user does not
want.

This module only declares the arguments and prints a summary. `xaidiff.auditing` and
`xaidiff.repairing` do the work. The docstring of each `run_` function is its command's `--help`.

A *model*, or *bundle*, is a classifier with the generative networks that edit images for it, and an
`Explainer` runs one. Those networks may include a *prior* (a diffusion model of the images) and an
*editor* (a network that edits an image toward a label). With either, an audit also makes a
*counterfactual* of each image: a realistic edit that changes the answer. The *target* is the label
that this edit aims at, and λ (`lam`) sets its strength, from 0 to 1.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from xaidiff.cli.model_options import (
    add_labels_option,
    add_model_options,
    add_no_check_option,
    open_classifier,
    open_explainer,
)
from xaidiff.cli.parsing import Commands, add_command, non_negative_int, positive_int, proportion
from xaidiff.cli.search_options import add_search_options, add_target_option, method_settings
from xaidiff.utils.shell import parse_names

if TYPE_CHECKING:
    from xaidiff.auditing.report import Findings
    from xaidiff.auditing.store import Item
    from xaidiff.auditing.summary import Summary
    from xaidiff.explainer import Explainer

# The exit status if the classifier does not meet --min-accuracy or --max-gap.
_LIMIT_NOT_MET_STATUS = 1


def register(commands: Commands) -> None:
    """Add both commands to the parser."""
    _register_audit(commands)
    _register_repair(commands)


def _register_audit(commands: Commands) -> None:
    example = "photos/ --classifier model.pt2 --classes a,b --out audit"
    parser = add_command(commands, "audit", run_audit, example=example)
    parser.add_argument("folder", type=Path, help="a folder of images, which may have subfolders")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the audit's files"
    )
    parser.add_argument(
        "--count",
        type=positive_int,
        metavar="N",
        help="use only N images, taken evenly from the true classes (default: all)",
    )
    parser.add_argument(
        "--rated",
        type=non_negative_int,
        metavar="N",
        help="measure how realistic and robust the counterfactual is for only N images, which is "
        "faster (default: all)",
    )
    parser.add_argument(
        "--objects",
        type=Path,
        metavar="FOLDER",
        help="masks that are named as the images, and are white on the object; the report then "
        "says how much of each counterfactual's effect comes from the background",
    )
    add_labels_option(parser)
    parser.add_argument(
        "--groups",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of the label table, such as sex; the error rates of the images with each "
        "value are compared (may be repeated)",
    )
    parser.add_argument(
        "--min-accuracy",
        type=proportion,
        metavar="SHARE",
        help="exit with status 1 if the accuracy is below this, such as 0.9",
    )
    parser.add_argument(
        "--max-gap",
        type=proportion,
        metavar="SHARE",
        help="exit with status 1 if two of the --groups differ by more than this, such as 0.05, in "
        "the false-positive rate or in the false-negative rate",
    )
    add_target_option(parser, required=False)
    add_no_check_option(parser)
    add_model_options(parser)
    add_search_options(parser)


def run_audit(args: argparse.Namespace) -> int:
    """Find what a classifier gets wrong, and relies on, in a folder of images.

    report.html opens with a summary, the accuracy by class, the most confident
    mistakes, and with --groups each group's error rates. summary.json holds
    those figures, and results.csv each image's prediction.

    The audit moves parts and properties, such as a watermark or the
    brightness, from one real image to another. Those that flip the
    classifier's answer are its "reasons", which the report and reasons.json
    list. This needs no training and no gradient.

    If the model has an editor from 'xaidiff fit', or a prior, each image also
    gets a counterfactual: a realistic edit that changes the answer. They are
    listed in results.csv. Each aims at --target, or else at another answer
    than the image's own. Run the same command again to resume those, or use
    'accelerate launch -m xaidiff audit ...' to spread them over processes.
    """
    from xaidiff.auditing.audit import audit
    from xaidiff.auditing.limits import Limits
    from xaidiff.auditing.store import REPORT_FILE
    from xaidiff.config import Settings

    explainer = _open_explainer_for_audit(args)
    target = explainer.target(args.target) if args.target else {}
    settings = Settings(target=target, lam=args.lam, seed=args.seed, **method_settings(args))
    outcome = audit(
        explainer,
        args.folder,
        settings,
        align=args.align,
        out=args.out,
        objects=args.objects,
        labels=args.labels,
        count=args.count,
        rated=args.rated,
        # Whether to test first that the classifier's classes and normalisation are set rightly.
        check=args.check,
        groups=args.groups,
        limits=Limits(args.min_accuracy, args.max_gap),
    )
    if outcome is None:  # of several processes, only the main one reports
        return 0
    _print_details(outcome.items, outcome.findings)
    _print_summary(outcome.summary)
    print(f"Report: {args.out / REPORT_FILE}")
    return _LIMIT_NOT_MET_STATUS if outcome.summary.unmet_limits else 0


def _print_summary(summary: "Summary") -> None:
    """Print the sentences with which the report opens, and whether each limit is met."""
    print("", *summary.sentences, "", sep="\n")
    for note in summary.notes:
        print(note)
    if summary.truth.unused_columns and not summary.groupings:
        print("To compare the error rates of a column's groups, add --groups COLUMN.")
    for check in summary.limits:
        flag = f"--{check.limit.replace('_', '-')}"
        print(f"{flag} is {'met' if check.met else 'NOT MET'}. {check.words}")


def _print_details(rows: Sequence["Item"], findings: "Findings") -> None:
    """Print what became of the files, and then the reasons.

    Each file has one of the `rows`, whose `status` is, for example, "flipped" (its counterfactual
    got the target), "failed" (it did not) or "error". `findings` holds the reasons. Notes are
    remarks for the user.
    """
    from xaidiff.auditing.report import common_notes, describe_background_evidence

    if notes := common_notes(rows):
        print(f"For most of the images: {notes}", file=sys.stderr)
    status_counts = Counter(row.status for row in rows).most_common()
    print("Files:", ", ".join(f"{count} {status}" for status, count in status_counts))
    errors = [row for row in rows if row.status == "error"]
    if errors:
        print(f"The first error, in {errors[0].file}: {errors[0].detail}")

    # A reason's `words` describe it. `flips` and `control` are proportions: each has a `value` from
    # 0 to 1, and `of` is the number of images that were tried. For a region of pixels, `area` is
    # the mean share of an image that it covers.
    for reason in findings.reasons:
        print(f"{reason.number}. {reason.words}")
        figures = (
            f"Moved, it flips {reason.flips.value:.0%} of {reason.flips.of} images, "
            f"and its control {reason.control.value:.0%}."
        )
        if reason.area is not None:
            figures += f" It covers {reason.area:.0%} of an image."
        print(f"   {figures}")
    # The last sentence says how much of the counterfactuals' effect on the classifier comes from
    # the background. It is empty unless --objects was given.
    for sentence in [*findings.notes, describe_background_evidence(rows)]:
        if sentence:
            print(sentence)


def _register_repair(commands: Commands) -> None:
    example = "photos/ --classifier model.pt2 --classes a,b --audit audit --unwanted 1 --out new"
    parser = add_command(commands, "repair", run_repair, example=example)
    parser.add_argument(
        "folder", type=Path, help="the images to train on; they need true labels (see --labels)"
    )
    parser.add_argument(
        "--audit",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder that 'xaidiff audit' wrote for this classifier",
    )
    parser.add_argument(
        "--unwanted",
        type=_reason_numbers,
        nargs="+",
        action="extend",
        required=True,
        metavar="N",
        help="the reasons to ignore, by their numbers in the audit's report",
    )
    parser.add_argument(
        "--test",
        type=Path,
        metavar="FOLDER",
        help="labelled images in which those reasons do not give the label away; they show "
        "whether the repair helped",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="a new or empty folder for the repaired model",
    )
    parser.add_argument(
        "--seed", type=non_negative_int, default=0, help="the random seed (default: 0)"
    )
    add_labels_option(parser)
    add_no_check_option(parser)
    add_model_options(parser)


def run_repair(args: argparse.Namespace) -> None:
    """Fine-tune a copy of a classifier to ignore what an audit found.

    Run 'xaidiff audit' first. It numbers the "reasons" that the classifier
    relies on, such as a watermark, and --unwanted names those to ignore.

    DIR gets model.pt2, which opens with --classifier, and weights.safetensors,
    which has your model's own parameter names. DIR also opens with --model.
    DIR.repair.html, beside that folder, compares the model before and after.
    Without --test, nothing shows whether the copy is better.
    """
    from xaidiff.repairing.repair import repair

    unwanted = []
    for numbers in args.unwanted:
        unwanted += numbers
    _, summary = repair(
        _open_explainer_for_audit(args),
        args.folder,
        args.audit,
        unwanted,
        labels=args.labels,
        out=args.out,
        seed=args.seed,
        test=args.test,
        check=args.check,
    )
    print(summary)


def _reason_numbers(text: str) -> list[int]:
    """Parse one word after --unwanted, which may hold several numbers, as in "1,3"."""
    return [positive_int(number) for number in parse_names(text)]


def _open_explainer_for_audit(args: argparse.Namespace) -> "Explainer":
    """Open the model as other commands do, but give a lone --classifier no prior.

    A face classifier would otherwise get the face prior that ships with xaidiff. Finding reasons
    needs no prior, and with a prior the audit would also make counterfactuals, which is slow.
    """
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import bundle_without_prior

    if args.prior or args.model or not args.classifier:
        return open_explainer(args)
    bundle = bundle_without_prior(open_classifier(args))
    bundle = replace(bundle, name=Path(args.classifier).name)
    return Explainer.from_bundle(bundle, args.device)
