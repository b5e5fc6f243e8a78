"""Gather the figures of an audit's first page, and write them as `summary.json`.

An *audit* tests a classifier on a folder of images. Its `Summary` is what a reviewer reads first:
the accuracy (`Scores`), the most confident mistakes, the error rates of groups of images (a
`Grouping` for each column that the user named), the `Gap`s between groups that the data support,
how far each face feature moves the answer, and whether the user's `Limits` are met. The report
(`viz/templates/overview.html`), the command's output and the JSON file all show this one object.

A `Reason` is a region or a property that flips the classifier's answer when it is copied between
images. `Truth` holds the folder's true labels and groups. `docs/reference/formats.md` specifies the
JSON file.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xaidiff.auditing.answers import Answers
from xaidiff.auditing.classifying import ClassifiedFolder, Mistake
from xaidiff.auditing.face_effects import FaceEffects
from xaidiff.auditing.gaps import Gap, find_gaps
from xaidiff.auditing.groups import Group, Grouping, Rates, group_answers
from xaidiff.auditing.limits import LimitCheck, Limits
from xaidiff.auditing.reasons.record import Reason
from xaidiff.auditing.scores import Scores, score_answers
from xaidiff.auditing.sentences import count_of, summarise
from xaidiff.auditing.shares import Share
from xaidiff.auditing.store import SUMMARY_FILE, Item
from xaidiff.data.truth import Truth
from xaidiff.io.files import write_bytes
from xaidiff.io.migrate import newest_format


@dataclass(frozen=True)
class Summary:
    """Everything on the first page of an audit's report."""

    sentences: list[str]
    notes: list[str]  # on what the figures leave out
    answers: Answers  # each image's prediction and true label
    truth: Truth
    scores: Scores
    mistakes: list[Mistake]
    groupings: list[Grouping]
    gaps: list[Gap]
    face_effects: FaceEffects | None
    reasons: Sequence[Reason]
    limits: list[LimitCheck]

    @property
    def unmet_limits(self) -> list[LimitCheck]:
        """The limits that the classifier fails."""
        return [check for check in self.limits if not check.met]


def make_summary(
    classified: ClassifiedFolder,
    truth: Truth,
    face_effects: FaceEffects | None,
    reasons: Sequence[Reason],
    limits: Limits,
    is_subset: bool,
) -> Summary:
    """Score a classified folder. `is_subset` says that only some of its images were chosen."""
    answers = classified.answers
    scores = score_answers(answers)
    groupings = [group_answers(answers, column, values) for column, values in truth.groups.items()]
    gaps = find_gaps(answers, groupings)
    features_sentence = face_effects.sentence() if face_effects else ""
    multilabel = answers.questions.multilabel
    return Summary(
        sentences=summarise(scores, multilabel, groupings, gaps, features_sentence, reasons),
        notes=list(_notes(classified, truth, scores, groupings, is_subset)),
        answers=answers,
        truth=truth,
        scores=scores,
        mistakes=classified.mistakes,
        groupings=groupings,
        gaps=gaps,
        face_effects=face_effects,
        reasons=reasons,
        limits=limits.check(scores, groupings),
    )


def _notes(
    classified: ClassifiedFolder,
    truth: Truth,
    scores: Scores,
    groupings: Sequence[Grouping],
    is_subset: bool,
) -> Iterator[str]:
    """Yield a sentence for each thing that the figures leave out."""
    if truth.unused_columns:
        yield truth.describe_unused_columns()
    if classified.errors:
        yield f"The figures leave out {count_of(len(classified.errors), 'unusable file')}."
    if truth.missing:
        yield f"There are no true labels: {truth.missing}."
    if scores.accuracy is None:
        return
    if unlabelled := scores.images - scores.labelled_images:
        yield f"The accuracy leaves out {count_of(unlabelled, 'image')} with no true label."
    questions = classified.answers.questions
    if questions.multilabel and len(scores.known_labels) < len(questions.labels):
        yield (
            f"The accuracy covers the {len(scores.known_labels)} of the model's "
            f"{len(questions.labels)} labels whose truth is known."
        )
    for grouping in groupings:
        if grouping.ungrouped_images:
            ungrouped = count_of(grouping.ungrouped_images, "image")
            yield f"The groups by {grouping.column} leave out {ungrouped} with no value there."
    if is_subset:
        yield (
            "Only some images were used, taken evenly from the true classes, so the figures may "
            "differ from the whole folder's."
        )


def write_summary(folder: Path, model: str, summary: Summary, items: Sequence[Item]) -> None:
    """Write `summary.json` into an audit's folder. `items` are the rows of the audit's table."""
    scores = summary.scores
    record = {
        "format": newest_format("summary"),
        "model": model,
        "summary": summary.sentences,
        "notes": summary.notes,
        "limits": [check._asdict() for check in summary.limits],
        "files": dict(Counter(item.status for item in items)),
        "images": scores.images,
        "labelled_images": scores.labelled_images,
        **_share_record("accuracy", scores.accuracy),
        "balanced_accuracy": scores.balanced_accuracy,
        "classes": {
            each.name: {
                "images": each.accuracy.of if each.accuracy else 0,
                "predictions": each.given,
                **_share_record("accuracy", each.accuracy),
            }
            for each in scores.classes
        },
        "confusion": scores.confusion,
        "mistakes": [_mistake_record(mistake) for mistake in summary.mistakes],
        "groups": {
            grouping.column: {group.value: _group_record(group) for group in grouping.groups}
            for grouping in summary.groupings
        },
        "gaps": [_gap_record(gap) for gap in summary.gaps],
        "unused_columns": summary.truth.unused_columns,
        "features": summary.face_effects.records() if summary.face_effects else [],
        "reasons": [_reason_record(reason) for reason in summary.reasons],
    }
    # NaN is no JSON, and other languages' parsers refuse it. An unknown figure is null.
    text = json.dumps(record, indent=2, allow_nan=False)
    write_bytes(folder / SUMMARY_FILE, f"{text}\n".encode())


def _share_record(name: str, share: Share | None) -> dict[str, Any]:
    return {
        name: share.value if share else None,
        f"{name}_interval": [share.low, share.high] if share else None,
    }


def _mistake_record(mistake: Mistake) -> dict[str, Any]:
    return {
        "file": mistake.file,
        "prediction": mistake.prediction,
        "true_label": mistake.true_label,
        "probability": mistake.probability,
    }


def _rates_record(rates: Rates) -> dict[str, Any]:
    return {
        **_share_record("false_positive_rate", rates.false_positive),
        **_share_record("false_negative_rate", rates.false_negative),
        "negatives": rates.false_positive.of if rates.false_positive else 0,
        "positives": rates.false_negative.of if rates.false_negative else 0,
    }


def _group_record(group: Group) -> dict[str, Any]:
    return {
        "images": group.images,
        "labelled_images": group.tally.images,
        **_share_record("error_rate", group.error_rate),
        **_rates_record(group.rates),
        "by_positive_class": {
            answer: _rates_record(rates) for answer, rates in group.rates_by_answer.items()
        },
    }


def _gap_record(gap: Gap) -> dict[str, Any]:
    return {
        "column": gap.column,
        "value": gap.value,
        "true_label": gap.true_label,
        **_share_record("error_rate", gap.error_rate),
        **_share_record("other_error_rate", gap.other_error_rate),
        "p_value": gap.p_value,
    }


def _reason_record(reason: Reason) -> dict[str, Any]:
    return {
        "number": reason.number,
        "words": reason.words,
        "kind": reason.kind,
        "label": reason.label,
        **_share_record("flips", reason.flips),
        **_share_record("control", reason.control),
    }
