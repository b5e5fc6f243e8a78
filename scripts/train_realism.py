"""Train a built-in bundle's judge of realism, on its data and on its own samplers' edits.

python scripts/train_realism.py MODEL DATA OUT.safetensors [--images 300000]
"""

import argparse
from pathlib import Path

import torch

from xaidiff._data.sources import Source
from xaidiff._device import launched_accelerator
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._images.pixels import from_bytes
from xaidiff._memory import keep_freed_memory
from xaidiff._models.bundle import read_bundle
from xaidiff._settings import Settings
from xaidiff._training.loop import Schedule, train_somewhere
from xaidiff._training.realism import RealismTask, judged_size

KINDS = ("original", "counterfactual")


def edit(engine: Engine, x: torch.Tensor, number: int) -> torch.Tensor:
    labels, margins = engine.classifier.labels, engine.margins(x[None])[0]
    column = number % len(labels)
    target = {labels[column]: bool(margins[column] < 0)}
    settings = Settings(target, seed=number, method="fast" if number % 3 else "diffusion")
    return engine.generate([Case(x, settings)], KINDS)["counterfactual"][0].image[0] - x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=300_000)
    parser.add_argument("--edits", type=int, default=150)
    args = parser.parse_args()
    keep_freed_memory()
    engine = Engine(read_bundle(args.model))
    source = Source(args.data, engine.prior.size, engine.prior.channels, limit=20_000)
    train, val = source.load("train"), source.load("val")
    edits = [edit(engine, x, i) for i, x in enumerate(from_bytes(train.pixels[: args.edits]))]
    task = RealismTask(train, val, torch.stack(edits), judged_size(engine.prior.size))
    schedule = Schedule(args.images, batch=32, lr=2e-3, decay=0.5, save_every=60)
    train_somewhere(task, args.out, schedule, launched_accelerator())


if __name__ == "__main__":
    main()
