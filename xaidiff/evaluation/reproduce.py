"""Running the paper's experiments, and reporting ours beside its figures."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._version import __version__
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.data.mnist import load_mnist
from xaidiff.data.sportballs import paper_cases
from xaidiff.errors import InputError
from xaidiff.evaluation.claims import FAR, MOST, check_claims
from xaidiff.evaluation.evaluate import EvaluationTask, starting_images
from xaidiff.evaluation.paper_tables import CLOSENESS_UNIT, EXPERIMENTS, PAPER_LAM, Experiment
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_bytes, png_bytes, to_tensor
from xaidiff.io.files import json_bytes, read_json, write_bytes
from xaidiff.io.output import claim, is_our_report, our_record, replace_files, roll_back
from xaidiff.models.bundle import read_bundle
from xaidiff.registry import DEFAULT_LAM
from xaidiff.viz.html import render
from xaidiff.viz.sheet import contact_sheet

FORMAT = 1
_COUNTS = {"one face": 1, "four faces": 4, "four cases": 4, "training faces": 16, "fours": 16}
_QUICK_IMAGES, _QUICK_PAPER_STEPS = 2, 50
# Each metric's name in the tables, and the factor to the paper's unit.
_METRICS = {
    "closeness": ("Closeness to the original", 1 / CLOSENESS_UNIT),
    "closeness_to_counterfactual": ("Closeness to the counterfactual", 1 / CLOSENESS_UNIT),
    "validity": ("Validity, %", 100),
    "fidelity": ("Fidelity, bits/dim", 1),
}


@dataclass(frozen=True)
class Plan:
    out: Path
    models: Sequence[str]
    methods: Sequence[str]
    celeba: Path | None = None
    mnist: Path | None = None
    quick: bool = False
    device: str | None = None


class _Runner:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.explainer = functools.cache(self._explainer)
        self.images = functools.cache(self._images)

    def _explainer(self, model: str) -> Explainer:
        return Explainer.from_bundle(read_bundle(model), self.plan.device)

    def _images(self, model: str, start: str) -> Tensor:
        count = min(_COUNTS[start], _QUICK_IMAGES) if self.plan.quick else _COUNTS[start]
        if model == "sportballs":
            return torch.stack([to_tensor(scene.image) for scene in paper_cases().values()])[:count]
        if model == "digits":
            assert self.plan.mnist is not None
            data, task = load_mnist(self.plan.mnist, "test"), EvaluationTask({"9": True}, "4")
        else:
            assert self.plan.celeba is not None
            training = start == "training faces"
            data = load_celeba(self.plan.celeba, "train" if training else "test", limit=200)
            task = EvaluationTask(dict.fromkeys(data.labels[:1] if training else data.labels, True))
        chosen = starting_images(self.explainer(model), data, task, count)
        if not chosen:
            raise InputError(f"The data holds no suitable images for: {start}.")
        return from_bytes(data.pixels[chosen])

    def run(self, experiment: Experiment, method: str) -> dict[str, Any]:
        """The experiment's metrics: from its file if that came from the same inputs, else anew."""
        explainer, paper = self.explainer(experiment.model), method == "paper"
        path = self.plan.out / "experiments" / f"{experiment.name}-{method}.json"
        images = self.images(experiment.model, experiment.start)
        lam = experiment.lam or (PAPER_LAM if paper else DEFAULT_LAM)
        steps = _QUICK_PAPER_STEPS if paper and self.plan.quick else None
        inputs = [
            FORMAT,
            __version__,
            explainer.bundle.fingerprint(),
            lam,
            steps,
            len(images),
            images.double().sum().item(),
        ]
        stored = read_json(path) if path.exists() and path.with_suffix(".png").exists() else {}
        if stored.get("inputs") == inputs:
            return stored["measured"]
        explanations = []
        rows = tqdm(images, f"{experiment.name}, {method}", leave=False, disable=None)
        for seed, x in enumerate(rows, 1000 * experiment.seed):
            settings = Settings(experiment.target, lam, seed, method, steps)
            explanations.append(explainer.examples(x, settings, experiment.kinds))
        measured = {
            kind: [
                {m: getattr(each[kind], m) for m in (*_METRICS, "valid")} for each in explanations
            ]
            for kind in experiment.kinds
        }
        record = {"format": FORMAT, "inputs": inputs, "measured": measured}
        sheet = png_bytes(contact_sheet(explanations, experiment.kinds))
        replace_files(path.parent, {f"{path.stem}.png": sheet, path.name: json_bytes(record)})
        return measured


def _rows(experiment: Experiment, runs: dict[str, Any]) -> list[list[str]]:
    """For each metric, the paper's row and then ours, as mean (standard deviation)."""
    rows = []
    for metric, (title, factor) in _METRICS.items():
        if metric in experiment.published:
            rows.append([title, "published", *experiment.published[metric]])
        elif metric == "closeness_to_counterfactual" and "affirmative" not in experiment.kinds:
            continue
        for method, measured in runs.items():
            columns = [
                [factor * each[metric] for each in measured[kind]] for kind in experiment.kinds
            ]
            cells = [f"{fmean(values):.2f} ({pstdev(values):.2f})" for values in columns]
            if method != "paper" and "without_validity" in experiment.kinds:
                cells[experiment.kinds.index("without_validity")] = "the photo"
            rows.append([title, f"{method} method", *cells])
    return rows


def _methods(plan: Plan, experiment: Experiment) -> list[str]:
    """Name each method in full: "fast" stands for all the quick ones that suit the model."""
    quick = ["editor", "features"] if experiment.model == "faces" else ["diffusion"]
    return [name for method in plan.methods for name in (quick if method == "fast" else [method])]


def _claim(out: Path, stems: Sequence[str]) -> None:
    def files(stems: Sequence[str]) -> list[str]:
        return [f"{stem}.{suffix}" for stem in stems for suffix in ("json", "png")]

    roll_back(out / "experiments")
    ours = files([stem for stem in stems if our_record(out / f"{stem}.json", "inputs")])
    ours += ["report.html"] * is_our_report(out / "report.html", "The paper's experiments")
    claim(out, ["report.html", *files(stems)], ours, "reproduction")


def reproduce(plan: Plan) -> list[dict[str, Any]]:
    """Run what is not done yet, write `report.html`, and return the report's sections."""
    for model, flag, folder in (
        ("faces", "--celeba", plan.celeba),
        ("digits", "--mnist", plan.mnist),
    ):
        if model in plan.models and (folder is None or not folder.is_dir()):
            raise InputError(f"The {model} tables need {flag} FOLDER. --only chooses other tables.")
    runner, sections = _Runner(plan), []
    chosen = [experiment for experiment in EXPERIMENTS if experiment.model in plan.models]
    _claim(plan.out, [f"experiments/{e.name}-{m}" for e in chosen for m in _methods(plan, e)])
    for experiment in tqdm(chosen, desc="Experiments", disable=None):
        runs = {method: runner.run(experiment, method) for method in _methods(plan, experiment)}
        stem = plan.out / "experiments" / experiment.name
        sections.append(
            {
                "experiment": experiment,
                "rows": _rows(experiment, runs),
                "claims": {method: check_claims(measured) for method, measured in runs.items()},
                "sheets": {method: Path(f"{stem}-{method}.png").read_bytes() for method in runs},
            }
        )
    page = render(
        "reproduce", sections=sections, quick=plan.quick, unit=CLOSENESS_UNIT, most=MOST, far=FAR
    )
    write_bytes(plan.out / "report.html", page.encode())
    return sections
