"""Measuring the finished images of one explanation, which turns each into an `Example`.

An `Example` is an image with its measurements. An explanation shows how a photo must change for a
classifier to give it the *target* labels, which are those that the user asks for. It has several
images, each of a kind:

- "original": the photo.
- "counterfactual": a realistic edit of it that gets the target labels.
- "affirmative": a realistic edit of the counterfactual that gets the original labels again.
- "adversarial": an unrealistic change of the photo that gets the target labels.
- "without_closeness" and "without_validity": two ablations of the counterfactual, which need not
  resemble the photo and need not get the target labels, respectively.
- "assessed": an image that the user brings, in the counterfactual's place.

`ExampleScorer` gives each its closeness (the distance from the photo, in grey levels of 255), its
validity (the probability of the labels that it aims at), its fidelity (the negative ELBO in bits
per dimension, lower being more realistic) and its verdict (whether the new label survives small
perturbations). Fidelity and the verdict need the two *priors*: `models.prior` is a diffusion model
of the images, and the optional `models.fine` is a small denoiser for low noise levels.

Several algorithms (*methods*) can make the images. The method `features` draws named edits of a
face, such as a smile, with a `FaceView`. Such an edit has an amount (a signed strength) for each
feature, and a style, which chooses a variant of what is drawn, such as the frames of eyeglasses.

A `Goal` is a set of wanted labels, as a tensor of signs: +1 for yes, -1 for no, and 0 for a label
that does not matter. Images are rounded to 8 bits already. They have the shape (1, channels,
height, width) and the scale -1..1.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.faces.redrawing import face_networks
from xaidiff.faces.view import FaceView, crop_aligned_face
from xaidiff.faces.words import phrase, sentence
from xaidiff.images.pixels import GREY_LEVEL, pixel_key, to_image
from xaidiff.methods.goal import Goal
from xaidiff.methods.noise import Noise
from xaidiff.metrics.changes import changes_between
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.extent import is_too_far, is_visible_shape
from xaidiff.metrics.fidelity import fidelity, fidelity_noise
from xaidiff.metrics.verdict import (
    ChangeMeasurements,
    jpeg_compress,
    make_verdict,
    perturbed_views_any_channels,
    verdict_on_change,
)
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import Example, Verdict
from xaidiff.target import describe_target
from xaidiff.utils.words import WORDS

# One of the verdict's perturbations adds noise. It is the same noise whatever the user's seed.
_CHECK_SEED = 1


class Candidate(NamedTuple):
    """An image that has not been measured yet.

    Attributes:
        image: The image.
        found_by: How it was made, such as "features" or "editor" (a network trained to edit
            images), or None if no method changed it.
    """

    image: Tensor
    found_by: str | None = None


def _why_label_is_missing(kind: str, lam: float) -> str:
    """Return the kind of verdict for an image that lacks the labels that it aims at."""
    if kind == "without_validity":
        return "expected"  # nothing pushed this image toward the target
    if kind == "assessed":
        return "invalid"  # the user's own edit does not get the target
    # λ (`lam`) is the strength of edit that the user asked for, from 0 to 1. For a λ below the
    # default, an edit may lack the target on purpose.
    if lam < DEFAULT_LAM and kind != "adversarial":
        return "not_yet"
    return "failed"


class ExampleScorer:
    """Measures the examples of one photo and one goal.

    It caches the slow measurements by an image's pixels, since explanations of one photo at
    several strengths share many of their images.

    Attributes:
        original_goal: The goal of getting the photo's own labels, at which the affirmative aims.
    """

    def __init__(self, models: Models, x: Tensor, goal: Goal, face: FaceView | None = None) -> None:
        """Prepare to measure the examples of the photo `x`.

        Args:
            models: The classifier and the priors.
            x: The photo.
            goal: The target labels.
            face: What draws named edits on the photo's face, if the method `features` is used. If
                `models` has only the placeholder `NoPrior`, the scorer borrows the face priors that
                ship with xaidiff. They measure an aligned crop of this face. With neither a prior
                nor a face, each fidelity is NaN and each verdict is None.
        """
        self.models = models
        self.x = x
        self.goal = goal
        self.face = face
        self.original_goal = goal.from_prediction(models.log_odds(x))
        self._borrows_priors = face is not None and isinstance(models.prior, NoPrior)
        self._priors = face_networks() if self._borrows_priors else models
        self._has_prior = not isinstance(self._priors.prior, NoPrior)
        self._fidelity_noise = fidelity_noise(self._prior_input(x))
        self._fidelities: dict[bytes, float] = {}
        self._perturbed_log_odds: dict[bytes, Tensor] = {}

    def _prior_input(self, image: Tensor) -> Tensor:
        """Return what the priors measure: the image, or its aligned face for borrowed priors."""
        if self.face is None or not self._borrows_priors:
            return image
        # `to_frame` is the affine map from the image to the face detector's square.
        return crop_aligned_face(image.cpu(), self.face.cuts.to_frame)

    def _fidelity(self, image: Tensor) -> float:
        if not self._has_prior:
            return math.nan
        key = pixel_key(image)
        if key not in self._fidelities:
            bits = fidelity(self._priors, self._prior_input(image), self._fidelity_noise)
            self._fidelities[key] = float(bits)
        return self._fidelities[key]

    def _checks_survived(self, image: Tensor, goal: Goal) -> int:
        """Count how many of five perturbed versions of an image still meet the goal.

        They are blurred, rotated each way, noised and then denoised, and JPEG-compressed.
        """
        key = pixel_key(image)
        if key not in self._perturbed_log_odds:
            priors = self._priors
            noise_shape = (priors.prior.channels, *image.shape[2:])
            noise = Noise([_CHECK_SEED], priors.device).normal(*noise_shape)
            views = perturbed_views_any_channels(priors, image.to(priors.device), noise)
            perturbed = torch.cat([views.to(image.device), jpeg_compress(image)])
            self._perturbed_log_odds[key] = self.models.classifier.log_odds(perturbed)
        return int(goal.is_met(self._perturbed_log_odds[key]).sum())

    def _fidelity_rise(self, image: Tensor, source: Tensor) -> float:
        """Return how much less realistic an edit has made an image, in bits per dimension.

        `source` is the image that was edited: the photo, or the counterfactual for an affirmative.
        """
        if not self._priors.fine and self._priors.prior.is_undertrained:
            return 0.0  # The only prior has trained too briefly to tell noise from an edit.
        return self._fidelity(image) - max(self._fidelity(source), self._fidelity(self.x))

    def _signs_by_label(self, signs: Tensor) -> dict[str, bool]:
        """Turn a row of signs into a dict from each label's name to yes or no, leaving out 0s."""
        pairs = zip(self.models.classifier.labels, signs[0].tolist(), strict=True)
        return {label: sign > 0 for label, sign in pairs if sign}

    def _verdict(self, kind: str, image: Tensor, source: Tensor, goal: Goal, lam: float) -> Verdict:
        """Judge the change from `source` to `image`, which should meet `goal`."""
        if kind == "adversarial" and not self.models.classifier.differentiable:
            return make_verdict("unavailable")  # an attack needs the classifier's gradient
        if not goal.is_met(self.models.log_odds(image)):
            wanted_labels = describe_target(self._signs_by_label(goal.signs), goal.multilabel)
            return make_verdict(_why_label_is_missing(kind, lam), aim=wanted_labels)
        if torch.equal(image, source):
            return make_verdict("unchanged")
        change = ChangeMeasurements(
            fidelity_rise=self._fidelity_rise(image, source),
            survived=self._checks_survived(image, goal),
            mean_change=closeness(image, source),
            max_change=float((image - source).abs().max()) / GREY_LEVEL,
            is_too_far=bool(is_too_far(source, image)),  # about as far as an unrelated image
            is_visible_shape=bool(is_visible_shape(source, image)),  # smooth, and not faint
        )
        return verdict_on_change(change)

    def describe_changes(
        self, candidate: Candidate, source: Tensor, goal: Goal, holds_others: bool = False
    ) -> dict[str, Any]:
        """Describe an image that the method `features` has made, by the face's changed features.

        Args:
            candidate: The image.
            source: The image that it was made from.
            goal: The labels that it aims at.
            holds_others: Whether the method had to keep the labels outside the goal as they were.
                If so, the summary says of any change that did not raise the goal's log-odds that it
                is there to keep those other labels.

        Returns:
            The fields `changes`, `summary` (the changes as one sentence) and `style` of an
            `Example`. For an image that another method has made, the dict is empty.
        """
        face = self.face
        if face is None or candidate.found_by != "features":
            return {}
        source_edit = face.edit_of(source)  # the view remembers the edit behind each picture
        edit = face.edit_of(candidate.image)
        assert source_edit is not None and edit is not None
        changes = changes_between(self.models, face, goal, source_edit, edit)
        phrases = []
        for change in changes:
            is_for_other_labels = holds_others and change.log_odds <= 0
            phrases.append(phrase(change.feature, change.amount, is_for_other_labels))
        summary = sentence(phrases)
        if not any(edit.amounts):
            # Every change was undone, so add the sentence "That gives the photo itself again."
            summary = WORDS["phrases"]["photo_again"].format(summary=summary)
        return {"changes": changes, "summary": summary, "style": edit.style}

    def _labelled_as(self, log_odds: Tensor) -> str:
        """Tell whether an image has the target's labels, the original's, or neither."""
        if self.goal.is_met(log_odds):
            return "target"
        if self.original_goal.is_met(log_odds):
            return "original"
        return "neither"

    def _example(
        self, kind: str, candidate: Candidate, counterfactual: Tensor, settings: Settings
    ) -> Example:
        """Measure one image."""
        image = candidate.image
        goal = self.original_goal if kind in ("original", "affirmative") else self.goal
        source = counterfactual if kind == "affirmative" else self.x
        log_odds = self.models.log_odds(image)

        # The answers for the yes/no labels outside the target, as signs.
        others_in_photo = self.goal.other_labels(self.models.log_odds(self.x))
        flipped_others = self._signs_by_label(self.goal.other_labels(log_odds) - others_in_photo)
        holds_others = bool(settings.hold_others and others_in_photo.any())

        verdict = None
        if kind != "original" and self._has_prior:
            verdict = self._verdict(kind, image, source, goal, settings.lam)
        return Example(
            image=to_image(image[0]),
            closeness=closeness(image, self.x, settings.distance),
            validity=float(goal.validity(log_odds)),
            valid=bool(goal.is_met(log_odds)),
            fidelity=self._fidelity(image),
            fidelity_rise=self._fidelity(image) - self._fidelity(self.x),
            verdict=verdict,
            closeness_to_counterfactual=closeness(image, counterfactual, settings.distance),
            labelled_as=self._labelled_as(log_odds),
            probabilities=self.models.classifier.probabilities(log_odds),
            also_changed=tuple(flipped_others),
            found_by=candidate.found_by,
            **self.describe_changes(candidate, source, goal, holds_others),
        )

    def examples(
        self, candidates: Mapping[str, Candidate], settings: Settings
    ) -> dict[str, Example]:
        """Measure the images of one explanation.

        Args:
            candidates: The images by kind. The second must be the counterfactual, or stand in its
                place. An image of an unknown kind is measured as one more counterfactual.
            settings: The user's choices with which the images were made: the edit's strength
                (`lam`), the norm for closeness (`distance`), and whether the labels outside the
                target had to stay as they were (`hold_others`).

        Returns:
            The examples, under the same keys.
        """
        counterfactual = list(candidates.values())[1].image
        return {
            kind: self._example(kind, candidate, counterfactual, settings)
            for kind, candidate in candidates.items()
        }
