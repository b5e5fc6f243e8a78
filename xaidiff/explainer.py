"""`Explainer`, the library's main class, and `load`, which opens a saved one.

An explainer explains a classifier's decision with a *counterfactual*: a realistic edit of the photo
that gets the *target*, which is the set of labels that the user asks for. A *method* is an
algorithm that finds such an edit, and a *search* is its work on one photo. `Settings` holds the
target, the method and their options. An `Example` is one image with its measurements, and its
*kind* is its role, such as "original" or "counterfactual". The weight λ (`lam`) runs from 0 (stay
close to the photo) to 1 (convince the classifier). *Notes* are remarks and warnings for the user. A
classifier has either competing *classes*, or independent *yes/no labels* (it is then `multilabel`).

An explainer holds a *bundle*: a classifier, and the networks that explain it. Those are a *prior*
(a diffusion model of the images, which says what is realistic) and perhaps an *editor* (a network
that `fit` trains to edit an image toward a label in one pass). Faces can also be changed by named
*features*, such as a smile, which are drawn by warping and recolouring and need no training.
`Models` is a bundle's networks on one device. A `Placement` runs a function on those `Models`, and
repeats the work on the CPU if an automatically chosen GPU fails.

The class has two groups of members. The first group is for users, and takes photos. The second
group is for xaidiff's own web app and commands. It takes a `Framed` (a photo that is already
cropped and resized for the classifier), or a tensor on the CPU and on the -1..1 scale. The work
itself is done in `xaidiff.pipeline`.
"""

import copy
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaidiff.classifier import Classifier, probe_images
from xaidiff.config import Settings
from xaidiff.data.sources import DataLocation
from xaidiff.errors import InputError
from xaidiff.faces.renderer import load_face_model
from xaidiff.faces.view import SHARP_FILTERS, FaceView
from xaidiff.images.framing import Framed, Framing, frame_edit
from xaidiff.images.loading import ImageLike
from xaidiff.images.masks import load_mask, mask_tensor
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.region import Region
from xaidiff.images.tensors import accepts_batches
from xaidiff.io.files import PathLike
from xaidiff.methods.goal import Goal
from xaidiff.metrics.scorer import Candidate
from xaidiff.models.bundle import Bundle, Prior, default_bundle, read_bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.on_device import Models
from xaidiff.models.saving import write_bundle
from xaidiff.pipeline.attribution import evidence_map, saliency_by_method, with_evidence
from xaidiff.pipeline.diagnostics import (
    ModelWarnings,
    diffusion_obstacle,
    require_method_without_face,
)
from xaidiff.pipeline.enlarging import ENLARGED_SIDE, face_cuts
from xaidiff.pipeline.explaining import PhotoExplanation, score_edit
from xaidiff.pipeline.placement import Placement, plain_torch
from xaidiff.pipeline.progress import ProgressReporter
from xaidiff.pipeline.sampling import sample_prior
from xaidiff.pipeline.search import SearchInputs
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.results import ABLATIONS, MAIN_KINDS, Example, OnProgress, Result, Results
from xaidiff.target import TargetLike, describe_target, parse_target
from xaidiff.utils.lazy import replace_lazily
from xaidiff.utils.memory import memory_limit

_BATCH_SIZE = 16


class Explainer:
    """Explains a classifier's decisions by finding nearby images that get another label.

    Args:
        classifier: The classifier to explain.
        prior: A diffusion model of the images, from `load_prior`. Photos of faces need none. For
            other images, `fit` trains one.
        device: "cpu", "cuda" or "mps". By default it is the best one there is, with a fallback
            to the CPU if that one fails.

    Attributes:
        classifier: The classifier that is explained.
        prior: The prior in use, which another explainer can share.

    Raises:
        InputError: If an argument has the wrong type, or a named device cannot be used.

    Example:
        >>> classifier = xaidiff.Classifier(module, labels=["neutral", "smiling"], size=128)
        >>> explainer = xaidiff.Explainer(classifier=classifier)
        >>> result = explainer.explain("me.jpg", target="smiling")
    """

    classifier: Classifier
    prior: Prior

    def __init__(
        self,
        *,
        classifier: Classifier,
        prior: Prior | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if not isinstance(classifier, Classifier):
            raise InputError("Wrap the model first: classifier=xaidiff.Classifier(module, ...).")
        if not isinstance(prior, Prior | None):
            raise InputError("Load the prior first: prior=xaidiff.load_prior(name).")
        if prior is None:
            self._set_bundle(default_bundle(classifier), device)
        else:
            self._set_bundle(prior.with_classifier(classifier), device)
            self.prior = prior

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classifier's labels, in the order of its outputs."""
        return self.classifier.labels

    @accepts_batches("image")
    def predict(
        self, image: ImageLike, *, align: bool | None = None, face: int | None = None
    ) -> dict[str, float]:
        """Ask the classifier about a photo.

        Args:
            image: A path, a PIL image, a uint8 array with its channels last, or a tensor with its
                channels first, of uint8 or of floats from 0 to 1. It may be a batch of either.
            align: Whether to find a face and crop to it. By default, the classifier decides.
            face: Which face to use, counting from 1, the largest.

        Returns:
            The probability of each label. A batch gives a list, with one such dict for each image.

        Raises:
            InputError: If the image cannot be read, or the classifier fails on it.

        Example:
            >>> probabilities = xaidiff.load().predict("me.jpg")
            >>> print(f"{probabilities['smiling']:.0%}")
        """
        return self.predict_framed(self.frame(image, align, face))

    @accepts_batches("image")
    def explain(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
        lam: float = DEFAULT_LAM,
        seed: int = 0,
        method: str = "fast",
        steps: int | None = None,
        hold_others: bool | None = None,
        distance: str = "l1",
        ablations: bool = False,
        mask: ImageLike | None = None,
        align: bool | None = None,
        face: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Make and measure a counterfactual, an affirmative and an adversarial example.

        The counterfactual is a realistic image near the photo that gets the target label. The
        affirmative is a realistic image near the counterfactual that gets the original label
        again. The adversarial example gets the target label too, but need not be realistic.

        Args:
            image: A path, a PIL image, a uint8 array with its channels last, or a tensor with its
                channels first, of uint8 or of floats from 0 to 1. It may be a batch of either.
            target: The wanted labels, mapped to True or False, or the name of a class. By default
                it is the second most likely class, or the opposite of the least certain yes/no
                label.
            lam: From 0 (stay close to the photo) to 1 (convince the classifier).
            seed: The same seed repeats a result, within one release and on one kind of CPU.
            method: "features" changes named features of a face. "editor" uses the network from
                `fit`. "diffusion" steers the prior with the classifier's gradient. "fast" picks
                among those three. "paper" is the much slower diffusion sampler of Vaeth et al.,
                2024 (arXiv:2410.20890).
            steps: The number of diffusion steps. More are slower and more careful.
            hold_others: Whether to keep the labels outside the target as they are. It is on by
                default, except with the method "paper".
            distance: "l1" or "l2", for the search and for the reported closeness (the distance from
                the photo).
            ablations: Also make two more counterfactuals: `without_closeness` need not
                stay near the photo, and `without_validity` is not pushed toward the target.
            mask: An image that is white where pixels may change.
            align: Whether to find a face and crop to it. By default, the classifier decides.
            face: Which face to use, counting from 1, the largest.
            on_progress: Is called with a `Progress` after each step.

        Returns:
            The original and the three examples, with their measurements. If no counterfactual
                was found, `counterfactual.valid` is False, and the notes say why. A batch gives a
                list, with one result for each image.

        Raises:
            InputError: If the image cannot be read or already meets the target, if an option is
                out of range, or if the method cannot work with this classifier.

        Example:
            >>> result = xaidiff.load().explain("me.jpg", target={"eyeglasses": True})
            >>> print(result.counterfactual.summary)
            >>> result.save("result")
        """
        framed = self.frame(image, align, face)
        settings = Settings(
            target=self._target_or_default(target, framed),
            lam=lam,
            seed=seed,
            method=method,
            steps=steps,
            hold_others=hold_others,
            distance=distance,
        )
        (result,) = self.explain_framed(framed, [settings], ablations, mask, on_progress)
        return result

    def sweep(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
        lams: Iterable[float] = (0.1, 0.3, 0.5, 0.7, 1.0),
        seed: int = 0,
        **options: Any,
    ) -> list[Result]:
        """Explain a photo at several values of λ, from small edits to convincing ones.

        Args:
            image: One image, as for `explain`.
            target: The wanted labels, as for `explain`.
            lams: The values of λ, each from 0 (stay close) to 1 (convince the classifier).
            seed: The seed that all the results share.
            **options: The other options of `explain`.

        Returns:
            One result for each λ. A notebook shows the list as a strip of pictures.

        Raises:
            InputError: As `explain` does, or if `lams` is empty or too long to fit in memory.

        Example:
            >>> for result in explainer.sweep("me.jpg", target="smiling", lams=[0.1, 0.5, 1]):
            ...     print(result.settings.lam, result.counterfactual.validity)
        """
        _check_options("sweep", options)
        lams_and_seeds = [(lam, seed) for lam in self.checked_list("lams", lams)]
        return self._explain_several(image, lams_and_seeds, target=target, **options)

    def generations(
        self,
        image: ImageLike,
        *,
        target: TargetLike | None = None,
        seeds: Iterable[int] = (0, 1, 2, 3),
        lam: float = DEFAULT_LAM,
        **options: Any,
    ) -> list[Result]:
        """Explain a photo with several seeds, to show different counterfactuals.

        Args:
            image: One image, as for `explain`.
            target: The wanted labels, as for `explain`.
            seeds: One seed for each result.
            lam: The λ that all the results share.
            **options: The other options of `explain`.

        Returns:
            One result for each seed. A notebook shows the list as a strip of pictures.

        Raises:
            InputError: As `explain` does, or if `seeds` is empty or too long to fit in memory.

        Example:
            >>> results = explainer.generations("me.jpg", target="eyeglasses", seeds=range(3))
        """
        _check_options("generations", options)
        lams_and_seeds = [(lam, seed) for seed in self.checked_list("seeds", seeds)]
        return self._explain_several(image, lams_and_seeds, target=target, **options)

    @accepts_batches("original", "edited")
    def assess(
        self,
        original: ImageLike,
        edited: ImageLike,
        *,
        target: TargetLike,
        align: bool | None = None,
    ) -> Example:
        """Measure an edit that any tool has made, as our own counterfactuals are measured.

        Both images are cropped at the same place, so that finding the face adds no difference.
        `xaidiff.evaluate` scores many edits, and sums them up.

        Args:
            original: An image or a batch, as for `explain`.
            edited: The edited image or batch. It has the original's size, or is an edit of the
                classifier's input, such as `Example.image`.
            target: The labels that the edit should get, as for `explain`.
            align: Whether to find a face and crop to it. By default, the classifier decides.

        Returns:
            The edit with its closeness (distance from the original), validity (probability of the
                target), fidelity (how realistic the prior finds it) and verdict (whether its label
                survives small perturbations). A batch gives a list, with one for each image.

        Raises:
            InputError: If the sizes differ, if the original already meets the target, or if there
                is neither a prior nor a face.

        Example:
            >>> example = explainer.assess("me.jpg", "edited.png", target={"smiling": True})
            >>> print(example.closeness, example.verdict.reason)
        """
        settings = Settings(self.target(target))
        framed = self.frame(original, align)
        before = to_tensor(framed.image)
        after = self.frame_edit(edited, framed)
        self._require_unmet(before, settings.target)
        example = self.score_edit(framed, after, settings)["counterfactual"]
        if example.verdict is None:
            raise InputError(NoPrior.MISSING)
        notes = [*framed.notes, *self.model_notes(before, after[None])]
        return replace_lazily(example, notes=tuple(dict.fromkeys(notes)))

    def fit(
        self, folder: PathLike, minutes: float = 5, *, align: bool | None = None, check: bool = True
    ) -> "Explainer":
        """Train an editor for this classifier on a folder of images. They need no labels.

        The editor learns from the classifier's own answers. A counterfactual then takes one pass
        of it, and needs no gradient. Some of the time goes to training a small denoising network
        that measures realism, and a prior if there is none. Another call continues the training,
        and `save` keeps what was learned.

        Args:
            folder: Images like those that you want to explain.
            minutes: How long to train.
            align: Whether to find a face and crop to it, from now on. By default, nothing changes.
            check: First test on the folder that the classifier is set up correctly, for example
                that its classes are in the right order.

        Returns:
            This explainer.

        Raises:
            InputError: If the folder has too few usable images, or the check fails.

        Example:
            >>> explainer = xaidiff.Explainer(classifier=classifier).fit("photos", minutes=10)
            >>> explainer.save("my-bundle")
        """
        from xaidiff.training.fit import fit_in_memory, fit_schedule  # slow to import

        if not isinstance(minutes, Real) or not 0 < float(minutes) < math.inf:
            raise InputError(f"minutes must be a number above 0, not {minutes!r}.")
        bundle = replace(self.bundle, classifier=self.classifier.with_alignment(align))
        # `denoiser` is the prior's network, or the placeholder `NoPrior`. A classifier without a
        # prior that now aligns faces gets the face prior that ships with xaidiff.
        if isinstance(bundle.denoiser, NoPrior):
            bundle = default_bundle(bundle.classifier)
        if check:
            DataLocation(str(folder)).vet(bundle.classifier)  # the test that `check` asks for
        trained = fit_in_memory(bundle, str(folder), fit_schedule(minutes))
        self._set_bundle(trained, self.placement.requested_device)
        return self

    def save(self, folder: PathLike) -> Path:
        """Write the classifier and the networks that explain it, for `xaidiff.load` to open.

        A classifier from `Classifier.from_function` cannot be stored, and is left out. Open such a
        folder with `xaidiff.load_prior`.

        Args:
            folder: Where to write. Existing files are replaced only if xaidiff saved them.

        Returns:
            The folder.

        Raises:
            InputError: If other files would be overwritten, or the classifier cannot be exported.

        Example:
            >>> explainer.save("my-bundle")
            >>> explainer = xaidiff.load("my-bundle")
        """
        return write_bundle(self.bundle, folder)

    # The rest is for xaidiff's own modules, and may change between releases.
    # ----- Making explainers

    @classmethod
    def from_bundle(cls, bundle: Bundle, device: str | torch.device | None = None) -> "Explainer":
        """Return an explainer for a bundle that has been read or built already."""
        explainer = cls.__new__(cls)
        Explainer._set_bundle(explainer, bundle, device)
        return explainer

    def with_bundle(self, bundle: Bundle) -> "Explainer":
        """Return an explainer for another bundle, with the same choice of device."""
        return Explainer.from_bundle(bundle, self.placement.requested_device)

    def on(self, device: str | torch.device | None) -> "Explainer":
        """Return a copy that works on another device."""
        moved = copy.copy(self)
        moved.placement = Placement(self.bundle, device)
        return moved

    def without_features(self) -> "Explainer":
        """Return a copy whose method "fast" never edits a face's features."""
        changed = copy.copy(self)
        changed.prefers_features = False
        return changed

    def prepare(self) -> None:
        """Load and warm up the networks now, so that the first explanation does not wait."""
        with plain_torch(torch.device("cpu")):
            test_images = probe_images(self.bundle.channels, self.classifier.size)
            self.classifier.guiding_log_odds(test_images[:1])  # builds a faster copy for searches
            if self.prefers_features and self.bundle.framing == "face":
                # The classifier takes aligned faces, so load the weights that draw features.
                load_face_model()

    def _set_bundle(self, bundle: Bundle, device: str | torch.device | None) -> None:
        self.placement = Placement(bundle, device)
        self.bundle = bundle
        self.classifier = bundle.classifier
        self.prior = bundle  # `Bundle` is a subclass of `Prior`
        # Whether the method "fast" tries a face's features before the editor.
        self.prefers_features = bundle.prefers_features
        self._warnings = ModelWarnings()

    # ----- Reading the caller's photo and options

    def frame(self, image: ImageLike, align: bool | None = None, face: int | None = None) -> Framed:
        """Read a photo, and crop and resize it into the classifier's input."""
        return self.bundle.frame(image, align, face)

    def frame_edit(self, edited: ImageLike, framed: Framed) -> Tensor:
        """Read another tool's edit of a photo, and crop it as that photo was cropped."""
        return to_tensor(frame_edit(self.classifier.framing.load(edited), framed))

    def as_framed(self, x: Tensor | Framed) -> Framed:
        """Wrap an image that is the classifier's input already, and treat it as the photo too."""
        if isinstance(x, Framed):
            return x
        image = to_image(x)
        whole = Region.whole(image)
        if self.bundle.framing == "face":
            return Framed(image.convert("RGB"), image, whole, faces=(whole,))
        return Framed(image.convert("RGB"), image, whole, framing=Framing(self.bundle.image_size))

    def target(self, target: TargetLike) -> dict[str, bool]:
        """Parse a target as the user wrote it, into labels that map to True or False."""
        return parse_target(target, self.classifier.labels, self.classifier.multilabel)

    def goal(self, target: Mapping[str, bool]) -> Goal:
        """Convert a target into a tensor: +1 for a wanted label, -1 for an unwanted one, else 0."""
        return Goal.from_targets([target], self.classifier)

    def default_target(self, framed: Framed) -> dict[str, bool]:
        """Return the second likeliest class, or the least certain yes/no label's opposite."""
        log_odds = self.log_odds(to_tensor(framed.image)[None])[0]
        if not self.classifier.multilabel:
            second = log_odds.topk(2).indices[1]
            return {self.labels[second]: True}
        least_certain = log_odds.abs().argmin()
        return {self.labels[least_certain]: bool(log_odds[least_certain] <= 0)}

    def with_defaults(self, settings: Settings) -> Settings:
        """Return the settings with the defaults that depend on the method filled in."""
        # Of all the methods, only "paper" is not marked as `quick`.
        is_paper = not METHODS[settings.method].quick
        defaults = self.placement.settings  # the bundle's settings for its diffusion samplers
        default_steps = defaults.paper_steps if is_paper else defaults.steps
        hold_others = not is_paper if settings.hold_others is None else bool(settings.hold_others)
        return replace(settings, steps=settings.steps or default_steps, hold_others=hold_others)

    def checked_list(self, name: str, values: Iterable[Any]) -> list[Any]:
        """Return the values of the option `name` as a list, if a result for each fits in memory."""
        # An example holds its image, a larger copy for display, its probabilities and a little
        # more. A result has an example of each of the four `MAIN_KINDS`: the original, the
        # counterfactual, and the affirmative and adversarial examples (see `explain`).
        pixels = math.prod(self.bundle.image_size)
        example_bytes = 8 * pixels + 4 * ENLARGED_SIDE**2 + 100 * len(self.labels) + 2000
        limit = memory_limit() // (len(MAIN_KINDS) * example_bytes)
        items = list(itertools.islice(values, limit + 1)) if isinstance(values, Iterable) else []
        if not items:
            raise InputError(f"{name} must be a list with at least one value, not {values!r}.")
        if len(items) > limit:
            raise InputError(f"More than {limit:,} {name} would not fit in memory. Ask for fewer.")
        return items

    def _target_or_default(self, target: TargetLike | None, framed: Framed) -> dict[str, bool]:
        return self.default_target(framed) if target is None else self.target(target)

    # ----- Asking the networks

    def log_odds(self, x: Tensor) -> Tensor:
        """Return the log-odds, of shape (images, labels). Each image is passed alone."""
        return self.placement.run(lambda models: models.log_odds(x).cpu())

    def batched_log_odds(self, x: Tensor) -> Tensor:
        """Return the log-odds faster. Batching changes last digits, so use it for averages only."""

        def classify(models: Models) -> Tensor:
            batches = (batch.to(models.device) for batch in x.split(_BATCH_SIZE))
            return torch.cat([models.classifier.log_odds(batch).cpu() for batch in batches])

        return self.placement.run(classify)

    def predict_framed(self, framed: Framed) -> dict[str, float]:
        """Return the probability of each label."""
        return self.classifier.probabilities(self.log_odds(to_tensor(framed.image)[None]))

    def meets(self, x: Tensor, target: Mapping[str, bool]) -> bool:
        """Tell whether the classifier gives the target labels to the single image `x`."""
        return bool(self.goal(target).is_met(self.log_odds(x[None])))

    def samples(self, count: int) -> Tensor:
        """Draw new images from the prior, with no guidance."""
        return self.placement.run(
            lambda models: sample_prior(models.prior, count, models.device).cpu()
        )

    def evidence(self, goal: Goal, before: Tensor, after: Tensor) -> np.ndarray:
        """Return how much each pixel's change added to the log-odds of the target (`goal`)."""
        return evidence_map(self.placement, goal, before, after)

    def saliency(self, x: Tensor, target: Mapping[str, bool]) -> dict[str, np.ndarray]:
        """Return integrated gradients and Grad-CAM for the answer that `x` gets on these labels."""
        return saliency_by_method(self.placement, self.goal(target), x)

    def model_notes(
        self, x: Tensor, counterfactuals: Tensor, ask_prior: bool = True
    ) -> tuple[str, ...]:
        """Return warnings about the networks, such as that the classifier's answer never varies.

        `ask_prior` also tests whether the photo `x` resembles the prior's training images.
        """
        images = torch.cat([x[None], counterfactuals])
        return tuple(self._warnings.for_images(self.placement, images, ask_prior))

    def _require_unmet(self, x: Tensor, target: Mapping[str, bool]) -> None:
        if self.meets(x, target):
            raise InputError(
                "The image already meets the target: the classifier says "
                f"“{describe_target(target, self.classifier.multilabel)}”. Ask for something "
                "that it does not say."
            )

    # ----- Choosing a method

    @property
    def can_explain(self) -> bool:
        """Whether images without a face can be explained, by an editor or by diffusion."""
        # `diffusion_obstacle` gives the reason why diffusion cannot work, or "" if it can.
        return bool(self.bundle.editor) or not diffusion_obstacle(self.bundle)

    def tries_features(self, method: str) -> bool:
        """Tell whether this method edits a face's features, given a face."""
        return method == "features" or (method == "fast" and self.prefers_features)

    def diffuses_if_features_fail(self, method: str) -> bool:
        """Tell whether diffusion is tried when no change of a face's features gets the target.

        It is not tried if the prior is *implied*: picked by xaidiff, and not named by the user.
        """
        if method != "fast" or self.bundle.editor or self.bundle.is_prior_implied:
            return False
        return not diffusion_obstacle(self.bundle)

    def face_view(self, framed: Framed, method: str, mask: Tensor | None = None) -> FaceView | None:
        """Return the object that draws features on this photo's face, if the method uses one.

        It is None if the method does not edit features, or if no face is found.
        """
        if not self.tries_features(method):
            return None
        with plain_torch(torch.device("cpu")):
            cuts = face_cuts(framed)  # crops of the photo around the face
            if cuts is None:
                return None
            interpolation = (framed.framing or Framing((1, 1))).interpolation
            x = to_tensor(framed.image)[None]
            # An edit is drawn large and then reduced. If the classifier resizes with one of the
            # `SHARP_FILTERS`, the edit is reduced with Lanczos, and otherwise bilinearly.
            view = FaceView(cuts, x, interpolation in SHARP_FILTERS, mask)
        return view if view.renderer.has_mesh else None  # `has_mesh`: landmarks were found

    def search_inputs(
        self, framed: Framed, settings: Settings, mask: Tensor | None = None
    ) -> SearchInputs:
        """Gather what a search on this image needs, or raise if the method cannot work on it."""
        self._warnings.try_classifier(self.placement)
        x = to_tensor(framed.image)
        face = self.face_view(framed, settings.method, mask)
        if face is None:
            self.placement.run(
                lambda models: require_method_without_face(models, self.bundle, x, settings)
            )
        return SearchInputs(
            x, settings, mask, face, self.diffuses_if_features_fail(settings.method)
        )

    # ----- Explaining, from the least work to the most

    def counterfactual(self, x: Tensor | Framed, settings: Settings) -> Candidate:
        """Return only the counterfactual, unmeasured, with the name of the method that made it.

        Its image has the shape (channels, height, width).
        """
        settings = self.with_defaults(settings)
        inputs = self.search_inputs(self.as_framed(x), settings)
        candidate = self.placement.run(
            lambda models: inputs.start(models, settings.seed).counterfactual(settings.lam)
        )
        return candidate._replace(image=candidate.image[0].cpu())

    def examples(
        self, x: Tensor | Framed, settings: Settings, kinds: Sequence[str] = MAIN_KINDS
    ) -> dict[str, Example]:
        """Return the measured examples by kind.

        They lack notes, enlarged pictures, and alternative counterfactuals for the same target.
        """
        settings = self.with_defaults(settings)
        inputs = self.search_inputs(self.as_framed(x), settings)

        def draw_and_measure(models: Models) -> dict[str, Example]:
            search = inputs.start(models, settings.seed)
            return search.scorer.examples(search.pictures(settings.lam, kinds), settings)

        examples = self.placement.run(draw_and_measure)
        return with_evidence(self.placement, self.goal(settings.target), examples)

    def score_edit(self, framed: Framed, edited: Tensor, settings: Settings) -> dict[str, Example]:
        """Return the measured "original", and an edit from any tool as the "counterfactual".

        With neither a prior nor a face, their fidelity is NaN, and they have no verdict.
        """
        self.log_odds(edited[None])  # raises a clear error if the classifier's answer is not finite
        has_no_prior = isinstance(self.bundle.denoiser, NoPrior)
        face = self.face_view(framed, "features") if has_no_prior else None
        return score_edit(self.placement, to_tensor(framed.image), edited, settings, face)

    def start_explanation(
        self, framed: Framed, settings: Settings, ablations: bool, mask: ImageLike | None
    ) -> PhotoExplanation:
        """Check the request, and return what makes its results for any λ and seed."""
        settings = self.with_defaults(settings)
        self._require_unmet(to_tensor(framed.image), settings.target)
        mask_image = None if mask is None else load_mask(mask, framed)
        inputs = self.search_inputs(framed, settings, mask_tensor(mask_image))
        obstacle = diffusion_obstacle(self.bundle)
        if ablations and inputs.face and obstacle:
            raise InputError(f"The ablations need guided diffusion, but {obstacle}.")
        return PhotoExplanation(self.placement, self._warnings, framed, inputs, mask_image)

    def explain_framed(
        self,
        framed: Framed,
        variants: Sequence[Settings],
        ablations: bool = False,
        mask: ImageLike | None = None,
        on_progress: OnProgress | None = None,
        given: Example | None = None,
    ) -> Iterator[Result]:
        """Yield a result for each `Settings` in `variants`. They differ only in λ and the seed.

        A `given` example is taken as the counterfactual, in place of searching for one. That serves
        a user who picks one of an earlier result's alternative counterfactuals, and wants its
        affirmative. The other arguments are those of `explain`.
        """
        explanation = self.start_explanation(framed, variants[0], ablations, mask)
        counterfactual = explanation.candidate_from(given) if given else None
        kinds = MAIN_KINDS + ABLATIONS if ablations else MAIN_KINDS
        reporter = ProgressReporter(on_progress, len(variants))
        for settings in variants:
            yield explanation.result(self.with_defaults(settings), kinds, reporter, counterfactual)

    def _explain_several(
        self,
        image: ImageLike,
        lams_and_seeds: Sequence[tuple[float, int]],
        *,
        target: TargetLike | None,
        ablations: bool = False,
        mask: ImageLike | None = None,
        align: bool | None = None,
        face: int | None = None,
        on_progress: OnProgress | None = None,
        **other_settings: Any,
    ) -> list[Result]:
        framed = self.frame(image, align, face)
        wanted = self._target_or_default(target, framed)
        variants = [Settings(wanted, lam, seed, **other_settings) for lam, seed in lams_and_seeds]
        return Results(self.explain_framed(framed, variants, ablations, mask, on_progress))


def load(name: PathLike = "faces-128", *, device: str | torch.device | None = None) -> Explainer:
    """Open a saved classifier together with the networks that explain it.

    Args:
        name: The name of a bundle that ships with xaidiff, a folder from `Explainer.save` or
            `xaidiff fit`, or a Hugging Face id. The shipped bundles are "faces-128" and "faces"
            (portraits), "faces-shortcut" (a face classifier that was taught to rely on a spurious
            cue), "sportballs" (synthetic scenes of balls) and "digits" (MNIST). These names take
            precedence over folders of the same name.
        device: "cpu", "cuda" or "mps". By default it is the best one there is.

    Returns:
        An explainer that is ready to use.

    Raises:
        InputError: If there is no such bundle, or its files are damaged.

    Example:
        >>> explainer = xaidiff.load("digits", device="cpu")
        >>> explainer.labels[:3]
        ('0', '1', '2')
    """
    return Explainer.from_bundle(read_bundle(name), device)


def _check_options(call: str, options: Mapping[str, Any]) -> None:
    """Refuse an option of `sweep` or `generations` that `explain` lacks, or that they replace."""
    for name, value in options.items():
        if name in ("lam", "seed"):
            raise InputError(f"{call} takes a list, such as {name}s=[{value!r}], and no {name}.")
        if name not in inspect.signature(Explainer.explain).parameters:
            raise InputError(f"{call} has no option {name!r}.")
