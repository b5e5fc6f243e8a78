"""Make, measure and store a counterfactual for each image of an audited folder.

An *audit* finds what a classifier relies on in a folder of images. A *counterfactual* is a
realistic image, close to the original, for which the classifier predicts a *target*. A target is a
dict of the labels to get (True) or to lose (False), and a *goal* is the same in tensor form.
`auditing.audit` calls `CounterfactualMaker.make` for each file. The result is an `Item`, a row of
the audit's table, which is stored at once with its pictures. A file that cannot be used gets a row
with the error.

Every counterfactual is measured for:

- *closeness*: its distance from the original, in grey levels, which run from 0 to 255;
- *validity*: the probability of the target;
- *evidence*: a map of how much each pixel's change added to the target's log-odds.

*Rating* a counterfactual takes longer, so the user can limit it to some files. Rating adds:

- *fidelity*: a diffusion model's negative ELBO, in bits per dimension. Lower is more realistic.
- a *verdict*: whether the edit is `genuine`, which means that it stays close to the original, and
  that its new label survives small perturbations. `reason` says so in words.

A `Framed` is a photo after it was cropped, aligned and resized into the classifier's input. Image
tensors are (channels, height, width), from -1 to 1.

An `Explainer` holds the classifier and the networks that draw counterfactuals. `Settings` holds the
options for drawing one, and an `AuditStore` keeps the items on disk. An item's *digest* is a hash
of its file's content. Its `found_by` names the method that drew the counterfactual, and its
`also_changed` holds the labels outside the target that flipped too.
"""

import hashlib
import sys
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.auditing.folder import frame_file
from xaidiff.auditing.store import AuditStore, Item, hash_name
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.loading import IMAGE_LIMITS
from xaidiff.images.masks import load_mask
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.methods.noise import derive_seed
from xaidiff.metrics.closeness import closeness

_STORED_PICTURES = ("original", "counterfactual")
_UNRATED_DETAIL = "Not rated: it may only fool the classifier."
_VALIDITY_TOLERANCE = 1e-3  # two probabilities this close count as coming from the same classifier


def find_object_mask(objects: Path, name: str) -> Path | None:
    """Return the path of the mask that marks the object in an image, or None if there is none.

    The mask lies in the folder `objects`. It has the image's name, either unchanged or with its
    extension replaced by .png.
    """
    for path in (objects / name, (objects / name).with_suffix(".png")):
        if path.is_file():
            return path
    return None


def _file_digest(path: Path) -> str:
    """Return the SHA-256 of a file, or "" if it is unreadable or too large to be used."""
    try:
        if not path.is_file() or path.stat().st_size > IMAGE_LIMITS.max_megabytes * 10**6:
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


@dataclass(frozen=True)
class CounterfactualMaker:
    """Makes counterfactuals for one folder's files. A file's name is its path in the folder."""

    explainer: Explainer
    folder: Path
    settings: Settings  # with an empty target, each image is edited away from its own prediction
    align: bool | None  # whether to find and align a face; None leaves that to the classifier
    store: AuditStore
    files_to_rate: Container[str]

    def is_done(self, name: str) -> bool:
        """Return whether a file needs no more work.

        It must have a stored row, and be unchanged since. If the file is to be rated, the row must
        have its rating.
        """
        item = self.store.get(name)
        if item is None or (item.is_unrated and name in self.files_to_rate):
            return False
        return item.digest == _file_digest(self.folder / name)

    def reproduces_validity(self, item: Item) -> bool:
        """Return whether this classifier gives a stored counterfactual the stored validity."""
        counterfactual = to_tensor(self.store.images(item.file)["counterfactual"])
        goal = self.explainer.goal(item.target or self.settings.target)
        validity = float(goal.validity(self.explainer.log_odds(counterfactual[None])))
        has_same_size = counterfactual.shape[1:] == self.explainer.classifier.size
        return has_same_size and abs(validity - (item.validity or 0)) < _VALIDITY_TOLERANCE

    def original(self, name: str) -> Image.Image:
        """Return a file as the classifier sees it, once all the counterfactuals are made.

        A picture that was stored with the file's row saves finding and aligning its face again.

        Raises:
            InputError: The file cannot be used.
        """
        stored = self.store.images(name) if self.explainer.can_explain else {}
        if "original" in stored:
            return stored["original"]
        return frame_file(self.explainer, self.folder, name, self.align).image

    def make(self, name: str) -> None:
        """Make one file's counterfactual, and store its row."""
        item = Item(name, digest=_file_digest(self.folder / name), status="error")
        try:
            photo = frame_file(self.explainer, self.folder, name, self.align)
        except InputError as error:
            self.store.put(replace(item, detail=str(error)), images={})
            return
        try:
            self._explain(replace(item, notes=" ".join(photo.notes)), photo)
        except InputError as error:
            # The file itself was fine. Without its digest, the next run tries it again.
            failure = Item(
                name, digest="", status="error", detail=str(error), target=self.settings.target
            )
            self.store.put(failure, images={})

    def _explain(self, item: Item, photo: Framed) -> None:
        """Choose the image's seed and target, and edit the image unless it meets that target."""
        original = to_tensor(photo.image)
        # The seed depends on the file's name, and not on its position or on the process.
        seed = derive_seed(self.settings.seed, int(hash_name(item.file), 16)) % 2**31
        target = self.settings.target or self._opposite_target(original, seed)
        item = replace(item, target=target)
        if self.explainer.meets(original, target):
            notes = self._notes(item, original, original)
            item = replace(item, status="already_target", notes=notes)
            self.store.put(item, {"original": to_image(original)})
            return

        item = replace(item, seed=seed)
        settings = replace(self.settings, target=target, seed=seed)
        if item.file in self.files_to_rate:
            self._store_rated(item, photo, settings)
        else:
            self._store_unrated(item, photo, settings)

    def _opposite_target(self, image: Tensor, seed: int) -> dict[str, bool]:
        """Return a target that contradicts the prediction for an image.

        If the classifier has independent yes/no labels (`multilabel`), the seed picks one label to
        flip. If it has competing classes, the target is any class but the predicted one.
        """
        labels = self.explainer.classifier.labels
        log_odds = self.explainer.log_odds(image[None])[0]
        if self.explainer.classifier.multilabel:
            index = seed % len(labels)
            return {labels[index]: bool(log_odds[index] <= 0)}
        predicted = int(log_odds.argmax())
        if len(labels) == 2:
            return {labels[1 - predicted]: True}
        return {labels[predicted]: False}

    def _notes(self, item: Item, original: Tensor, counterfactual: Tensor) -> str:
        """Return the item's notes, and any warnings that the networks do not suit its image."""
        may_run_diffusion_model = item.file in self.files_to_rate
        warnings = self.explainer.model_notes(
            original, counterfactual[None], may_run_diffusion_model
        )
        return " ".join([item.notes, *warnings]).strip()

    def _store_unrated(self, item: Item, photo: Framed, settings: Settings) -> None:
        """Make a counterfactual, and store it with the measures that need only the classifier."""
        explainer = self.explainer
        original = to_tensor(photo.image)
        goal = explainer.goal(item.target)
        counterfactual, found_by = explainer.counterfactual(photo, settings)
        both = torch.stack([original, counterfactual])
        log_odds_before, log_odds_after = explainer.log_odds(both).split(1)

        # `goal.other_labels` gives +1 or -1 for each yes/no label outside the target, according to
        # whether the classifier predicts that label.
        sign_changes = (goal.other_labels(log_odds_after) - goal.other_labels(log_odds_before))[
            0
        ].tolist()
        also_changed = {
            label: change > 0
            for label, change in zip(explainer.classifier.labels, sign_changes, strict=True)
            if change != 0
        }
        item = replace(
            item,
            notes=self._notes(item, original, counterfactual),
            status="flipped" if goal.is_met(log_odds_after) else "failed",
            detail=_UNRATED_DETAIL,
            closeness=closeness(counterfactual, original, settings.distance),
            validity=float(goal.validity(log_odds_after)),
            also_changed=also_changed,
            found_by=found_by,
        )
        images = {"original": to_image(original), "counterfactual": to_image(counterfactual)}
        self.store.put(item, images, explainer.evidence(goal, original, counterfactual))

    def _store_rated(self, item: Item, photo: Framed, settings: Settings) -> None:
        """Make a counterfactual, and store it with all its measures."""
        # An example is an image with its measurements. The examples come by name: here "original"
        # and "counterfactual". An example is `valid` if the classifier gives it the target.
        examples = self.explainer.examples(photo, settings, _STORED_PICTURES)
        counterfactual = examples["counterfactual"]
        assert counterfactual.verdict is not None
        also_changed = {
            label: counterfactual.probabilities[label] > 0.5
            for label in counterfactual.also_changed
        }
        item = replace(
            item,
            notes=self._notes(item, to_tensor(photo.image), to_tensor(counterfactual.image)),
            status="flipped" if counterfactual.valid else "failed",
            detail=counterfactual.verdict.reason,
            closeness=counterfactual.closeness,
            validity=counterfactual.validity,
            fidelity=counterfactual.fidelity,
            original_fidelity=examples["original"].fidelity,
            genuine=counterfactual.verdict.genuine,
            also_changed=also_changed,
            found_by=counterfactual.found_by,
        )
        images = {kind: examples[kind].image for kind in _STORED_PICTURES}
        self.store.put(item, images, counterfactual.evidence)

    def with_background_share(self, item: Item, objects: Path) -> Item:
        """Return the item, with the share of its evidence that lies outside the image's object.

        Only an item whose counterfactual reached the target ("flipped") gets a share. `objects` is
        a folder of masks that are white on the object. If this image's mask is missing or unusable,
        the item gets a note instead, and the audit goes on.
        """
        evidence = self.store.evidence(item.file) if item.status == "flipped" else None
        if evidence is None:
            return item
        try:
            mask_path = find_object_mask(objects, item.file)
            if mask_path is None:
                raise InputError("There is none. Give it the image's name, or end that in .png.")
            photo = frame_file(self.explainer, self.folder, item.file, self.align)
            mask = load_mask(mask_path, photo)
        except InputError as error:
            note = f"No usable mask for {item.file} in {objects.name}: {error}"
            tqdm.write(note, file=sys.stderr)
            return replace(item, notes=f"{item.notes} {note}".strip())
        share = evidence[np.asarray(mask) == 0].sum() / evidence.sum()
        return replace(item, on_background=float(np.clip(share, 0, 1)))  # evidence can be negative
