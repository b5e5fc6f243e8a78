"""The command `xaidiff train`, which trains one network of a bundle on a data set.

A *bundle* is a folder with an image classifier and the networks that xaidiff uses to explain it.
xaidiff explains by making *edits*: realistic changes to an image that change the classifier's
answer. The docstring of `run` is the command's `--help` text, and says what each network, or
*part*, is.

This module only declares the arguments, and turns them into a `TrainingJob`, which
`xaidiff.training.bundle` runs. Its `Schedule` holds the *budget* (how long to train, in minutes or
in images) and the optimiser's settings, and its `DataLocation` says where the images are and how to
read them.

"sportballs" is a data set of scenes with balls, which xaidiff draws by itself. A *built-in* model
is a bundle that ships with xaidiff. `xaidiff evaluate` is the command that scores edits on a data
set.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xaidiff.cli.parsing import (
    Commands,
    Parser,
    add_command,
    non_negative_int,
    positive_float,
    positive_int,
    proportion,
)

if TYPE_CHECKING:
    from xaidiff.training.loop import Schedule


@dataclass(frozen=True)
class TrainDefaults:
    """The optimiser's settings, where the user gives none."""

    # Images for one step in one process.
    batch: int = 48
    # The batch size for a classifier or a judge (a second classifier, which only scores edits).
    classifier_batch: int = 128
    # The last share of the budget, over which the learning rate falls to 0.
    decay: float = 0.3
    # The `decay` for a classifier or a judge.
    classifier_decay: float = 0.7
    # The peak learning rate.
    learning_rate: float = 3e-3
    # Seconds between two saves.
    save_every: float = 300


TRAIN_DEFAULTS = TrainDefaults()


class _Boost(NamedTuple):
    """Images with this label are sampled `factor` times as often."""

    label: str
    factor: float


def _parse_boost(text: str) -> _Boost:
    label, _, factor = text.rpartition("=")
    if not label:
        raise argparse.ArgumentTypeError(f"expected LABEL=FACTOR, not {text!r}")
    return _Boost(label, positive_float(factor))


class _ArchitectureChoices(tuple[str, ...]):
    """Choices for argparse, which also accept any name that begins with "timm/"."""

    def __contains__(self, text: object) -> bool:
        return super().__contains__(text) or str(text).startswith("timm/")


def register(commands: Commands) -> None:
    """Add the command and its arguments to the parser."""
    example = "prior photos/ --minutes 60 --out my-bundle"
    parser = add_command(commands, "train", run, example=example)
    parser.add_argument(
        "part",
        choices=("prior", "fine", "classifier", "judge", "enlarger"),
        help="the network to train",
    )
    parser.add_argument(
        "data",
        help="a folder of images, the folder of CelebA or of MNIST, or the word sportballs for "
        "the built-in synthetic scenes",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="BUNDLE",
        help="the folder that gets the network; give all parts of one model the same folder",
    )
    parser.add_argument(
        "--prior",
        help="let the bundle use this existing prior: a built-in model's name, a folder or a "
        "Hugging Face id",
    )
    _add_budget_options(parser)
    _add_data_options(parser)
    _add_network_options(parser)


def _add_budget_options(parser: Parser) -> None:
    group = parser.add_argument_group(
        "budget",
        "With neither --minutes nor --images, a classifier or a judge trains for 8\n"
        "epochs (at least 20,000 images), and any other part for 30 minutes.",
    )
    group.add_argument("--minutes", type=positive_float, help="stop this run after so many minutes")
    group.add_argument(
        "--images",
        type=positive_int,
        help="stop when the network has trained on so many images, earlier runs included",
    )
    group.add_argument(
        "--save-every",
        type=positive_float,
        default=TRAIN_DEFAULTS.save_every,
        metavar="SECONDS",
        help=f"the time between two saves (default: {TRAIN_DEFAULTS.save_every})",
    )


def _add_data_options(parser: Parser) -> None:
    group = parser.add_argument_group("data")
    group.add_argument(
        "--labels",
        type=Path,
        metavar="CSV",
        help="a table of the images' file names and true labels (default: each subfolder is a "
        "class); for CelebA, the names of attributes, such as young,bangs",
    )
    group.add_argument(
        "--size",
        type=positive_int,
        help="the images' side in pixels (default: 64 for a folder, and 256 for an enlarger's "
        "output)",
    )
    group.add_argument("--grey", action="store_true", help="read a folder's images as greyscale")
    group.add_argument(
        "--align", action="store_true", help="find and align the face in each of a folder's images"
    )
    group.add_argument(
        "--no-mirror",
        action="store_true",
        help="never flip an image left to right, because that can change its label",
    )
    group.add_argument(
        "--shift",
        type=non_negative_int,
        metavar="PIXELS",
        help="shift a classifier's training images at random by up to so many pixels (default: a "
        "sixteenth of their side)",
    )
    group.add_argument(
        "--boost",
        type=_parse_boost,
        action="append",
        default=[],
        metavar="LABEL=FACTOR",
        help="sample the images with this label FACTOR times as often; repeat the option for "
        "several labels",
    )
    group.add_argument(
        "--plant-shortcut",
        metavar="LABEL",
        help="make a classifier that cheats, as a test case: learn only this label, from images "
        "that are chosen so that it goes with bright side borders",
    )


def _add_network_options(parser: Parser) -> None:
    group = parser.add_argument_group("network and optimiser")
    group.add_argument(
        "--architecture",
        choices=_ArchitectureChoices(("mobilenet_v3_small", "cnn", "timm/NAME")),
        help="the network of a classifier or a judge; timm/NAME fine-tunes a pretrained timm model "
        "(default: cnn for a judge or for images of up to 32 pixels, and else mobilenet_v3_small)",
    )
    group.add_argument(
        "--widths",
        type=positive_int,
        nargs="+",
        help="the number of channels of a prior's U-Net at each resolution",
    )
    group.add_argument(
        "--blocks",
        type=positive_int,
        nargs="+",
        help="the number of blocks of a prior's U-Net at each resolution",
    )
    group.add_argument(
        "--centre",
        type=positive_float,
        default=1.0,
        metavar="FACTOR",
        help="weight a prior's errors in the middle of the image by this factor, so that it "
        "spends less on backgrounds (default: 1)",
    )
    group.add_argument(
        "--batch",
        type=positive_int,
        help=f"the batch size in each process (default: {TRAIN_DEFAULTS.batch}, and "
        f"{TRAIN_DEFAULTS.classifier_batch} for a classifier or a judge)",
    )
    group.add_argument(
        "--lr",
        type=positive_float,
        default=TRAIN_DEFAULTS.learning_rate,
        help="the peak learning rate; 0.001 suits fine-tuning (default: "
        f"{TRAIN_DEFAULTS.learning_rate})",
    )
    group.add_argument(
        "--decay",
        type=proportion,
        help="the last share of the budget, over which the learning rate falls to 0; give 0 for a "
        f"run that you will continue (default: {TRAIN_DEFAULTS.decay}, and "
        f"{TRAIN_DEFAULTS.classifier_decay} for a classifier or a judge)",
    )
    group.add_argument(
        "--seed", type=non_negative_int, help="the random seed (default: 0, and 1 for a judge)"
    )


def run(args: argparse.Namespace) -> None:
    """Train a classifier, or one of the networks that help to explain it.

    Each goes into a bundle: a folder that other commands open with --model.

    prior: a diffusion model that knows which images are realistic.
    fine: a small denoiser for low noise levels, which refines the prior's
    measure of how realistic an image is.
    classifier: the network to be explained.
    judge: a second classifier, which only scores results in 'xaidiff evaluate'.
    enlarger: a super-resolution network that doubles the side of an edit.

    Ctrl-C saves first. Run the same command again to resume, or use
    'accelerate launch -m xaidiff train ...' to train in several processes.
    """
    from xaidiff.data.sources import DataLocation
    from xaidiff.training.bundle import TrainingJob, run_job

    data = DataLocation(
        args.data,
        size=args.size,
        channels=1 if args.grey else 3,
        labels=args.labels,
        align=args.align,
    )
    job = TrainingJob(
        part=args.part,
        source=data,
        out=args.out,
        schedule=_make_schedule(args),
        prior=args.prior,
        architecture=args.architecture,
        widths=tuple(args.widths) if args.widths else None,
        blocks=tuple(args.blocks) if args.blocks else None,
        centre=args.centre,
        boost=dict(args.boost),
        mirror=False if args.no_mirror else None,  # None: the data set decides whether to flip
        shift=args.shift,
        shortcut=args.plant_shortcut,
    )
    accuracy = run_job(job)  # None unless the part is a classifier or a judge
    if accuracy:
        print(f"Test split: {accuracy}")


def _make_schedule(args: argparse.Namespace) -> "Schedule":
    """Return the schedule, with the defaults that depend on the part filled in."""
    from xaidiff.training.loop import Schedule

    if args.part in ("classifier", "judge"):
        default_batch = TRAIN_DEFAULTS.classifier_batch
        default_decay = TRAIN_DEFAULTS.classifier_decay
    else:
        default_batch = TRAIN_DEFAULTS.batch
        default_decay = TRAIN_DEFAULTS.decay
    default_seed = 1 if args.part == "judge" else 0
    return Schedule(
        images=args.images,
        minutes=args.minutes,
        batch=args.batch or default_batch,
        lr=args.lr,
        decay=default_decay if args.decay is None else args.decay,
        save_every=args.save_every,
        seed=default_seed if args.seed is None else args.seed,
    )
