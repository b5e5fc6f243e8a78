"""`xaidiff check`, `xaidiff audit` and `xaidiff repair`."""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from xaidiff._cli import explaining
from xaidiff._cli.options import Commands, Parser, command, count, names, whole

_CHECKED_IMAGES = 32


def _add_labels(parser: Parser) -> None:
    text = "a table of true labels (default: one subfolder a class)"
    parser.add_argument("--labels", type=Path, metavar="CSV", help=text)


def register(commands: Commands) -> None:
    parser = command(commands, "check", run_check, "photos/ --classifier mine:build --prior faces")
    parser.add_argument("folder", type=Path, nargs="?", help="images like those you will explain")
    parser.add_argument("--save", type=Path, metavar="BUNDLE", help="if all is well, save a bundle")
    explaining.add_align(parser)
    explaining.add_model(parser)

    parser = command(commands, "audit", run_audit, "photos/ --target smiling=yes --out audit")
    parser.add_argument("folder", type=Path, help="the images, in any subfolders")
    explaining.add_target(parser, required=False)
    parser.add_argument("--count", type=count, metavar="N", help="only N files, spread at random")
    parser.add_argument(
        "--rated",
        type=whole,
        metavar="N",
        help="faster: only N files get a verdict",
    )
    _add_labels(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the audit's folder")
    parser.add_argument(
        "--objects",
        type=Path,
        metavar="FOLDER",
        help="masks named as the images, white on the object: adds the background's share",
    )
    explaining.add_align(parser)
    explaining.add_model(parser)
    explaining.add_search(parser)

    example = "photos/ --model b --audit audit --unwanted 1 --out repaired"
    parser = command(commands, "repair", run_repair, example)
    add = parser.add_argument
    add("folder", type=Path, help="training images, with their true labels")
    _add_labels(parser)
    add("--audit", type=Path, required=True, metavar="DIR", help="an audit of this model")
    add(
        "--unwanted",
        type=lambda text: [count(each) for each in names(text)],
        nargs="+",
        action="extend",
        required=True,
        metavar="N",
        help="the numbers of the reasons to ignore",
    )
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the repaired bundle's folder")
    add("--seed", type=whole, default=0, help="default: 0")
    explaining.add_model(parser)


def run_check(args: argparse.Namespace) -> int:
    """Catch the usual mistakes with a classifier or prior before a long run.

    The exit status is 1 if a check fails.
    """
    from xaidiff._audit.check import check
    from xaidiff._data.folder import list_images
    from xaidiff._models.saving import write_bundle

    images = list_images(args.folder) if args.folder else []
    spread = images[:: max(1, len(images) // _CHECKED_IMAGES)][:_CHECKED_IMAGES]
    files = [args.folder / name for name in spread]
    engine, failed = explaining.open_engine(args, files, needs_prior=bool(args.save)), False
    if max(engine.classifier.size) > max(engine.bundle.size):
        advice = "the bundle gets" if args.save else "use"
        print(f"The classifier takes larger images than the prior, so {advice} --full-size.")
        engine = engine.with_bundle(replace(engine.bundle, full_size=True))
    for finding in check(engine, files, args.align):
        print(f"{'ok  ' if finding.passed else 'FAIL'}  {finding.name}: {finding.detail}")
        failed |= not finding.passed
    if not images:
        print("Name a folder of images to check them against the prior too.")
    if args.save:
        print(
            "Nothing was saved." if failed else f"Saved to {write_bundle(engine.bundle, args.save)}"
        )
    return int(failed)


def run_audit(args: argparse.Namespace) -> None:
    """Explain every image in a folder, and report what the classifier relies on.

    With no --target it goes both ways. Writes report.html, results.csv,
    reasons.json and each reason's masks and edits. Run the same command again to resume.
    Under `accelerate launch -m xaidiff audit ...` the work spreads over processes.
    """
    from xaidiff._audit.audit import audit
    from xaidiff._audit.report import common_notes, findings
    from xaidiff._data.folder import list_files
    from xaidiff._settings import Settings

    engine = explaining.open_engine(args, [args.folder / n for n in list_files(args.folder)])
    target = engine.target(args.target) if args.target else {}
    settings = Settings(target, args.lam, args.seed, **explaining.search_options(args))
    options = {name: getattr(args, name) for name in ("objects", "labels", "count", "rated")}
    if done := audit(engine, args.folder, settings, args.align, args.out, **options):
        items, reasons = done
        if notes := common_notes(items):
            print(f"For most of the images: {notes}", file=sys.stderr)
        counts = Counter(item.status for item in items).most_common()
        print(", ".join(f"{number} {status}" for status, number in counts))
        for reason in reasons:
            real = f" ({reason.swapped.value:.0%} with real pixels)" if reason.swapped else ""
            flips = f"Alone, it flips {reason.flips_alone:.0%}{real}."
            print(f"{reason.number}. {reason.words} {flips}")
        for sentence in findings(items):
            print(sentence)
        print(f"Report: {args.out / 'report.html'}")


def run_repair(args: argparse.Namespace) -> None:
    """Fine-tune a copy of the model to ignore some of an audit's reasons.

    Writes a bundle, weights.safetensors under the model's own parameter names,
    and repair.html: before and after, on held-out images.
    """
    from xaidiff._data.folder import list_files
    from xaidiff._repair.repair import REPORT, repair

    engine = explaining.open_engine(args, [args.folder / n for n in list_files(args.folder)])
    unwanted = [number for each in args.unwanted for number in each]
    done = repair(engine, args.folder, args.audit, unwanted, args.labels, args.out, args.seed)
    print(f"{done.summary}\nReport: {args.out / REPORT}")
