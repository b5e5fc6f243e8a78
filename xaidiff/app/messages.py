"""Turn the output of a running explanation into the JSON messages that the web page gets.

An explanation of an image classifier is a set of images, each of which is called an *example*.
These are the *kinds* of example:

    original        The classifier's input.
    counterfactual  A realistic image, close to the original, that gets the target label: the label
                    that the visitor asked for.
    affirmative     A realistic image, close to the counterfactual, with the original's label again.
    adversarial     An image that is close and gets the target label, but is not realistic.

A `Result` is one set of examples. There is one for each value of λ in `LAMS`. λ runs from 0 (stay
close to the original) to 1 (convince the classifier).

A *job* is one request for an explanation. `jobs.py` computes its results one by one, and yields
`Update`s, each with progress, a result, saliency maps or an error. A `MessageBuilder` makes a
message of each update. The browser merges each message into the results that it has already. The
keys are read by JavaScript, and are:

    fraction, forming   The progress from 0 to 1, and the unfinished images.
    status              A short text on what is being done.
    images              For a slow classifier, how many images the job has given it so far.
    early               A frame with only the original and the counterfactual, which a slow
                        classifier's page shows while it waits for the first result.
    frame               One result: its metrics, its notes (remarks for the visitor), and the URLs
                        of its pictures.
    comparison          A frame of a second classifier, which the page shows beside the first.
    alternative         A frame with another counterfactual for the same target.
    maps                The URLs of saliency maps, such as Grad-CAM.
    error               A text for the visitor.

A *static page* is a copy of the web page that has no server, and whose messages are made
beforehand.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from PIL import Image

from xaidiff.app.jobs import LAMS, ExplanationJob, Update
from xaidiff.images.pixels import png_bytes
from xaidiff.metrics.evidence import rim_share
from xaidiff.results import Example, Progress, Result, examples_of
from xaidiff.utils.words import for_visitors
from xaidiff.viz import words
from xaidiff.viz.drawing import data_url, difference_map, evidence_map, webp_bytes
from xaidiff.viz.result_folder import examples_record, result_record
from xaidiff.web.packages import gzip_for_browser

Message = dict[str, Any]

# Takes a file's content and media type, and returns a URL for it. A server uses `data_url`, and a
# static page saves the file.
Store = Callable[[bytes, str], str]

# Encoded images that are remembered. Several, such as the original, recur in the frame of every λ.
_ENCODING_CACHE_SIZE = 32


def store_image(store: Store, image: Image.Image, lossy: bool = False) -> str:
    """Encode an image as PNG, or as WebP if `lossy`, and return the URL that `store` gives it."""
    data = _encode(image.mode, image.size, image.tobytes(), lossy)
    return store(data, "image/webp" if lossy else "image/png")


@functools.lru_cache(_ENCODING_CACHE_SIZE)
def _encode(mode: str, size: tuple[int, int], pixels: bytes, lossy: bool) -> bytes:
    """Return an image file. The image comes in parts, since a PIL image is not hashable."""
    image = Image.frombytes(mode, size, pixels)
    return webp_bytes(image) if lossy else png_bytes(image)


def _passes_message(update: Update) -> Message:
    """Return how far a slow classifier has come. An update with no news gives an empty message."""
    if not update.images:
        return {}
    status = f"{update.activity}… The classifier is at image {update.images}."
    return {"status": status, "images": update.images}


class MessageBuilder:
    """Turns the updates of one job into messages, and collects the job's results.

    Attributes:
        results: The results so far, by λ.
        alternatives: The results so far that have another counterfactual.
    """

    def __init__(
        self, job: ExplanationJob, store: Store = data_url, with_evidence_values: bool = False
    ) -> None:
        """Start with no results.

        Args:
            job: The job whose updates will come. Its `framed.image` is the classifier's input.
            store: Gives each picture its URL.
            with_evidence_values: Also send the *evidence* as numbers, and not only as a picture.
                Evidence is a heat map of the log-odds that each changed pixel gained. A static page
                needs the numbers, since it makes its downloads in the browser.
        """
        self.results: dict[float, Result] = {}
        self.alternatives: list[Result] = []
        self._job = job
        self._original = job.framed.image
        self._store = store
        self._with_evidence_values = with_evidence_values

    def apply(self, update: Update) -> Message:
        """Record the update's result, if it has one, and return its message."""
        if update.error:
            return {"error": update.error}
        if update.progress:
            return self._progress_message(update.progress)
        if update.phase == "progress":
            return _passes_message(update)
        if update.phase == "counterfactual":
            return {"early": self._early_frame(update.examples, update.multilabel)}
        # An update's `phase` says what it holds. "maps", "comparison" and "alternatives" give the
        # keys that are listed at the top of this file. Any other phase gives a "frame".
        if update.phase == "maps":
            return self._saliency_message(update)
        (result,) = update.results
        if update.phase == "comparison":
            return {"comparison": self._frame(result)}
        if update.phase == "alternatives":
            return self._add_alternative(result)
        self.results[result.settings.lam] = result
        if self._job.is_on_demand:  # such a job sends its own status
            return {"frame": self._frame(result)}
        status = "Filling in the other λ…" if len(self.results) < len(LAMS) else "Finishing…"
        return {"frame": self._frame(result), "status": status}

    def _progress_message(self, progress: Progress) -> Message:
        if self.results:
            # The page shows a finished result, which unfinished images must not replace.
            return {"fraction": progress.fraction}
        # `progress.stage` is the kind of the example that is being made.
        images = {"original": self._original, progress.stage: progress.image}
        message: Message = {
            "fraction": progress.fraction,
            "forming": {kind: data_url(image) for kind, image in images.items() if image},
        }
        if not self._job.is_on_demand:
            title = words.TITLES[progress.stage] if progress.image else "Measuring"
            message["status"] = f"{title}…"
        return message

    def _saliency_message(self, update: Update) -> Message:
        urls = {}
        for name, values in update.maps.items():
            heat_map = evidence_map(values, self._original)
            urls[name] = store_image(self._store, heat_map, lossy=True)
        return {"maps": urls}

    def _add_alternative(self, result: Result) -> Message:
        # An alternative comes again if the page has asked for its evidence. All come again if a
        # job's time on a shared GPU runs out, and it continues on the CPU.
        known_images = [known.counterfactual.image for known in self.alternatives]
        if result.counterfactual.image not in known_images:
            self.alternatives.append(result)
        elif self._job.is_on_demand:
            self.alternatives[known_images.index(result.counterfactual.image)] = result
        else:
            return {}
        return {"alternative": self._frame(result)}

    def _early_frame(self, examples: Mapping[str, Example], multilabel: bool) -> Message:
        record = {"settings": asdict(self._job.settings), "multilabel": multilabel}
        return {
            "record": record | examples_record(examples),
            "notes": [],
            "pictures": {kind: self._pictures(examples, kind) for kind in examples},
        }

    def _frame(self, result: Result) -> Message:
        examples = examples_of(result)
        return {
            # The content of a saved result's `result.json`.
            "record": result_record(result),
            # `for_visitors` removes advice that only the classifier's owner could follow, such as
            # to train for longer.
            "notes": [for_visitors(note) for note in result.notes],
            "pictures": {kind: self._pictures(examples, kind) for kind in examples},
        }

    def _pictures(self, examples: Mapping[str, Example], kind: str) -> Message:
        """Return the URLs of all pictures of one example, and the numbers that go with them."""
        example = examples[kind]
        enlarged_url = store_image(self._store, example.enlarged or example.image, lossy=True)
        # "image" has the exact pixels that were measured, and "enlarged" is for display.
        pictures: Message = {
            "image": store_image(self._store, example.image),
            "enlarged": enlarged_url,
        }

        if kind in ("counterfactual", "affirmative", "adversarial"):
            # The difference from the image that was edited, times `gain` to make it visible.
            source = examples["counterfactual" if kind == "affirmative" else "original"]
            difference, gain = difference_map(example.image, source.image)
            pictures["change"] = store_image(self._store, difference)
            pictures["gain"] = gain

        if kind in ("counterfactual", "affirmative") and example.evidence is not None:
            # Evidence is the log-odds that each changed pixel earned, as height x width.
            heat_map = evidence_map(example.evidence, example.image)
            pictures["evidence"] = store_image(self._store, heat_map, lossy=True)
            pictures["rim"] = rim_share(example.evidence)  # its share near the image's border
            if self._with_evidence_values:
                gzipped = gzip_for_browser(example.evidence.astype("<f4").tobytes())
                pictures["values"] = self._store(gzipped, "application/bin")
        return pictures
