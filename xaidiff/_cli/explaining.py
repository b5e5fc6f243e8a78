"""The options for choosing a model and a search, shared by the commands that explain."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaidiff._cli.options import Parser, count, names, numbers, sides, whole
from xaidiff._errors import InputError
from xaidiff._methods.samplers import DEFAULT_LAM, SAMPLERS

if TYPE_CHECKING:
    from xaidiff._engine.engine import Engine
    from xaidiff._models.bundle import Bundle
    from xaidiff._models.classifier import TorchClassifier

MODEL_HELP = "faces, faces-128, faces-shortcut, sportballs, digits, or a bundle's folder or hub id"


def add_device(parser: Any) -> None:
    parser.add_argument("--device", help="cpu, cuda or mps (default: the best there is)")


def add_model(parser: Parser, device: bool = True) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", help=f"{MODEL_HELP} (default: faces)")
    add_parts(group)
    if device:
        add_device(group)


def add_parts(group: Any) -> None:
    group.add_argument(
        "--classifier",
        help="explain this in place of the model's own: a TorchScript, .pt2 or ONNX file, a timm "
        "or transformers folder or hub id, torchvision/NAME, or module:function returning an "
        "xaidiff.Classifier",
    )
    add = group.add_argument
    add("--classes", type=names, metavar="A,B", help="a model file's outputs, in its order")
    add("--multilabel", action="store_true", help="each of them is a yes/no decision")
    add("--size", type=sides, metavar="N|HxW", help="of its images, if the file does not say")
    add("--mean", type=numbers, metavar="M[,M,M]", help="taken from pixels in 0-1 (default: 0)")
    add("--std", type=numbers, metavar="S[,S,S]", help="by which they are divided (default: 1)")
    group.add_argument("--prior", help="use this prior: a bundle or a diffusers DDPM")
    group.add_argument("--no-mirror", action="store_true", help="mirroring changes the labels")
    group.add_argument(
        "--full-size",
        action="store_true",
        help="keep images at the classifier's size, not the prior's",
    )


def add_align(parser: Any) -> None:
    parser.add_argument(
        "--no-align", dest="align", action="store_const", const=False, help="only resize the images"
    )


def add_search(parser: Parser, lam: bool = True) -> Any:
    group = parser.add_argument_group("search")
    if lam:
        group.add_argument(
            "--lam",
            type=float,
            default=DEFAULT_LAM,
            help=f"λ, from 0 (stay close) to 1 (convince the classifier); default: {DEFAULT_LAM}",
        )
    group.add_argument("--seed", type=whole, default=0, help="default: 0")
    group.add_argument("--method", choices=list(SAMPLERS), default="fast", help="default: fast")
    group.add_argument("--steps", type=count, help="more are slower and more careful")
    group.add_argument("--distance", choices=("l1", "l2"), default="l1", help="default: l1")
    return group


def add_target(parser: Parser, required: bool = True) -> None:
    parser.add_argument(
        "--target",
        action="append",
        required=required,
        metavar="LABEL=yes|no",
        help="the label to reach, or a class's name; repeat it for several labels",
    )


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("method", "steps", "distance")}


def _wants_faces(photos: Sequence[Path], can_make_one: bool) -> bool:
    """The face prior is only the default. With it, anything else would become a face."""
    from xaidiff._data.folder import FACES, face_share

    share = face_share(photos)
    if can_make_one and share is not None and share < FACES:
        return False
    if share == 0:
        raise InputError(
            "No face was found, and without --prior the prior is that of faces. Run 'xaidiff fit' "
            "on such images first, name a prior for them ('xaidiff train prior' makes one), or "
            "insist with --prior faces."
        )
    print("No --prior was given, so the prior is that of faces.", file=sys.stderr)
    return True


def _is_file(name: str | None) -> bool:
    from xaidiff._models.model_file import SUFFIXES

    path = Path(name or "").expanduser()
    return path.is_file() or (path.suffix.lower() in SUFFIXES and not path.is_dir())


def _file_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("classes", "multilabel", "size", "mean", "std")}
    given = {name: value for name, value in given.items() if value}
    if given and not _is_file(args.classifier):
        raise InputError(f"--{min(given)} describes a model file. Name one with --classifier.")
    return {"labels" if name == "classes" else name: value for name, value in given.items()}


def _named_classifier(name: str, options: dict[str, Any]) -> "TorchClassifier":
    from xaidiff._library.classifier import Classifier
    from xaidiff._models.pretrained import call_factory

    classifier: object
    if _is_file(name):
        classifier = Classifier.from_file(name, **options)
    elif ":" in name and name.rpartition(":")[2].isidentifier():
        classifier = call_factory(name)
    else:
        classifier = Classifier.from_pretrained(name)
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"{name} returned a {type(classifier).__name__}. Return "
            "xaidiff.Classifier(module, labels=..., size=..., mean=..., std=...) instead."
        )
    return classifier._model  # noqa: SLF001


def open_bundle(
    args: argparse.Namespace, photos: Sequence[Path], needs_prior: bool = True
) -> "Bundle":
    """`photos` are those that it will be used on."""
    from xaidiff._models.bundle import (
        CLASSIFIER,
        bundle_folder,
        read_bundle,
        read_classifier,
        read_prior,
        without_prior,
    )
    from xaidiff._models.manifest import read_manifest

    model, options = args.model or "faces", _file_options(args)
    if args.classifier:
        classifier = _named_classifier(args.classifier, options)
        if args.prior or args.model or _wants_faces(photos, not needs_prior):
            prior = read_prior(args.prior or model)
            bundle = prior.joined_by(classifier, _is_file(args.classifier) or prior.prior.from_fit)
        else:
            bundle = without_prior(classifier)
    elif _is_file(args.model):
        raise InputError(f"--model names a bundle. Name the file {model} with --classifier.")
    elif args.prior:
        classifier = read_classifier(bundle_folder(model) / CLASSIFIER)
        full_size = read_manifest(bundle_folder(model)).full_size
        bundle = read_prior(args.prior).joined_by(classifier, full_size)
    else:
        bundle = read_bundle(model)
    bundle.classifier.mirror &= not args.no_mirror
    return replace(bundle, full_size=True) if args.full_size else bundle


def open_engine(
    args: argparse.Namespace, photos: Sequence[Path] = (), needs_prior: bool = True
) -> "Engine":
    from xaidiff._engine.engine import Engine

    return Engine(open_bundle(args, photos, needs_prior), args.device)
