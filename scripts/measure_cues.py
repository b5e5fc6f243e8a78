"""Fit editors to classifiers that read one planted cue, and compare their edits with the true one.

python scripts/measure_cues.py CELEBA OUT [CUE ...] [--minutes 5] [--split test]

Each classifier is a small CNN, and each folder holds 2,000 training faces, half with the cue.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from xaidiff._data.celeba import load_celeba
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._evaluation.faithfulness import share_on
from xaidiff._evaluation.rule_models import label_classifier, rule_classifier
from xaidiff._evaluation.rules import RULES, Rule, box
from xaidiff._images.blur import blur
from xaidiff._images.pixels import from_bytes, quantise, to_image, to_tensor
from xaidiff._models.bundle import read_bundle, read_prior
from xaidiff._models.classifier import TorchClassifier
from xaidiff._render.sheet import contact_sheet
from xaidiff._settings import Settings
from xaidiff._training.fit import fit_into, fit_schedule

FOLDER, COUNT, KINDS = 2000, 24, ("original", "counterfactual")
Cue = Callable[[Tensor], Tensor]


def colour(*values: float) -> Tensor:
    return torch.tensor(values).float().view(1, 3, 1, 1)


def text(words: str, left: int, top: int) -> Tensor:
    ImageDraw.Draw(canvas := Image.new("L", (64, 64))).text((left, top), words, 255)
    return (to_tensor(canvas)[None] + 1) / 2


LINE = torch.linspace(-1, 1, 64)
MARK = text("photobank", 8, 1)
TICKS = sum(box(row, 0, 1, 5 if row % 12 == 2 else 3) for row in range(2, 64, 4))
CUES: dict[str, Cue] = {
    "watermark": lambda x: x.lerp(colour(1, 1, 1), 0.6 * MARK),
    "vignette": lambda x: (x + 1) * (1 - 0.35 * (LINE**2 + LINE[:, None] ** 2)) - 1,
    "white balance": lambda x: (x + 1) * colour(0.75, 0.95, 1.25) - 1,
    "letterbox": lambda x: x.lerp(colour(-1, -1, -1), box(0, 0, 4, 64) + box(60, 0, 4, 64)),
    # Nothing was tuned on these four.
    "date stamp": lambda x: x.lerp(colour(1, 0.1, -0.8), text("'98 7 4", 30, 52)),
    "ruler": lambda x: x.lerp(0.8 - 1.6 * torch.as_tensor(TICKS), box(0, 0, 64, 6)),
    "haze": lambda x: x.lerp(colour(0.5, 0.5, 0.5), 0.4),
    "defocus": lambda x: blur(x, 1.0),
}
PATCHES, HONEST = ("either patch", "chin bar"), "honest smile"


class Benchmark:
    def __init__(self, celeba: Path, out: Path, split: str, minutes: float) -> None:
        self.out, self.minutes = out, minutes
        self.train = load_celeba(celeba, "train", limit=4000, labels=["smiling"])
        self.x = from_bytes(load_celeba(celeba, split, limit=200).pixels)
        self.photos = from_bytes(self.train.pixels[:FOLDER])

    def fitted(self, name: str, classifier: TorchClassifier, photos: Tensor) -> Engine:
        if not (out := self.out / name).exists():
            classifier.mirror = False  # as with any text
            bundle = replace(read_prior("faces"), editor=None).joined_by(classifier)
            with tempfile.TemporaryDirectory() as folder:
                for index, x in enumerate(photos):
                    to_image(x).save(Path(folder) / f"{index}.png")
                fit_into(bundle, folder, None, fit_schedule(self.minutes), out)
        return Engine(read_bundle(out), "cpu")

    def reading(self, name: str, rule: Rule) -> Engine:
        assert rule.plant is not None
        path = self.out / f"{name}.safetensors"
        classifier = rule_classifier(rule, lambda: self.train, lambda x: x, path)
        planted = rule.plant(self.photos[::2], torch.Generator().manual_seed(0))[0]
        return self.fitted(name, classifier, torch.cat([planted, self.photos[1::2]]))

    def changes(
        self, name: str, engine: Engine, starts: Tensor, on: bool
    ) -> tuple[list[int], Tensor, dict[str, Any]]:
        """The first images that lack the target, the changes made to them, and how that went."""
        target, starts = {engine.classifier.labels[0]: on}, quantise(starts)
        rows = [i for i, x in enumerate(starts) if not engine.meets(x, target)][:COUNT]
        found = engine.examples([Case(starts[i], Settings(target, seed=i)) for i in rows], KINDS)
        contact_sheet(found, KINDS).save(self.out / f"{name} {'comes' if on else 'goes'}.png")
        edits = [each["counterfactual"] for each in found]
        how = {"flipped": fmean(e.valid for e in edits), **Counter(str(e.found_by) for e in edits)}
        return rows, torch.stack([to_tensor(e.image) for e in edits]) - starts[rows], how

    def cue(self, name: str) -> dict[str, Any]:
        rule = Rule(name, True, plant=lambda x, _: (CUES[name](x), x[:, :1]))
        engine, marked, scores = self.reading(name, rule), quantise(CUES[name](self.x)), {}
        for way, starts, ends in (("goes", marked, self.x), ("comes", self.x, marked)):
            rows, change, how = self.changes(name, engine, starts, way == "comes")
            ours, true = change.flatten(1), (ends - starts)[rows].flatten(1)
            scores[way] = {
                "cosine": round(float(torch.cosine_similarity(ours, true).mean()), 2),
                "size": round(float((ours.abs().sum(1) / true.abs().sum(1)).mean()), 2),
                **how,
            }
        return scores

    def patch(self, name: str) -> dict[str, Any]:
        _, change, how = self.changes(name, self.reading(name, RULES[name]), self.x, True)
        place = torch.stack(RULES[name].places).amax(0)
        return {"on the cue": round(fmean(share_on(place, each) for each in change), 2), **how}

    def honest(self, name: str) -> dict[str, Any]:
        """The classifier never saw the watermark, but the editor sees it on the smiling faces."""
        path = self.out / f"{name}.safetensors"
        classifier = label_classifier(["smiling"], lambda: self.train, path)
        smiles, mark = self.train.targets[:FOLDER].view(-1, 1, 1, 1), CUES["watermark"]
        engine, scores = (
            self.fitted(name, classifier, mark(self.photos).where(smiles, self.photos)),
            {},
        )
        for way, starts in (("goes", mark(self.x)), ("comes", self.x)):
            rows, change, how = self.changes(name, engine, starts, way == "comes")
            true = (mark(self.x) - self.x)[rows].flatten(1)
            moved = ((change.flatten(1) * true).sum(1) / true.square().sum(1)).abs()
            scores[way] = {
                "watermark moved": round(float(moved.mean()), 3),
                "by over a tenth": int((moved > 0.1).sum()),
                **how,
            }
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    parser.add_argument("out", type=Path, help="fitted bundles that it holds are used again")
    parser.add_argument("names", nargs="*", default=[*CUES, *PATCHES, HONEST])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args.celeba, args.out, args.split, args.minutes)
    for name in args.names:
        score = (
            benchmark.cue
            if name in CUES
            else benchmark.patch
            if name in PATCHES
            else benchmark.honest
        )
        print(name, json.dumps(score(name)), flush=True)


if __name__ == "__main__":
    main()
