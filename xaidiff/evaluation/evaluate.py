"""Scoring a bundle's explanations on a data set."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.config import Settings
from xaidiff.data.dataset import Dataset
from xaidiff.data.sources import DataLocation
from xaidiff.data.sportballs import scene_of, soccer_mask
from xaidiff.evaluation.cout import cout
from xaidiff.evaluation.memorisation import memorisation
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_bytes, png_bytes, to_tensor
from xaidiff.io.files import write_bytes, write_json
from xaidiff.io.output import claim, our_record
from xaidiff.models.bundle import read_classifier
from xaidiff.results import MAIN_KINDS, Example
from xaidiff.target import describe
from xaidiff.viz.sheet import contact_sheet

FORMAT = 1
SCORES, MEMORISATION = "scores.json", "memorisation.json"
_TOGETHER = 3  # labels
_MASK_GROWTH = 3  # pixels
_MEMORISATION_SAMPLES = 64


@dataclass(frozen=True)
class EvaluationTask:
    target: dict[str, bool]
    source: str | None = None  # the class to start from

    def name(self, multilabel: bool) -> str:
        return (f"{self.source} to " if self.source else "") + describe(self.target, multilabel)


def all_tasks(labels: Sequence[str], multilabel: bool) -> list[EvaluationTask]:
    """Each label on, each off and a few all on; or each class to each other."""
    if not multilabel:
        return [
            EvaluationTask({to: True}, start) for start in labels for to in labels if to != start
        ]
    single = [EvaluationTask({label: on}) for on in (True, False) for label in labels]
    return (
        [*single, EvaluationTask(dict.fromkeys(labels, True))]
        if 1 < len(labels) <= _TOGETHER
        else single
    )


def starting_images(
    explainer: Explainer, data: Dataset, task: EvaluationTask, count: int
) -> list[int]:
    """The first images whose true labels, and the classifier's, are the target's opposite."""
    start = (
        {task.source: True} if task.source else {name: not on for name, on in task.target.items()}
    )
    true = torch.stack([data.column(name) == on for name, on in start.items()]).all(0)
    agreed = (
        i
        for i in true.nonzero()[:, 0].tolist()
        if explainer.meets(from_bytes(data.pixels[i]), start)
    )
    return list(itertools.islice(agreed, count))


def _stack(explanations: Sequence[dict[str, Example]], kind: str) -> Tensor:
    return torch.stack([to_tensor(examples[kind].image) for examples in explanations])


def _own_scores(explanations: Sequence[dict[str, Example]]) -> dict[str, float]:
    def mean(kind: str, field: str) -> float:
        return fmean(getattr(examples[kind], field) for examples in explanations)

    def genuine(kind: str) -> float:
        verdicts = (examples[kind].verdict for examples in explanations)
        return fmean(verdict is not None and verdict.genuine for verdict in verdicts)

    scores = {
        "flipped": mean("counterfactual", "valid"),
        "validity": mean("counterfactual", "validity"),
        "closeness": mean("counterfactual", "closeness"),
        "fidelity": mean("counterfactual", "fidelity"),
        "original_fidelity": mean("original", "fidelity"),
        "counterfactual_genuine": genuine("counterfactual"),
    }
    if "affirmative" not in explanations[0]:
        return scores
    return scores | {
        "affirmative_valid": mean("affirmative", "valid"),
        "affirmative_to_counterfactual": mean("affirmative", "closeness_to_counterfactual"),
        "adversarial_valid": mean("adversarial", "valid"),
        "adversarial_genuine": genuine("adversarial"),
        "adversarial_fidelity": mean("adversarial", "fidelity"),
        "adversarial_has_worse_fidelity": fmean(
            each["adversarial"].fidelity > each["counterfactual"].fidelity for each in explanations
        ),
    }


def _judge_scores(
    judge: Explainer, task: EvaluationTask, before: Tensor, after: Tensor
) -> dict[str, float]:
    goal, was, now = judge.goal(task.target), judge.log_odds(before), judge.log_odds(after)
    return {
        "judge_agrees": goal.met(now).float().mean().item(),
        "other_label_changed": (goal.others(was) != goal.others(now)).any(1).float().mean().item(),
    }


def _on_soccer_balls(split: str, indices: Sequence[int], before: Tensor, after: Tensor) -> float:
    """The mean share of an image's change that lies on or beside its soccer balls."""
    masks = torch.stack([torch.from_numpy(soccer_mask(scene_of(split, i))) for i in indices])
    grown = F.max_pool2d(masks[:, None].float(), 2 * _MASK_GROWTH + 1, 1, _MASK_GROWTH)
    change = (after - before).abs()
    return ((change * grown).sum((1, 2, 3)) / change.sum((1, 2, 3)).clamp(min=1e-9)).mean().item()


class Evaluation:
    def __init__(
        self,
        explainer: Explainer,
        source: DataLocation,
        split: str,
        on_sheet: int,
        kinds: Sequence[str] = MAIN_KINDS,
    ) -> None:
        self.kinds = kinds
        bundle, device = explainer.bundle, explainer.placement.device
        self.explainer, self.split, self.on_sheet = explainer, split, on_sheet
        self.source = replace(
            source,
            size=max(bundle.image_size),
            channels=bundle.denoiser.channels,
            own_framing=bundle.classifier.framing,
        )
        self.data = self.source.load(split).resized(bundle.image_size)
        self.judge = bundle.judge and Explainer.from_bundle(
            bundle.joined_by(read_classifier(bundle.judge)), device
        )

    @functools.cached_property
    def training(self) -> Dataset:
        return self.source.load("train")

    def score(
        self, task: EvaluationTask, settings: Settings, count: int, sheet: Path
    ) -> dict[str, Any]:
        """Each image's seed is the settings' seed plus its place in the split."""
        name = task.name(self.data.multilabel)
        indices = starting_images(self.explainer, self.data, task, count)
        row: dict[str, Any] = {"task": name, "lam": settings.lam, "images": len(indices)}
        if not indices:
            return row
        explanations = []
        for index in tqdm(indices, desc=name, leave=False, disable=None):
            own = replace(settings, target=task.target, seed=settings.seed + index)
            x = from_bytes(self.data.pixels[index])
            explanations.append(self.explainer.examples(x, own, self.kinds))
        write_bytes(sheet, png_bytes(contact_sheet(explanations[: self.on_sheet], self.kinds[:3])))
        before, after = _stack(explanations, "original"), _stack(explanations, "counterfactual")
        row |= _own_scores(explanations)
        row["cout"] = fmean(
            cout(self.explainer, task.target, *pair) for pair in zip(before, after, strict=True)
        )
        if self.judge:
            row |= _judge_scores(self.judge, task, before, after)
        if self.source.kind == "sportballs" and task.target == {"soccerball": False}:
            row["change_on_soccer_balls"] = _on_soccer_balls(self.split, indices, before, after)
        row["found_by"] = dict(Counter(each["counterfactual"].found_by for each in explanations))
        verdicts = (each["counterfactual"].verdict for each in explanations[: self.on_sheet])
        return row | {"sheet": sheet.name, "verdicts": [v and v.reason for v in verdicts]}

    def run(
        self, tasks: Sequence[EvaluationTask], variants: Sequence[Settings], count: int, out: Path
    ) -> Iterator[dict[str, Any]]:
        """One row for each task and setting. `scores.json` is rewritten after each."""
        jobs = {}
        for number, (task, settings) in enumerate(itertools.product(tasks, variants), 1):
            slug = re.sub(r"\W+", "-", task.name(self.data.multilabel))[:60].strip("-")
            jobs[f"{number:02}-{slug}.png"] = task, settings
        earlier = our_record(out / SCORES, "model", "split", "tasks")
        ours = [SCORES, MEMORISATION, *jobs] if earlier else []
        claim(out, [SCORES, MEMORISATION, *jobs], ours, "evaluation")
        shared = asdict(self.explainer.completed(variants[0]))
        del shared["target"], shared["lam"]
        rows: list[dict[str, Any]] = []
        about = {"model": self.explainer.bundle.name, "split": self.split, "settings": shared}
        record = {"format": FORMAT, **about, "tasks": rows}
        if not earlier:
            write_json(out / SCORES, record)  # it vouches for the sheets
        for sheet, (task, settings) in jobs.items():
            rows.append(self.score(task, settings, count, out / sheet))
            write_json(out / SCORES, record)
            yield rows[-1]

    def memorisation(self) -> dict[str, float]:
        samples = self.explainer.samples(_MEMORISATION_SAMPLES)
        side = self.explainer.bundle.denoiser.size
        source = replace(self.source, size=side)
        unseen, seen = (source.load(each).resized((side, side)) for each in (self.split, "train"))
        return memorisation(samples, from_bytes(unseen.pixels[:_MEMORISATION_SAMPLES]), seen.pixels)
