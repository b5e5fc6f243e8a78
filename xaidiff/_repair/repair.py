"""`xaidiff repair`: from an audit and true labels to a new bundle."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.reasons.edits import decisions
from xaidiff._audit.reasons.finding import find_reasons
from xaidiff._audit.reasons.record import FORMAT, Reason, model_record
from xaidiff._audit.reasons.trials import threshold
from xaidiff._audit.store import REASONS, AuditStore
from xaidiff._audit.truth import Truth, true_labels
from xaidiff._data.folder import list_images, split_names
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._files import check_folder, check_format, read_json, staged_folder
from xaidiff._images.pixels import from_bytes, image_bytes
from xaidiff._models.fitted import same_answers
from xaidiff._models.saving import write_bundle
from xaidiff._render.html import render
from xaidiff._repair.comparing import scores, summary
from xaidiff._repair.shuffling import Shuffler, needs_edits
from xaidiff._repair.tuning import own_weights, require_trainable, tuned
from xaidiff._settings import Settings

REPORT, WEIGHTS = "repair.html", "weights.safetensors"
_FEWEST = 20  # labelled images
# At 64 pixels. Larger images get fewer, down to the second number.
_TRAINED_ON, _HELD_OUT, _STEPS, _BATCH = (4000, 300), (1000, 200), (1000, 150), (32, 12)
_UNFITTED = 200  # images that guided diffusion edits within minutes


class Repaired(NamedTuple):
    engine: Engine
    summary: str


def _reasons(engine: Engine, audit: Path) -> list[Reason]:
    """They are found again from the audit's stored edits, which is quick and repeats exactly."""
    if not (path := audit / REASONS).is_file():
        raise InputError(f"{audit} has no {REASONS}. Run 'xaidiff audit' with that --out first.")
    check_format(path, record := read_json(path), FORMAT)
    if not same_answers(record.get("model", {}), model_record(engine.classifier)):
        raise InputError(f"{audit} is an audit of another model. Audit this one first.")
    store = AuditStore(audit)
    items = [item for name in record["sampled"] if (item := store.get(name))]
    target = read_json(audit / "audit.json")["settings"]["target"]
    items = [replace(item, target=item.target or target) for item in items]
    reasons = find_reasons(engine, store, items, record.get("method", 1))
    if [r.words for r in reasons] != [r["words"] for r in record["reasons"]]:
        raise InputError(f"The reasons in {audit} are out of date. Run that audit again.")
    return reasons


def _chosen(reasons: Sequence[Reason], unwanted: Any, audit: Path) -> list[Reason]:
    numbers = [unwanted] if isinstance(unwanted, Integral) else unwanted
    if not isinstance(numbers, list | tuple | set | range) or not numbers:
        raise InputError(f"unwanted must list the numbers of reasons, not {unwanted!r}.")
    for number in numbers:
        if number not in range(1, len(reasons) + 1):
            has = f"reasons 1 to {len(reasons)}" if len(reasons) > 1 else "only reason 1"
            raise InputError(
                f"There is no reason {number!r}: {audit} has {has if reasons else 'none'}."
            )
    return [reason for reason in reasons if reason.number in numbers]


def _scaled(engine: Engine, amounts: tuple[int, int]) -> int:
    (height, width), (most, least) = engine.bundle.size, amounts
    return max(least, min(most, most * 64**2 // (height * width)))


def _read(
    engine: Engine, folder: Path, names: Sequence[str], truth: Truth, align: bool | None
) -> tuple[Tensor, Tensor]:
    found = {}
    for name in tqdm(names, "Reading", unit="img", leave=False, disable=None):
        try:
            found[name] = image_bytes(engine.frame(folder / name, align).image)
        except InputError as error:
            tqdm.write(f"Skipped {name}: {error}", file=sys.stderr)
    if len(found) < 2:
        raise InputError(f"{folder} has too few readable images.")
    return torch.stack(list(found.values())), torch.stack([truth.signs[name] for name in found])


def _require_labels(truth: Truth, folder: Path, chosen: Sequence[Reason]) -> None:
    if not truth.signs:
        raise InputError(
            f"A repair needs true labels, but {truth.missing}. Sort the images into one subfolder "
            "for each class, or name a table with --labels."
        )
    if len(truth.signs) < _FEWEST:
        raise InputError(f"{folder} has {len(truth.signs)} labelled images, not {_FEWEST} or more.")
    for reason in chosen:
        if {float(row[reason.edits.label]) for row in truth.signs.values()} != {-1, 1}:
            raise InputError(f"A repair needs true labels with and without “{reason.label}”.")


def _weights(chosen: Sequence[Reason], pixels: Tensor, signs: Tensor) -> Tensor:
    """Images that go against a reason are drawn more often, short of being learned by heart."""
    groups = torch.zeros(len(pixels), dtype=torch.long)
    for reason in chosen:
        presence = torch.cat([reason.cause.presence(from_bytes(x)) for x in pixels.split(256)])
        has, label = presence > threshold(presence), signs[:, reason.edits.label] > 0
        groups = 4 * groups + 2 * has + label
    return groups.bincount()[groups].rsqrt()


def repair(
    engine: Engine,
    folder: Path,
    audit: Path,
    unwanted: Any,
    labels: Path | None,
    out: Path | None,
    seed: int,
) -> Repaired:
    """`out` appears whole or not at all."""
    classifier, seed = engine.classifier, Settings({}, seed=seed).seed
    require_trainable(classifier)
    if out:
        check_folder(out)
        if out.exists() and any(out.iterdir()):
            raise InputError(f"{out} is not empty, and a repair replaces nothing. Choose another.")
    truth = true_labels(classifier, folder, list_images(folder), labels)
    chosen = _chosen(reasons := _reasons(engine, audit), unwanted, audit)
    _require_labels(truth, folder, chosen)
    names, align = list(truth.signs), read_json(audit / "audit.json")["settings"].get("align")
    is_slow = not engine.bundle.editor and any(needs_edits(reason.cause) for reason in chosen)
    most = _UNFITTED if is_slow else _scaled(engine, _TRAINED_ON)
    pixels, signs = _read(engine, folder, split_names(names, "train")[:most], truth, align)
    held = (split_names(names, "val") + split_names(names, "test"))[: _scaled(engine, _HELD_OUT)]
    held_pixels, held_signs = _read(engine, folder, held, truth, align)
    shufflers = [Shuffler(engine, reason.cause, pixels) for reason in chosen]
    batch, weights = _scaled(engine, _BATCH), _weights(chosen, pixels, signs)

    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(weights, batch, True, generator=generator)
        x = from_bytes(pixels[rows])
        for shuffle in shufflers:
            x = shuffle(x, rows, generator)
        # Labels that the folder does not give keep the model's own answers.
        return x, signs[rows].where(signs[rows] != 0, said[rows])

    said = torch.cat([decisions(engine, from_bytes(part)) for part in pixels.split(256)])
    steps = _scaled(engine, _STEPS)
    model = engine.placement.run(lambda on: tuned(classifier, draw, steps, seed, on.device))
    bundle = replace(engine.bundle, editor=None, steering=None, own_editor=False)
    after = engine.with_bundle(replace(bundle, classifier=model))
    x = from_bytes(held_pixels)
    old, new = (scores(each, x, held_signs, reasons, chosen) for each in (engine, after))
    if out:
        shown = {"before": old, "after": new, "reasons": reasons, "summary": summary(old, new)}
        page = render("repair", model=bundle.name, unwanted=[r.number for r in chosen], **shown)
        with staged_folder(out) as stage:
            write_bundle(after.bundle, stage)
            (stage / WEIGHTS).write_bytes(save(own_weights(model.network)))
            (stage / REPORT).write_bytes(page.encode(errors="backslashreplace"))
    return Repaired(after, summary(old, new))
