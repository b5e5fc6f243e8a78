"""An audit: the model's reasons in a folder, and a counterfactual for each image if it can."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaidiff.auditing.folder import decisions
from xaidiff.auditing.reasons.describing import Describer
from xaidiff.auditing.reasons.finding import FEWEST, MOST_ANSWERS, Evidence, ReasonSearch
from xaidiff.auditing.reasons.images import part_centres
from xaidiff.auditing.reasons.record import write_reasons
from xaidiff.auditing.report import Findings, write_report
from xaidiff.auditing.rows import Auditor, mask_of
from xaidiff.auditing.sample import Sample, draw_sample
from xaidiff.auditing.store import AuditStore, Item
from xaidiff.config import Settings
from xaidiff.data.folder import TABLE_NAMES
from xaidiff.data.listing import is_image, list_files
from xaidiff.data.truth import Truth, balanced
from xaidiff.data.vetting import vet
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.loading import is_image_file
from xaidiff.io.output import locked
from xaidiff.models.fitted import signature
from xaidiff.utils.device import launched_accelerator
from xaidiff.utils.progress import progress


def _evidence(
    explainer: Explainer, store: AuditStore, files: Sequence[str], label: int, rows: Sequence[int]
) -> Tensor | None:
    """The mean map of the stored edits that changed a label. It only says where to look."""
    labels = explainer.classifier.labels
    is_pair = len(labels) == 2 and not explainer.classifier.multilabel
    items = [item for row in rows if (item := store.get(files[row])) and item.status == "flipped"]
    heat = store.mean_evidence([i for i in items if is_pair or labels[label] in i.target])
    return None if heat is None else torch.from_numpy(heat)


def find_reasons(
    explainer: Explainer,
    sample: Sample,
    truth: Truth,
    labels: Sequence[str],
    evidence: Evidence = lambda label, rows: None,
) -> tuple[Findings, dict[str, bytes]]:
    """The reasons for these labels in a sample, and the files in which they can be stored."""
    classifier, (files, images, said) = explainer.classifier, sample
    search = ReasonSearch(
        images, functools.partial(decisions, explainer), said, classifier.multilabel
    )
    sides, centres, notes = search.sides([*map(classifier.labels.index, labels)]), None, []
    if not sides:
        notes.append(
            f"No reason was tested: {FEWEST} images must get one answer, and as many another."
        )
    else:
        try:
            centres = part_centres(images.pixels[search.half(0)])
        except InputError as error:
            notes.append(f"The images' parts were not tested, only places and properties. {error}")
    if len(sides) == MOST_ANSWERS < len(labels) * (2 if classifier.multilabel else 1):
        notes.append(f"Reasons were sought for only {MOST_ANSWERS} of the model's answers.")
    trials = search.reasons(sides, centres, evidence)
    if sides and not trials:
        notes.append("No candidate passed its test. The test is surer with 200 images or more.")
    unknown = torch.zeros(len(classifier.labels))
    signs = torch.stack([truth.signs.get(file, unknown) for file in files])
    describer = Describer(search, classifier.labels, files, signs)
    reasons = []
    exports: dict[str, bytes] = {}
    for number, trial in enumerate(trials, 1):
        reason, its_files = describer.reason(number, trial)
        reasons.append(reason)
        exports |= its_files
    pictures = [describer.pictures(trial) for trial in trials]
    return Findings(reasons, pictures, notes, len(files), truth.missing), exports


def _store_reasons(
    explainer: Explainer, sample: Sample, truth: Truth, store: AuditStore, settings: Settings
) -> Findings:
    classifier = explainer.classifier
    labels = settings.target if classifier.multilabel and settings.target else classifier.labels
    evidence = functools.partial(_evidence, explainer, store, sample.files)
    found, exports = find_reasons(explainer, sample, truth, list(labels), evidence)
    model = signature(classifier, classifier.channels, classifier.size)
    write_reasons(store.folder, found.reasons, exports, model=model, notes=found.notes)
    return found


def _in_order(folder: Path, names: Sequence[str], truth: Truth, count: int | None) -> list[str]:
    """The images with their true classes in turn, and then the other files. Only images count."""
    ordered = balanced(names, truth)
    if count is not None:
        images = (name for name in ordered if is_image_file(folder / name))
        if chosen := list(itertools.islice(images, count)):
            return chosen
    return sorted(ordered, key=lambda name: not (is_image(name) or is_image_file(folder / name)))


def _files(folder: Path, store: AuditStore, objects: Path | None, table: Path | None) -> list[str]:
    if store.folder.resolve() == folder.resolve():
        raise InputError("--out must not be the folder of images itself.")
    names = list_files(folder, skip=filter(None, [*store.claim(), table]))
    if not (names := [name for name in names if name.rpartition("/")[2] not in TABLE_NAMES]):
        raise InputError(f"{folder} holds no files.")
    if objects and not objects.is_dir():
        raise InputError(f"{objects} is not a folder of masks.")
    if objects and not any(mask_of(objects, name) for name in names):
        raise InputError(
            f"{objects} has no mask for {names[0]} or any other image. Give each mask its "
            "image's name, or end that in .png."
        )
    return names


def audit(
    explainer: Explainer,
    folder: Path,
    settings: Settings,
    align: bool | None,
    out: Path,
    objects: Path | None = None,
    labels: Path | None = None,
    count: int | None = None,
    rated: int | None = None,
    check: bool = True,
) -> tuple[Sequence[Item], Findings] | None:
    """Explain what `out` does not hold yet, and write the report. Other processes return None.

    An empty target means both ways. The other labels are never held: that would hide how they
    move with the target. `count` files are used, and the first `rated` of those rated.
    """
    for name, value, least in (("rated", rated, 0), ("count", count, 1)):
        if value is not None and not (isinstance(value, Integral) and value >= least):
            raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
    if objects and not explainer.can_explain:
        raise InputError("--objects scores counterfactuals, so run 'xaidiff fit' first.")
    accelerator = launched_accelerator()
    if accelerator.num_processes > 1:
        explainer = explainer.on(str(accelerator.device))
    with locked(out):
        names = _files(folder, store := AuditStore(out), objects, labels)
        if store.began_without_features():
            explainer = explainer.without_features()
        truth = vet(explainer.classifier, folder, names, labels, align, check)
        names = _in_order(folder, names, truth, count)
        settings = explainer.completed(replace(settings, hold_others=False))
        record: dict[str, Any] = {**asdict(settings), "align": align}
        record["fingerprint"] = explainer.bundle.fingerprint()
        auditor = Auditor(explainer, folder, settings, align, store, set(names[:rated]))
        store.check_settings(record, auditor.repeats)
        pending = [name for name in names if explainer.can_explain and not auditor.is_done(name)]
        accelerator.wait_for_everyone()  # all must see the same pending files before any is written
        if accelerator.is_main_process:
            store.write_settings(record, explainer.prefers_features)
        mine = pending[accelerator.process_index :: accelerator.num_processes]
        for name in progress(mine, "Counterfactuals"):
            auditor.add(name)
        accelerator.wait_for_everyone()
        if not accelerator.is_main_process:
            return None
        items = {name: item for name in names if (item := store.get(name))}
        if not items.keys() >= set(pending):
            raise InputError(f"Some results did not arrive. Every machine must share {out}.")
        if objects:
            items = {name: auditor.with_background(item, objects) for name, item in items.items()}
        sample, errors = draw_sample(explainer, folder, names, truth, align)
        findings = _store_reasons(explainer, sample, truth, store, settings)
        read = [Item(file, "", "read") for file in sample.files]
        read += [Item(file, "", "error", cause) for file, cause in errors.items()]
        rows = [item for _, item in sorted(({item.file: item for item in read} | items).items())]
        write_report(store, rows, settings, explainer.bundle, findings)
    return rows, findings
