"""Explaining every image in a folder."""

import functools
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path

import torch
from PIL import Image
from tqdm.auto import tqdm

from xaidiff._audit.reasons.edits import sample
from xaidiff._audit.reasons.finding import find_reasons, on_real_images
from xaidiff._audit.reasons.record import Reason, write_reasons
from xaidiff._audit.report import write_report
from xaidiff._audit.rows import Auditor, file_digest, mask_of
from xaidiff._audit.store import AuditStore, Item, name_key
from xaidiff._audit.truth import Truth, true_labels
from xaidiff._data.folder import list_files
from xaidiff._device import launched_accelerator
from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._images.pixels import to_tensor
from xaidiff._settings import Settings


def _is_done(store: AuditStore, folder: Path, name: str, upgraded: bool, rated: bool) -> bool:
    """After an upgrade, a row without a counterfactual cannot be checked, and is made again."""
    item = store.get(name)
    if item is None or (upgraded and item.validity is None) or (rated and item.is_unrated):
        return False
    return item.digest == file_digest(folder / name)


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
    rated: int | None = None,
) -> tuple[Sequence[Item], Sequence[Reason]] | None:
    """Explain what `out` does not hold yet, and write the report. Other processes return None.

    An empty target means both ways. The other labels are never held: that would hide how they
    move with the target. `count` files are explained, and the first `rated` of those rated.
    """
    if rated is not None and not (isinstance(rated, Integral) and rated >= 0):
        raise InputError(f"rated must be a whole number from 0, not {rated!r}.")
    if out.resolve() == folder.resolve():
        raise InputError("--out must not be the folder of images itself.")
    store = AuditStore(out)
    names = list_files(folder, skip=store.claim())
    if not names:
        raise InputError(f"{folder} holds no files.")
    if objects and not objects.is_dir():
        raise InputError(f"{objects} is not a folder of masks.")
    if objects and not any(mask_of(objects, name) for name in names):
        raise InputError(
            f"{objects} has no mask for {names[0]} or any other image. Give each mask its "
            "image's name, or end that in .png."
        )
    truth = true_labels(engine.classifier, folder, names, labels)
    shuffled = sorted(names, key=name_key)[:count]
    names, to_rate = sorted(shuffled), set(shuffled[:rated])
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
    pending = [n for n in names if not _is_done(store, folder, n, upgraded, n in to_rate)]
    accelerator.wait_for_everyone()  # all must see the same pending files before any is written
    if accelerator.is_main_process:
        store.write_settings(record, bool(inherited))
    auditor = Auditor(engine, folder, settings, align, store, to_rate)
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
