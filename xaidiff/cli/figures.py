"""`xaidiff evaluate`, `xaidiff reproduce` and `xaidiff bench`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from xaidiff.cli import explaining, models
from xaidiff.cli.options import Commands, command, count
from xaidiff.errors import InputError
from xaidiff.registry import DEFAULT_LAM

_PAPER_METHODS = ("fast", "paper")
_PAPER_MODELS = ("sportballs", "faces", "digits")


def listing() -> str:
    """For `--help`, where these stand apart from the commands that users need."""
    runs = {"evaluate": run_evaluate, "reproduce": run_reproduce, "bench": run_bench}
    lines = (f"    {name:<10}{(run.__doc__ or '').splitlines()[0]}" for name, run in runs.items())
    return "\n".join(["for maintainers:", *lines])


def register(commands: Commands) -> None:
    parser = command(
        commands,
        "evaluate",
        run_evaluate,
        "celeba/ --target eyeglasses=yes --out scores",
        listed=False,
    )
    add = parser.add_argument
    add("data", help="a folder of images, of CelebA or of MNIST, or the word sportballs")
    explaining.add_target(parser, required=False)
    add("--from", dest="source", metavar="CLASS", help="start from images of this class")
    add("--out", type=Path, required=True, metavar="DIR", help="for scores.json and the sheets")
    add("--split", choices=("val", "test"), default="test", help="tune on val; default: test")
    add("--count", type=count, default=100, help="images for each task (default: 100)")
    add("--sheet", type=count, default=24, metavar="N", help="images on a sheet (default: 24)")
    add("--labels", type=Path, metavar="CSV", help="a folder's labels (default: its subfolders)")
    add("--counterfactuals-only", action="store_true", help="skip the other two kinds: faster")
    add("--memorisation", action="store_true", help="also check that the prior copies no image")
    models.add_model(parser)
    search = explaining.add_search(parser, lam=False)
    search.add_argument(
        "--lam", type=float, nargs="+", default=[DEFAULT_LAM], help="one λ or several"
    )

    parser = command(
        commands,
        "reproduce",
        run_reproduce,
        "--celeba celeba/ --mnist mnist/ --out paper",
        listed=False,
    )
    add = parser.add_argument
    add("--celeba", type=Path, metavar="FOLDER", help="CelebA, for the face tables")
    add("--mnist", type=Path, metavar="FOLDER", help="MNIST's idx files, for table 15")
    add("--out", type=Path, required=True, metavar="DIR", help="for report.html")
    add("--only", choices=_PAPER_MODELS, action="append", help="only this data set's tables")
    add("--method", choices=_PAPER_METHODS, help="only this sampler (default: both)")
    add("--quick", action="store_true", help="two images and few steps, to see that it works")
    models.add_device(parser)

    parser = command(commands, "bench", run_bench, "--audit --model digits", listed=False)
    parser.add_argument(
        "--model", default="faces-128", help=f"{models.MODEL_HELP} (default: faces-128)"
    )
    parser.add_argument("--repeats", type=count, default=5, help="timings in a median (default: 5)")
    parser.add_argument("--audit", action="store_true", help="time audits of 50 and 500 images")
    models.add_device(parser)


def _listed(scores: dict[str, Any]) -> str:
    return "".join(f"\n  {k:<31}{v:.3f}" for k, v in scores.items() if isinstance(v, float))


def run_evaluate(args: argparse.Namespace) -> None:
    """Score a bundle's explanations on a data set.

    Without --target it runs each label on, each off and all on, or every pair of
    classes. Each task gets a contact sheet of its first images, unpicked.
    """
    from xaidiff.config import Settings
    from xaidiff.data.sources import DataLocation
    from xaidiff.evaluation.evaluate import MEMORISATION, Evaluation, EvaluationTask, all_tasks
    from xaidiff.io.files import write_json
    from xaidiff.results import MAIN_KINDS

    explainer = models.open_explainer(args)
    tasks = all_tasks(explainer.classifier.labels, explainer.classifier.multilabel)
    if args.source and (not args.target or explainer.classifier.multilabel):
        raise InputError("--from names a class, and goes with a --target class.")
    if args.target:
        tasks = [EvaluationTask(explainer.target(args.target), args.source)]
    variants = [Settings({}, lam, args.seed, **explaining.search_options(args)) for lam in args.lam]
    source = DataLocation(args.data, labels=args.labels, align=explainer.bundle.framing == "face")
    if source.kind == "celeba" and not source.labels:
        named = dict.fromkeys(label for task in tasks for label in task.target)
        source = replace(source, labels=Path(",".join(named)))
    kinds = MAIN_KINDS[: 2 if args.counterfactuals_only else None]
    evaluation = Evaluation(explainer, source, args.split, args.sheet, kinds)
    flips = []
    for row in evaluation.run(tasks, variants, args.count, args.out):
        print(f"{row['task']} ({row['images']} images){_listed(row)}", flush=True)
        flips += [row.get("flipped", 0)] * row["images"]
    if explainer.placement.note:
        print(explainer.placement.note)
    if len(tasks) > 1 and flips:
        print(f"All tasks: {sum(flips) / len(flips):.1%} of {len(flips)} flipped")
    if args.memorisation:
        scores = evaluation.memorisation()
        write_json(args.out / MEMORISATION, {"format": 1, **scores})
        print(f"Nearest training images{_listed(scores)}")


def run_reproduce(args: argparse.Namespace) -> None:
    """Run the paper's experiments, and check its claims.

    Covers tables 2, 4, 5, 7, 10, 11, 13 and 15 and their pictures. Run the same
    command again to resume.
    """
    from xaidiff.evaluation.reproduce import Plan, reproduce

    methods = [args.method] if args.method else _PAPER_METHODS[::-1]
    plan = Plan(
        args.out,
        args.only or _PAPER_MODELS,
        methods,
        args.celeba,
        args.mnist,
        args.quick,
        args.device,
    )
    for section in reproduce(plan):
        for method, claims in section["claims"].items():
            failed = [f"\n  FAILS: {c.text} ({c.evidence})" for c in claims if not c.holds]
            held = f"{len(claims) - len(failed)} of {len(claims)} claims hold"
            print(f"{section['experiment'].title}, {method} method: {held}{''.join(failed)}")
    print(f"Report: {args.out / 'report.html'}")


def run_bench(args: argparse.Namespace) -> None:
    """Time xaidiff against the published set-up, in one run.

    Close other programs first.
    """
    from xaidiff.evaluation.bench import bench_audit, bench_speed

    lines = (
        bench_audit(args.model, args.device)
        if args.audit
        else bench_speed(args.model, args.device, args.repeats)
    )
    for name, value in lines:
        print(f"{name:<46}{value}", flush=True)
