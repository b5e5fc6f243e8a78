"""`xaidiff audit` and `xaidiff repair`."""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from xaidiff.cli import explaining, models
from xaidiff.cli.check import add_labels
from xaidiff.cli.options import Commands, command, count, whole
from xaidiff.utils.shell import parse_names

if TYPE_CHECKING:
    from xaidiff.explainer import Explainer


def register(commands: Commands) -> None:
    example = "photos/ --classifier model.pt2 --classes a,b --out audit"
    parser = command(commands, "audit", run_audit, example)
    add = parser.add_argument
    add("folder", type=Path, help="the images, in any subfolders")
    add("--out", type=Path, required=True, metavar="DIR", help="the audit's folder")
    add("--count", type=count, metavar="N", help="only N images, evenly from the true classes")
    add("--rated", type=whole, metavar="N", help="faster: only N counterfactuals get a verdict")
    text = "masks named as the images, white on the object: adds the background's share"
    add("--objects", type=Path, metavar="FOLDER", help=text)
    add_labels(parser)
    explaining.add_target(parser, required=False)
    models.add_check(parser)
    models.add_model(parser)
    explaining.add_search(parser)

    example = "photos/ --classifier model.pt2 --classes a,b --audit audit --unwanted 1 --out new"
    parser = command(commands, "repair", run_repair, example)
    add = parser.add_argument
    add("folder", type=Path, help="training images, with their true labels")
    add("--audit", type=Path, required=True, metavar="DIR", help="an audit of this model")
    add(
        "--unwanted",
        type=lambda text: [count(each) for each in parse_names(text)],
        nargs="+",
        action="extend",
        required=True,
        metavar="N",
        help="the numbers of the reasons to ignore",
    )
    add("--test", type=Path, metavar="FOLDER", help="labelled images without the shortcut")
    add("--out", type=Path, required=True, metavar="DIR", help="the repaired model's folder")
    add("--seed", type=whole, default=0, help="default: 0")
    add_labels(parser)
    models.add_check(parser)
    models.add_model(parser)


def _explainer(args: argparse.Namespace) -> "Explainer":
    """A classifier alone gets no prior, even for faces: reasons need none, and it is slow."""
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import without_prior

    if args.classifier and not (args.prior or args.model):
        bundle = without_prior(models.open_classifier(args))
        return Explainer.from_bundle(replace(bundle, name=Path(args.classifier).name), args.device)
    return models.open_explainer(args)


def run_audit(args: argparse.Namespace) -> None:
    """Find what a classifier relies on, by moving parts between real images.

    It needs no fit and no gradient. Writes report.html, reasons.json and each
    reason's masks. With an editor or a prior, each image also gets a
    counterfactual, in results.csv: both ways, unless there is a --target.
    Run the same command again to resume those. Under
    `accelerate launch -m xaidiff audit ...` they spread over processes.
    """
    from xaidiff.auditing.audit import audit
    from xaidiff.auditing.report import common_notes, on_background
    from xaidiff.auditing.store import REPORT
    from xaidiff.config import Settings

    explainer = _explainer(args)
    target = explainer.target(args.target) if args.target else {}
    settings = Settings(target, args.lam, args.seed, **explaining.search_options(args))
    options = {key: getattr(args, key) for key in ("objects", "labels", "count", "rated", "check")}
    if done := audit(explainer, args.folder, settings, args.align, args.out, **options):
        items, found = done
        if notes := common_notes(items):
            print(f"For most of the images: {notes}", file=sys.stderr)
        counts = Counter(item.status for item in items).most_common()
        print("Files:", ", ".join(f"{number} {status}" for status, number in counts))
        if skipped := next((item for item in items if item.status == "error"), None):
            print(f"The first error, in {skipped.file}: {skipped.detail}")
        for reason in found.reasons:
            area = "" if reason.area is None else f" It covers {reason.area:.0%} of an image."
            flips = f"Moved, it flips {reason.flips.value:.0%} of {reason.flips.of} images"
            print(f"{reason.number}. {reason.words}")
            print(f"   {flips}, and its control {reason.control.value:.0%}.{area}")
        for sentence in filter(None, [*found.notes, on_background(items)]):
            print(sentence)
        print(f"Report: {args.out / REPORT}")


def run_repair(args: argparse.Namespace) -> None:
    """Fine-tune a copy of the model to ignore some of an audit's reasons.

    Writes model.pt2 for --classifier, weights.safetensors under the model's own
    parameter names, and a bundle. DIR.repair.html, beside that folder, compares
    the model before and after. Without --test, the repair is unverified.
    """
    from xaidiff.repairing.repair import repair

    unwanted = [number for each in args.unwanted for number in each]
    options = {key: getattr(args, key) for key in ("labels", "out", "seed", "test", "check")}
    print(repair(_explainer(args), args.folder, args.audit, unwanted, **options)[1])
