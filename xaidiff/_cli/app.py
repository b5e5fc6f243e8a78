"""`xaidiff app` and `xaidiff deploy`."""

import argparse
import importlib
import os
from pathlib import Path

from xaidiff._cli import explaining
from xaidiff._cli.options import Commands, Parser, command, port
from xaidiff._models.manifest import BUILT_IN
from xaidiff._ui import on_zero_gpu


def _add_models(parser: Parser) -> None:
    text = f"{explaining.MODEL_HELP}; repeat it for several (default: all that are built in)"
    parser.add_argument("--model", action="append", help=text)


def register(commands: Commands) -> None:
    parser = command(commands, "app", run_app, "--model faces --model my-bundle")
    _add_models(parser)
    parser.add_argument("--host", help="default: 127.0.0.1; 0.0.0.0 lets other machines in")
    parser.add_argument("--port", type=port, help="default: the first free one from 7860")
    parser.add_argument("--no-browser", action="store_true", help="do not open the page")
    explaining.add_device(parser)

    parser = command(commands, "deploy", run_deploy, "ada/xaidiff --hardware cpu")
    parser.add_argument("space", metavar="USER/SPACE", help="the Space to create or update")
    _add_models(parser)
    parser.add_argument(
        "--hardware",
        choices=("zerogpu", "cpu"),
        default="zerogpu",
        help="for a new Space (default: zerogpu)",
    )
    parser.add_argument("--private", action="store_true", help="make a new Space private")
    parser.add_argument("--dry-run", type=Path, metavar="DIR", help="only write the files to DIR")


def run_app(args: argparse.Namespace) -> None:
    """Open the page in a browser."""
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    zero_gpu = on_zero_gpu()
    if zero_gpu:
        importlib.import_module("spaces")  # it must come before torch
    from xaidiff._engine.engine import Engine
    from xaidiff._models.bundle import read_bundle
    from xaidiff._ui.page import serve

    device = "cpu" if zero_gpu else args.device
    engines = [Engine(read_bundle(model), device) for model in args.model or BUILT_IN]
    serve(engines, args.host, args.port, browser=not args.no_browser)


def run_deploy(args: argparse.Namespace) -> None:
    """Publish the page as a Hugging Face Space.

    Log in first, with `hf auth login`.
    """
    from xaidiff._ui import deploy

    deploy.check_space_id(args.space)
    models = args.model or BUILT_IN
    if args.dry_run:
        deploy.stage(args.dry_run, models, args.hardware)
        print(f"Wrote the files for {args.space} to {args.dry_run}")
    else:
        print(f"Published {deploy.publish(args.space, models, args.hardware, args.private)}")
