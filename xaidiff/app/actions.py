"""What the server does for each request of xaidiff's web page, with no web framework involved.

`page.py` exposes `Actions` as HTTP routes. `stored_runs.py` calls it directly, to compute the
results of a static page beforehand. Most actions take a `Request` (the model, the photo and the
settings that the visitor has chosen), and return a `Message`: a dict that is sent as JSON.

The main action is `explain`. It makes a counterfactual (a realistic image, close to the photo, that
gets the label which the visitor asked for) and the other images that the page shows beside it:

1. The request becomes an `ExplanationJob`, which lists the phases of the work.
2. A runner computes the job in the background. It yields each result, progress report or error as
   an `Update`.
3. A `MessageBuilder` turns each update into a message, and collects the results for later
   downloads.

For a slow classifier, the job is *on demand*: it stops after the first result, and the page calls
`explain` again for each further *part* that the visitor turns to. See `on_demand.py`.

Terms:
    explainer   A classifier with the generative networks that edit images for it. The page calls it
                a *model*. Its `bundle` holds the networks.
    companion   A second classifier, whose explanation can be shown beside the first one's. A
                model's `entry` holds its explainer, its companion and its example photos.
    framing     Cropping, aligning and resizing a photo into the classifier's input. A `Framed`
                holds both the `photo` and that input, as `image`.
    λ (`lam`)   The trade-off from 0 (stay close to the photo) to 1 (convince the classifier).
                `jobs.LAMS` lists the values on the page's slider, and each gets one `Result`.
    method      An algorithm that finds counterfactuals. It is `quick` if one run serves every λ.
    example     In a request, one of the photos that come with a model, as opposed to an upload.
    note        A sentence for the visitor, which `note(key)` looks up in `utils/words.json`.

The *target* is the set of labels that the visitor asks for. A *static page* is a copy of the page
that has no server. A `board` is the `MessageBuilder` of one explanation.
"""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from xaidiff.app import jobs, on_zero_gpu
from xaidiff.app.downloads import Downloads
from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.jobs import ExplanationJob, JobRunner, Update
from xaidiff.app.messages import Message, MessageBuilder, Store, store_image
from xaidiff.app.offered_models import ModelEntry, OfferedModels
from xaidiff.app.on_demand import is_slow
from xaidiff.app.paper_results import paper_frame, paper_results
from xaidiff.app.playground import Playground
from xaidiff.app.request import Request
from xaidiff.app.typed_labels import is_typed
from xaidiff.app.uploads import find_upload
from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import scale_longer_side
from xaidiff.images.region import cut_region
from xaidiff.pipeline.enlarging import drop_full_photo
from xaidiff.pipeline.placement import plain_torch
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.results import Result
from xaidiff.utils.words import note
from xaidiff.viz.drawing import data_url


@dataclass(frozen=True)
class ActionsConfig:
    """Limits on the server's memory, and the sizes of the previews that it sends."""

    # Photos that may be decoded at the same time. A large one takes a gigabyte to read.
    max_photos_at_once: int = 2
    # Finished explanations of example photos that are kept for other visitors, about 12 MB each.
    max_replays: int = 12
    # The longer side of the preview of the uncropped photo, in pixels.
    preview_side: int = 440
    # The side of the thumbnail of each face in a photo, in pixels.
    face_thumbnail_side: int = 64


ACTIONS = ActionsConfig()

# Gradio cannot put a larger number into its response.
_MAX_SEED = 2**63 - 1

# The phases of each part of an explanation on demand. The first call names no part.
_PHASES_OF_PARTS = {
    "": ("counterfactual", "first"),
    "result": ("first",),
    "evidence": ("first", "evidence"),
    "maps": ("maps",),
    "sweep": ("sweep",),
    "alternatives": ("alternatives",),
}


class Replay(NamedTuple):
    """A finished explanation, which can be sent again to a visitor who makes the same request."""

    board: MessageBuilder
    messages: list[Message]


class Actions:
    """The server's answers to the page, for one set of models. Any thread may call them."""

    def __init__(self, models: OfferedModels, store: Store | None = None) -> None:
        """Prepare to answer requests about `models`.

        Args:
            models: The models that a visitor can choose from.
            store: For a static page, the function that saves a file and returns its path. Without
                it, images are sent inside the messages, as data URLs.
        """
        self.models = models
        self.downloads = Downloads()
        # Serves the sliders with which a visitor edits a face by hand.
        self.playground = Playground(models, self.frame_photo)
        # Every visitor opens on the same photo and is offered the same tutorial, so those
        # explanations are computed only once.
        self.replays = ExpiringCache[Replay](ACTIONS.max_replays)
        self._run_job = _make_runner(models)
        self._store = store or data_url
        self._is_static = store is not None
        self._photo_slots = threading.Semaphore(ACTIONS.max_photos_at_once)

    def frame_photo(self, request: Request) -> Framed:
        """Read the request's example photo or upload, and frame it for the classifier."""
        entry = self.models.entry(request.model)
        if request.example:
            path = entry.example_path(request.example)
        else:
            path = find_upload(request.photo)
        with self._photo_slots:
            if not request.align:
                return entry.explainer.frame(path, align=False)
            # The classifier's own setting decides whether a face is aligned. `request.face` picks
            # one of several faces, and is 0 if the visitor has picked none.
            return entry.explainer.frame(path, face=request.face or None)

    def look(self, request: Request) -> Message:
        """Classify the request's photo, and return the probabilities with some previews."""
        explainer = self.models.entry(request.model).explainer
        framed = self.frame_photo(request)
        preview = scale_longer_side(framed.photo, ACTIONS.preview_side)
        faces = [
            cut_region(framed.photo, region, ACTIONS.face_thumbnail_side) for region in framed.faces
        ]
        return {
            "photo": store_image(self._store, preview, lossy=True),
            "image": store_image(self._store, framed.image),
            "probabilities": explainer.predict_framed(framed),
            "faces": [store_image(self._store, face, lossy=True) for face in faces],
            "size": framed.image.size,
            # Whether the input is a known region of the photo, so that an edit can be pasted back.
            "isPhoto": framed.region is not None,
            "notes": framed.notes,
        }

    def paper_result(self, request: Request) -> Message:
        """Return the precomputed result of the method "paper" for this photo and target, if any.

        That method is the algorithm of Vaeth et al. (2024). It is slow, so its results for some
        example photos ship with xaidiff. The result is under the key "frame", which is the page's
        word for one result.
        """
        for stored in paper_results(self.models.entry(request.model).explainer):
            if stored["example"] == request.example and (stored["target"],) == request.target:
                return {"frame": paper_frame(stored, self._store)}
        return {"frame": None}

    def explain(
        self, request: Request, part: str = "", token: str = ""
    ) -> Generator[Message, None, None]:
        """Yield the messages of one explanation as it forms. Closing the generator stops the work.

        The first message holds the token with which `download` finds the results. It also says
        if the explanation is on demand. Then `part` names what to compute, and `token` the earlier
        results to add it to. Any other explanation is computed whole, and ignores both.
        """
        replay_key = (request, jobs.LAMS)
        if replay := self.replays.get(replay_key):
            yield self._token_message(replay.board)
            yield from replay.messages
        elif (job := self._make_job(request, part)).is_on_demand:
            yield from self._explain_on_demand(job, token)
        else:
            # Evidence is a heat map of the log-odds that each changed pixel gained. A static page
            # needs it as numbers too, since it makes its downloads in the browser.
            board = MessageBuilder(job, self._store, with_evidence_values=self._is_static)
            yield self._token_message(board)
            messages = []
            with closing(self._run_job(job)) as updates:
                for update in updates:
                    message = board.apply(update)
                    if "fraction" not in message:  # a replay needs no progress reports
                        messages.append(message)
                    yield message
            if not self._is_static and _is_shareable(request, board, messages):
                self.replays.put(replay_key, Replay(board, messages))
        yield {"done": True}

    def _explain_on_demand(self, job: ExplanationJob, token: str) -> Generator[Message, None, None]:
        board = MessageBuilder(job, self._store)
        if earlier := self.downloads.resume(token, job.subject):
            board.results, board.alternatives = earlier
        else:
            token = self.downloads.keep(board.results, board.alternatives, job.subject)
        yield {"token": token, "isOnDemand": True}
        with closing(self._run_job(job)) as updates:
            for update in updates:
                yield board.apply(update)

    def explain_once(self, request: Request) -> Result:
        """Return the result for the request's λ alone, for the public HTTP API."""
        job = replace(self._make_job(request), phases=("first",))
        *_, last_update = (update for update in self._run_job(job) if update.phase != "progress")
        if last_update.error:
            raise InputError(last_update.error)
        return last_update.results[0]

    def download(self, request: Request, token: str, kind: str) -> Message:
        """Make a file from the results that `token` stands for.

        `kind` names the type of file, such as "figure" or "archive". `Downloads.make` lists them.
        """
        bundle = self.models.entry(request.model).explainer.bundle
        content = self.downloads.make(
            token,
            request,
            kind,
            frame_photo=lambda: self.frame_photo(request),
            # A super-resolution network, for pasting the edit into the uncropped photo.
            enlarger=bundle.enlarger,
        )
        return {"content": content}

    def _token_message(self, board: MessageBuilder) -> Message:
        # Alternatives are results with other counterfactuals for the same target.
        return {"token": self.downloads.keep(board.results, board.alternatives)}

    def _make_job(self, request: Request, part: str = "") -> ExplanationJob:
        """Check the request, and work out everything that the runner needs."""
        entry = self.models.entry(request.model)
        framed = self._frame_for_job(entry, request)
        settings = _make_settings(entry.explainer, request)

        # The phases: "first" is the result for the request's λ, "maps" are saliency maps, "sweep"
        # is the results for the other values of λ, "alternatives" are other counterfactuals, and
        # "comparison" is the companion's explanation.
        phases = ["first", "maps"]
        if METHODS[settings.method].quick:
            phases += ["sweep", "alternatives"]

        notes = list(framed.notes)
        if not request.align:
            notes.append(note("not_aligned"))
        if request.compare:
            if obstacle := _why_not_compared(entry, settings):
                notes.append(obstacle)
            else:
                phases.append("comparison")

        job = ExplanationJob(
            model=request.model,
            framed=replace(framed, notes=tuple(notes)),
            settings=settings,
            # Whether to add two images: one that need not stay close to the photo, and one that
            # need not get the target.
            ablations=request.ablations,
            # White where the visitor allows the photo to change.
            mask=request.mask(),
            phases=tuple(phases),
        )
        explainers = [entry.explainer]
        if entry.companion and "comparison" in phases:
            explainers.append(entry.companion)
        # A static page has no server to ask later.
        if self._is_static or not any(is_slow(explainer) for explainer in explainers):
            return job
        return _on_demand(job, request, part)

    def _frame_for_job(self, entry: ModelEntry, request: Request) -> Framed:
        """Frame the photo, and keep only as much of it as an explanation uses."""
        explainers = [entry.explainer]
        if request.compare and entry.companion:
            explainers.append(entry.companion)
        # A method that edits facial features, such as a smile, needs its own crops of the face.
        needs_face = any(explainer.tries_features(request.method) for explainer in explainers)
        with plain_torch(torch.device("cpu")):  # no gradients, and no autocast
            return drop_full_photo(self.frame_photo(request), needs_face)


def _on_demand(job: ExplanationJob, request: Request, part: str) -> ExplanationJob:
    """Cut a job down to one part of its explanation."""
    if part not in _PHASES_OF_PARTS:
        raise InputError(f"An explanation has no part {part!r:.40}.")
    phases = _PHASES_OF_PARTS[part]
    if part == "evidence" and request.choice:
        phases = ("first", "alternatives", "evidence")
    if not METHODS[job.settings.method].quick:
        # Such a method has no alternatives, and searches anew each time that it is asked for a λ.
        phases = tuple(phase for phase in phases if phase in ("first", "evidence", "maps"))
    if "comparison" in job.phases:
        phases += ("comparison",)
    subject = replace(request, lam=DEFAULT_LAM, choice=0)
    return replace(job, phases=phases, subject=subject, choice=request.choice)


def _make_runner(
    models: OfferedModels,
) -> Callable[[ExplanationJob], Generator[Update, None, None]]:
    """Return the runner that suits this machine. ZeroGPU is Hugging Face's shared GPU service."""
    if not on_zero_gpu():
        return JobRunner(models)
    from xaidiff.app.zero_gpu import ZeroGpuRunner  # only such a host has its dependency

    return ZeroGpuRunner(models)


def _make_settings(explainer: Explainer, request: Request) -> Settings:
    """Return the request's checked settings, with the method's defaults filled in."""
    seed: Any = request.seed
    if isinstance(seed, float) and seed.is_integer():
        seed = int(seed)  # `Settings` refuses any other float
    # Without a face, "fast" would steer a diffusion model of faces with the large network of typed
    # labels. That takes minutes and cannot draw the picture, so "features" refuses it at once.
    method = "features" if request.method == "fast" and is_typed(request.model) else request.method
    settings = Settings(
        target=explainer.target(request.target),
        lam=request.lam,
        seed=seed,
        method=method,
        distance=request.distance,  # how the distance from the photo is measured: "l1" or "l2"
    )
    settings = explainer.with_defaults(settings)
    if settings.seed > _MAX_SEED:
        raise InputError(f"The seed must be at most {_MAX_SEED}.")
    # `hold_others` keeps the labels outside the target as they are. A visitor can only turn it off.
    return replace(settings, hold_others=bool(request.hold and settings.hold_others))


def _why_not_compared(entry: ModelEntry, settings: Settings) -> str:
    """Return a note if there is no companion that knows the target's labels, or else ""."""
    if entry.companion is None:
        return note("not_compared", known="nothing")
    labels = entry.companion.classifier.labels
    if not set(settings.target) <= set(labels):
        return note("not_compared", known=", ".join(labels))
    return ""


def _is_shareable(request: Request, board: MessageBuilder, messages: list[Message]) -> bool:
    """Return whether a finished explanation may be replayed to other visitors.

    It must hold nothing of this visitor's: no upload, no mask that they painted, no error, and no
    note that their GPU quota ran out.
    """
    if not request.example or request.painted:
        return False
    has_failed = any("error" in message for message in messages)
    lacked_gpu = any(note("no_gpu") in result.notes for result in board.results.values())
    return not (has_failed or lacked_gpu)
