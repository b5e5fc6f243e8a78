"""The options that choose a model and describe a classifier, and opening what they name."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaidiff.cli.options import Parser, numbers, sides
from xaidiff.errors import InputError
from xaidiff.utils.shell import parse_names

if TYPE_CHECKING:
    from xaidiff.classifier import Classifier
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import Bundle

DEFAULT_MODEL = "faces-128"
MODEL_HELP = "faces-128, faces, faces-shortcut, sportballs, digits, or a bundle's folder or hub id"
_OF_OUTPUTS = ("classes", "multilabel", "outputs")
_OF_INPUT = ("size", "crop", "resize", "interpolation", "bgr", "mean", "std")


def add_device(parser: Any) -> None:
    parser.add_argument("--device", help="cpu, cuda or mps (default: the best there is)")


def add_check(parser: Parser) -> None:
    parser.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="go on even if other options would make the classifier far more accurate",
    )


def add_model(parser: Parser, device: bool = True) -> None:
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: {DEFAULT_MODEL})")
    add_parts(parser)
    if device:
        add_device(parser)


def add_parts(parser: Parser) -> None:
    add = parser.add_argument
    add("--prior", help="use this prior: a bundle or a diffusers DDPM")
    add(
        "--align",
        action=argparse.BooleanOptionalAction,
        help="find and align the face in each photo (default: only for the built-in face models, "
        "and for bundles that were made with it)",
    )
    add("--no-mirror", action="store_true", help="mirroring changes the labels")
    text = "The options fill in what its file or hub folder does not state."
    add = parser.add_argument_group("your own classifier", text).add_argument
    add(
        "--classifier",
        help="a TorchScript, .pt2 or ONNX file, a timm or transformers folder or hub id, "
        "torchvision/NAME, or module:function returning an xaidiff.Classifier",
    )
    switch: dict[str, Any] = {"action": "store_const", "const": True}
    text = """its outputs, in its order; quote a name that has a comma: '"tench, Tinca",pike'"""
    add("--classes", type=parse_names, metavar="A,B", help=text)
    add("--multilabel", **switch, help="each of them is a yes/no decision")
    add("--outputs", choices=("logits", "probabilities"), help="if that cannot be told")
    add("--size", type=sides, metavar="N|HxW", help="of its images")
    add("--crop", **switch, help="take the centre of each photo, and do not squash the whole")
    add("--resize", type=sides, metavar="N|HxW", help="crop after scaling the shorter side to N")
    add(
        "--interpolation",
        choices=("bilinear", "bicubic", "lanczos", "nearest"),
        help="default: bilinear",
    )
    add("--bgr", **switch, help="it takes blue first, as from OpenCV")
    add("--mean", type=numbers, metavar="M[,M,M]", help="taken from pixels in 0-1 (default: 0)")
    add("--std", type=numbers, metavar="S[,S,S]", help="divides them (default: 1; 0-255: 1/255)")


def _is_file(name: str | None) -> bool:
    from xaidiff.loaders.unreadable import SUFFIXES

    path = Path(name or "").expanduser()
    return path.is_file() or (path.suffix.lower() in SUFFIXES and not path.is_dir())


def _is_factory(name: str) -> bool:
    return ":" in name and name.rpartition(":")[2].isidentifier() and not _is_file(name)


def _named_classifier(name: str, given: dict[str, Any]) -> "Classifier":
    from xaidiff.classifier import Classifier
    from xaidiff.loaders.pretrained import call_factory

    classifier: object
    if _is_factory(name):
        classifier = call_factory(name)
    elif _is_file(name):
        classifier = Classifier.from_file(name, **given)
    else:
        classifier = Classifier.from_pretrained(name, **given)
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"{name} returned a {type(classifier).__name__}. Return "
            "xaidiff.Classifier(module, labels=..., size=..., mean=..., std=...) instead."
        )
    return classifier


def open_classifier(args: argparse.Namespace) -> "Classifier":
    from xaidiff.models.bundle import CLASSIFIER, bundle_folder, read_classifier

    options = (*_OF_OUTPUTS, *_OF_INPUT)
    given = {name: value for name in options if (value := getattr(args, name)) is not None}
    if given and (not args.classifier or _is_factory(args.classifier)):
        raise InputError(
            f"--{min(given)} describes a model file or a hub model. Name one with --classifier."
        )
    if _is_file(args.model) and not args.model.lower().endswith(".zip"):
        raise InputError(f"--model names a bundle. Name the file {args.model} with --classifier.")
    if args.classifier:
        given["labels"] = given.pop("classes", None)
        classifier = _named_classifier(args.classifier, given)
    else:
        classifier = read_classifier(bundle_folder(args.model or DEFAULT_MODEL) / CLASSIFIER)
    classifier = classifier.aligning(args.align)
    classifier.mirror &= not args.no_mirror
    return classifier


def open_bundle(args: argparse.Namespace) -> "Bundle":
    from xaidiff.models.bundle import bundle_for, load_prior, read_bundle

    classifier = open_classifier(args)
    if args.prior or (args.classifier and args.model):
        return load_prior(args.prior or args.model).joined_by(classifier)
    if args.classifier:
        return bundle_for(classifier)
    return read_bundle(args.model or DEFAULT_MODEL, classifier)


def open_explainer(args: argparse.Namespace) -> "Explainer":
    from xaidiff.explainer import Explainer

    return Explainer.from_bundle(open_bundle(args), args.device)
