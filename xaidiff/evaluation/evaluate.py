"""`xaidiff evaluate`: scoring a model's explanations on a labelled data set.

A task is one change of label, such as adding eyeglasses or turning a 4 into a 9. Its *target* is
the label that the classifier should give afterwards. For each task, the first suitable images of a
split are explained, and the metrics are averaged. An explanation is a dict of *examples*, which are
images with their metrics. Its keys are the *kinds* of example, which `MAIN_KINDS` lists:

- "original": the image.
- "counterfactual": a realistic edit of it that gets the target label.
- "affirmative": a realistic edit of the counterfactual that gets the original label again.
- "adversarial": an unrealistic change of the original that gets the target label.

Each has a closeness (its distance from the original, on the pixel scale 0..255), a validity (the
probability of the label that it aims at), a fidelity (its negative ELBO in bits per dimension,
lower being more realistic) and a verdict, which is "genuine" if the label survives small
perturbations. It is `valid` if the classifier gives it the label that it aims at.

`Settings` holds the options of one explanation, such as its target, its random seed and λ (`lam`).
λ runs from 0 (stay close to the original) to 1 (convince the classifier).

The model is a `bundle`: a classifier with its prior (`bundle.denoiser`), which is a diffusion model
of the images. An `Explainer` runs a bundle. Some bundles also name a judge, a second classifier
that plays no part in making the edits. If the judge agrees with a counterfactual's label, the edit
has not just exploited the first classifier.

The output folder gets `scores.json`, and for each task a contact sheet: one picture with the images
of its first explanations.
"""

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
from xaidiff.images.pixels import from_uint8, png_bytes, to_tensor
from xaidiff.io.files import write_bytes, write_json
from xaidiff.io.output import check_overwrite, read_our_record
from xaidiff.models.bundle import read_classifier
from xaidiff.results import MAIN_KINDS, Example
from xaidiff.target import describe_target
from xaidiff.viz.sheet import contact_sheet

# The version of the layout of `scores.json`.
FORMAT = 1
SCORES = "scores.json"
MEMORISATION = "memorisation.json"

# The examples of one image, by kind.
Explanation = dict[str, Example]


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
    """Return the indices of the first `count` images that a task can start from, or of fewer.

    An image must have the task's starting labels both in truth and according to the classifier.
    """
    if task.source:
        starting_labels = {task.source: True}
    else:
        starting_labels = {label: not wanted for label, wanted in task.target.items()}
    # `column` tells for each image whether it truly has the label. `meets`, below, tells whether
    # the classifier gives one image these labels.
    matches = [data.column(label) == answer for label, answer in starting_labels.items()]
    truly_suitable = torch.stack(matches).all(0).nonzero()[:, 0].tolist()
    # This is lazy, so that the classifier sees no more images than are needed.
    suitable = (
        index
        for index in truly_suitable
        if explainer.meets(from_uint8(data.pixels[index]), starting_labels)
    )
    return list(itertools.islice(suitable, count))


def _stack_images(explanations: Sequence[Explanation], kind: str) -> Tensor:
    """Return the images of one kind as a batch, on the -1..1 scale."""
    return torch.stack([to_tensor(examples[kind].image) for examples in explanations])


def _mean_metrics(explanations: Sequence[Explanation]) -> dict[str, float]:
    """Average the metrics that the examples already carry. A yes/no metric becomes a share."""

    def mean(kind: str, field: str) -> float:
        return fmean(getattr(examples[kind], field) for examples in explanations)

    def genuine_share(kind: str) -> float:
        verdicts = (examples[kind].verdict for examples in explanations)
        return fmean(verdict is not None and verdict.genuine for verdict in verdicts)

    scores = {
        "flipped": mean("counterfactual", "valid"),
        "validity": mean("counterfactual", "validity"),
        "closeness": mean("counterfactual", "closeness"),
        "fidelity": mean("counterfactual", "fidelity"),
        "original_fidelity": mean("original", "fidelity"),
        "counterfactual_genuine": genuine_share("counterfactual"),
    }
    if "affirmative" not in explanations[0]:
        return scores
    return scores | {
        "affirmative_valid": mean("affirmative", "valid"),
        "affirmative_to_counterfactual": mean("affirmative", "closeness_to_counterfactual"),
        "adversarial_valid": mean("adversarial", "valid"),
        "adversarial_genuine": genuine_share("adversarial"),
        "adversarial_fidelity": mean("adversarial", "fidelity"),
        "adversarial_has_worse_fidelity": fmean(
            examples["adversarial"].fidelity > examples["counterfactual"].fidelity
            for examples in explanations
        ),
    }


def _judge_scores(
    judge: Explainer, task: EvaluationTask, originals: Tensor, counterfactuals: Tensor
) -> dict[str, float]:
    """Return how often the judge gives the target, and how often it sees another label change."""
    # A goal is the target in tensor form. `other_labels` gives the predictions for the yes/no
    # labels that the target does not name.
    goal = judge.goal(task.target)
    log_odds_before = judge.log_odds(originals)
    log_odds_after = judge.log_odds(counterfactuals)
    other_label_changed = (
        goal.other_labels(log_odds_before) != goal.other_labels(log_odds_after)
    ).any(1)
    return {
        "judge_agrees": goal.is_met(log_odds_after).float().mean().item(),
        "other_label_changed": other_label_changed.float().mean().item(),
    }


def _change_on_soccer_balls(
    split: str, indices: Sequence[int], originals: Tensor, counterfactuals: Tensor
) -> float:
    """Return the mean share of an image's change that lies on or beside its soccer balls.

    The data set "sportballs" is drawn by a program, so it is known where each ball is. An edit
    that removes the soccer balls should change nothing else.
    """
    # `scene_of` describes the balls in one image of the data set.
    masks = [torch.from_numpy(soccer_mask(scene_of(split, index))) for index in indices]
    margin = EVALUATION.ball_margin
    near_ball = F.max_pool2d(
        torch.stack(masks)[:, None].float(), kernel_size=2 * margin + 1, stride=1, padding=margin
    )
    change = (counterfactuals - originals).abs()
    shares = (change * near_ball).sum((1, 2, 3)) / change.sum((1, 2, 3)).clamp(min=1e-9)
    return shares.mean().item()


def _sheet_name(number: int, task_name: str) -> str:
    """Return the file name of a contact sheet, such as "01-4-to-9.png"."""
    slug = re.sub(r"\W+", "-", task_name)[:60].strip("-")
    return f"{number:02}-{slug}.png"


class Evaluation:
    """Evaluates one model on one split of a data set."""

    def __init__(
        self,
        explainer: Explainer,
        source: DataLocation,
        split: str,
        on_sheet: int,
        kinds: Sequence[str] = MAIN_KINDS,
    ) -> None:
        """Load the split, cropped and resized as the model takes it, and the judge if there is one.

        Args:
            explainer: The explainer of the model.
            source: Where the data set is.
            split: The name of the split, such as "test".
            on_sheet: The number of explanations on each contact sheet.
            kinds: The kinds of example to make: the first two of `MAIN_KINDS`, or all four.
        """
        bundle = explainer.bundle
        self.explainer = explainer
        self.split = split
        self.on_sheet = on_sheet
        self.kinds = kinds
        self.source = replace(
            source,
            size=max(bundle.image_size),
            channels=bundle.denoiser.channels,
            # How a photo is cropped and resized into the classifier's input.
            classifier_framing=bundle.classifier.framing,
        )
        self.data = self.source.load(split).resized(bundle.image_size)
        self.judge: Explainer | None = None
        if bundle.judge:
            bundle_with_judge = bundle.with_classifier(read_classifier(bundle.judge))
            self.judge = Explainer.from_bundle(bundle_with_judge, explainer.placement.device)

    def _explain(
        self, task: EvaluationTask, settings: Settings, indices: Sequence[int]
    ) -> list[Explanation]:
        """Explain some images. Each one's seed is that of the settings plus its index."""
        explanations = []
        task_name = task.name(self.data.multilabel)
        for index in tqdm(indices, desc=task_name, leave=False, disable=None):
            image_settings = replace(settings, target=task.target, seed=settings.seed + index)
            x = from_uint8(self.data.pixels[index])
            explanations.append(self.explainer.examples(x, image_settings, self.kinds))
        return explanations

    def _image_scores(
        self, task: EvaluationTask, indices: Sequence[int], explanations: Sequence[Explanation]
    ) -> dict[str, float]:
        """Return the scores that are computed from the images' pixels.

        They are COUT, the judge's scores, and for "sportballs" the share of the change that lies on
        soccer balls. COUT (the counterfactual transition metric of Khorram and Fuxin, 2022) tells
        how early the label flips when the edit's pixels are applied with the largest changes first.
        """
        originals = _stack_images(explanations, "original")
        counterfactuals = _stack_images(explanations, "counterfactual")
        couts = [
            cout(self.explainer, task.target, original, counterfactual)
            for original, counterfactual in zip(originals, counterfactuals, strict=True)
        ]
        scores = {"cout": fmean(couts)}
        if self.judge is not None:
            scores |= _judge_scores(self.judge, task, originals, counterfactuals)
        if self.source.kind == "sportballs" and task.target == {"soccerball": False}:
            share = _change_on_soccer_balls(self.split, indices, originals, counterfactuals)
            scores["change_on_soccer_balls"] = share
        return scores

    def score_task(
        self, task: EvaluationTask, settings: Settings, count: int, sheet_path: Path
    ) -> dict[str, Any]:
        """Explain up to `count` images for a task, write its contact sheet, and return its scores.

        If no image suits the task, the result has no scores, and there is no sheet.
        """
        task_name = task.name(self.data.multilabel)
        indices = starting_images(self.explainer, self.data, task, count)
        row: dict[str, Any] = {"task": task_name, "lam": settings.lam, "images": len(indices)}
        if not indices:
            return row
        explanations = self._explain(task, settings, indices)
        # The sheet leaves out the fourth kind, the adversarial example.
        sheet = contact_sheet(explanations[: self.on_sheet], self.kinds[:3])
        write_bytes(sheet_path, png_bytes(sheet))

        row |= _mean_metrics(explanations)
        row |= self._image_scores(task, indices, explanations)
        counterfactuals = [examples["counterfactual"] for examples in explanations]
        # How many counterfactuals each editing algorithm found.
        row["found_by"] = dict(Counter(example.found_by for example in counterfactuals))
        row["sheet"] = sheet_path.name
        # For each counterfactual on the sheet, its verdict as a sentence.
        row["verdicts"] = [
            example.verdict.reason if example.verdict else None
            for example in counterfactuals[: self.on_sheet]
        ]
        return row

    def run(
        self, tasks: Sequence[EvaluationTask], variants: Sequence[Settings], count: int, out: Path
    ) -> Iterator[dict[str, Any]]:
        """Score each task under each of the settings, and rewrite `scores.json` after each.

        Args:
            tasks: The tasks.
            variants: The settings, which differ only in λ. Their own targets are ignored.
            count: The most images for each task.
            out: The output folder.

        Yields:
            Each row of `scores.json`, as soon as it is measured.

        Raises:
            InputError: If that would overwrite a file which is no part of an earlier evaluation.
        """
        jobs = {}
        for number, (task, settings) in enumerate(itertools.product(tasks, variants), 1):
            jobs[_sheet_name(number, task.name(self.data.multilabel))] = (task, settings)

        file_names = [SCORES, MEMORISATION, *jobs]
        # `read_our_record` returns {} unless the file is JSON of ours with these keys.
        has_earlier_run = bool(read_our_record(out / SCORES, "model", "split", "tasks"))
        replaceable = file_names if has_earlier_run else []
        check_overwrite(out, file_names, replaceable, "evaluation")

        shared_settings = asdict(self.explainer.with_defaults(variants[0]))
        del shared_settings["target"], shared_settings["lam"]
        rows: list[dict[str, Any]] = []
        record = {
            "format": FORMAT,
            "model": self.explainer.bundle.name,
            "split": self.split,
            "settings": shared_settings,
            "tasks": rows,
        }
        if not has_earlier_run:
            # This file marks the folder as ours, in case the run stops after its first sheet.
            write_json(out / SCORES, record)
        for sheet_name, (task, settings) in jobs.items():
            row = self.score_task(task, settings, count, out / sheet_name)
            rows.append(row)
            write_json(out / SCORES, record)
            yield row

    def memorisation(self) -> dict[str, float]:
        """Test whether the prior's samples are copies of training images.

        The evaluation's own split supplies the unseen real images that they are compared with.
        """
        count = EVALUATION.memorisation_samples
        samples = self.explainer.samples(count)
        side = self.explainer.bundle.denoiser.size
        source = replace(self.source, size=side)
        unseen = source.load(self.split).resized((side, side))
        training = source.load("train").resized((side, side))
        return memorisation(samples, from_uint8(unseen.pixels[:count]), training.pixels)
