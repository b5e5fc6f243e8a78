"""`xaidiff app`, `site`, `gallery` and `deploy`."""

import argparse
import importlib
import os
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xaidiff.app import on_zero_gpu
from xaidiff.cli import models
from xaidiff.cli.options import Commands, Parser, command, port
from xaidiff.errors import InputError
from xaidiff.io.manifest import BUILT_IN

if TYPE_CHECKING:
    from xaidiff.explainer import Explainer


def _add_models(parser: Parser) -> None:
    text = f"{models.MODEL_HELP}; repeat it for several (default: all that are built in)"
    parser.add_argument("--model", action="append", help=text)


def register(commands: Commands) -> None:
    parser = command(commands, "app", run_app, "--model faces --model my-bundle")
    _add_models(parser)
    models.add_parts(parser)
    parser.add_argument("--host", help="default: 127.0.0.1; 0.0.0.0 lets other machines in")
    parser.add_argument("--port", type=port, help="default: the first free one from 7860")
    parser.add_argument("--no-browser", action="store_true", help="do not open the page")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("xaidiff-work"),
        metavar="DIR",
        help="where the “Your model” tab keeps its work (default: xaidiff-work)",
    )
    models.add_device(parser)

    parser = command(commands, "site", run_site, "--model my-bundle --out site --serve")
    _add_models(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for index.html")
    parser.add_argument(
        "--live",
        action="store_true",
        help="also run your face classifiers that have no editor, which publishes their weights",
    )
    parser.add_argument("--serve", action="store_true", help="then open it, on this machine only")
    parser.add_argument("--port", type=port, default=0, help="for --serve (default: a free one)")

    parser = command(commands, "gallery", run_gallery, "me.jpg --target smiling=yes --out site")
    parser.add_argument(
        "photo", type=Path, nargs="*", help="default: some of each model's examples"
    )
    _add_models(parser)
    models.add_parts(parser)
    parser.add_argument(
        "--target",
        action="append",
        metavar="LABEL=yes|no",
        help="repeat it for several runs (default: two for each photo)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for index.html")
    models.add_device(parser)

    parser = command(commands, "deploy", run_deploy, "ada/xaidiff --hardware cpu")
    parser.add_argument("space", metavar="USER/SPACE", help="the Space to create or update")
    _add_models(parser)
    parser.add_argument(
        "--hardware",
        choices=("zerogpu", "cpu", "static"),
        default="zerogpu",
        help="for a new Space; static publishes a site, with its weights (default: zerogpu)",
    )
    parser.add_argument(
        "--gallery", type=Path, metavar="DIR", help="for static: this gallery or site instead"
    )
    visibility = parser.add_mutually_exclusive_group().add_argument
    text = "make a new Space private; refuse one whose page is open to all"
    visibility("--private", action="store_true", help=text)
    text = "make a new Space public; your own weights need this or --private"
    visibility("--public", action="store_true", help=text)
    parser.add_argument("--dry-run", type=Path, metavar="DIR", help="only write the files to DIR")


def _explainers(
    args: argparse.Namespace, default: Sequence[str], device: str | None
) -> list["Explainer"]:
    """A classifier or a prior of your own makes one model."""
    from xaidiff.explainer import Explainer

    own = args.classifier or args.prior
    if own and len(args.model or ()) > 1:
        raise InputError("--classifier and --prior go with at most one --model.")
    each = (
        argparse.Namespace(**vars(args) | {"model": m})
        for m in args.model or ([None] if own else default)
    )
    return [Explainer.from_bundle(models.open_bundle(one), device) for one in each]


def run_site(args: argparse.Namespace) -> None:
    """Write the page as a static site that runs the models in the visitor's browser.

    Whoever can open the site can take the models' weights.
    """
    from xaidiff.app.gallery import write_site
    from xaidiff.web.files import file_server

    print(f"Site: {write_site(args.model or BUILT_IN, args.out, args.live)}")
    if args.serve:
        with file_server(args.out, args.port) as server:
            print(f"Serving it at {(url := f'http://127.0.0.1:{server.server_port}/')}", flush=True)
            webbrowser.open(url)
            server.serve_forever()


def run_gallery(args: argparse.Namespace) -> None:
    """Write the page as a static site, with results computed beforehand.

    It holds no weights, and opens from a file too. With photos, the default
    model is faces-128.
    """
    from xaidiff.app.gallery import write_gallery

    explainers = _explainers(args, BUILT_IN[:1] if args.photo else BUILT_IN, args.device)
    print(f"Gallery: {write_gallery(explainers, args.photo, args.target or (), args.out)}")


def run_app(args: argparse.Namespace) -> None:
    """Open the page in a browser."""
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    zero_gpu = on_zero_gpu()
    if zero_gpu:
        importlib.import_module("spaces")  # it must come before torch
    from xaidiff.app.page import serve
    from xaidiff.app.workshop.routes import Workshop

    explainers = _explainers(args, BUILT_IN, "cpu" if zero_gpu else args.device)
    serve(explainers, args.host, args.port, not args.no_browser, workshop=Workshop(args.work))


def run_deploy(args: argparse.Namespace) -> None:
    """Publish the page as a Hugging Face Space.

    Log in first, with `hf auth login`.
    """
    from xaidiff.app import deploy, publishing

    publishing.check_space_id(args.space)
    if args.gallery and (args.hardware != "static" or args.model):
        raise InputError("--gallery goes with --hardware static, and brings its own models.")
    chosen = args.model or BUILT_IN
    if args.dry_run:
        deploy.stage_space(args.dry_run, chosen, args.hardware, args.gallery)
        print(f"Wrote the files for {args.space} to {args.dry_run}")
    else:
        private = args.private if args.private or args.public else None
        url = publishing.publish(args.space, chosen, args.hardware, private, args.gallery)
        print(f"Published {url}")
