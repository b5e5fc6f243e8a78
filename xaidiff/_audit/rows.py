"""An audit's row for each image."""

import hashlib
import sys
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.store import AuditStore, Item, name_key
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.loading import MAX_MEGABYTES
from xaidiff._images.masks import load_mask
from xaidiff._images.pixels import to_image, to_tensor
from xaidiff._methods.noise import derive_seed
from xaidiff._metrics.closeness import closeness
from xaidiff._settings import Settings

_KINDS = ("original", "counterfactual")
_UNRATED = "Not rated: it may only fool the classifier."


def file_digest(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_MEGABYTES * 10**6:
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def image_seed(seed: int, name: str) -> int:
    """It depends on the file's name alone, not on its batch or process."""
    return derive_seed(seed, int(name_key(name), 16)) % 2**31


class Auditor:
    def __init__(
        self,
        engine: Engine,
        folder: Path,
        settings: Settings,
        align: bool | None,
        store: AuditStore,
        to_rate: Container[str],
    ) -> None:
        self.engine, self.folder, self.settings = engine, folder, settings
        self.align, self.store, self.to_rate = align, store, to_rate
        self.waiting: list[tuple[Item, Case]] = []

    def add(self, name: str) -> None:
        item = Item(name, file_digest(self.folder / name), "error")
        try:
            if name.endswith("/"):
                raise InputError("The folder cannot be read.")
            framed = self.engine.frame(self.folder / name, self.align)
        except InputError as error:
            self.store.put(
                replace(item, detail=str(error).replace(str(self.folder / name), name)), {}
            )
            return
        x, seed = to_tensor(framed.image), image_seed(self.settings.seed, name)
        target = self.settings.target or self._other_way(x, seed)
        differs = self.engine.changes_with_size(framed, target)
        item = replace(item, changes_with_size=differs, target=target, notes=" ".join(framed.notes))
        if self.engine.meets(x, target):
            item = replace(self._cautioned(item, x, x), status="already_target")
            self.store.put(item, {"original": framed.image})
            return
        settings = replace(self.settings, target=target, seed=seed)
        # Beside an editor's edit, an alternative would take many times as long as the edit.
        edits = self.engine.bundle.editor and settings.method == "fast"
        alternatives = name in self.to_rate and not edits
        self.waiting.append((item, Case(x, settings, alternatives)))
        if len(self.waiting) == self.engine.batch_size:
            self.flush()

    def _other_way(self, x: Tensor, seed: int) -> dict[str, bool]:
        """Any other class. Of several yes/no labels, each image gets one."""
        labels, margins = self.engine.classifier.labels, self.engine.margins(x[None])[0]
        if self.engine.classifier.multilabel:
            column = seed % len(labels)
            return {labels[column]: bool(margins[column] <= 0)}
        now = int(margins.argmax())
        return {labels[1 - now]: True} if len(labels) == 2 else {labels[now]: False}

    def _cautioned(self, item: Item, x: Tensor, counterfactual: Tensor) -> Item:
        cautions = self.engine.model_notes(x, counterfactual[None], item.file in self.to_rate)
        return replace(item, notes=" ".join([item.notes, *cautions]).strip())

    def flush(self) -> None:
        for work, rated in ((self._rate, True), (self._only_edit, False)):
            if rows := [row for row in self.waiting if (row[0].file in self.to_rate) == rated]:
                work(*zip(*rows, strict=True))
        self.waiting = []

    def _only_edit(self, items: Sequence[Item], cases: Sequence[Case]) -> None:
        """All that the reasons need. No pass of the prior measures it."""
        engine = self.engine
        edits = engine.generate(cases, _KINDS)
        for item, case, found in zip(items, cases, edits["counterfactual"], strict=True):
            goal, z = engine.goal(item.target), found.image[0]
            before, after = engine.margins(torch.stack([case.x, z])).split(1)
            moved = (goal.others(after) - goal.others(before))[0].tolist()
            sides = zip(engine.classifier.labels, moved, strict=True)
            done = replace(
                self._cautioned(item, case.x, z),
                status="flipped" if goal.met(after) else "failed",
                detail=_UNRATED,
                seed=case.settings.seed,
                closeness=closeness(z, case.x, case.settings.distance),
                validity=float(goal.validity(after)),
                also_changed={label: side > 0 for label, side in sides if side},
                found_by=found.found_by or "",
            )
            images = dict(zip(_KINDS, map(to_image, (case.x, z)), strict=True))
            self.store.put(done, images, engine.evidence(goal, case.x, z))

    def _rate(self, items: Sequence[Item], cases: Sequence[Case]) -> None:
        measured = self.engine.examples(cases, _KINDS)
        for item, case, examples in zip(items, cases, measured, strict=True):
            found = examples["counterfactual"]
            assert found.verdict is not None
            done = replace(
                self._cautioned(item, case.x, to_tensor(found.image)),
                status="flipped" if found.valid else "failed",
                detail=found.verdict.reason,
                seed=case.settings.seed,
                closeness=found.closeness,
                validity=found.validity,
                fidelity=found.fidelity,
                original_fidelity=examples["original"].fidelity,
                genuine=found.verdict.genuine,
                also_changed={
                    label: found.probabilities[label] > 0.5 for label in found.also_changed
                },
            )
            others = [other.found_by or "" for other in found.alternatives]
            images = {kind: examples[kind].image for kind in _KINDS}
            if found.alternatives:
                images["alternative"] = found.alternatives[0].image
            done = replace(done, found_by=found.found_by or "", alternatives=others)
            done = replace(done, whole_image=self.engine.adjustments(case))
            self.store.put(done, images, found.evidence)

    def complete(self, name: str) -> Item | None:
        """The row. What one of release 0.2 lacks is worked out, and its file stays as it is."""
        item = self.store.get(name)
        item = item and replace(item, target=item.target or self.settings.target)
        if not item or item.validity is None or item.whole_image is not None or item.is_unrated:
            return item
        before, after = (to_tensor(self.store.images(name)[kind]) for kind in _KINDS)
        case, goal = Case(before, self.settings), self.engine.goal(self.settings.target)
        self.store.unsaved_evidence[name] = self.engine.evidence(goal, before, after)
        return replace(item, whole_image=self.engine.adjustments(case))

    def with_background(self, item: Item, objects: Path) -> Item:
        """A mask that cannot be used costs only its own row this figure."""
        if item.status != "flipped":
            return item
        try:
            if (path := mask_of(objects, item.file)) is None:
                raise InputError("There is none. Give it the image's name, or end that in .png.")
            mask = load_mask(path, self.engine.frame(self.folder / item.file, self.align))
        except InputError as error:
            cause = f"No usable mask for {item.file} in {objects.name}: {error}"
            tqdm.write(cause, file=sys.stderr)
            return replace(item, notes=f"{item.notes} {cause}".strip())
        earned = self.store.evidence(item.file)
        share = earned[np.asarray(mask) == 0].sum() / earned.sum()
        return replace(item, on_background=float(np.clip(share, 0, 1)))


def mask_of(objects: Path, name: str) -> Path | None:
    paths = objects / name, (objects / name).with_suffix(".png")
    return next((path for path in paths if path.is_file()), None)
