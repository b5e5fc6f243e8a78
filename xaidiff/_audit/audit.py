"""Explaining every image in a folder."""

import functools
import hashlib
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.reasons.edits import sample
from xaidiff._audit.reasons.finding import find_reasons, on_real_images
from xaidiff._audit.reasons.record import Reason, write_reasons
from xaidiff._audit.report import write_report
from xaidiff._audit.store import AuditStore, Item, name_key
from xaidiff._audit.truth import Truth, true_labels
from xaidiff._data.folder import list_files
from xaidiff._device import launched_accelerator
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.loading import MAX_MEGABYTES
from xaidiff._images.masks import load_mask
from xaidiff._images.pixels import to_tensor
from xaidiff._methods.noise import derive_seed
from xaidiff._settings import Settings

_KINDS = ("original", "counterfactual")


def _digest(path: Path) -> str:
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


class _Auditor:
    def __init__(
        self,
        engine: Engine,
        folder: Path,
        settings: Settings,
        align: bool | None,
        store: AuditStore,
    ) -> None:
        self.engine, self.folder, self.settings = engine, folder, settings
        self.align, self.store = align, store
        self.waiting: list[tuple[Item, Case]] = []

    def add(self, name: str) -> None:
        item = Item(name, _digest(self.folder / name), "error")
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
        self.waiting.append((item, Case(x, settings, alternatives=not edits)))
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
        cautions = self.engine.model_notes(x, counterfactual[None])
        return replace(item, notes=" ".join([item.notes, *cautions]).strip())

    def flush(self) -> None:
        if not self.waiting:
            return
        items, cases = zip(*self.waiting, strict=True)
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
        self.waiting = []

    def complete(self, name: str) -> Item | None:
        """The row. What one of release 0.2 lacks is worked out, and its file stays as it is."""
        item = self.store.get(name)
        item = item and replace(item, target=item.target or self.settings.target)
        if not item or item.validity is None or item.whole_image is not None:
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
            if (path := _mask_of(objects, item.file)) is None:
                raise InputError("There is none. Give it the image's name, or end that in .png.")
            mask = load_mask(path, self.engine.frame(self.folder / item.file, self.align))
        except InputError as error:
            cause = f"No usable mask for {item.file} in {objects.name}: {error}"
            tqdm.write(cause, file=sys.stderr)
            return replace(item, notes=f"{item.notes} {cause}".strip())
        earned = self.store.evidence(item.file)
        share = earned[np.asarray(mask) == 0].sum() / earned.sum()
        return replace(item, on_background=float(np.clip(share, 0, 1)))


def _mask_of(objects: Path, name: str) -> Path | None:
    paths = objects / name, (objects / name).with_suffix(".png")
    return next((path for path in paths if path.is_file()), None)


def _is_done(store: AuditStore, folder: Path, name: str, upgraded: bool) -> bool:
    """After an upgrade, a row without a counterfactual cannot be checked, and is made again."""
    item = store.get(name)
    if item is None or (upgraded and item.validity is None):
        return False
    return item.digest == _digest(folder / name)


def _validity(engine: Engine, settings: Settings, item: Item, image: Image.Image) -> float:
    x = to_tensor(image)
    if x.shape != (engine.prior.channels, *engine.bundle.size):
        return math.nan
    return float(engine.goal(item.target or settings.target).validity(engine.margins(x[None])))


def _reasons(
    engine: Engine, store: AuditStore, items: Sequence[Item], truth: Truth
) -> list[Reason]:
    sampled = sample(engine, [item for item in items if item.validity is not None])
    if reasons := find_reasons(engine, store, sampled):
        # Images at the target count too: they have the other answer.
        read = sample(engine, [item for item in items if item.status != "error"], times=4)
        stored = {item.file: store.images(item.file).get("original") for item in read}
        real = {file: to_tensor(image) for file, image in stored.items() if image}
        unknown = torch.zeros(len(engine.classifier.labels))
        signs = torch.stack([truth.signs.get(f, unknown) for f in real]) if truth.signs else None
        x = torch.stack(list(real.values()))
        reasons = [on_real_images(engine, reason, x, signs) for reason in reasons]
    write_reasons(store.folder, reasons, [item.file for item in sampled], engine.classifier)
    return reasons


def audit(
    engine: Engine,
    folder: Path,
    settings: Settings,
    align: bool | None,
    out: Path,
    objects: Path | None = None,
    labels: Path | None = None,
    count: int | None = None,
) -> tuple[Sequence[Item], Sequence[Reason]] | None:
    """Explain what `out` does not hold yet, and write the report. Other processes return None.

    An empty target means both ways. The other labels are never held: that would hide how they
    move with the target.
    """
    if out.resolve() == folder.resolve():
        raise InputError("--out must not be the folder of images itself.")
    store = AuditStore(out)
    names = list_files(folder, skip=store.claim())
    if not names:
        raise InputError(f"{folder} holds no files.")
    if objects and not objects.is_dir():
        raise InputError(f"{objects} is not a folder of masks.")
    if objects and not any(_mask_of(objects, name) for name in names):
        raise InputError(
            f"{objects} has no mask for {names[0]} or any other image. Give each mask its "
            "image's name, or end that in .png."
        )
    truth = true_labels(engine.classifier, folder, names, labels)
    names = sorted(sorted(names, key=name_key)[:count])
    accelerator = launched_accelerator()
    if accelerator.num_processes > 1:
        engine = engine.on(str(accelerator.device))
    inherited = None if settings.steps else store.earlier_steps()
    settings = engine.completed(
        replace(settings, steps=settings.steps or inherited, hold_others=False)
    )
    record = {**asdict(settings), "align": align, "fingerprint": engine.bundle.fingerprint()}
    rescore = functools.partial(_validity, engine, settings)
    upgraded = store.check_settings(record, rescore)
    pending = [name for name in names if not _is_done(store, folder, name, upgraded)]
    accelerator.wait_for_everyone()  # all must see the same pending files before any is written
    if accelerator.is_main_process:
        store.write_settings(record, bool(inherited))
    auditor = _Auditor(engine, folder, settings, align, store)
    mine = pending[accelerator.process_index :: accelerator.num_processes]
    for name in tqdm(
        mine, "Audit", unit="file", disable=None if accelerator.is_main_process else True
    ):
        auditor.add(name)
    auditor.flush()
    accelerator.wait_for_everyone()
    if not accelerator.is_main_process:
        return None
    items = [item for name in names if (item := auditor.complete(name))]
    if len(items) < len(names):
        raise InputError(f"Some results did not arrive. Every machine must share the folder {out}.")
    if objects:
        items = [auditor.with_background(item, objects) for item in items]
    reasons = _reasons(engine, store, items, truth)
    write_report(store, items, settings, engine.bundle, reasons, truth.missing)
    return items, reasons
