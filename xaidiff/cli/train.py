"""`xaidiff train`."""

import argparse
from pathlib import Path

from xaidiff.cli.options import Commands, command, count, positive, share, whole


def _boost(text: str) -> tuple[str, float]:
    label, _, factor = text.rpartition("=")
    if not label:
        raise argparse.ArgumentTypeError(f"expected LABEL=FACTOR, not {text!r}")
    return label, positive(factor)


class _Architectures(tuple[str, ...]):
    """Choices among which "timm/NAME" stands for any name."""

    def __contains__(self, text: object) -> bool:
        return super().__contains__(text) or str(text).startswith("timm/")


def register(commands: Commands) -> None:
    parser = command(commands, "train", run, "prior photos/ --minutes 60 --out my-bundle")
    add = parser.add_argument
    add("part", choices=("prior", "fine", "classifier", "judge", "enlarger"), help="what to train")
    add("data", help="a folder of images, of CelebA or of MNIST, or the word sportballs")
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the bundle's folder")
    add("--prior", help="give the bundle this existing prior: a name, a folder or a hub id")

    add = parser.add_argument_group(
        "budget",
        "Without one, a prior or an enlarger trains for 30 minutes and a classifier for 8 epochs.",
    ).add_argument
    add("--minutes", type=positive, help="stop this run after so many minutes")
    add("--images", type=count, help="stop at so many images, earlier runs included")
    add("--save-every", type=positive, default=300, metavar="SECONDS", help="default: 300")

    add = parser.add_argument_group("data").add_argument
    add(
        "--labels",
        type=Path,
        metavar="CSV",
        help="file names and labels (default: subfolders); for CelebA, names such as young,bangs",
    )
    add(
        "--size",
        type=count,
        help="the images' side in pixels (default: 64 for a folder; an enlarger's output: 256)",
    )
    add("--grey", action="store_true", help="read a folder's images as greyscale")
    add("--align", action="store_true", help="find and align the face in a folder's images")
    add("--no-mirror", action="store_true", help="never mirror: that would change the labels")
    add("--shift", type=whole, metavar="PIXELS", help="a classifier's random shifts (size / 16)")
    add(
        "--boost",
        type=_boost,
        action="append",
        default=[],
        metavar="LABEL=FACTOR",
        help="draw images with this label more often",
    )
    add(
        "--plant-shortcut",
        metavar="LABEL",
        help="learn only this label, from a sample where it goes with bright side borders",
    )

    add = parser.add_argument_group("network and optimiser").add_argument
    add(
        "--architecture",
        choices=_Architectures(("mobilenet_v3_small", "cnn", "timm/NAME")),
        help="for a classifier or judge; one of timm's is fine-tuned",
    )
    add("--widths", type=count, nargs="+", help="a prior's channels at each resolution")
    add("--blocks", type=count, nargs="+", help="a prior's blocks at each resolution")
    add(
        "--centre",
        type=positive,
        default=1.0,
        metavar="FACTOR",
        help="count a prior's errors in the middle of the image so many times (default: 1)",
    )
    add("--batch", type=count, help="images a step in each process (48; classifiers: 128)")
    add("--lr", type=positive, default=3e-3, help="default: 0.003; 0.001 suits fine-tuning")
    add(
        "--decay",
        type=share,
        help="the last share of the budget, in which the rate falls to 0; use 0 for a run "
        "that you will continue (0.3; classifiers: 0.7)",
    )
    add("--seed", type=whole, help="default: 0, and 1 for a judge")


def run(args: argparse.Namespace) -> None:
    """Train a bundle's prior, fine prior, classifier, judge or enlarger.

    Run the same command again to resume. Ctrl-C saves first. Under
    `accelerate launch -m xaidiff train ...` the work spreads over processes.
    """
    from xaidiff.data.sources import DataLocation
    from xaidiff.training.bundle import TrainingJob, run_job
    from xaidiff.training.loop import Schedule

    batch, decay = (128, 0.7) if args.part in ("classifier", "judge") else (48, 0.3)
    schedule = Schedule(
        images=args.images,
        minutes=args.minutes,
        batch=args.batch or batch,
        lr=args.lr,
        decay=decay if args.decay is None else args.decay,
        save_every=args.save_every,
        seed=int(args.part == "judge") if args.seed is None else args.seed,
    )
    job = TrainingJob(
        part=args.part,
        source=DataLocation(args.data, args.size, 1 if args.grey else 3, args.labels, args.align),
        out=args.out,
        schedule=schedule,
        prior=args.prior,
        architecture=args.architecture,
        widths=args.widths and tuple(args.widths),
        blocks=args.blocks and tuple(args.blocks),
        centre=args.centre,
        boost=dict(args.boost),
        mirror=False if args.no_mirror else None,
        shift=args.shift,
        shortcut=args.plant_shortcut,
    )
    if accuracy := run_job(job):
        print(f"Test split: {accuracy}")
