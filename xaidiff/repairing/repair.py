"""`xaidiff repair`: from an audit's reasons and true labels to a new model."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaidiff.auditing.folder import answers
from xaidiff.auditing.reasons.finding import Cue, Side
from xaidiff.auditing.reasons.images import Images
from xaidiff.auditing.reasons.properties import Property
from xaidiff.auditing.reasons.record import Reason, read_cue, read_reasons
from xaidiff.auditing.reasons.regions import Region
from xaidiff.auditing.store import AuditStore
from xaidiff.config import Settings
from xaidiff.data.folder import split_names
from xaidiff.data.listing import list_images
from xaidiff.data.truth import balanced
from xaidiff.data.vetting import vet
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.output import locked
from xaidiff.models.fitted import same_answers, signature
from xaidiff.repairing import saving
from xaidiff.repairing.data import (
    FEWEST_LABELLED,
    Folder,
    Labelled,
    open_test_folder,
    without_copies,
)
from xaidiff.repairing.judging import UNVERIFIED, judge
from xaidiff.repairing.shuffling import property_shuffle, region_shuffle
from xaidiff.repairing.tuning import Draw, require_trainable, tuned

# At 64 pixels. Larger images get fewer, down to the second number.
_TRAINED_ON, _HELD_OUT, _STEPS, _BATCH = (4000, 300), (1000, 200), (1000, 150), (32, 12)


def _chosen(explainer: Explainer, audit: Path, unwanted: Any) -> list[Reason]:
    reasons, model = read_reasons(audit)
    classifier = explainer.classifier
    if not same_answers(model, signature(classifier, classifier.channels, classifier.size)):
        raise InputError(f"{audit} is an audit of another model. Audit this one first.")
    numbers = [unwanted] if isinstance(unwanted, Integral) else unwanted
    if not isinstance(numbers, list | tuple | set | range) or not numbers:
        raise InputError(f"unwanted must list the numbers of reasons, not {unwanted!r}.")
    for number in numbers:
        if number not in range(1, len(reasons) + 1):
            has = {0: "none", 1: "only reason 1"}.get(len(reasons), f"reasons 1 to {len(reasons)}")
            raise InputError(f"There is no reason {number!r}: {audit} has {has}.")
    for reason in reasons:
        if reason.label not in classifier.labels:
            raise InputError(f"{audit} is of a model with a label “{reason.label}”, unlike this.")
    return [reason for reason in reasons if reason.number in numbers]


def _scaled(explainer: Explainer, amounts: tuple[int, int]) -> int:
    (height, width), (most, least) = explainer.classifier.size, amounts
    return max(least, min(most, most * 64**2 // (height * width)))


def _draw(
    explainer: Explainer, images: Images, signs: Tensor, cues: Sequence[tuple[Cue, Side]]
) -> Draw:
    """Images that go against a reason are drawn more often, short of being learned by heart.

    Where every image has the part, as with eyes, the model's mistakes tell which those are.
    """
    shuffles = [property_shuffle(cue, images) for cue, _ in cues if isinstance(cue, Property)]
    if regions := [cue for cue, _ in cues if isinstance(cue, Region)]:
        shuffles.insert(0, region_shuffle(regions, images))
    traits = [trait for cue, side in cues for trait in (cue.has(images), side.of(signs))]
    traits.append(((said := answers(explainer, images)) == -signs).any(1))
    _, groups, sizes = torch.stack(traits, 1).unique(dim=0, return_inverse=True, return_counts=True)
    weights, batch = sizes[groups].rsqrt(), _scaled(explainer, _BATCH)
    signs = signs.where(signs != 0, said)  # labels that the folder lacks keep the model's answers

    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(weights, batch, True, generator=generator)
        x = images[rows]
        for shuffle in shuffles:
            x = shuffle(x, rows, generator)
        return x, signs[rows]

    return draw


def _split(data: Folder, test: Folder | None) -> tuple[Labelled, Labelled]:
    """The images to train on, and those that are held out."""

    def read(names: list[str], most: tuple[int, int]) -> Labelled:
        return data.read(balanced(names, data.truth)[: _scaled(data.explainer, most)])

    names = list(data.truth.signs)
    held_out = read(split_names(names, "val") + split_names(names, "test"), _HELD_OUT)
    training = read(split_names(names, "train"), _TRAINED_ON)
    return without_copies(training, held_out, test), held_out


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
) -> tuple[Explainer, str]:
    """The repaired model, and what became of it. The files in `out` appear all or not at all."""
    classifier, seed = explainer.classifier, Settings({}, seed=seed).seed
    require_trainable(classifier)
    with locked(out) if out else contextlib.nullcontext():
        if out:
            saving.claim_output(out)
        chosen = _chosen(explainer, audit, unwanted)
        sides = [Side(classifier.labels.index(each.label), each.sign) for each in chosen]
        cues = {each.number: read_cue(audit, each) for each in chosen}
        align = AuditStore(audit).settings().get("align")
        truth = vet(classifier, folder, list_images(folder), labels, align, check)
        data = Folder(explainer, folder, truth, align)
        data.require_labels(FEWEST_LABELLED)
        tested = open_test_folder(data, test) if test else None
        training, held_out = _split(data, tested)
        for reason, side in zip(chosen, sides, strict=True):
            if set(training.truth[:, side.label].tolist()) != {-1, 1}:
                raise InputError(f"A repair needs true labels with and without “{reason.label}”.")
        if out:
            saving.try_saving(replace(explainer.bundle, editor=None), out)

        moved = list(zip(cues.values(), sides, strict=True))
        draw, steps = (
            _draw(explainer, training.images, training.truth, moved),
            _scaled(explainer, _STEPS),
        )
        model = explainer.placement.run(lambda on: tuned(classifier, draw, steps, seed, on.device))
        after = explainer.with_bundle(replace(explainer.bundle, classifier=model, editor=None))

        summary = [f"{UNVERIFIED}: it was stopped before the two models were compared."]
        try:
            outcome = judge((explainer, after), cues, training, held_out, tested)
            summary = outcome.summary
        finally:  # neither an error nor Ctrl-C may cost the trained model
            model.card = saving.model_card(explainer.bundle, chosen, summary)
            if out:
                saving.save_model(after.bundle, out)
        if out and (report := saving.write_report(explainer.bundle, chosen, outcome, out)):
            summary.append(f"Report: {report}")
    return after, "\n".join(summary)
