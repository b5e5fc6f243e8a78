"""`xaidiff reproduce`: running the paper's experiments, and reporting our figures beside its own.

The paper is Vaeth et al. (2024), *Generative Example-Based Explanations* (arXiv:2410.20890). Each
of its experiments explains a classifier's answers for a few images.

An explanation has several *kinds* of image, each of which is an `Example`. The counterfactual is a
realistic edit that makes a classifier give a chosen *target* label. The affirmative is an edit of
the counterfactual that gets the original label again. "without_validity" is a counterfactual made
with no push toward the target. Each image is measured by its closeness (its distance from the
original), its validity (the probability of the label that it aims at) and its fidelity (the
negative ELBO under a diffusion model). It is `valid` if it gets the label that it aims at.

Every experiment runs with each chosen method of editing. "paper" is the paper's own sampler, a
guided diffusion from pure noise. "fast" stands for xaidiff's quicker methods: "editor" (a network
that edits in one pass), "features" (named edits of a face, such as a smile) and "diffusion" (a
short guided diffusion). λ (`lam`) sets how hard a method pushes toward the target. The output
folder gets:

    experiments/NAME-METHOD.json   the measurements, and the inputs that they came from
    experiments/NAME-METHOD.png    a contact sheet: all the images in one picture
    report.html                    the tables, the sheets, and which of the paper's claims hold

A *run* is one experiment with one method. A run whose stored inputs still match is not repeated, so
the same command resumes. A run's `Measurements` hold, for each kind, the metrics of each image. An
experiment's `published` holds the paper's own figures.

A *model* is a classifier with the generative networks that edit images for it. Its `bundle` holds
the networks, and an `Explainer` runs them. The model "sportballs" is for the paper's synthetic
scenes of balls, which xaidiff draws by itself.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._version import __version__
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.data.mnist import load_mnist
from xaidiff.data.sportballs import paper_cases
from xaidiff.errors import InputError
from xaidiff.evaluation.claims import CLAIMS, Measurements, check_claims
from xaidiff.evaluation.paper_tables import CLOSENESS_UNIT, EXPERIMENTS, PAPER_LAM, Experiment
from xaidiff.evaluation.tasks import EvaluationTask, starting_images
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_uint8, png_bytes, to_tensor
from xaidiff.io.files import json_bytes, read_json, write_bytes
from xaidiff.io.output import (
    check_overwrite,
    is_our_report,
    read_our_record,
    replace_files,
    roll_back,
)
from xaidiff.models.bundle import read_bundle
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import Example
from xaidiff.viz.html import render
from xaidiff.viz.sheet import contact_sheet

# The version of the JSON files' layout.
FORMAT = 1
_REPORT = "report.html"
_RUNS_FOLDER = "experiments"
# An experiment's `start` names the set of images that it explains. These are the sets' sizes. The
# "four cases" are scenes in which soccer balls are apart, several, behind another ball, or partly
# hidden. "fours" are MNIST images of the digit 4.
_IMAGE_COUNTS = {"one face": 1, "four faces": 4, "four cases": 4, "training faces": 16, "fours": 16}


@dataclass(frozen=True)
class ReproductionConfig:
    """The sizes of a reproduction."""

    # The most images for an experiment in a quick run.
    quick_images: int = 2
    # The steps of the paper's sampler in a quick run.
    quick_paper_steps: int = 50
    # The faces are chosen from the start of a split of CelebA. This many images are considered.
    celeba_images: int = 200
    # an image's seed = seed_stride * the experiment's seed + the image's index
    seed_stride: int = 1000


REPRODUCTION = ReproductionConfig()


class _Metric(NamedTuple):
    title: str  # Its name in the report's tables.
    factor: float  # our figure * factor = the figure in the paper's unit


# The keys are fields of `Example`.
# `CLOSENESS_UNIT` is the number of grey levels in the paper's unit of distance.
_METRICS = {
    "closeness": _Metric("Closeness to the original", 1 / CLOSENESS_UNIT),
    "closeness_to_counterfactual": _Metric("Closeness to the counterfactual", 1 / CLOSENESS_UNIT),
    "validity": _Metric("Validity, %", 100),
    "fidelity": _Metric("Fidelity, bits/dim", 1),
}


@dataclass(frozen=True)
class ReproductionPlan:
    """What to reproduce, as the command line gives it.

    Attributes:
        out: The output folder.
        models: The models whose experiments run: any of "sportballs", "faces" and "digits".
        methods: The methods to run each experiment with.
        celeba: The folder of the CelebA data set, which "faces" needs.
        mnist: The folder of the MNIST data set, which "digits" needs.
        quick: Whether to use few images and few steps. Such a run shows only that the command
            works, and says nothing about the paper's claims.
        device: The torch device, or None to choose one.
    """

    out: Path
    models: Sequence[str]
    methods: Sequence[str]
    celeba: Path | None = None
    mnist: Path | None = None
    quick: bool = False
    device: str | None = None


def _run_name(experiment: Experiment, method: str) -> str:
    """Return the path of a run's two files within the output folder, without their suffix."""
    return f"{_RUNS_FOLDER}/{experiment.name}-{method}"


def _metrics_of(example: Example) -> dict[str, float]:
    return {name: getattr(example, name) for name in (*_METRICS, "valid")}


class _ExperimentRunner:
    """Runs experiments. It loads each model and each set of images only once."""

    def __init__(self, plan: ReproductionPlan) -> None:
        self.plan = plan
        self.explainer = functools.cache(self._load_explainer)
        self.images = functools.cache(self._load_images)

    def _load_explainer(self, model: str) -> Explainer:
        return Explainer.from_bundle(read_bundle(model), self.plan.device)

    def _load_images(self, model: str, image_set: str) -> Tensor:
        """Return the batch of images that an experiment explains, on the -1..1 scale."""
        count = _IMAGE_COUNTS[image_set]
        if self.plan.quick:
            count = min(count, REPRODUCTION.quick_images)
        if model == "sportballs":
            return torch.stack([to_tensor(scene.image) for scene in paper_cases().values()])[:count]

        if model == "digits":
            assert self.plan.mnist is not None
            data = load_mnist(self.plan.mnist, "test")
            task = EvaluationTask(target={"9": True}, source="4")
        else:
            assert self.plan.celeba is not None
            is_training = image_set == "training faces"
            split = "train" if is_training else "test"
            data = load_celeba(self.plan.celeba, split, limit=REPRODUCTION.celeba_images)
            # The test faces are chosen to lack every label (eyeglasses, smiling and blond), so that
            # all the experiments can share them. Training faces need only lack the first label.
            absent_labels = data.labels[:1] if is_training else data.labels
            task = EvaluationTask(target=dict.fromkeys(absent_labels, True))
        # These are the first images that have the task's `source` class, or else lack its target
        # labels, both in truth and according to the classifier.
        indices = starting_images(self.explainer(model), data, task, count)
        if not indices:
            raise InputError(f"The data holds no suitable images for: {image_set}.")
        return from_uint8(data.pixels[indices])

    def run(self, experiment: Experiment, method: str) -> Measurements:
        """Run one experiment with one method, unless its files hold a run on the same inputs."""
        explainer = self.explainer(experiment.model)
        images = self.images(experiment.model, experiment.start)
        is_paper = method == "paper"
        lam = experiment.lam or (PAPER_LAM if is_paper else DEFAULT_LAM)
        steps = REPRODUCTION.quick_paper_steps if is_paper and self.plan.quick else None

        image_checksum = images.double().sum().item()
        model_hash = explainer.bundle.fingerprint()
        inputs = [FORMAT, __version__, model_hash, lam, steps, len(images), image_checksum]
        record_path = self.plan.out / f"{_run_name(experiment, method)}.json"
        sheet_path = record_path.with_suffix(".png")
        if record_path.exists() and sheet_path.exists():
            stored = read_json(record_path)
            if stored.get("inputs") == inputs:
                return stored["measured"]

        explanations = []
        progress = tqdm(images, desc=f"{experiment.name}, {method}", leave=False, disable=None)
        for index, x in enumerate(progress):
            seed = REPRODUCTION.seed_stride * experiment.seed + index
            settings = Settings(experiment.target, lam=lam, seed=seed, method=method, steps=steps)
            explanations.append(explainer.examples(x, settings, experiment.kinds))
        measurements = {}
        for kind in experiment.kinds:
            measurements[kind] = [_metrics_of(examples[kind]) for examples in explanations]

        record = {"format": FORMAT, "inputs": inputs, "measured": measurements}
        files = {
            sheet_path.name: png_bytes(contact_sheet(explanations, experiment.kinds)),
            record_path.name: json_bytes(record),
        }
        replace_files(record_path.parent, files)
        return measurements


def _table_cell(measurements: Measurements, method: str, kind: str, metric: str) -> str:
    """Return one of our figures as "mean (standard deviation)", in the paper's unit."""
    if kind == "without_validity" and method != "paper":
        return "the photo"  # With no push toward the target, the quick methods change nothing.
    values = [_METRICS[metric].factor * metrics[metric] for metrics in measurements[kind]]
    return f"{fmean(values):.2f} ({pstdev(values):.2f})"


def _table_rows(experiment: Experiment, runs: dict[str, Measurements]) -> list[list[str]]:
    """Return an experiment's table: for each metric, the paper's row and then each method's."""
    rows = []
    for metric, (title, _) in _METRICS.items():
        if metric in experiment.published:
            rows.append([title, "published", *experiment.published[metric]])
        elif metric == "closeness_to_counterfactual" and "affirmative" not in experiment.kinds:
            continue
        for method, measurements in runs.items():
            cells = [_table_cell(measurements, method, kind, metric) for kind in experiment.kinds]
            rows.append([title, f"{method} method", *cells])
    return rows


def _methods_for(plan: ReproductionPlan, experiment: Experiment) -> list[str]:
    """Return the plan's methods, with "fast" replaced by all the quick ones that suit the model."""
    methods = []
    for method in plan.methods:
        if method != "fast":
            methods.append(method)
        elif experiment.model == "faces":
            methods += ["editor", "features"]
        else:
            methods.append("diffusion")
    return methods


def _check_data_folders(plan: ReproductionPlan) -> None:
    """Raise an `InputError` if a chosen model's data set has no folder."""
    needs = [("faces", "--celeba", plan.celeba), ("digits", "--mnist", plan.mnist)]
    for model, flag, folder in needs:
        if model in plan.models and (folder is None or not folder.is_dir()):
            raise InputError(f"The {model} tables need {flag} FOLDER. --only chooses other tables.")


def _check_output_folder(plan: ReproductionPlan, experiments: Sequence[Experiment]) -> None:
    """Raise an `InputError` if a file would be overwritten that no earlier reproduction wrote."""
    roll_back(plan.out / _RUNS_FOLDER)  # An interrupted run may have left a write half done.
    to_write = [_REPORT]
    replaceable = []
    # `is_our_report` and `read_our_record` recognise files that xaidiff wrote, by the report's
    # title and by a JSON key.
    if is_our_report(plan.out / _REPORT, "The paper's experiments"):
        replaceable.append(_REPORT)
    for experiment in experiments:
        for method in _methods_for(plan, experiment):
            name = _run_name(experiment, method)
            files = [f"{name}.json", f"{name}.png"]
            to_write += files
            if read_our_record(plan.out / f"{name}.json", "inputs"):
                replaceable += files
    check_overwrite(plan.out, to_write, replaceable, "reproduction")


def _report_section(runner: _ExperimentRunner, experiment: Experiment) -> dict[str, Any]:
    """Run one experiment with each method, and return its section of the report."""
    plan = runner.plan
    runs = {method: runner.run(experiment, method) for method in _methods_for(plan, experiment)}
    sheets = {}
    for method in runs:
        sheets[method] = (plan.out / f"{_run_name(experiment, method)}.png").read_bytes()
    return {
        "experiment": experiment,
        "rows": _table_rows(experiment, runs),
        "claims": {method: check_claims(measurements) for method, measurements in runs.items()},
        "sheets": sheets,
    }


def reproduce(plan: ReproductionPlan) -> list[dict[str, Any]]:
    """Run the experiments that are not done yet, and write the report.

    Returns:
        The report's sections, one for each experiment. Each is a dict of the "experiment", the
        "rows" of its table, and two dicts by method: "claims" has the paper's conclusions, each
        with whether it holds, and "sheets" has the contact sheet as PNG bytes.

    Raises:
        InputError: If a data set is missing, or a file that xaidiff did not write would be
            overwritten.
    """
    _check_data_folders(plan)
    experiments = [experiment for experiment in EXPERIMENTS if experiment.model in plan.models]
    _check_output_folder(plan, experiments)
    runner = _ExperimentRunner(plan)
    sections = [
        _report_section(runner, experiment)
        for experiment in tqdm(experiments, desc="Experiments", disable=None)
    ]
    page = render(
        "reproduce",
        sections=sections,
        quick=plan.quick,
        unit=CLOSENESS_UNIT,
        # The claims' thresholds: the share of images that counts as "most", and the multiple of the
        # counterfactuals' distance that counts as "far".
        most=CLAIMS.min_share,
        far=CLAIMS.far_factor,
    )
    write_bytes(plan.out / _REPORT, page.encode())
    return sections
