"""Turning the edits that were found for one photo into finished results.

A `Result` explains a classifier's decision with edits of the photo. The main one is the
*counterfactual*: a realistic edit that gets the *target*, the labels that the user wants. An
`Example` is one image with its measurements, and its *kind* is its role, such as "original" or
"counterfactual". A `Candidate` is an image that is not yet measured, with the name of the algorithm
that made it (`found_by`). A *search* (`ExampleSearch`) finds the images of every kind, for one
photo and one seed.

`PhotoExplanation` makes one `Result` for each setting of λ (`lam`, the weight on convincing the
classifier) and of the seed. For each result, it has the images drawn and measured, and collects the
*notes*: remarks and warnings for the user. What is slow and often not wanted is attached lazily,
and computed only when it is read: the *evidence* maps (how much each changed pixel moved the
classifier), the larger pictures for display, and the *alternatives* (other counterfactuals for the
same target).

`score_edit` gives the same measurements for an edit that some other tool has made.

A *bundle* is the classifier with the networks that edit its images: a *prior* (a diffusion model of
the images) and perhaps an *editor* (a network trained to edit in one pass). `placement.run(work)`
calls `work` with those networks on their device, as `Models`. A `Framed` is a photo together with
the small image that the classifier sees of it. A `Goal` is the target as a tensor.
"""

import functools
from collections.abc import Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.faces.features import Edit
from xaidiff.faces.view import FaceView
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import to_tensor
from xaidiff.methods.goal import Goal
from xaidiff.metrics.scorer import Candidate, ExampleScorer
from xaidiff.models.on_device import Models
from xaidiff.pipeline.attribution import with_evidence
from xaidiff.pipeline.diagnostics import ModelWarnings
from xaidiff.pipeline.enlarging import Enlargements
from xaidiff.pipeline.placement import Placement, plain_torch
from xaidiff.pipeline.progress import ProgressReporter
from xaidiff.pipeline.search import ExampleSearch, SearchInputs
from xaidiff.results import Example, Result
from xaidiff.utils.lazy import later, replace_lazily


class PhotoExplanation:
    """Makes the results for one photo and one target. They share one search for each seed.

    Args:
        placement: The networks on their device.
        warnings: Finds problems of the classifier and its prior, of which the user should be told.
        framed: The photo, and the classifier's view of it.
        inputs: What a search on this photo starts from. `x` is the classifier's input. `face` draws
            named changes, such as a smile, on the photo's face, or is None if those are not used.
        mask_image: The region that may change, as the results should show it.
    """

    def __init__(
        self,
        placement: Placement,
        warnings: ModelWarnings,
        framed: Framed,
        inputs: SearchInputs,
        mask_image: Image.Image | None,
    ) -> None:
        self._placement = placement
        self._warnings = warnings
        self._framed = framed
        self._inputs = inputs
        self._mask_image = mask_image
        self._goal = Goal.from_targets([inputs.settings.target], placement.bundle.classifier)
        self._enlargements = Enlargements(framed, placement, inputs.face)
        self._latest_search: dict[tuple[torch.device, int], ExampleSearch] = {}
        self._shared_notes: tuple[str, ...] | None = None

    def result(
        self,
        settings: Settings,
        kinds: Sequence[str],
        reporter: ProgressReporter,
        given: Candidate | None = None,
    ) -> Result:
        """Draw and measure an example of each kind. `given` is taken as the counterfactual."""

        def draw_and_measure(models: Models) -> tuple[dict[str, Example], tuple[str, ...]]:
            search = self._search(models, settings.seed)
            images = search.pictures(settings.lam, kinds, reporter, given)
            examples = search.scorer.examples(images, settings)
            return examples, search.notes(examples["counterfactual"], settings.lam)

        measured, search_notes = self._placement.run(draw_and_measure, lambda: reporter.cancelled)
        reporter.finish_result()

        examples = self._with_lazy_pictures(measured)
        alternatives = later(functools.partial(self._alternatives, measured["original"], settings))
        examples["counterfactual"] = replace_lazily(
            examples["counterfactual"],
            alternatives=() if given else alternatives,
            notes=search_notes,
        )
        bundle = self._placement.bundle
        return Result(
            **examples,
            settings=settings,
            model=bundle.name,
            multilabel=bundle.classifier.multilabel,
            notes=(*self._notes_for_all(measured["counterfactual"]), *search_notes),
            mask=self._mask_image,
        )

    def counterfactual(self, settings: Settings, reporter: ProgressReporter) -> dict[str, Example]:
        """Return only the original and the counterfactual. A later `result` reuses the work."""

        def draw_and_measure(models: Models) -> dict[str, Example]:
            search = self._search(models, settings.seed)
            images = search.pictures(settings.lam, ["counterfactual"], reporter)
            return search.scorer.examples(images, settings)

        measured = self._placement.run(draw_and_measure, lambda: reporter.cancelled)
        return self._with_lazy_pictures(measured)

    def candidate_from(self, example: Example) -> Candidate:
        """Convert an earlier example of this photo into an image that a search can continue from.

        An edited face is drawn again by `face.picture`, which records the changes behind the
        pixels. The search needs that record.
        """
        face = self._inputs.face
        if face is None or not example.changes:
            return Candidate(to_tensor(example.image)[None], example.found_by)
        with plain_torch(torch.device("cpu")):  # undoes the caller's autocast or inference mode
            return Candidate(face.picture(edit_of(example)), example.found_by)

    def _search(self, models: Models, seed: int) -> ExampleSearch:
        """Return the search for this seed. Only the latest is kept, to bound the memory."""
        key = (models.device, seed)
        if key not in self._latest_search:
            self._latest_search.clear()
            self._latest_search[key] = self._inputs.start(models, seed)
        return self._latest_search[key]

    def _notes_for_all(self, counterfactual: Example) -> tuple[str, ...]:
        """Return the notes on the photo and the networks. They are found for the first result."""
        if self._shared_notes is None:
            images = torch.stack([self._inputs.x, to_tensor(counterfactual.image)])
            check_prior = not self._placement.bundle.editor  # an editor draws without the prior
            warnings = self._warnings.for_images(self._placement, images, check_prior)
            self._shared_notes = (*self._framed.notes, *warnings)
        return self._shared_notes

    def _with_lazy_pictures(self, examples: Mapping[str, Example]) -> dict[str, Example]:
        """Attach each example's evidence map and its two larger pictures.

        `enlarged` is the classifier's input at a higher resolution, and `on_photo` is the whole
        photo with the edit.
        """
        completed = {}
        for kind, example in with_evidence(self._placement, self._goal, examples).items():
            completed[kind] = replace_lazily(
                example,
                enlarged=later(functools.partial(self._enlargements.enlarged, example.image)),
                on_photo=later(functools.partial(self._enlargements.on_photo, example.image)),
            )
        return completed

    def _alternatives(self, original: Example, settings: Settings) -> tuple[Example, ...]:
        others = self._placement.run(
            lambda models: self._search(models, settings.seed).alternatives(settings.lam)
        )
        return tuple(
            self._with_lazy_pictures({"original": original, "other": other})["other"]
            for other in others
        )


def edit_of(example: Example) -> Edit:
    """Return an example's changes to a face, in the form that the code for drawing them takes.

    That form has an *amount* for each named feature, such as a smile: how far to move it, and in
    which direction. It also has a *style*, which chooses the look of what is drawn, such as the
    frames of eyeglasses.
    """
    amounts = {change.feature: change.amount for change in example.changes}
    return Edit.from_amounts(amounts, example.style)


def score_edit(
    placement: Placement,
    original: Tensor,
    edited: Tensor,
    settings: Settings,
    face: FaceView | None = None,
) -> dict[str, Example]:
    """Measure an edit that any tool has made, and return the "original" and the "counterfactual".

    Both images are (channels, height, width). `face` is for a bundle without a prior, whose
    fidelity is then measured on that face.
    """
    goal = Goal.from_targets([settings.target], placement.bundle.classifier)

    def measure(models: Models) -> dict[str, Example]:
        images = {
            "original": Candidate(original[None].to(models.device)),
            "assessed": Candidate(edited[None].to(models.device)),
        }
        scorer = ExampleScorer(models, images["original"].image, goal.to(models.device), face)
        return scorer.examples(images, settings)

    examples = with_evidence(placement, goal, placement.run(measure))
    return {"original": examples["original"], "counterfactual": examples["assessed"]}
