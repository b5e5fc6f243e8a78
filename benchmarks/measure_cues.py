"""Fit editors to classifiers that read one planted cue, and compare their edits with the true one.

python -m benchmarks.measure_cues CELEBA OUT [CUE ...] [--images 7000] [--split test]

Each classifier is a small CNN, and each folder holds 2,000 training faces, half with the cue.
"""

import argparse
import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from benchmarks.cue_models import label_classifier, rule_classifier
from benchmarks.cues import REAL, RULES
from xaidiff.classifier import Classifier
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_bytes, quantise, to_image, to_tensor
from xaidiff.models.bundle import load_prior, read_bundle
from xaidiff.training.fit import fit_into, fit_schedule
from xaidiff.viz.sheet import contact_sheet

FOLDER, COUNT, KINDS = 2000, 24, ("original", "counterfactual")
PATCHES, HONEST = ("either patch", "chin bar"), "honest smile"


def share_on(mask: Tensor, values: Tensor) -> float:
    """The share of one image's absolute values that lies on a mask, or within two pixels of it."""
    grown = torch.max_pool2d(mask[None], 5, 1, 2)
    return float((values.abs() * grown).sum() / values.abs().sum().clamp(min=1e-12))


def against_truth(change: Tensor, true: Tensor) -> dict[str, float]:
    """How far a change points the way of the true one, and how many times as large it is."""
    return {
        "cosine": float(torch.cosine_similarity(change.flatten(), true.flatten(), dim=0)),
        "size": float(change.abs().sum() / true.abs().sum().clamp(min=1e-6)),
    }


def planted(name: str, x: Tensor) -> Tensor:
    return quantise(RULES[name].plant(x, torch.Generator().manual_seed(0)))


class Benchmark:
    def __init__(self, celeba: Path, out: Path, split: str, images: int) -> None:
        self.out, self.images = out, images
        self.train = load_celeba(celeba, "train", limit=4000, labels=["smiling"])
        self.x = from_bytes(load_celeba(celeba, split, limit=200).pixels)
        self.photos = from_bytes(self.train.pixels[:FOLDER])

    def fitted(self, name: str, classifier: Classifier, photos: Tensor) -> Explainer:
        if not (out := self.out / name).exists():
            classifier.mirror = False  # as with any text
            bundle = replace(load_prior("faces"), editor=None).joined_by(classifier)
            with tempfile.TemporaryDirectory() as folder:
                for index, x in enumerate(photos):
                    to_image(x).save(Path(folder) / f"{index}.png")
                fit_into(bundle, folder, fit_schedule(None, self.images), out)
        return Explainer.from_bundle(read_bundle(out), "cpu")

    def reading(self, name: str) -> Explainer:
        path = self.out / f"{name}.safetensors"
        classifier = rule_classifier(RULES[name], lambda: self.train, path)
        photos = torch.cat([planted(name, self.photos[::2]), self.photos[1::2]])
        return self.fitted(name, classifier, photos)

    def changes(
        self, name: str, explainer: Explainer, starts: Tensor, on: bool
    ) -> tuple[list[int], Tensor, dict[str, Any]]:
        """The first images that lack the target, the changes made to them, and how that went."""
        target, starts = {explainer.classifier.labels[0]: on}, quantise(starts)
        rows = [i for i, x in enumerate(starts) if not explainer.meets(x, target)][:COUNT]
        found = [explainer.examples(starts[i], Settings(target, seed=i), KINDS) for i in rows]
        contact_sheet(found, KINDS).save(self.out / f"{name} {'comes' if on else 'goes'}.png")
        edits = [each["counterfactual"] for each in found]
        how = {"flipped": fmean(e.valid for e in edits), **Counter(str(e.found_by) for e in edits)}
        return rows, torch.stack([to_tensor(e.image) for e in edits]) - starts[rows], how

    def cue(self, name: str) -> dict[str, Any]:
        explainer, marked, scores = self.reading(name), planted(name, self.x), {}
        for way, starts, ends in (("goes", marked, self.x), ("comes", self.x, marked)):
            rows, change, how = self.changes(name, explainer, starts, way == "comes")
            each = list(map(against_truth, change, (ends - starts)[rows]))
            scores[way] = {key: round(fmean(e[key] for e in each), 2) for key in each[0]} | how
        return scores

    def patch(self, name: str) -> dict[str, Any]:
        _, change, how = self.changes(name, self.reading(name), self.x, True)
        place = (planted(name, self.x) != self.x).any(0).any(0).float()
        return {"on the cue": round(fmean(share_on(place, each) for each in change), 2), **how}

    def honest(self, name: str) -> dict[str, Any]:
        """The classifier never saw the watermark, but the editor sees it on the smiling faces."""
        path = self.out / f"{name}.safetensors"
        classifier = label_classifier(["smiling"], lambda: self.train, path)
        smiles = self.train.targets[:FOLDER].view(-1, 1, 1, 1)
        photos = planted("watermark", self.photos).where(smiles, self.photos)
        explainer, marked = self.fitted(name, classifier, photos), planted("watermark", self.x)
        scores = {}
        for way, starts in (("goes", marked), ("comes", self.x)):
            rows, change, how = self.changes(name, explainer, starts, way == "comes")
            true = (marked - self.x)[rows].flatten(1)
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
    parser.add_argument("names", nargs="*", default=[*REAL, *PATCHES, HONEST])
    parser.add_argument("--images", type=int, default=7000, help="that each editor is fitted on")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args.celeba, args.out, args.split, args.images)
    special = dict.fromkeys(PATCHES, benchmark.patch) | {HONEST: benchmark.honest}
    for name in args.names:
        score = special.get(name, benchmark.cue)
        print(name, json.dumps(score(name)), flush=True)


if __name__ == "__main__":
    main()
