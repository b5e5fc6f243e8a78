"""Measure what a repair achieved, for its report, its model card and the terminal.

A *repair* fine-tunes a copy of a classifier to ignore a shortcut. The shortcut is one or more
numbered *reasons* from an *audit*, which is a search for what a classifier relies on. Each reason
has a *cue*: a region of pixels such as a watermark, or a property of the whole image such as blur.
A cue's `is_present` detects it in images. `repairing.repair` calls `measure_outcome` after the
training. It does two things:

1. It compares the two models' accuracies, on images held out from the training folder and on the
   user's test images. Held-out images have the shortcut too, so a model that ignores it may well do
   worse on them. Only test images without the shortcut can show a gain.
2. It audits the repaired copy, to show what the copy relies on now.

An `Explainer` holds a classifier, and runs it. An audit's `Findings` has the `reasons`, each with a
sentence in `words`, and `notes` on what the audit could not do. Predictions and true labels are
*signs*: +1 if an image has a label, -1 if not, and 0 if that is unknown. A `Truth` holds true signs
by file name. A *multilabel* classifier has independent yes/no labels, and not competing classes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.auditing.audit import find_reasons
from xaidiff.auditing.folder import predict_all
from xaidiff.auditing.reasons.images import ImageSet
from xaidiff.auditing.reasons.trials import Cue
from xaidiff.auditing.report import Findings
from xaidiff.auditing.sample import Sample, choose_files, sample_size
from xaidiff.data.truth import Truth
from xaidiff.explainer import Explainer
from xaidiff.repairing.comparing import Comparison, compare_predictions
from xaidiff.repairing.data import LabelledFolder, LabelledImages

UNVERIFIED = "This repair is unverified"
_MAX_AUDITED_IMAGES = 200  # in the audit of the repaired copy. That many are usually enough.


@dataclass(frozen=True)
class Outcome:
    """The measurements of one repair.

    A `Comparison` holds the results of the original and of the repaired copy on one set of images.
    """

    held_out: Comparison
    test: Comparison | None  # None if the user gave no test images
    audit: Findings  # of the repaired copy
    audited_training_images: int  # how many of that audit's images the repair had trained on

    @property
    def headline(self) -> str:
        """One sentence on whether the repair helped."""
        if self.test:
            return f"{self.test.conclusion}."
        return f"{UNVERIFIED}: only test images without the shortcut can show whether it helped."

    @property
    def accuracy_summary(self) -> str:
        """A few sentences with the accuracies before and after."""
        summary = self.held_out.describe_accuracy("held-out images, which still have the shortcut")
        if self.test:
            return f"{self.test.describe_accuracy('the test images')} {summary}"
        return summary

    @property
    def paragraphs(self) -> list[str]:
        """The whole outcome, as paragraphs of plain text."""
        reasons = [f"{reason.number}. {reason.words}" for reason in self.audit.reasons]
        if reasons:
            introduction = "The repaired copy now relies on:"
        else:
            introduction = "An audit of the repaired copy could not say what it relies on now."
        result = f"{self.headline} {self.accuracy_summary}"
        return [result, introduction, *reasons, *self.audit.notes]


def measure_outcome(
    original: Explainer,
    repaired: Explainer,
    cues: Mapping[int, Cue],
    training: LabelledImages,
    held_out: LabelledImages,
    test: LabelledFolder | None,
) -> Outcome:
    """Compare the two models, and audit the repaired one.

    Args:
        original: The explainer that holds the classifier before the repair.
        repaired: The one that holds its fine-tuned copy.
        cues: The unwanted cues that split the images into groups, by their reasons' numbers.
        training: The images that the repair trained on.
        held_out: Images from the training folder that the repair did not train on.
        test: The user's test images, if there are any.
    """
    on_test = None
    if test:
        # Read quietly: the test folder's unreadable files were reported already, when the folder
        # was searched for duplicates of training images.
        on_test = _compare_models(original, repaired, test.read_in_chunks(quiet=True), cues)
    on_held_out = _compare_models(original, repaired, [held_out], cues)

    sample = _audit_sample(repaired, held_out, training)
    # Only held-out images count toward the accuracies in the audit.
    held_out_truth = Truth(dict(zip(held_out.files, held_out.true_signs, strict=True)))
    findings, _ = find_reasons(repaired, sample, held_out_truth, repaired.classifier.labels)
    return Outcome(
        held_out=on_held_out,
        test=on_test,
        audit=findings,
        audited_training_images=len(set(sample.files) - set(held_out.files)),
    )


def _compare_models(
    original: Explainer,
    repaired: Explainer,
    chunks: Iterable[LabelledImages],
    cues: Mapping[int, Cue],
) -> Comparison:
    """Run both models on a set of images, one chunk at a time, and compare their predictions."""
    predictions_before = []
    predictions_after = []
    true_signs = []
    has_reason: dict[int, list[Tensor]] = {number: [] for number in cues}
    for chunk in chunks:
        predictions_before.append(predict_all(original, chunk.images))
        predictions_after.append(predict_all(repaired, chunk.images))
        true_signs.append(chunk.true_signs)
        for number, cue in cues.items():
            has_reason[number].append(cue.is_present(chunk.images))
    return compare_predictions(
        torch.cat(predictions_before),
        torch.cat(predictions_after),
        true_signs=torch.cat(true_signs),
        labels=original.classifier.labels,
        multilabel=original.classifier.multilabel,
        has_reason={number: torch.cat(parts) for number, parts in has_reason.items()},
    )


def _audit_sample(
    explainer: Explainer, held_out: LabelledImages, training: LabelledImages
) -> Sample:
    """Choose and classify the images to audit: held-out ones first, and then training ones.

    A `Sample` holds their file names, their pixels and the classifier's predictions.
    """
    pixels: dict[str, Tensor] = {}
    true_signs: dict[str, Tensor] = {}
    for split in (held_out, training):
        pixels.update(zip(split.files, split.images.pixels, strict=True))
        true_signs.update(zip(split.files, split.true_signs, strict=True))
    # `sample_size` is the number of images that an audit takes at this classifier's input size.
    count = min(sample_size(explainer), _MAX_AUDITED_IMAGES)
    files = choose_files(list(pixels), Truth(true_signs), count, explainer.classifier.multilabel)
    images = ImageSet(torch.stack([pixels[file] for file in files]))
    return Sample(files, images, predict_all(explainer, images))
