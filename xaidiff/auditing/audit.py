"""Run an audit, which finds what a classifier relies on in a folder of images.

This is the work behind the command `xaidiff audit` and the call `xaidiff.audit`. The steps are:

1. List the files, read their true labels if they have any (a `Truth`), and test that the
   classifier's predictions make sense.
2. If the classifier comes with a generative network, make a *counterfactual* for each image: a
   realistic, slightly changed image with another label. Each is stored at once, so that a later run
   skips it. An `Item` is one file's result and its row in the audit's table. An `AuditStore` keeps
   the items on disk. Under `accelerate launch`, the processes share this step.
3. Classify every image, in batches. That gives the accuracy, and the error rates of the *groups*
   that a column of the label table defines, such as women and men.
4. Search a sample of the images for *reasons*: regions or image properties that differ between the
   real images, and flip the prediction when they are moved from one image to another. The
   counterfactuals' *evidence* (maps of how much each changed pixel added to the log-odds of the new
   label) suggests where to look.
5. If the images are faces, measure how far each face feature moves the answer.
6. Write the reasons, the report, the table and the `Summary`. The summary is the report's first
   page, and says whether the classifier meets the user's `Limits`.

Other terms:

- An `Explainer` runs a *bundle*: the classifier, with the networks that draw counterfactuals.
- `Settings` holds the options for drawing a counterfactual. Its *target* is a dict of the labels
  that the counterfactual should get (True) or lose (False).
- A *multilabel* classifier has independent yes/no labels, and not competing classes.
- An *answer* is a class, or a label's yes or no.
- *Signs* encode labels: +1 if an image has the label, -1 if not, and 0 if that is unknown.
- A region is a *place* (the same pixels in every image, such as a watermark's), a *part* (a kind of
  content, such as eyes, wherever it lies) or a plain border.
- *Face features* are named edits, such as a smile, that are drawn by warping and recolouring a
  photo. They are one method of making the counterfactual of a face.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from xaidiff.auditing.answers import Answers, Questions
from xaidiff.auditing.classifying import ClassifiedFolder
from xaidiff.auditing.counterfactuals import CounterfactualMaker, find_object_mask
from xaidiff.auditing.face_effects import measure_face_effects
from xaidiff.auditing.folder import predict_batch
from xaidiff.auditing.groups import group_answers
from xaidiff.auditing.limits import Limits
from xaidiff.auditing.reasons.describing import ReasonDescriber
from xaidiff.auditing.reasons.images import part_centres
from xaidiff.auditing.reasons.record import write_reasons
from xaidiff.auditing.reasons.search import REASON_SEARCH, EvidenceSource, Half, ReasonSearch
from xaidiff.auditing.report import Findings, write_report
from xaidiff.auditing.sample import Sample, classify_and_sample
from xaidiff.auditing.store import AuditStore, Item
from xaidiff.auditing.summary import Summary, make_summary, write_summary
from xaidiff.classifier import Classifier
from xaidiff.config import Settings
from xaidiff.data.folder import TABLE_NAMES
from xaidiff.data.listing import is_image, list_files
from xaidiff.data.truth import Truth, interleave_classes, true_labels
from xaidiff.data.vetting import print_findings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.loading import is_image_file
from xaidiff.io.output import lock_folder
from xaidiff.models.fitted import classifier_signature
from xaidiff.utils.device import launched_accelerator
from xaidiff.utils.progress import progress


class AuditResult(NamedTuple):
    """What an audit found."""

    items: Sequence[Item]  # the rows of its table, by file name
    findings: Findings  # the reasons, with their pictures and notes for the report
    summary: Summary  # the report's first page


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
    groups: Sequence[str] = (),
    limits: Limits | None = None,
) -> AuditResult | None:
    """Make the counterfactuals that `out` still lacks, find the reasons, and write the report.

    Args:
        explainer: The classifier to audit, with the networks that draw its counterfactuals.
        folder: The images.
        settings: The counterfactuals' options. With an empty target, each image is edited away from
            its own prediction.
        align: Whether to find and align a face in each image. With None, the classifier's own
            preprocessing decides.
        out: The audit's folder.
        objects: A folder of masks that are white on each image's object, to measure how much of the
            evidence lies on the background.
        labels: A CSV file of true labels, if the subfolders do not give them.
        count: How many images to use, or None for all.
        rated: How many counterfactuals also get the slow, automatic measurements of realism and
            robustness, or None for all.
        check: Whether to test first that the classifier's predictions make sense.
        groups: The columns of the label table whose groups of images are compared.
        limits: What the classifier must meet. The result's summary says whether it does.

    Returns:
        The result in the main process, and None in any other.
    """
    _require_whole_number("rated", rated, minimum=0)
    _require_whole_number("count", count, minimum=1)
    # `can_explain` tells whether the bundle has a network that can draw counterfactuals. The
    # command `xaidiff fit` trains such a network.
    if objects and not explainer.can_explain:
        raise InputError("--objects scores counterfactuals, so run 'xaidiff fit' first.")
    limits = limits or Limits()
    accelerator = launched_accelerator()
    if accelerator.num_processes > 1:
        explainer = explainer.on(str(accelerator.device))  # a copy on this process's device

    with lock_folder(out):
        store = AuditStore(out)
        names = _list_audited_files(folder, store, labels)
        if objects:
            _require_object_masks(objects, names)
        if store.began_without_face_features():
            # The earlier run that this one resumes did not use face features. Turn them off here
            # too, so that all of the audit's counterfactuals come from one method.
            explainer = explainer.without_features()
        classifier = explainer.classifier
        truth = true_labels(classifier, folder, names, labels, groups)
        all_names = names
        names = _order_files(folder, all_names, truth, count)
        _require_measurable(classifier, names, truth, limits)
        if check:  # that the predictions make sense
            print_findings(classifier, folder, all_names, truth, align)

        # `hold_others` would make an edit keep the labels outside the target unchanged. An audit
        # turns that off, because it reports which other labels change along with the target.
        settings = explainer.with_defaults(replace(settings, hold_others=False))
        maker = CounterfactualMaker(
            explainer, folder, settings, align=align, store=store, files_to_rate=set(names[:rated])
        )
        new_names = _make_missing_counterfactuals(maker, names, accelerator)
        if not accelerator.is_main_process:
            return None
        items = _read_items(store, names, required=new_names)
        if objects:
            # Add to each item the share of its evidence that lies outside the object's mask.
            items = {name: maker.with_background_share(items[name], objects) for name in items}

        # A `Sample` holds some of the images in memory, with their file names and predictions.
        classified, sample = classify_and_sample(explainer, folder, names, truth, maker.original)
        # With a target, a multilabel classifier is studied only for the target's labels.
        has_label_target = classifier.multilabel and settings.target
        studied = list(settings.target if has_label_target else classifier.labels)
        findings = _find_and_store_reasons(explainer, sample, truth, store, studied)
        readable = classified.answers.files
        face_effects = measure_face_effects(explainer, folder, readable, studied, align)

        is_subset = not truth.signs.keys() <= set(names)
        summary = make_summary(classified, truth, face_effects, findings.reasons, limits, is_subset)
        rows = _table_rows(items, classified)
        write_report(store, rows, settings, explainer.bundle, findings, summary)
        write_summary(out, explainer.bundle.name, summary, rows)
    return AuditResult(rows, findings, summary)


def _require_measurable(
    classifier: Classifier, names: Sequence[str], truth: Truth, limits: Limits
) -> None:
    """Raise an `InputError`, before the long work, if the labels do not allow what is asked."""
    questions = Questions(classifier.labels, classifier.multilabel)
    true = questions.true_answers(names, truth.signs)
    # Which figures exist depends only on the true labels, so those stand in for the predictions.
    answers = Answers(questions, names, predicted=true, true=true)
    if limits.min_accuracy is not None and not answers.tally.images:
        cause = truth.missing or "none of the images has one"
        raise InputError(f"--min-accuracy (min_accuracy=) needs true labels, but {cause}.")
    limits.require_groups(
        [group_answers(answers, column, values) for column, values in truth.groups.items()]
    )


def _require_whole_number(name: str, value: Any, minimum: int) -> None:
    """Raise an `InputError` unless the value is None, or a whole number from `minimum` up."""
    if value is None:
        return
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number from {minimum}, not {value!r}.")


def _list_audited_files(folder: Path, store: AuditStore, label_table: Path | None) -> list[str]:
    """Return the folder's files, apart from tables of labels and the audit's own output."""
    if store.folder.resolve() == folder.resolve():
        raise InputError("--out must not be the folder of images itself.")
    skipped = store.claim_paths()  # the audit's output paths; raises if a user's file is there
    if label_table:
        skipped.append(label_table)
    names = list_files(folder, skip=skipped)
    # `TABLE_NAMES` are the usual file names of tables of labels, such as metadata.csv.
    names = [name for name in names if name.rpartition("/")[2] not in TABLE_NAMES]
    if not names:
        raise InputError(f"{folder} holds no files.")
    return names


def _require_object_masks(objects: Path, names: Sequence[str]) -> None:
    """Raise an `InputError` unless the folder `objects` holds a mask for at least one image."""
    if not objects.is_dir():
        raise InputError(f"{objects} is not a folder of masks.")
    if not any(find_object_mask(objects, name) for name in names):
        raise InputError(
            f"{objects} has no mask for {names[0]} or any other image. Give each mask its "
            "image's name, or end that in .png."
        )


def _order_files(folder: Path, names: Sequence[str], truth: Truth, count: int | None) -> list[str]:
    """Shuffle the files so that the true classes take turns, and put the images first.

    With a `count`, return only the first `count` images, and drop the files that are not images. If
    the folder has no image at all, every file is returned, whatever the count.
    """
    ordered = interleave_classes(names, truth)
    if count is not None:
        images = (name for name in ordered if is_image_file(folder / name))
        chosen = list(itertools.islice(images, count))
        if chosen:
            return chosen

    def is_other_file(name: str) -> bool:
        """Return whether neither the file's name nor its content is that of an image."""
        return not (is_image(name) or is_image_file(folder / name))

    return sorted(ordered, key=is_other_file)


def _make_missing_counterfactuals(
    maker: CounterfactualMaker, names: Sequence[str], accelerator: Accelerator
) -> list[str]:
    """Store an item for each file that lacks one, and return the names of those files.

    Each process takes its share of them, and returns when all the processes have finished.
    """
    explainer = maker.explainer
    run_settings = {
        **asdict(maker.settings),
        "align": maker.align,
        "fingerprint": explainer.bundle.fingerprint(),  # a hash of the networks and their settings
    }
    # Refuse to resume an audit of other settings or other networks. If that audit stored no
    # fingerprint, `reproduces_validity` identifies the classifier: it must give the stored
    # counterfactuals the same probability of the target as before.
    maker.store.check_settings(run_settings, maker.reproduces_validity)
    pending = []
    if explainer.can_explain:
        pending = [name for name in names if not maker.is_done(name)]
    accelerator.wait_for_everyone()  # every process must list `pending` before any item is written
    if accelerator.is_main_process:
        # `prefers_features` tells whether the default method tries face features first.
        maker.store.write_settings(run_settings, uses_face_features=explainer.prefers_features)
    own_share = pending[accelerator.process_index :: accelerator.num_processes]
    for name in progress(own_share, "Counterfactuals"):
        maker.make(name)
    accelerator.wait_for_everyone()
    return pending


def _read_items(
    store: AuditStore, names: Sequence[str], required: Sequence[str]
) -> dict[str, Item]:
    """Return the stored items of the named files. Those in `required` must have one."""
    items = {}
    for name in names:
        item = store.get(name)
        if item:
            items[name] = item
    if any(name not in items for name in required):
        raise InputError(f"Some results did not arrive. Every machine must share {store.folder}.")
    return items


def _table_rows(items: Mapping[str, Item], classified: ClassifiedFolder) -> list[Item]:
    """Return the stored items, and a row for each other file."""
    # A digest is a hash of a file's content. These rows are only for the report, and need none.
    rows = {file: Item(file, digest="", status="read") for file in classified.answers.files}
    for file, cause in classified.errors.items():
        rows[file] = Item(file, digest="", status="error", detail=cause)
    rows.update(items)
    return [rows[file] for file in sorted(rows)]


def _find_and_store_reasons(
    explainer: Explainer, sample: Sample, truth: Truth, store: AuditStore, labels: Sequence[str]
) -> Findings:
    """Find the classifier's reasons for these labels, and write their files."""
    classifier = explainer.classifier
    evidence = functools.partial(_stored_evidence, classifier, store, sample.files)
    findings, files = find_reasons(explainer, sample, truth, labels, evidence)
    # A signature is the classifier's outputs on a few fixed images. The command `xaidiff repair`,
    # which fine-tunes a classifier to ignore a reason, uses the signature to check that it was
    # given the audited classifier.
    model_signature = classifier_signature(classifier, classifier.channels, classifier.size)
    write_reasons(store.folder, findings.reasons, files, model_signature, findings.notes)
    return findings


def _stored_evidence(
    classifier: Classifier, store: AuditStore, files: Sequence[str], label: int, rows: Sequence[int]
) -> Tensor | None:
    """Return the mean evidence map for one label, or None if there is no evidence for it.

    `rows` are indices into `files`. The mean is over those files whose counterfactual reached its
    target (the status "flipped"), and whose target names the label with the index `label`.
    """
    # With two classes, an edit toward either class is evidence about both classes.
    has_two_classes = len(classifier.labels) == 2 and not classifier.multilabel
    items = []
    for row in rows:
        item = store.get(files[row])
        if item is None or item.status != "flipped":
            continue
        if has_two_classes or classifier.labels[label] in item.target:
            items.append(item)
    evidence = store.mean_evidence(items)
    return None if evidence is None else torch.from_numpy(evidence)


def find_reasons(
    explainer: Explainer,
    sample: Sample,
    truth: Truth,
    labels: Sequence[str],
    evidence: EvidenceSource = lambda label, rows: None,
) -> tuple[Findings, dict[str, bytes]]:
    """Search a sample for the classifier's reasons, and describe them. Nothing is written.

    Args:
        explainer: The explainer that holds the classifier.
        sample: The images, with the classifier's predictions.
        truth: The true labels. They are used only for the accuracies that describe a reason.
        labels: The names of the labels whose reasons are wanted.
        evidence: A function from a label's index and some images' indices to their mean evidence
            map, or to None. The maps suggest places to test.

    Returns:
        The findings, and the content of the reasons' files, by their paths in an audit's folder.
    """
    classifier = explainer.classifier
    search = ReasonSearch(
        images=sample.images,
        predict=functools.partial(predict_batch, explainer),
        predictions=sample.predictions,
        multilabel=classifier.multilabel,
    )
    # An answer is testable if enough images get it and enough do not.
    answers = search.testable_answers([classifier.labels.index(label) for label in labels])

    notes = []
    # Parts are defined by clustering the features that a pretrained network gives to the images'
    # patches. These are the clusters' centres.
    centres = None
    if answers:
        try:
            # The discovery half of the sample suggests candidate reasons, and the other half tests
            # them.
            centres = part_centres(sample.images.pixels[search.rows_in(Half.DISCOVERY)])
        except InputError as error:  # the pretrained feature network is not available
            notes.append(f"The images' parts were not tested, only places and properties. {error}")
    else:
        notes.append(
            f"No reason was tested: {REASON_SEARCH.min_images_per_side} images must get one "
            "answer, and as many another."
        )
    possible_answers = 2 * len(labels) if classifier.multilabel else len(labels)
    if len(answers) == REASON_SEARCH.max_answers and possible_answers > len(answers):
        notes.append(f"Reasons were sought for only {len(answers)} of the model's answers.")

    # Each trial is a candidate reason that passed its test, with the test's results.
    trials = search.find_reasons(answers, centres, evidence)
    if answers and not trials:
        notes.append("No candidate passed its test. The test is surer with 200 images or more.")

    unknown = torch.zeros(len(classifier.labels))
    true_signs = torch.stack([truth.signs.get(file, unknown) for file in sample.files])
    describer = ReasonDescriber(search, classifier.labels, sample.files, true_signs)
    reasons = []
    files: dict[str, bytes] = {}
    for number, trial in enumerate(trials, 1):
        reason, reason_files = describer.describe(number, trial)
        reasons.append(reason)
        files |= reason_files
    findings = Findings(
        reasons=reasons,
        pictures=[describer.pictures(trial) for trial in trials],
        notes=notes,
        image_count=len(sample.files),
    )
    return findings, files
