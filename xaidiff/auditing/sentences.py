"""The three or four sentences with which an audit's report opens.

An *audit* tests a classifier on a folder of images. The sentences say how accurate it is (from the
`Scores`), whether it treats some group of images worse (a `Gap`, among the groups of a `Grouping`),
and what it relies on (a `Reason`, and for faces the `FaceEffects`). They are for a reader who does
not know xaidiff, so they name no option, and claim only what the figures support.
"""

from collections.abc import Sequence

from xaidiff.auditing.gaps import Gap
from xaidiff.auditing.groups import Grouping, is_comparable
from xaidiff.auditing.reasons.record import Reason
from xaidiff.auditing.scores import Scores
from xaidiff.auditing.shares import format_share
from xaidiff.faces.words import join_phrases

_MAX_SENTENCES = 4
_LISTED_ANSWERS = 3
# A class is named as weak if its whole interval lies this far below the overall accuracy.
_WEAK_CLASS_MARGIN = 0.05


def summarise(
    scores: Scores,
    multilabel: bool,
    groupings: Sequence[Grouping],
    gaps: Sequence[Gap],
    features_sentence: str,
    reasons: Sequence[Reason],
) -> list[str]:
    """Return the summary's sentences. `features_sentence` is empty unless the images are faces."""
    causes = [features_sentence, _describe_reason(reasons)]
    if scores.accuracy is None:
        unknown = "The images have no true labels, so its accuracy is not known."
        return list(filter(None, [_describe_answers(scores, multilabel), unknown, *causes]))

    findings = list(filter(None, [_describe_groups(groupings, gaps), *causes]))
    opening = [_describe_accuracy(scores), _describe_mistakes(scores)]
    return opening[: _MAX_SENTENCES - len(findings)] + findings


def count_of(count: int, noun: str) -> str:
    """Write "1 image" or "1,200 images"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _describe_answers(scores: Scores, multilabel: bool) -> str:
    """Say which answers the classifier gives most often. Of yes/no labels, only a yes counts."""
    candidates = scores.classes[1::2] if multilabel else [c for c in scores.classes if c.given]
    commonest = sorted(candidates, key=lambda each: each.given, reverse=True)[:_LISTED_ANSWERS]
    phrases = [
        f"“{each.name}” for {format_share(each.given / scores.images)}" for each in commonest
    ]
    how = "most often answers" if len(candidates) > _LISTED_ANSWERS else "answers"
    return f"On {count_of(scores.images, 'image')}, the model {how} {join_phrases(phrases)}."


def _describe_accuracy(scores: Scores) -> str:
    accuracy = scores.accuracy
    assert accuracy is not None and scores.guessing_accuracy is not None
    is_partly_labelled = scores.labelled_images < scores.images
    images = count_of(scores.labelled_images, "labelled image" if is_partly_labelled else "image")
    if len(scores.known_labels) > 1:
        images = f"its answers about {len(scores.known_labels)} labels on {images}"
    sentence = (
        f"The model is right for {accuracy.percent} of {images} (95% interval: {accuracy.interval})"
    )
    if accuracy.value <= scores.guessing_accuracy < 1:
        return f"{sentence}, which is no better than always giving the commonest true answer."

    for name, share in scores.accuracy_by_class.items():  # the lowest first
        if is_comparable(share) and share.high < accuracy.value - _WEAK_CLASS_MARGIN:
            weakness = f"{share.percent} of the {share.of:,} that are truly “{name}”"
            return f"{sentence}, but for only {weakness}."
    return f"{sentence}."


def _describe_mistakes(scores: Scores) -> str:
    confusions = scores.confusions
    if not confusions:
        return "It makes no mistake on these images."
    commonest = confusions[0]
    total = sum(cell.images for cell in confusions)
    answers = f"“{commonest.prediction}” where the truth is “{commonest.true_label}”"
    if total == 1:
        return f"Its only mistake is to answer {answers}."
    if commonest.images == total:
        return f"In all of its {total:,} mistakes, it answers {answers}."
    if commonest.images == 1:
        return f"No two of its {total:,} mistakes are of the same kind."
    return f"In {commonest.images:,} of its {total:,} mistakes, it answers {answers}."


def _describe_groups(groupings: Sequence[Grouping], gaps: Sequence[Gap]) -> str:
    if not groupings:
        return ""
    if gaps:
        return _describe_surest_gap(gaps)

    error_rates = []
    compared_columns = []
    for grouping in groupings:
        shares = [group.error_rate for group in grouping.groups if group.error_rate]
        values = [share.value for share in shares if is_comparable(share)]
        if len(values) > 1:
            error_rates += values
            compared_columns.append(grouping.column)
    if not compared_columns:
        columns = join_phrases([grouping.column for grouping in groupings], "or")
        return f"There are not two groups by {columns} with enough images to compare."
    lowest = format_share(min(error_rates))
    highest = format_share(max(error_rates))
    start = f"The data show no clear gap by {join_phrases(compared_columns, 'or')}"
    if lowest == highest:
        return f"{start}: the groups' error rates are {lowest}."
    return (
        f"{start}: the groups' error rates run from {lowest} to {highest}, which chance and their "
        "mix of classes can explain."
    )


def _describe_surest_gap(gaps: Sequence[Gap]) -> str:
    """Describe the first gap's group: over all its images, in its surest class, or both."""
    first = gaps[0]
    of_group = [gap for gap in gaps if (gap.column, gap.value) == (first.column, first.value)]
    overall = next((gap for gap in of_group if gap.true_label is None), None)
    in_class = next((gap for gap in of_group if gap.true_label is not None), None)

    sentence = f"There is a gap by {first.column}: {describe_gap(overall or first)}"
    if overall and in_class and in_class.other_value == overall.other_value:
        sentence += (
            f", and among those that are truly “{in_class.true_label}”, for "
            f"{in_class.error_rate.percent} against "
            f"{in_class.other_error_rate.percent}"
        )
    other_columns = list(dict.fromkeys(gap.column for gap in gaps if gap.column != first.column))
    if other_columns:
        sentence += f"; there is also a gap by {join_phrases(other_columns)}"
    return f"{sentence}."


def describe_gap(gap: Gap) -> str:
    """Return a clause that gives the error rates on both sides of a gap."""
    images = "images" if gap.true_label is None else f"truly “{gap.true_label}” images"
    others = (
        "in the other groups"
        if gap.other_value is None
        else f"with {gap.column} = {gap.other_value}"
    )
    return (
        f"the model is wrong for {gap.error_rate.percent} of the {images} with "
        f"{gap.column} = {gap.value} against {gap.other_error_rate.percent} {others}"
    )


def _describe_reason(reasons: Sequence[Reason]) -> str:
    if not reasons:
        return "No region or property of the images could be shown to decide its answers."
    first = reasons[0]
    return (
        f"{first.words.removesuffix('.')}: copied into other images, it changes "
        f"{first.flips.percent} of their answers."
    )
