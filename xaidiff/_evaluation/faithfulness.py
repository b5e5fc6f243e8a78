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
from xaidiff._evaluation.rules import RULES, Edit, Rule
from xaidiff._files import write_bytes, write_json
from xaidiff._images.pixels import from_bytes, png_bytes, quantise, to_tensor
from xaidiff._models.bundle import read_bundle
from xaidiff._output import claim, our_record
from xaidiff._render.sheet import contact_sheet
from xaidiff._results import Example
from xaidiff._settings import Settings

FORMAT, RECORD = 1, "faithfulness.json"
# CelebA labels on which no part of the sampler was tuned.
UNTUNED = ("lipstick", "black hair", "mouth slightly open", "bushy eyebrows", "goatee")
NAMES = (*RULES, *UNTUNED)
_KINDS = ("original", "counterfactual")
_RIM = 2  # pixels around a cue that count as on it
_SHOWN = 0.25  # the share of a change that must lie on a cue, to show it
_STRENGTHS = torch.linspace(0, 1, 81).tolist()


def share_on(mask: Tensor, values: Tensor) -> float:
    """The share of one image's absolute values that lies on a mask or its rim."""
    grown = F.max_pool2d(mask.view(1, *mask.shape[-2:]), 2 * _RIM + 1, 1, _RIM)
    return float((values.abs() * grown).sum() / values.abs().sum().clamp(min=1e-12))


def against_plain(engine: Engine, plain: Edit, x: Tensor, found: Tensor) -> dict[str, float]:
    """The change over the plain edit that reaches the same log-odds, and their cosine."""
    edits = quantise(torch.cat([plain(x[None], strength) for strength in _STRENGTHS]))
    odds = engine.classifier.margins(torch.cat([found[None], edits]))[:, 0]
    reached = ((odds[1:] - odds[0]) * (odds[0] - odds[1]).sign() >= 0).nonzero()
    plain_change = (edits[int(reached[0]) if len(reached) else -1] - x).flatten()
    change = (found - x).flatten()
    return {
        "change_over_plain": float(change.abs().sum() / plain_change.abs().sum().clamp(min=1e-6)),
        "cosine_with_plain": float(torch.cosine_similarity(change, plain_change, dim=0)),
    }


def _log_odds(engine: Engine, example: Example, target: dict[str, bool]) -> float:
    return float(engine.goal(target).weakest(engine.margins(to_tensor(example.image)[None])))


def _rule_scores(
    engine: Engine, rule: Rule, x: Tensor, cue: Tensor, found: Example
) -> dict[str, float]:
    change = to_tensor(found.image) - x
    if rule.plain:
        return against_plain(engine, rule.plain, x, x + change)
    scores = {"change_on_cue": share_on(cue, change)}
    if found.evidence is not None:
        scores["evidence_on_cue"] = share_on(cue, torch.tensor(found.evidence))
    # Saliency explains a cue that is there, so where one was added it gets the counterfactual.
    marked = x + change if rule.target else x
    for name, values in engine.saliency(marked, {"cue": False}).items():
        scores[f"{name}_on_cue"] = share_on(cue, torch.tensor(values))
    if len(rule.places) > 1:
        changes = [change, *(to_tensor(other.image) - x for other in found.alternatives)]
        shown = (any(share_on(p, each) >= _SHOWN for each in changes) for p in rule.places)
        scores["both_shown"] = all(shown)
    return scores


class Benchmark:
    def __init__(self, celeba: Path, split: str, out: Path, device: str | None) -> None:
        self.faces, self.out, self.device = read_bundle("faces"), out, device
        self.split, self.x = split, from_bytes(load_celeba(celeba, split).pixels)
        self._train = functools.cache(lambda: load_celeba(celeba, "train", limit=4000))
        self._labelled = functools.cache(lambda: load_celeba(celeba, "train", labels=UNTUNED))

    def _engine(self, name: str) -> Engine:
        if name in UNTUNED:
            path = self.out / "networks" / "labels.safetensors"
            classifier = label_classifier(list(UNTUNED), self._labelled, path)
        else:
            smile, column = self.faces.classifier, self.faces.classifier.labels.index("smiling")
            path = self.out / "networks" / f"{name}.safetensors"
            classifier = rule_classifier(
                RULES[name],
                self._train,
                lambda x: smile.to(x.device).guiding_margins(x)[:, column],
                path,
            )
        return Engine(self.faces.joined_by(classifier), self.device)

    def _starts(
        self, engine: Engine, name: str
    ) -> Iterator[tuple[Tensor, dict[str, bool], Tensor]]:
        """Each image that the classifier gives the other label, the target, and the cue's mask."""
        rule, generator = RULES.get(name), torch.Generator().manual_seed(0)
        for x in self.x.split(1):
            cue = torch.stack(rule.places).amax(0) if rule and rule.places else x[:, :1]
            if rule and rule.plant and not rule.target:
                x, cue = rule.plant(x, generator)
            target = {"cue": rule.target} if rule else {name: True}
            if not engine.meets(x := quantise(x[0]), target):
                yield x, target, cue

    def score(self, name: str, settings: Settings, count: int) -> dict[str, Any]:
        engine = self._engine(name)
        starts = list(itertools.islice(self._starts(engine, name), count))
        cases = [
            Case(x, replace(settings, target=target, seed=settings.seed + index), name in RULES)
            for index, (x, target, _) in enumerate(starts)
        ]
        explanations, scores = engine.examples(cases, _KINDS), []
        for (x, target, cue), examples in zip(starts, explanations, strict=True):
            found = examples["counterfactual"]
            before, after = (_log_odds(engine, examples[kind], target) for kind in _KINDS)
            mine = {"flipped": found.valid, "closeness": found.closeness, "log_odds": after}
            if found.evidence is not None and after != before:
                mine["evidence_sum_error"] = abs(found.evidence.sum() / (after - before) - 1)
            scores.append(
                mine | (_rule_scores(engine, RULES[name], x, cue, found) if name in RULES else {})
            )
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
