"""The command-line options that choose a classifier, and the functions that open what they name.

xaidiff explains an image classifier by editing images until its answer changes. For that it also
needs a *prior*: an unconditional diffusion model that knows what realistic images look like. A
*bundle* is a classifier with its prior and other helper networks, saved as a folder. An `Explainer`
runs a bundle on a device. A *built-in* bundle or prior is one that ships with xaidiff. To *align* a
face is to crop and turn a photo so that the face lies in a standard position. The options combine
as follows:

    given                       classifier              prior
    nothing                     the default bundle's    the default bundle's
    --model B                   B's                     B's
    --classifier C              C                       a built-in one for aligned faces, or none
    --classifier C --model B    C                       B's
    --prior P, with any above   as above                P

A classifier's file seldom says how its input must be prepared, so further options describe that.
--labels and --no-check are for the commands that test the classifier on labelled images before they
start.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xaidiff.cli.parsing import Parser, image_size, numbers
from xaidiff.errors import InputError
from xaidiff.utils.shell import parse_names

if TYPE_CHECKING:
    from xaidiff.classifier import Classifier
    from xaidiff.explainer import Explainer
    from xaidiff.models.bundle import Bundle

# The default bundle: a built-in classifier of faces, at 128 pixels.
DEFAULT_MODEL = "faces-128"
MODEL_HELP = (
    "a classifier with the networks that explain it (a bundle): faces-128, faces, faces-shortcut, "
    "sportballs, digits, or a bundle's folder or Hugging Face id"
)
# The options that describe the outputs and the input of a --classifier.
_DESCRIPTION_OPTIONS = (
    "classes",
    "multilabel",
    "outputs",
    "size",
    "crop",
    "resize",
    "interpolation",
    "bgr",
    "mean",
    "std",
)


def add_model_options(parser: Parser, with_device: bool = True) -> None:
    """Add all options that `open_bundle` reads, and also --device if `with_device` is true."""
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: {DEFAULT_MODEL})")
    add_classifier_and_prior_options(parser)
    if with_device:
        add_device_option(parser)


def add_device_option(parser: Parser) -> None:
    parser.add_argument(
        "--device", help="where the networks run: cpu, cuda or mps (default: the best there is)"
    )


def add_labels_option(parser: Parser) -> None:
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="CSV",
        help="a table of the images' file names and true labels (default: each subfolder is a "
        "class)",
    )


def add_no_check_option(parser: Parser) -> None:
    parser.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="skip the first test of the classifier, which stops the command if another "
        "normalisation or order of the classes would be far more accurate",
    )


def add_classifier_and_prior_options(parser: Parser) -> None:
    """Add the options that replace or adjust a bundle's classifier and prior."""
    parser.add_argument(
        "--prior",
        help="the diffusion model that knows which images are realistic, in place of the model's "
        "own: a bundle, or the folder or Hugging Face id of an unconditional diffusers DDPM",
    )
    parser.add_argument(
        "--align",
        action=argparse.BooleanOptionalAction,
        help="find and align the face in each photo (default: only for the built-in face models, "
        "and for bundles that were made with this option)",
    )
    parser.add_argument(
        "--no-mirror",
        action="store_true",
        help="never flip an image left to right, because that can change its label",
    )

    group = parser.add_argument_group(
        "your own classifier",
        "Name it with --classifier. The other options describe how your own code\n"
        "calls it, as far as its file or its Hugging Face folder does not say.",
    )
    group.add_argument(
        "--classifier",
        help="a TorchScript, torch.export (.pt2) or ONNX file; a timm or transformers folder or "
        "Hugging Face id; a SigLIP or CLIP model, such as google/siglip-base-patch16-224; "
        "torchvision/NAME; or module:function, for a Python function that returns an "
        "xaidiff.Classifier",
    )
    # The switches in this group use "store_const", so that they are None when they are not given.
    group.add_argument(
        "--classes",
        type=parse_names,
        metavar="A,B",
        help="the names of the classifier's outputs, in its order, or any descriptions for SigLIP "
        """or CLIP; quote a name that has a comma: '"tench, Tinca",pike'""",
    )
    group.add_argument(
        "--multilabel",
        action="store_const",
        const=True,
        help="the outputs are independent yes/no labels, and not competing classes",
    )
    group.add_argument(
        "--outputs",
        choices=("logits", "probabilities"),
        help="what the classifier returns; needed only if xaidiff cannot tell, and asks",
    )
    group.add_argument(
        "--size",
        type=image_size,
        metavar="N|HxW",
        help="the size of the classifier's input in pixels: a side, or a height and a width",
    )
    group.add_argument(
        "--crop",
        action="store_const",
        const=True,
        help="crop the centre of each photo (default: squash the whole photo to the input's size)",
    )
    group.add_argument(
        "--resize",
        type=image_size,
        metavar="N|HxW",
        help="scale each photo's shorter side to N, or the photo to HxW, and then crop its centre",
    )
    group.add_argument(
        "--interpolation",
        choices=("bilinear", "bicubic", "lanczos", "nearest"),
        help="the filter with which photos are resized (default: bilinear)",
    )
    group.add_argument(
        "--bgr",
        action="store_const",
        const=True,
        help="the classifier takes its channels as blue, green, red, as OpenCV reads them",
    )
    group.add_argument(
        "--mean",
        type=numbers,
        metavar="M[,M,M]",
        help="subtracted from pixels in 0-1: one number, or one for each channel (default: 0)",
    )
    group.add_argument(
        "--std",
        type=numbers,
        metavar="S[,S,S]",
        help="the pixels are then divided by this; for an input in 0-255, give 1/255 (default: 1)",
    )


def open_explainer(args: argparse.Namespace) -> "Explainer":
    """Return the chosen bundle on the chosen device."""
    from xaidiff.explainer import Explainer

    return Explainer.from_bundle(open_bundle(args), args.device)


def open_bundle(args: argparse.Namespace) -> "Bundle":
    """Return the chosen classifier with the chosen prior, as in this module's table."""
    from xaidiff.models.bundle import default_bundle, load_prior, read_bundle

    classifier = open_classifier(args)
    if args.prior or (args.classifier and args.model):
        return load_prior(args.prior or args.model).with_classifier(classifier)
    if args.classifier:
        return default_bundle(classifier)
    return read_bundle(args.model or DEFAULT_MODEL, classifier)


def open_classifier(args: argparse.Namespace) -> "Classifier":
    """Return the --classifier, or else the bundle's, with --align and --no-mirror applied.

    Raises:
        InputError: If the options do not go together, or the classifier cannot be read.
    """
    from xaidiff.models.bundle import CLASSIFIER_FILE, bundle_folder, read_classifier

    description = {
        option: getattr(args, option)
        for option in _DESCRIPTION_OPTIONS
        if getattr(args, option) is not None
    }
    # `_DESCRIPTION_OPTIONS` suit only a model file or a pretrained model, as from the Hugging Face
    # Hub. A bundle stores those settings with its classifier, and a module:function returns a
    # `Classifier` that has them already.
    if description and (not args.classifier or _names_a_function(args.classifier)):
        raise InputError(
            f"--{min(description)} describes a model file or a hub model. Name one with "
            "--classifier."
        )
    # A ZIP may be a packed bundle. It is refused later, with the advice to unpack it.
    if _names_a_file(args.model) and not args.model.lower().endswith(".zip"):
        raise InputError(f"--model names a bundle. Name the file {args.model} with --classifier.")

    if args.classifier:
        description["labels"] = description.pop("classes", None)  # `Classifier` calls them labels
        classifier = _load_classifier(args.classifier, description)
    else:
        classifier = read_classifier(bundle_folder(args.model or DEFAULT_MODEL) / CLASSIFIER_FILE)
    classifier = classifier.with_alignment(args.align)
    if args.no_mirror:
        classifier.mirror = False  # xaidiff may not flip its images left to right
    return classifier


def _load_classifier(name: str, description: dict[str, Any]) -> "Classifier":
    """Load what --classifier names: a function's result, a file, or a pretrained model."""
    from xaidiff.classifier import Classifier
    from xaidiff.loaders.pretrained import call_factory

    if _names_a_file(name):
        return Classifier.from_file(name, **description)
    if not _names_a_function(name):
        return Classifier.from_pretrained(name, **description)
    returned = call_factory(name)
    if not isinstance(returned, Classifier):
        raise InputError(
            f"{name} returned a {type(returned).__name__}. Return "
            "xaidiff.Classifier(module, labels=..., size=..., mean=..., std=...) instead."
        )
    return returned


def _names_a_file(name: str | None) -> bool:
    """Return whether `name` is an existing file, or a missing one with a model file's extension."""
    from xaidiff.loaders.unreadable import MODEL_SUFFIXES

    path = Path(name or "").expanduser()
    return path.is_file() or (path.suffix.lower() in MODEL_SUFFIXES and not path.is_dir())


def _names_a_function(name: str) -> bool:
    """Return whether this has the form module:function."""
    _, colon, function = name.rpartition(":")
    return bool(colon) and function.isidentifier() and not _names_a_file(name)
