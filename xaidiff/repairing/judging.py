"""What became of a repair: the two models side by side, and what the new one relies on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff.auditing.audit import find_reasons
from xaidiff.auditing.folder import answers
from xaidiff.auditing.reasons.finding import Cue
from xaidiff.auditing.reasons.images import Images
from xaidiff.auditing.report import Findings
from xaidiff.auditing.sample import Sample, first_files, sample_size
from xaidiff.data.truth import Truth
from xaidiff.explainer import Explainer
from xaidiff.repairing.comparing import Comparison, compare
from xaidiff.repairing.data import Folder, Labelled

UNVERIFIED = "This repair is unverified"
_AUDITED = 200  # images, which are usually enough


@dataclass(frozen=True)
class Outcome:
    held_out: Comparison
    test: Comparison | None
    audit: Findings  # of the repaired copy
    audited_training_images: int

    @property
    def headline(self) -> str:
        """Held-out images have the shortcut too, so only test images can show a gain."""
        if self.test:
            return f"{self.test.verdict}."
        return f"{UNVERIFIED}: only test images without the shortcut can show whether it helped."

    @property
    def figures(self) -> str:
        on_test = [self.test.figures("the test images")] if self.test else []
        on_held_out = self.held_out.figures("held-out images, which still have the shortcut")
        return " ".join([*on_test, on_held_out])

    @property
    def summary(self) -> list[str]:
        """Its paragraphs, as plain text."""
        reasons = [f"{reason.number}. {reason.words}" for reason in self.audit.reasons]
        title = "The repaired copy now relies on:"
        if not reasons:
            title = "An audit of the repaired copy could not say what it relies on now."
        return [f"{self.headline} {self.figures}", title, *reasons, *self.audit.notes]


def _compared(
    explainers: tuple[Explainer, Explainer], batches: Iterable[Labelled], cues: Mapping[int, Cue]
) -> Comparison:
    before, after, truth, has = [], [], [], defaultdict(list)
    for batch in batches:
        before.append(answers(explainers[0], batch.images))
        after.append(answers(explainers[1], batch.images))
        truth.append(batch.truth)
        for number, cue in cues.items():
            has[number].append(cue.has(batch.images))
    said, classifier = (torch.cat(before), torch.cat(after)), explainers[0].classifier
    reasons = {number: torch.cat(parts) for number, parts in has.items()}
    return compare(said, torch.cat(truth), classifier.labels, classifier.multilabel, reasons)


def _audited(explainer: Explainer, held_out: Labelled, training: Labelled) -> tuple[Findings, int]:
    """The copy's reasons, and how many training images had to make up for too few held-out ones."""
    classifier, images, signs = explainer.classifier, dict[str, Tensor](), dict[str, Tensor]()
    for part in (held_out, training):
        images |= dict(zip(part.files, part.images.pixels, strict=True))
        signs |= dict(zip(part.files, part.truth, strict=True))
    count = min(sample_size(explainer), _AUDITED)
    files = first_files(list(images), Truth(signs), count, classifier.multilabel)
    pixels = Images(torch.stack([images[file] for file in files]))
    sample = Sample(files, pixels, answers(explainer, pixels))
    truth = Truth({file: signs[file] for file in held_out.files})  # only these count for accuracies
    found, _ = find_reasons(explainer, sample, truth, classifier.labels)
    return found, len(set(files) - set(held_out.files))


def judge(
    explainers: tuple[Explainer, Explainer],
    cues: Mapping[int, Cue],
    training: Labelled,
    held_out: Labelled,
    test: Folder | None,
) -> Outcome:
    """`explainers` are the model before and after. `cues` are the unwanted reasons, by number."""
    on_test = _compared(explainers, test.batches(quietly=True), cues) if test else None
    on_held_out = _compared(explainers, [held_out], cues)
    return Outcome(on_held_out, on_test, *_audited(explainers[1], held_out, training))
