"""The four commands that serve or publish xaidiff's web page.

On the page, a visitor picks an image classifier, a photo and a target (the label that the
classifier should give), and sees how the photo must change to get that label. The commands differ
in where those results are computed:

    xaidiff app       On this machine, by a Gradio server.
    xaidiff site      In the visitor's browser, from a folder of static files.
    xaidiff gallery   Beforehand. The folder of static files holds only the results.
    xaidiff deploy    Uploads one of the three to a *Space*: a web app that Hugging Face hosts.

This module only declares the arguments, and calls `xaidiff.app`. The docstring of each `run_`
function is its command's `--help` text. A model is a *bundle*: a classifier with the generative
networks that edit images for it. Those may include a *prior*, which is a diffusion model of the
images, and an *editor*, which edits an image in one pass. An `Explainer` runs a bundle. `BUILT_IN`
names the bundles that ship with xaidiff. The first of them is "faces-128", a classifier of faces.
"""

import argparse
import copy
import importlib
import os
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xaidiff.app import on_zero_gpu
from xaidiff.cli.model_options import (
    MODEL_HELP,
    add_classifier_and_prior_options,
    add_device_option,
    open_bundle,
)
from xaidiff.cli.parsing import Commands, Parser, add_command, port_number
from xaidiff.errors import InputError
from xaidiff.io.manifest import BUILT_IN
from xaidiff.utils.importing import import_without_collecting

if TYPE_CHECKING:
    from xaidiff.explainer import Explainer


def register(commands: Commands) -> None:
    """Add the four commands to the parser."""
    _register_app(commands)
    _register_site(commands)
    _register_gallery(commands)
    _register_deploy(commands)


def _register_app(commands: Commands) -> None:
    parser = add_command(commands, "app", run_app, example="--model faces --model my-bundle")
    _add_repeatable_model_option(parser)
    add_classifier_and_prior_options(parser)
    parser.add_argument(
        "--host",
        help="the address to listen on; 0.0.0.0 lets other machines in, with no login (default: "
        "127.0.0.1)",
    )
    parser.add_argument(
        "--port",
        type=port_number,
        help="the port to listen on (default: the first free one from 7860)",
    )
    parser.add_argument(
        "--no-browser", action="store_true", help="only start the server, and open no browser"
    )
    parser.add_argument(
        "--typed-labels",
        action=argparse.BooleanOptionalAction,
        help="offer “Type your own labels” to every visitor, and download its model (816 MB) at "
        "the start (default: offer it only if no other machine can reach the server)",
    )
    parser.add_argument(
        "--work",
        type=Path,
        metavar="DIR",
        help="the folder in which the page's “Your model” tab keeps its results (default: "
        "xaidiff-work in your home folder)",
    )
    add_device_option(parser)


def run_app(args: argparse.Namespace) -> None:
    """Start a local web server, and open its page in a browser.

    On the page you choose a photo and a label, and see how the photo must
    change for the classifier to give it that label. The "Your model" tab runs
    four commands on a classifier of your own: check (test its set-up), audit
    (find what it relies on), repair (fine-tune it to ignore some of that) and
    fit (train a network that edits images for it).
    """
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    device = args.device
    if on_zero_gpu():
        # ZeroGPU is Hugging Face's service of shared GPUs. Its library must be imported before
        # torch, and it lends a GPU for one request at a time.
        importlib.import_module("spaces")
        device = "cpu"
    import_without_collecting("torch", "gradio")
    from xaidiff.app.page import serve
    from xaidiff.app.typed_labels import offer_typed_labels
    from xaidiff.app.workshop.routes import Workshop, is_private

    serve(
        _open_explainers(args, default_models=BUILT_IN, device=device),
        host=args.host,
        port=args.port,
        browser=not args.no_browser,
        workshop=Workshop(args.work),  # the "Your model" tab
        typed_labels=offer_typed_labels(args.typed_labels, is_private(args.host), device),
    )


def _register_site(commands: Commands) -> None:
    parser = add_command(commands, "site", run_site, example="--model my-bundle --out site --serve")
    _add_repeatable_model_option(parser)
    _add_out_option(parser)
    parser.add_argument(
        "--live",
        action="store_true",
        help="also run your face classifiers that have no editor; this publishes their weights",
    )
    parser.add_argument(
        "--serve",
        action="store_true",
        help="then serve the site to this machine only, and open it in a browser",
    )
    parser.add_argument(
        "--port", type=port_number, default=0, help="the port for --serve (default: a free one)"
    )


def run_site(args: argparse.Namespace) -> None:
    """Write the page as static files that run the models in the browser.

    Any file server can host the site, and a visitor's photo never leaves their
    device. Whoever can open the site can take the models' weights.

    A model runs in the browser if it has an editor: the network that
    'xaidiff fit' trains. Any other shows only results computed beforehand.
    """
    from xaidiff.app.gallery import write_site
    from xaidiff.web.files import make_file_server

    # With --live, a face classifier that has no editor runs in the browser too. The browser then
    # explains it by drawing named edits on the face, such as a smile.
    index = write_site(args.model or BUILT_IN, args.out, live=args.live)
    print(f"Site: {index}")
    if args.serve:
        with make_file_server(args.out, args.port) as server:
            url = f"http://127.0.0.1:{server.server_port}/"
            print(f"Serving it at {url}", flush=True)
            webbrowser.open(url)
            server.serve_forever()


def _register_gallery(commands: Commands) -> None:
    example = "me.jpg --target smiling=yes --out site"
    parser = add_command(commands, "gallery", run_gallery, example=example)
    parser.add_argument(
        "photo",
        type=Path,
        nargs="*",
        help="the photos to explain (default: some of each model's example photos)",
    )
    _add_repeatable_model_option(parser)
    add_classifier_and_prior_options(parser)
    parser.add_argument(
        "--target",
        action="append",
        metavar="LABEL=yes|no",
        help="the answer that the classifier should give, as in smiling=yes, or a class's name; "
        "repeat the option to get a separate result for each (default: two for each photo)",
    )
    _add_out_option(parser)
    add_device_option(parser)


def run_gallery(args: argparse.Namespace) -> None:
    """Write the page as static files, with results computed beforehand.

    A gallery holds no weights, and its index.html opens without any server.
    It cannot explain new photos. If you name photos, the default model is
    faces-128.
    """
    from xaidiff.app.gallery import write_gallery

    default_models = BUILT_IN[:1] if args.photo else BUILT_IN
    explainers = _open_explainers(args, default_models, args.device)
    index = write_gallery(explainers, photos=args.photo, targets=args.target or (), out=args.out)
    print(f"Gallery: {index}")


def _register_deploy(commands: Commands) -> None:
    parser = add_command(commands, "deploy", run_deploy, example="ada/xaidiff --hardware cpu")
    parser.add_argument("space", metavar="USER/SPACE", help="the Space to create or update")
    _add_repeatable_model_option(parser)
    parser.add_argument(
        "--hardware",
        choices=("zerogpu", "cpu", "static"),
        default="zerogpu",
        help="what a new Space runs on: 'zerogpu' is a server with Hugging Face's shared GPUs, "
        "'cpu' is a server without, and 'static' has no server and publishes the files of "
        "'xaidiff site', with their weights (default: zerogpu)",
    )
    parser.add_argument(
        "--gallery",
        type=Path,
        metavar="DIR",
        help="with --hardware static, upload this folder from 'xaidiff gallery' or 'xaidiff site', "
        "and write no new site",
    )
    parser.add_argument(
        "--typed-labels",
        action="store_true",
        help="offer “Type your own labels” to every visitor; the Space then downloads a model of "
        "816 MB when it starts",
    )
    visibility = parser.add_mutually_exclusive_group()
    visibility.add_argument(
        "--private",
        action="store_true",
        help="make a new Space private, and refuse an existing one whose page is open to all",
    )
    visibility.add_argument(
        "--public",
        action="store_true",
        help="make a new Space public; your own weights are uploaded only with this or --private",
    )
    parser.add_argument(
        "--dry-run",
        type=Path,
        metavar="DIR",
        help="upload nothing, and write the files to this new or empty folder",
    )


def run_deploy(args: argparse.Namespace) -> None:
    """Publish the page as a Hugging Face Space.

    A Space is a web app that Hugging Face hosts. Log in first, with
    'hf auth login'. Deploying again replaces only the files that this command
    uploaded before.
    """
    from xaidiff.app.deploy import stage_space
    from xaidiff.app.publishing import check_space_id, publish

    check_space_id(args.space)
    if args.gallery and (args.hardware != "static" or args.model):
        raise InputError("--gallery goes with --hardware static, and brings its own models.")
    models = args.model or BUILT_IN
    if args.dry_run:
        stage_space(args.dry_run, models, args.hardware, args.gallery, args.typed_labels)
        print(f"Wrote the files for {args.space} to {args.dry_run}")
        return
    has_chosen = args.private or args.public
    private = args.private if has_chosen else None
    url = publish(args.space, models, args.hardware, private, args.gallery, args.typed_labels)
    print(f"Published {url}")


def _add_repeatable_model_option(parser: Parser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        help=f"{MODEL_HELP}; repeat the option for several (default: all that are built in)",
    )


def _add_out_option(parser: Parser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for index.html and the page's other files",
    )


def _open_explainers(
    args: argparse.Namespace, default_models: Sequence[str], device: str | None
) -> list["Explainer"]:
    """Open each --model, or else the default models.

    --classifier and --prior replace those parts of one model, so with either there is only one.
    """
    from xaidiff.explainer import Explainer

    models: Sequence[str | None]
    if args.classifier or args.prior:
        models = args.model or [None]
        if len(models) > 1:
            raise InputError("--classifier and --prior go with at most one --model.")
    else:
        models = args.model or default_models

    explainers = []
    for model in models:
        single_model_args = copy.copy(args)
        single_model_args.model = model
        explainers.append(Explainer.from_bundle(open_bundle(single_model_args), device))
    return explainers
