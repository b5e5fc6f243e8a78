"""Whether explanations show the classifier's rule, where that rule is known."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._data.celeba import load_celeba
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._evaluation.rule_models import label_classifier, rule_classifier
from xaidiff._evaluation.rules import RULES, Rule
from xaidiff._files import write_bytes, write_json
from xaidiff._images.pixels import from_bytes, png_bytes, quantise, to_tensor
from xaidiff._models.bundle import read_bundle
from xaidiff._output import claim, our_record
from xaidiff._render.sheet import contact_sheet
from xaidiff._results import Example
from xaidiff._settings import Settings

FORMAT, RECORD = 2, "faithfulness.json"
# CelebA labels that the built-in 64-pixel model lacks. They are judged by eye.
LABELS = ("lipstick", "black hair", "mouth slightly open", "bushy eyebrows", "goatee")
NAMES = (*RULES, *LABELS)
_KINDS = ("original", "counterfactual")
_RIM = 2  # pixels around a cue that count as on it
_SHOWN = 0.25  # the share of a change that must lie on a cue, to show it
_LOCAL = 0.25  # the largest share of the image that a cue with a place covers


def share_on(mask: Tensor, values: Tensor) -> float:
    """The share of one image's absolute values that lies on a mask or its rim."""
    grown = F.max_pool2d(mask.view(1, *mask.shape[-2:]), 2 * _RIM + 1, 1, _RIM)
    return float((values.abs() * grown).sum() / values.abs().sum().clamp(min=1e-12))


def against_truth(change: Tensor, true: Tensor) -> dict[str, float]:
    """How far a change points the way of the true one, and how many times as large it is."""
    return {
        "cosine": float(torch.cosine_similarity(change.flatten(), true.flatten(), dim=0)),
        "size": float(change.abs().sum() / true.abs().sum().clamp(min=1e-6)),
    }


def _log_odds(engine: Engine, example: Example, target: dict[str, bool]) -> float:
    return float(engine.goal(target).weakest(engine.margins(to_tensor(example.image)[None])))


def _rule_scores(engine: Engine, x: Tensor, clean: Tensor, found: Example) -> dict[str, float]:
    """A search that found nothing scores 0."""
    change, cue = to_tensor(found.image) - x, (x != clean).any(0).float()
    scores = against_truth(change, clean - x)
    if cue.mean() > _LOCAL:
        return scores
    maps = {"change": change, "evidence": found.evidence, **engine.saliency(x, {"cue": False})}
    return scores | {f"{k}_on_cue": share_on(cue, torch.as_tensor(v)) for k, v in maps.items()}


def _both_shown(rule: Rule, x: Tensor, found: Example) -> bool:
    changes = [to_tensor(each.image) - x for each in (found, *found.alternatives)]
    return all(any(share_on(place, each) >= _SHOWN for each in changes) for place in rule.places)


class Benchmark:
    def __init__(self, celeba: Path, split: str, out: Path, device: str | None) -> None:
        self.faces, self.out, self.device = read_bundle("faces"), out, device
        self.split, self.x = split, from_bytes(load_celeba(celeba, split).pixels)
        self._train = functools.cache(lambda: load_celeba(celeba, "train", limit=4000))
        self._labelled = functools.cache(lambda: load_celeba(celeba, "train", labels=LABELS))

    def _engine(self, name: str) -> Engine:
        if name in LABELS:
            path = self.out / "networks" / "labels.safetensors"
            classifier = label_classifier(list(LABELS), self._labelled, path)
        else:
            path = self.out / "networks" / f"{name}-2.safetensors"  # format 1 has other networks
            classifier = rule_classifier(RULES[name], self._train, path)
        return Engine(self.faces.joined_by(classifier), self.device)

    def _starts(self, name: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Each image to explain, and the clean photo."""
        generator = torch.Generator().manual_seed(0)
        for x in self.x.split(1):
            yield (quantise(RULES[name].plant(x, generator)) if name in RULES else x)[0], x[0]

    def score(self, name: str, settings: Settings, count: int) -> dict[str, Any]:
        engine, target = self._engine(name), {"cue": False} if name in RULES else {name: True}
        lacking = (pair for pair in self._starts(name) if not engine.meets(pair[0], target))
        starts = list(itertools.islice(lacking, count))
        cases = [
            Case(x, replace(settings, target=target, seed=settings.seed + index))
            for index, (x, _) in enumerate(starts)
        ]
        explanations, scores = engine.examples(cases, _KINDS), []
        for (x, clean), case, examples in zip(starts, cases, explanations, strict=True):
            found = examples["counterfactual"]
            after = _log_odds(engine, found, target)
            mine = {"flipped": found.valid, "closeness": found.closeness, "log_odds": after}
            if name in RULES:
                mine |= _rule_scores(engine, x, clean, found)
            if name in RULES and RULES[name].places and not engine.meets(clean, {"cue": True}):
                adding = Case(clean, replace(case.settings, target={"cue": True}), True)
                added = engine.examples([adding], _KINDS)[0]["counterfactual"]
                mine["both_shown"] = _both_shown(RULES[name], clean, added)
            scores.append(mine)
        write_bytes(self.out / f"{name}.png", png_bytes(contact_sheet(explanations, _KINDS)))
        row: dict[str, Any] = {"task": name, "images": len(scores)}
        for key in dict.fromkeys(key for mine in scores for key in mine):
            average = median if key == "log_odds" else fmean
            row[key] = float(average(mine[key] for mine in scores if key in mine))
        proposals = Counter(examples["counterfactual"].found_by for examples in explanations)
        return row | {"found_by": dict(proposals.most_common())}

    def run(self, names: Sequence[str], settings: Settings, count: int) -> Iterator[dict[str, Any]]:
        files = [RECORD, "networks", *(f"{name}.png" for name in names)]
        earlier = our_record(self.out / RECORD, "split", "tasks")
        claim(self.out, files, files if earlier else (), "faithfulness benchmark")
        rows: list[dict[str, Any]] = []
        record = {"format": FORMAT, "split": self.split, "tasks": rows}
        write_json(self.out / RECORD, earlier or record)
        for name in names:
            rows.append(self.score(name, settings, count))
            write_json(self.out / RECORD, record)
            yield rows[-1]
