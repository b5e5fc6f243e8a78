"""Scoring a stream of edits, for `xaidiff.evaluate` and the commands `evaluate` and `assess`.

Each *pair* is an original image, with an edit of it that aims at the *target*: the labels that the
classifier should give. If the user brings no edits, the explainer makes its own counterfactuals.
Either way, the edit is measured as in any explanation, which gives an `Example`. An evaluation adds
COUT, the answers of the *judge* (a second classifier, if the model has one), and comparisons of
*embeddings*, which are vectors of DINOv2's features.

A `Framed` is a photo together with the classifier's input that was cropped from it. Only a few
images are in memory at a time. What stays of each is its `Row` and its embeddings, about 4 kB.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff._version import __version__
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.evaluation.cout import cout
from xaidiff.evaluation.folder import OutputFolder, open_output
from xaidiff.evaluation.pairs import Pair, Pairs, is_path
from xaidiff.evaluation.record import Evaluation, Row, Status
from xaidiff.evaluation.summary import Embeddings, describe_embeddings, describe_rows, summarise
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.loading import ImageLike
from xaidiff.images.pixels import pixel_key, to_tensor
from xaidiff.io.files import PathLike
from xaidiff.metrics import embedding
from xaidiff.models.bundle import read_classifier
from xaidiff.results import Example
from xaidiff.target import describe_target

# The version of the layout of `summary.json` and `results.csv`.
FORMAT = 1

# The examples of one image, by kind: "original", "counterfactual" and perhaps others.
Explanation = dict[str, Example]


@dataclass(frozen=True)
class ScoringConfig:
    """The sizes of the work on embeddings."""

    # The number of images that DINOv2 takes at once.
    batch_size: int = 8
    # The most real images that the edits are compared with. More would cost time, and hardly narrow
    # the kernel distance's interval.
    max_real: int = 1000


SCORING = ScoringConfig()


@dataclass(frozen=True)
class ScoringPlan:
    """How to score the pairs.

    Attributes:
        settings: The target and the search's options. A pair's seed is this one plus its index.
        makes_edits: Whether the explainer makes the edits, since the pairs have none.
        real: The real images for the kernel distance. By default they are the originals that have
            the target already. Only those that the classifier gives the target are used.
        align: Whether to find a face in each photo. By default, the classifier decides.
        dinov2: Whether to measure the similarity and the kernel distance.
        out: The output folder, if any.
        kinds: The kinds of example that the explainer makes of each image.
        on_scored: Is called with each scored pair and its examples.
    """

    settings: Settings
    makes_edits: bool = True
    real: Iterable[ImageLike | Framed] | None = None
    align: bool | None = None
    dinov2: bool = True
    out: PathLike | None = None
    kinds: Sequence[str] = ("original", "counterfactual")
    on_scored: Callable[[Pair, Explanation], None] | None = None


def score_pairs(explainer: Explainer, pairs: Pairs, plan: ScoringPlan) -> Evaluation:
    """Score every pair, and write the output folder if the plan names one.

    Raises:
        InputError: If no pair can be scored, or an image that is no file cannot be used.
    """
    explainer.classifier.framing.kind_for(plan.align)  # refuses a bad value before any work
    with contextlib.nullcontext() if plan.out is None else open_output(plan.out) as folder:
        scorer = _PairScorer(explainer, plan, folder)
        title = describe_target(plan.settings.target, explainer.classifier.multilabel)
        for pair in tqdm(pairs.items, desc=title, unit="img", leave=False, disable=None):
            scorer.add(pair)
        evaluation = scorer.finish(pairs.notes)
        if folder:
            folder.save(evaluation)
    return evaluation


class _ImageSet:
    """The embeddings of a growing set of images, which are computed a batch at a time.

    Attributes:
        keys: A hash of each image's pixels.
    """

    def __init__(self, explainer: Explainer) -> None:
        self.keys: list[bytes] = []
        self._placement = explainer.placement
        self._waiting: list[Image.Image] = []
        self._batches: list[Tensor] = []

    def add(self, image: Image.Image) -> None:
        self.keys.append(pixel_key(to_tensor(image)))
        self._waiting.append(image)
        if len(self._waiting) == SCORING.batch_size:
            self._embed_waiting()

    def embeddings(self) -> Tensor:
        if self._waiting:
            self._embed_waiting()
        return torch.cat(self._batches) if self._batches else torch.zeros(0, 0)

    def _embed_waiting(self) -> None:
        images, self._waiting = self._waiting, []
        self._batches.append(
            self._placement.run(lambda models: embedding.load_encoder(models.device).embed(images))
        )


class _PairScorer:
    """The state of one evaluation: call `add` for each pair, and then `finish`."""

    def __init__(
        self, explainer: Explainer, plan: ScoringPlan, folder: OutputFolder | None
    ) -> None:
        self._explainer = explainer
        self._plan = plan
        self._target = plan.settings.target
        self._folder = folder
        self._rows: list[Row] = []
        self._notes: list[str] = []
        self._has_scored = False
        self._judge = _load_judge(explainer)
        self._has_dinov2 = plan.dinov2 and self._try_dinov2()
        self._originals = _ImageSet(explainer)
        self._edits = _ImageSet(explainer)
        self._real = _ImageSet(explainer)

    def _try_dinov2(self) -> bool:
        try:
            self._explainer.placement.run(lambda models: embedding.load_encoder(models.device))
        except InputError as error:
            self._notes.append(f"There is no similarity and no kernel distance. {error}")
            return False
        return True

    def add(self, pair: Pair) -> None:
        """Score one pair, or record why it cannot be scored."""
        self._protect(pair.original, pair.edited)
        self._rows.append(self._row(pair))

    def _protect(self, *sources: object) -> None:
        if self._folder:
            for source in sources:
                self._folder.refuse_as_input(source)

    def _frame(self, source: ImageLike | Framed) -> Framed:
        if isinstance(source, Framed):
            return source
        return self._explainer.frame(source, self._plan.align)

    def _has_target(self, framed: Framed) -> bool:
        return self._explainer.meets(to_tensor(framed.image), self._target)

    def _row(self, pair: Pair) -> Row:
        explainer = self._explainer
        try:
            framed = self._frame(pair.original)
        except InputError as error:
            return _skip_file(pair, pair.original, "unreadable", error)
        if self._has_target(framed):
            if self._plan.real is None and self._wants_real():
                self._real.add(framed.image)
            return Row(pair.name, "has_target")
        if pair.problem:
            return Row(pair.name, "no_edit", note=pair.problem)

        settings = replace(self._plan.settings, seed=self._plan.settings.seed + pair.index)
        if pair.edited is not None:
            try:
                edited = explainer.frame_edit(pair.edited, framed)
            except InputError as error:
                return _skip_file(pair, pair.edited, "no_edit", error)
            return self._scored_row(pair, framed, explainer.score_edit(framed, edited, settings))

        try:
            examples = explainer.examples(framed, settings, self._plan.kinds)
        except InputError as error:
            # A photo with no face does not stop the others. Any other error would recur.
            lacks_face = explainer.face_view(framed, settings.method) is None
            if not (explainer.tries_features(settings.method) and lacks_face):
                raise
            return Row(pair.name, "no_edit", note=str(error))
        return replace(self._scored_row(pair, framed, examples), seed=settings.seed)

    def _scored_row(self, pair: Pair, framed: Framed, examples: Explanation) -> Row:
        """Return the row of a measured edit, and keep what the summary and the output need."""
        explainer = self._explainer
        original, edit = examples["original"], examples["counterfactual"]
        before, after = to_tensor(original.image), to_tensor(edit.image)
        row = Row(
            name=pair.name,
            status="scored",
            flipped=edit.valid,
            validity=edit.validity,
            closeness=edit.closeness,
            cout=cout(explainer, self._target, before, after),
            found_by=edit.found_by,
            changes=edit.summary or None,
            note=" ".join(framed.notes),
        )
        if edit.verdict:  # without a prior or a face, there is no verdict and no fidelity
            row.fidelity = edit.fidelity
            row.original_fidelity = original.fidelity
            row.fidelity_rise = edit.fidelity_rise
            row.verdict = edit.verdict.kind
        other_labels = set(explainer.labels) - set(self._target)
        has_other_labels = explainer.classifier.multilabel and bool(other_labels)
        if has_other_labels:
            row.other_labels_changed = len(edit.also_changed)
            row.also_changed = ", ".join(edit.also_changed)
        if self._judge:
            goal = self._judge.goal(self._target)
            log_odds = self._judge.log_odds(torch.stack([before, after]))
            row.judge_agrees = bool(goal.is_met(log_odds[1:]))
            if has_other_labels:
                others_before, others_after = goal.other_labels(log_odds)
                row.judge_other_labels_changed = int((others_before != others_after).sum())

        if not self._has_scored:
            self._after_first_edit(before, after)
        if self._has_dinov2:
            self._originals.add(original.image)
            self._edits.add(edit.image)
        if self._folder:
            row.file = self._folder.add_edit(pair.name, edit.image)
        if self._plan.on_scored:
            self._plan.on_scored(pair, examples)
        return row

    def _after_first_edit(self, before: Tensor, after: Tensor) -> None:
        """Do the work that is needed once, and only if something can be scored.

        The real images are read now, and not at the end, where a fault in them would lose the run.
        """
        self._has_scored = True
        # These are warnings about the networks, such as that the prior is barely trained.
        self._notes += self._explainer.model_notes(before, after[None], ask_prior=False)
        if self._has_dinov2 and self._plan.real is not None:
            self._add_real(self._plan.real)

    def _wants_real(self) -> bool:
        return self._has_dinov2 and len(self._real.keys) < SCORING.max_real

    def _add_real(self, sources: Iterable[ImageLike | Framed]) -> None:
        """Add those of the user's real images that have the target."""
        unreadable_count = 0
        without_target_count = 0
        for source in tqdm(sources, desc="Real images", unit="img", leave=False, disable=None):
            self._protect(source)
            try:
                framed = self._frame(source)
            except InputError as error:
                if not is_path(source):
                    raise InputError(f"A real image cannot be used. {error}") from error
                unreadable_count += 1
                continue
            if self._has_target(framed):
                self._real.add(framed.image)
            else:
                without_target_count += 1
            if not self._wants_real():
                break
        if unreadable_count:
            self._notes.append(f"Real images that cannot be read: {unreadable_count}.")
        if without_target_count:
            self._notes.append(
                f"Real images that lack the target, and are not used: {without_target_count}."
            )

    def _embeddings(self) -> Embeddings:
        """Return the embeddings. A real image counts once, and not at all if it is an edit too."""
        seen = set(self._edits.keys)
        kept = []
        for index, key in enumerate(self._real.keys):
            if key not in seen:
                kept.append(index)
            seen.add(key)
        if repeat_count := len(self._real.keys) - len(kept):
            self._notes.append(
                f"Real images that repeat an edit or each other, and are not used: {repeat_count}."
            )
        real = self._real.embeddings()[kept]
        return Embeddings(self._originals.embeddings(), self._edits.embeddings(), real)

    def finish(self, pairing_notes: Sequence[str]) -> Evaluation:
        """Compare the embeddings, and sum up the rows."""
        row_notes = [*describe_rows(self._rows), *pairing_notes]
        if not self._has_scored:
            raise InputError(
                f"No edit can be scored. {' '.join(row_notes) or 'There are no images.'}"
            )

        embeddings = None
        if self._has_dinov2:
            embeddings = self._embeddings()
            self._notes += describe_embeddings(embeddings)
            similarities = torch.cosine_similarity(embeddings.originals, embeddings.edits)
            scored = (row for row in self._rows if row.status == "scored")
            for row, similarity in zip(scored, similarities.clamp(-1, 1).tolist(), strict=True):
                row.similarity = similarity

        # The placement has a note only if a GPU failed, and the CPU took over.
        notes = filter(None, [*row_notes, *self._notes, self._explainer.placement.note])
        summary = {
            **self._header(),
            **summarise(self._rows, embeddings),
            "notes": list(dict.fromkeys(notes)),
        }
        return Evaluation(summary, [asdict(row) for row in self._rows])

    def _header(self) -> dict[str, Any]:
        """Return what a reader needs to repeat the evaluation."""
        settings = asdict(self._explainer.with_defaults(self._plan.settings))
        target = settings.pop("target")
        return {
            "format": FORMAT,
            "xaidiff": __version__,
            "model": self._explainer.bundle.name,
            "target": target,
            "settings": settings if self._plan.makes_edits else {"distance": settings["distance"]},
            "embedding": embedding.EMBEDDING.model if self._has_dinov2 else None,
        }


def _load_judge(explainer: Explainer) -> Explainer | None:
    bundle = explainer.bundle
    if not bundle.judge:
        return None
    return explainer.with_bundle(bundle.with_classifier(read_classifier(bundle.judge)))


def _skip_file(pair: Pair, source: object, status: Status, error: InputError) -> Row:
    """Return the row for an unusable file.

    An unusable image that is no file is an error. Its cause lies in the caller's code, as a wrong
    scale does, and so casts doubt on the other images too.
    """
    if not is_path(source):
        role = "original" if status == "unreadable" else "edited image"
        raise InputError(f"The {role} at index {pair.index} cannot be used. {error}") from error
    return Row(pair.name, status, note=str(error))
