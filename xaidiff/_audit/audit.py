"""Explaining every image in a folder."""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._audit.report import write_report
from xaidiff._audit.store import AuditStore, Item, name_key
from xaidiff._data.folder import list_files
from xaidiff._device import launched_accelerator
from xaidiff._engine.batch import Case
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.loading import MAX_MEGABYTES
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
        x, target = to_tensor(framed.image), self.settings.target
        differs = self.engine.changes_with_size(framed, target)
        item = replace(item, changes_with_size=differs, notes=" ".join(framed.notes))
        if self.engine.meets(x, target):
            self.store.put(replace(self._cautioned(item, x, x), status="already_target"), {})
            return
        self.waiting.append(
            (item, Case(x, replace(self.settings, seed=image_seed(self.settings.seed, name))))
        )
        if len(self.waiting) == self.engine.batch_size:
            self.flush()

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
            self.store.put(done, {kind: examples[kind].image for kind in _KINDS})
        self.waiting = []


def _is_done(store: AuditStore, folder: Path, name: str, upgraded: bool) -> bool:
    """After an upgrade, a row without a counterfactual cannot be checked, and is made again."""
    item = store.get(name)
    if item is None or (upgraded and item.validity is None):
        return False
    return item.digest == _digest(folder / name)


def _validity(engine: Engine, settings: Settings, image: Image.Image) -> float:
    x, prior = to_tensor(image), engine.prior
    if x.shape != (prior.channels, prior.size, prior.size):
        return math.nan
    return float(engine.goal(settings.target).validity(engine.margins(x[None])))


def audit(
    engine: Engine, folder: Path, settings: Settings, align: bool | None, out: Path
) -> Sequence[Item] | None:
    """Explain what `out` does not hold yet, and write the report. Other processes return None.

    The other labels are never held: that would hide how they move with the target.
    """
    if out.resolve() == folder.resolve():
        raise InputError("--out must not be the folder of images itself.")
    store = AuditStore(out)
    names = list_files(folder, skip=store.claim())
    if not names:
        raise InputError(f"{folder} holds no files.")
    accelerator = launched_accelerator()
    if accelerator.num_processes > 1:
        engine = engine.on(str(accelerator.device))
    settings = engine.completed(replace(settings, hold_others=False))
    record = {**asdict(settings), "align": align, "fingerprint": engine.bundle.fingerprint()}
    rescore = functools.partial(_validity, engine, settings)
    upgraded = store.check_settings(record, rescore)
    pending = [name for name in names if not _is_done(store, folder, name, upgraded)]
    accelerator.wait_for_everyone()  # all must see the same pending files before any is written
    if accelerator.is_main_process:
        store.write_settings(record)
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
    items = [item for name in names if (item := store.get(name))]
    if len(items) < len(names):
        raise InputError(f"Some results did not arrive. Every machine must share the folder {out}.")
    write_report(store, items, settings, engine.bundle)
    return items
