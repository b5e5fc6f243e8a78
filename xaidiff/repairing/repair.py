"""Run a repair: fine-tune a copy of a classifier to ignore some of the things that it relies on.

This is the work behind the command `xaidiff repair` and the call `xaidiff.repair`. It starts from
an *audit*, a folder that lists the classifier's *reasons*: the things that it relies on, such as a
watermark. Each reason has a *cue* (a region or an image property, which can be moved between
images) and an *answer* that the cue makes the classifier give (a class, or a label's yes or no).
The steps are:

1. Read the unwanted reasons, and check that the audit is of this classifier.
2. Read labelled images, and split them into training and held-out ones.
3. Fine-tune on batches in which the cues are moved between the images at random.
4. Compare the fine-tuned copy (the new model) with the original classifier, and audit the copy.
5. Save the new model with a model card that describes the repair, and write a report.

All of the user's input is checked before the training. After the training, the model is saved even
if the comparison fails.

An `Explainer` holds a *bundle*: a classifier, with the generative networks that explain it by
editing images. True labels are *signs*: +1 if an image has a label, -1 if not, and 0 if unknown.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from xaidiff.auditing.reasons.record import Reason, read_cue, read_reasons
from xaidiff.auditing.reasons.trials import Answer
from xaidiff.auditing.store import AuditStore
from xaidiff.classifier import Classifier
from xaidiff.config import Settings
from xaidiff.data.folder import split_names
from xaidiff.data.listing import list_images
from xaidiff.data.truth import interleave_classes
from xaidiff.data.vetting import vet
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.output import lock_folder
from xaidiff.models.fitted import classifier_signature, signatures_match
from xaidiff.repairing import saving
from xaidiff.repairing.batches import UnwantedCue, make_batch_sampler
from xaidiff.repairing.data import LabelledFolder, LabelledImages, open_test_folder, without_copies
from xaidiff.repairing.outcome import UNVERIFIED, measure_outcome
from xaidiff.repairing.tuning import fine_tune, require_trainable

_REFERENCE_SIDE = 64  # pixels


@dataclass(frozen=True)
class ScaledCount:
    """A count that is smaller for larger images.

    It is `most` for images up to a square of `_REFERENCE_SIDE`. Above that, it falls in inverse
    proportion to the images' area, down to `least`.
    """

    most: int
    least: int

    def for_classifier(self, classifier: Classifier) -> int:
        """Return the count for the classifier's input size."""
        height, width = classifier.size
        by_area = self.most * _REFERENCE_SIDE**2 // (height * width)
        return max(self.least, min(self.most, by_area))


@dataclass(frozen=True)
class RepairConfig:
    """How much data and training a repair uses."""

    # The fewest labelled images that the user's folder may have.
    min_labelled_images: int = 20
    # The most images that are trained on.
    training_images: ScaledCount = ScaledCount(most=4000, least=300)
    # The most images that are held out.
    held_out_images: ScaledCount = ScaledCount(most=1000, least=200)
    # The optimiser's steps.
    steps: ScaledCount = ScaledCount(most=1000, least=150)
    # The images in one step.
    batch_size: ScaledCount = ScaledCount(most=32, least=12)


REPAIR = RepairConfig()


class RepairResult(NamedTuple):
    """What a repair returns."""

    explainer: Explainer  # for the repaired classifier
    summary: str  # a few lines for the user, on whether the repair helped


def repair(
    explainer: Explainer,
    folder: Path,
    audit: Path,
    unwanted: Any,
    labels: Path | None,
    out: Path | None,
    seed: int,
    test: Path | None = None,
    check: bool = True,
) -> RepairResult:
    """Repair a copy of the explainer's classifier.

    Args:
        explainer: The explainer that holds the classifier to repair. It is not changed.
        folder: The training images.
        audit: The folder of an audit of this classifier.
        unwanted: The numbers of the reasons to ignore, as the user gave them.
        labels: A CSV file of true labels, if the subfolders do not give them.
        out: A new or empty folder for the model, or None. Either all of its files are written, or
            none.
        seed: The seed of the training batches.
        test: A folder of labelled images in which the cues say nothing about the labels.
        check: Whether to test first that the classifier's predictions make sense.
    """
    classifier = explainer.classifier
    # `Settings`, the options of an explanation, is built here only because it validates the seed.
    seed = Settings({}, seed=seed).seed
    require_trainable(classifier)
    with lock_folder(out) if out else contextlib.nullcontext():
        if out:
            saving.claim_output(out)  # raises unless the folder is new or empty
        reasons = _read_unwanted_reasons(classifier, audit, unwanted)
        cues = {reason.number: read_cue(audit, reason) for reason in reasons}

        # `align` says whether the audit found and aligned a face in each image. The cues fit only
        # images that are cropped as they were in the audit.
        align = AuditStore(audit).settings().get("align")
        # `vet` reads the true labels and, if `check` is set, tests that the predictions make sense.
        truth = vet(classifier, folder, list_images(folder), labels, align, check)
        training_folder = LabelledFolder(explainer, folder, truth, align)
        training_folder.require_labels(REPAIR.min_labelled_images)
        test_folder = open_test_folder(training_folder, test) if test else None
        training, held_out = _read_splits(training_folder, test_folder)
        _require_both_values(classifier, training, reasons)

        # Drop the editor, a network that edits images to change the classifier's predictions. It
        # was trained for the classifier as it was before the repair.
        bundle = replace(explainer.bundle, editor=None)
        if out:
            saving.rehearse_saving(bundle, out)  # a trial save, so that any failure comes now

        unwanted_cues = []
        for reason in reasons:
            answer = Answer(classifier.labels.index(reason.label), reason.sign)
            unwanted_cues.append(UnwantedCue(cues[reason.number], answer))
        new_classifier = _train_copy(explainer, training, unwanted_cues, seed)
        repaired = explainer.with_bundle(replace(bundle, classifier=new_classifier))

        # `UNVERIFIED` is the text "This repair is unverified".
        summary = [f"{UNVERIFIED}: it was stopped before the two models were compared."]
        try:
            # A reason that nearly every image has splits the images into no groups.
            grouping = {each.number: cues[each.number] for each in reasons if not each.ubiquitous}
            outcome = measure_outcome(
                explainer,
                repaired,
                grouping,
                training=training,
                held_out=held_out,
                test=test_folder,
            )
            summary = outcome.paragraphs
        finally:  # save the trained model even after an error or Ctrl-C
            new_classifier.card = saving.model_card(explainer.bundle, reasons, summary)
            if out:
                saving.save_model(repaired.bundle, out)
        if out:
            report_path = saving.write_report(explainer.bundle, reasons, outcome, out)
            if report_path:
                summary.append(f"Report: {report_path}")
    return RepairResult(repaired, "\n".join(summary))


def _read_unwanted_reasons(classifier: Classifier, audit: Path, unwanted: Any) -> list[Reason]:
    """Return the reasons with these numbers, if the audit is of this classifier and has them."""
    reasons, audited_signature = read_reasons(audit)
    # A signature is a classifier's outputs on a few fixed images.
    own_signature = classifier_signature(classifier, classifier.channels, classifier.size)
    if not signatures_match(audited_signature, own_signature):
        raise InputError(f"{audit} is an audit of another model. Audit this one first.")

    numbers = [unwanted] if isinstance(unwanted, Integral) else unwanted
    if not isinstance(numbers, list | tuple | set | range) or not numbers:
        raise InputError(f"unwanted must list the numbers of reasons, not {unwanted!r}.")
    count = len(reasons)
    for number in numbers:
        if number not in range(1, count + 1):
            available = {0: "none", 1: "only reason 1"}.get(count, f"reasons 1 to {count}")
            raise InputError(f"There is no reason {number!r}: {audit} has {available}.")
    for reason in reasons:
        if reason.label not in classifier.labels:
            raise InputError(f"{audit} is of a model with a label “{reason.label}”, unlike this.")
    return [reason for reason in reasons if reason.number in numbers]


def _read_splits(
    folder: LabelledFolder, test_folder: LabelledFolder | None
) -> tuple[LabelledImages, LabelledImages]:
    """Return the images to train on, and the held-out ones."""

    def read(names: list[str], limit: ScaledCount) -> LabelledImages:
        """Read as many as the limit allows, with the true classes taking turns."""
        count = limit.for_classifier(folder.explainer.classifier)
        return folder.read(interleave_classes(names, folder.truth)[:count])

    names = list(folder.truth.signs)  # the paths of the labelled files
    held_out = read(split_names(names, "val") + split_names(names, "test"), REPAIR.held_out_images)
    training = read(split_names(names, "train"), REPAIR.training_images)
    # `without_copies` drops the training images that duplicate a held-out or a test image.
    return without_copies(training, held_out, test_folder), held_out


def _require_both_values(
    classifier: Classifier, training: LabelledImages, reasons: Sequence[Reason]
) -> None:
    """Raise an `InputError` unless the training images can teach each reason's label.

    The label must be known for every image, true for some, and false for others.
    """
    for reason in reasons:
        true_signs = training.true_signs[:, classifier.labels.index(reason.label)]
        if set(true_signs.tolist()) != {-1, 1}:
            raise InputError(f"A repair needs true labels with and without “{reason.label}”.")


def _train_copy(
    explainer: Explainer, training: LabelledImages, unwanted: Sequence[UnwantedCue], seed: int
) -> Classifier:
    """Return a fine-tuned copy of the classifier, trained on the explainer's device."""
    classifier = explainer.classifier
    batch_size = REPAIR.batch_size.for_classifier(classifier)
    steps = REPAIR.steps.for_classifier(classifier)
    draw_batch = make_batch_sampler(
        explainer, training.images, training.true_signs, unwanted, batch_size
    )
    # `placement.run` supplies the device as `models.device`. If an automatically chosen device
    # fails, it calls the function again with the CPU.
    return explainer.placement.run(
        lambda models: fine_tune(classifier, draw_batch, steps, seed, models.device)
    )
