"""The command `xaidiff evaluate`: scoring a model's explanations on a data set, task by task.

A task is one change of label, such as adding eyeglasses or turning a 4 into a 9. Its *target* is
the label that the classifier should give afterwards. For each task, the first suitable images are
explained, and `scoring` scores their counterfactuals, as it does for `xaidiff.evaluate`. This
module adds the figures of the other *kinds* of example in an explanation:

- "original": the image.
- "counterfactual": a realistic edit of it that gets the target label.
- "affirmative": a realistic edit of the counterfactual that gets the original label again.
- "adversarial": an unrealistic change of the original that gets the target label.

An example is `valid` if the classifier gives it the label that it aims at, and its verdict is
"genuine" if that label survives small perturbations. `Settings` holds the options of one
explanation, such as λ (`lam`), which runs from 0 (stay close) to 1 (convince the classifier).

The output folder gets `scores.json`, with a row for each task. Each task also gets a contact sheet,
which is one picture of its first explanations, and a subfolder like that of `xaidiff.evaluate`.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from xaidiff.config import Settings
from xaidiff.data.dataset import Dataset
from xaidiff.data.sources import DataLocation
from xaidiff.data.sportballs import scene_of, soccer_mask
from xaidiff.evaluation.folder import earlier_edits
from xaidiff.evaluation.memorisation import memorisation
from xaidiff.evaluation.pairs import Pair, Pairs, real_images
from xaidiff.evaluation.record import Evaluation
from xaidiff.evaluation.scoring import Explanation, ScoringPlan, score_pairs
from xaidiff.evaluation.summary import as_figures
from xaidiff.evaluation.task_images import (
    FolderImages,
    RegisteredImages,
    for_explainer,
    images_with,
)
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.loading import ImageLike
from xaidiff.images.pixels import from_uint8, png_bytes, to_tensor
from xaidiff.io.files import write_bytes, write_json
from xaidiff.io.output import check_overwrite, read_our_record, roll_back
from xaidiff.metrics.intervals import Estimate, estimate_mean, estimate_share
from xaidiff.results import MAIN_KINDS
from xaidiff.target import describe_target
from xaidiff.viz.sheet import contact_sheet

# The version of the layout of `scores.json`.
FORMAT = 1
SCORES = "scores.json"
MEMORISATION = "memorisation.json"
# The one figure of a task that is a mean of shares, and so cannot exceed 1.
_ON_BALLS = "change_on_soccer_balls"

# The figures of a task's summary that `scores.json` repeats, by their names there.
_FROM_SUMMARY = {
    "flipped": "flip_rate",
    "validity": "validity",
    "closeness": "closeness",
    "fidelity": "fidelity",
    "original_fidelity": "original_fidelity",
    "counterfactual_genuine": "robust_rate",
    "cout": "cout",
    "other_labels_changed": "other_labels_changed",
    "similarity": "similarity",
    "kernel_distance": "kernel_distance",
    "kernel_distance_floor": "kernel_distance_floor",
    "judge_agrees": "judge_agrees",
}


@dataclass(frozen=True)
class EvaluationConfig:
    """The sizes of an evaluation that the command line does not set."""

    # If a classifier answers yes or no for each label, and has at most this many labels, one more
    # task asks for yes on all of them at once.
    max_labels_together: int = 3
    # For the synthetic data set "sportballs": a change within this many pixels of a soccer ball
    # counts as on the ball.
    ball_margin: int = 3
    # The number of samples, and of held-out images, in the test of whether the prior copies its
    # training images.
    memorisation_samples: int = 64
    # The kernel distance takes this many real images for each edit. Its floor compares two halves
    # of them, each of which is then as large as the set of edits.
    real_per_edit: int = 2
    # It takes at least this many, if the data has them.
    min_real: int = 32


EVALUATION = EvaluationConfig()


@dataclass(frozen=True)
class EvaluationTask:
    """One change of label to evaluate.

    Attributes:
        target: The labels to reach, each with its wanted answer.
        source: The class whose images are explained. If it is None, those are the images with the
            opposite of every answer in the target.
    """

    target: dict[str, bool]
    source: str | None = None

    def name(self, multilabel: bool) -> str:
        """Return the task in words, such as "4 to 9"."""
        target = describe_target(self.target, multilabel)
        return f"{self.source} to {target}" if self.source else target

    @property
    def starting_labels(self) -> dict[str, bool]:
        """The labels that an image must have before it is edited."""
        if self.source:
            return {self.source: True}
        return {label: not wanted for label, wanted in self.target.items()}


def all_tasks(labels: Sequence[str], multilabel: bool) -> list[EvaluationTask]:
    """Return the tasks that run when the user names no target.

    If the labels are independent yes/no questions (`multilabel`), each is turned on and each off.
    If there are only a few labels, one more task turns them all on together. If the labels are
    competing classes, there is one task for each ordered pair of classes.
    """
    if not multilabel:
        pairs = itertools.permutations(labels, 2)
        return [EvaluationTask({target: True}, source) for source, target in pairs]
    tasks = [EvaluationTask({label: True}) for label in labels]
    tasks += [EvaluationTask({label: False}) for label in labels]
    if 1 < len(labels) <= EVALUATION.max_labels_together:
        tasks.append(EvaluationTask(dict.fromkeys(labels, True)))
    return tasks


def starting_images(
    explainer: Explainer, data: Dataset, task: EvaluationTask, count: int
) -> list[int]:
    """Return the indices of the first `count` images that a task can start from, or of fewer."""
    return images_with(explainer, data, task.starting_labels, count)


def _other_kinds_scores(examples: Explanation) -> dict[str, float | bool]:
    """Return one image's scores of the affirmative and the adversarial example, if it has them."""
    if "affirmative" not in examples:
        return {}
    affirmative, adversarial = examples["affirmative"], examples["adversarial"]
    return {
        "affirmative_valid": affirmative.valid,
        "affirmative_to_counterfactual": affirmative.closeness_to_counterfactual,
        "adversarial_valid": adversarial.valid,
        "adversarial_genuine": adversarial.verdict is not None and adversarial.verdict.genuine,
        "adversarial_fidelity": adversarial.fidelity,
        "adversarial_has_worse_fidelity": (
            adversarial.fidelity > examples["counterfactual"].fidelity
        ),
    }


def _change_on_soccer_balls(split: str, index: int, examples: Explanation) -> float:
    """Return the share of an image's change that lies on or beside its soccer balls.

    The data set "sportballs" is drawn by a program, so it is known where each ball is. An edit
    that removes the soccer balls should change nothing else.
    """
    # `scene_of` describes the balls in one image of the data set.
    on_ball = torch.from_numpy(soccer_mask(scene_of(split, index)))[None].float()
    margin = EVALUATION.ball_margin
    near_ball = F.max_pool2d(on_ball, kernel_size=2 * margin + 1, stride=1, padding=margin)
    before, after = (to_tensor(examples[kind].image) for kind in ("original", "counterfactual"))
    change = (after - before).abs()
    return float((change * near_ball).sum() / change.sum().clamp(min=1e-9))


def _estimate(name: str, values: Sequence[float | bool]) -> Estimate:
    """Return the share of a figure's yes/no answers, or the mean of its numbers."""
    if isinstance(values[0], bool):
        return estimate_share(values.count(True), len(values))
    return estimate_mean(values, lowest=0, highest=1 if name == _ON_BALLS else math.inf)


def _task_figures(evaluation: Evaluation, extra: dict[str, list[float | bool]]) -> dict[str, Any]:
    """Return a task's figures with their intervals, from its summary and its images' scores."""
    summary = evaluation.summary
    estimates = {
        name: Estimate(summary[key], summary["intervals"][key])
        for name, key in _FROM_SUMMARY.items()
        if summary[key] is not None
    }
    if "judge_agrees" in estimates:
        scored = (row for row in evaluation.rows if row["status"] == "scored")
        any_changed = [bool(row["judge_other_labels_changed"]) for row in scored]
        estimates["other_label_changed"] = estimate_share(sum(any_changed), len(any_changed))
    return as_figures(estimates | {name: _estimate(name, values) for name, values in extra.items()})


def _task_stem(number: int, task_name: str) -> str:
    """Return the name of a task's subfolder and contact sheet, such as "01-4-to-9"."""
    slug = re.sub(r"\W+", "-", task_name)[:60].strip("-")
    return f"{number:02}-{slug}"


@dataclass(frozen=True)
class TaskOptions:
    """What all the tasks of one command share.

    Attributes:
        split: "val" or "test", or "all" for the whole of a plain folder.
        count: The most images to edit for each task.
        on_sheet: The number of explanations on each contact sheet.
        kinds: The kinds of example to make: the first two of `MAIN_KINDS`, or all four.
        real: A folder of real images for the kernel distance. By default they are from the data.
        align: Whether to find a face in each photo. By default, the classifier decides.
        dinov2: Whether to measure the similarity and the kernel distance.
    """

    split: str
    count: int
    on_sheet: int
    kinds: Sequence[str] = MAIN_KINDS
    real: Path | None = None
    align: bool | None = None
    dinov2: bool = True


class TaskRunner:
    """Evaluates one model on some tasks, with the images of one data set."""

    def __init__(
        self,
        explainer: Explainer,
        source: DataLocation,
        tasks: Sequence[EvaluationTask],
        options: TaskOptions,
    ) -> None:
        self.explainer = explainer
        self.source = for_explainer(source, explainer)
        self.tasks = tasks
        self.options = options
        self.images: FolderImages | RegisteredImages
        if source.kind == "folder":
            labels = [label for task in tasks for label in task.starting_labels | task.target]
            self.images = FolderImages(explainer, source, options.split, labels, options.align)
        else:
            self.images = RegisteredImages(explainer, self.source, options.split)

    def _name(self, task: EvaluationTask) -> str:
        return task.name(self.explainer.classifier.multilabel)

    def _real(self, task: EvaluationTask) -> Iterable[ImageLike | Framed]:
        if self.options.real:
            return real_images(self.options.real)
        count = max(EVALUATION.min_real, EVALUATION.real_per_edit * self.options.count)
        return (pair.original for pair in self.images.select(task.target, count))

    def score_task(self, task: EvaluationTask, settings: Settings, folder: Path) -> dict[str, Any]:
        """Score a task, write its subfolder and the contact sheet beside it, and return its row.

        If no image suits the task, the row has no scores, and nothing is written.
        """
        options = self.options
        row: dict[str, Any] = {"task": self._name(task), "lam": settings.lam, "images": 0}
        pairs = self.images.select(task.starting_labels, options.count)
        first = next(pairs, None)
        if first is None:
            return row

        on_sheet: list[Explanation] = []
        extra_scores = defaultdict(list)
        removes_balls = self.source.kind == "sportballs" and task.target == {"soccerball": False}

        def on_scored(pair: Pair, examples: Explanation) -> None:
            if len(on_sheet) < options.on_sheet:
                on_sheet.append(examples)
            scores = _other_kinds_scores(examples)
            if removes_balls:
                share = _change_on_soccer_balls(options.split, pair.index, examples)
                scores[_ON_BALLS] = share
            for name, value in scores.items():
                extra_scores[name].append(value)

        plan = ScoringPlan(
            settings=replace(settings, target=task.target),
            real=self._real(task),
            align=options.align,
            dinov2=options.dinov2,
            out=folder,
            kinds=options.kinds,
            on_scored=on_scored,
        )
        evaluation = score_pairs(self.explainer, Pairs(itertools.chain([first], pairs)), plan)
        sheet_path = folder.with_name(f"{folder.name}.png")
        # The sheet leaves out the fourth kind, the adversarial example.
        write_bytes(sheet_path, png_bytes(contact_sheet(on_sheet, options.kinds[:3])))

        scored = (image for image in evaluation.rows if image["status"] == "scored")
        verdicts = (examples["counterfactual"].verdict for examples in on_sheet)
        return row | {
            "images": evaluation.summary["images"],
            **_task_figures(evaluation, extra_scores),
            # How many counterfactuals each editing algorithm found.
            "found_by": dict(Counter(image["found_by"] for image in scored)),
            "sheet": sheet_path.name,
            "folder": folder.name,
            # For each counterfactual on the sheet, its verdict as a sentence.
            "verdicts": [verdict.reason if verdict else None for verdict in verdicts],
            "notes": evaluation.summary["notes"],
        }

    def run(self, variants: Sequence[Settings], out: Path) -> Iterator[dict[str, Any]]:
        """Score each task under each of the settings, and rewrite `scores.json` after each.

        Args:
            variants: The settings, which differ only in λ. Their own targets are ignored.
            out: The output folder.

        Yields:
            Each row of `scores.json`, as soon as it is measured.

        Raises:
            InputError: If that would overwrite a file which is no part of an earlier evaluation.
        """
        jobs = {}
        for number, (task, settings) in enumerate(itertools.product(self.tasks, variants), 1):
            jobs[_task_stem(number, self._name(task))] = (task, settings)

        file_names = [SCORES, MEMORISATION, *(f"{stem}.png" for stem in jobs)]
        # `read_our_record` returns {} unless the file is JSON of ours with these keys.
        has_earlier_run = bool(read_our_record(out / SCORES, "model", "split", "tasks"))
        replaceable = file_names if has_earlier_run else []
        check_overwrite(out, file_names, replaceable, "evaluation")
        for stem in jobs:
            roll_back(out / stem)  # An interrupted run may have left a write half done.
            earlier_edits(out / stem)  # raises if a user's file is in the way

        shared_settings = asdict(self.explainer.with_defaults(variants[0]))
        del shared_settings["target"], shared_settings["lam"]
        rows: list[dict[str, Any]] = []
        record = {
            "format": FORMAT,
            "model": self.explainer.bundle.name,
            "split": self.images.split,
            "settings": shared_settings,
            "tasks": rows,
        }
        if not has_earlier_run:
            # This file marks the folder as ours, in case the run stops after its first sheet.
            write_json(out / SCORES, record)
        for stem, (task, settings) in jobs.items():
            row = self.score_task(task, settings, out / stem)
            rows.append(row)
            write_json(out / SCORES, record)
            yield row

    def memorisation(self) -> dict[str, float]:
        """Test whether the prior's samples are copies of training images.

        The validation or test split supplies the unseen real images that they are compared with.
        """
        count = EVALUATION.memorisation_samples
        samples = self.explainer.samples(count)
        side = self.explainer.bundle.denoiser.size
        source = replace(self.source, size=side)
        unseen = source.load("val" if self.options.split == "val" else "test").resized((side, side))
        training = source.load("train").resized((side, side))
        return memorisation(samples, from_uint8(unseen.pixels[:count]), training.pixels)
