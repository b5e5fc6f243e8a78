"""An audit's counterfactual for each image."""

import hashlib
import sys
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.auditing.folder import framed
from xaidiff.auditing.store import AuditStore, Item, name_key
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.images.masks import load_mask
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.methods.noise import derive_seed
from xaidiff.metrics.closeness import closeness

_KINDS = ("original", "counterfactual")
_UNRATED = "Not rated: it may only fool the classifier."
_TOLERANCE = 1e-3


def _digest(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > IMAGE_LIMITS.max_megabytes * 10**6:
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


@dataclass(frozen=True)
class Auditor:
    explainer: Explainer
    folder: Path
    settings: Settings
    align: bool | None
    store: AuditStore
    to_rate: Container[str]

    def is_done(self, name: str) -> bool:
        item = self.store.get(name)
        if item is None or (item.is_unrated and name in self.to_rate):
            return False
        return item.digest == _digest(self.folder / name)

    def repeats(self, item: Item) -> bool:
        """Whether this classifier gives a stored counterfactual its validity."""
        z = to_tensor(self.store.images(item.file)["counterfactual"])
        goal = self.explainer.goal(item.target or self.settings.target)
        validity = float(goal.validity(self.explainer.log_odds(z[None])))
        has_size = z.shape[1:] == self.explainer.classifier.size
        return has_size and abs(validity - (item.validity or 0)) < _TOLERANCE

    def add(self, name: str) -> None:
        item = Item(name, _digest(self.folder / name), "error")
        try:
            photo = framed(self.explainer, self.folder, name, self.align)
        except InputError as error:
            self.store.put(replace(item, detail=str(error)), {})
            return
        try:
            self._explain(replace(item, notes=" ".join(photo.notes)), photo)
        except InputError as error:  # with no digest, the next run tries again
            self.store.put(Item(name, "", "error", str(error), target=self.settings.target), {})

    def _explain(self, item: Item, photo: Framed) -> None:
        """The seed depends on the file's name alone, not on its process."""
        x = to_tensor(photo.image)
        seed = derive_seed(self.settings.seed, int(name_key(item.file), 16)) % 2**31
        item = replace(item, target=self.settings.target or self._other_way(x, seed))
        if self.explainer.meets(x, item.target):
            item = replace(self._cautioned(item, x, x), status="already_target")
            self.store.put(item, {"original": to_image(x)})
            return
        work = self._rate if item.file in self.to_rate else self._only_edit
        work(replace(item, seed=seed), photo, replace(self.settings, target=item.target, seed=seed))

    def _other_way(self, x: Tensor, seed: int) -> dict[str, bool]:
        """Any other class. Of several yes/no labels, each image gets one."""
        labels, margins = self.explainer.classifier.labels, self.explainer.log_odds(x[None])[0]
        if self.explainer.classifier.multilabel:
            column = seed % len(labels)
            return {labels[column]: bool(margins[column] <= 0)}
        now = int(margins.argmax())
        return {labels[1 - now]: True} if len(labels) == 2 else {labels[now]: False}

    def _cautioned(self, item: Item, x: Tensor, counterfactual: Tensor) -> Item:
        cautions = self.explainer.model_notes(x, counterfactual[None], item.file in self.to_rate)
        return replace(item, notes=" ".join([item.notes, *cautions]).strip())

    def _only_edit(self, item: Item, photo: Framed, settings: Settings) -> None:
        """No pass of the prior measures it."""
        explainer = self.explainer
        x = to_tensor(photo.image)
        goal, (z, found_by) = explainer.goal(item.target), explainer.counterfactual(photo, settings)
        before, after = explainer.log_odds(torch.stack([x, z])).split(1)
        moved = (goal.others(after) - goal.others(before))[0].tolist()
        sides = zip(explainer.classifier.labels, moved, strict=True)
        done = replace(
            self._cautioned(item, x, z),
            status="flipped" if goal.met(after) else "failed",
            detail=_UNRATED,
            closeness=closeness(z, x, settings.distance),
            validity=float(goal.validity(after)),
            also_changed={label: side > 0 for label, side in sides if side},
            found_by=found_by,
        )
        images = dict(zip(_KINDS, map(to_image, (x, z)), strict=True))
        self.store.put(done, images, explainer.evidence(goal, x, z))

    def _rate(self, item: Item, photo: Framed, settings: Settings) -> None:
        x, examples = to_tensor(photo.image), self.explainer.examples(photo, settings, _KINDS)
        found = examples["counterfactual"]
        assert found.verdict is not None
        done = replace(
            self._cautioned(item, x, to_tensor(found.image)),
            status="flipped" if found.valid else "failed",
            detail=found.verdict.reason,
            closeness=found.closeness,
            validity=found.validity,
            fidelity=found.fidelity,
            original_fidelity=examples["original"].fidelity,
            genuine=found.verdict.genuine,
            also_changed={label: found.probabilities[label] > 0.5 for label in found.also_changed},
            found_by=found.found_by,
        )
        self.store.put(done, {kind: examples[kind].image for kind in _KINDS}, found.evidence)

    def with_background(self, item: Item, objects: Path) -> Item:
        """A mask that cannot be used costs only its own row this figure."""
        if item.status != "flipped" or (earned := self.store.evidence(item.file)) is None:
            return item
        try:
            if (path := mask_of(objects, item.file)) is None:
                raise InputError("There is none. Give it the image's name, or end that in .png.")
            mask = load_mask(path, framed(self.explainer, self.folder, item.file, self.align))
        except InputError as error:
            cause = f"No usable mask for {item.file} in {objects.name}: {error}"
            tqdm.write(cause, file=sys.stderr)
            return replace(item, notes=f"{item.notes} {cause}".strip())
        share = earned[np.asarray(mask) == 0].sum() / earned.sum()
        return replace(item, on_background=float(np.clip(share, 0, 1)))


def mask_of(objects: Path, name: str) -> Path | None:
    paths = objects / name, (objects / name).with_suffix(".png")
    return next((path for path in paths if path.is_file()), None)
