"""The server side of "Type your own labels": classifiers that a visitor describes in words.

SigLIP embeds images and texts in one space, so any labels make a *zero-shot* classifier with no
training. On the web page, such a classifier is a *model* like any other, and its name holds its
labels as JSON:

    labels:["a happy face","a serious face"]

So the server keeps no list of what visitors have typed, and can show nobody's labels to anyone
else. It can also make any such model again from its name, so its cache is small, and links and
reloads outlive a restart. A visitor chooses only the labels, and never which weights are loaded.

All label sets share one *image tower*, the half of SigLIP that embeds images. Each has only its own
*head*, a linear layer of its labels' embeddings. An `Explainer` is a classifier with the networks
that edit images for it, and its `bundle` holds them. `typed_labels.js` is the browser's side.
"""

import functools
import importlib.util
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.model_download import SIGLIP, ModelDownload
from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.loaders.freezing import copy_to_device
from xaidiff.loaders.zero_shot import TextImageModel, ZeroShotNetwork, parse_text_labels
from xaidiff.models.bundle import default_bundle


@dataclass(frozen=True)
class TypedLabelsConfig:
    """What a visitor may type, and what the server keeps. The page is told the first two."""

    # A model's name begins with this if the rest of it is typed labels.
    prefix: str = "labels:"
    # The most labels in one set.
    max_labels: int = 8
    # The most characters in one label.
    max_characters: int = 60
    # The label sets that stay ready. Any other is made again, in about a second.
    max_cached_sets: int = 16


TYPED_LABELS = TypedLabelsConfig()

# The packages of the `hub` extra that SigLIP needs.
TYPED_LABELS_PACKAGES = ("transformers", "sentencepiece")


def is_typed(name: str) -> bool:
    """Return whether a model's name stands for typed labels."""
    return name.startswith(TYPED_LABELS.prefix)


def labels_in(name: str) -> tuple[str, ...]:
    """Return the labels in a model's name.

    Raises:
        InputError: If the name is damaged, or its labels are past the limits.
    """
    try:
        labels = json.loads(name.removeprefix(TYPED_LABELS.prefix))
    except (ValueError, RecursionError):
        labels = None
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise InputError("These labels are damaged. Type them again.")
    if not 2 <= len(labels) <= TYPED_LABELS.max_labels:
        raise InputError(f"Type from 2 to {TYPED_LABELS.max_labels} labels, one on each line.")
    for label in labels:
        if len(label) > TYPED_LABELS.max_characters:
            raise InputError(
                f"The label “{label[:20]}…” has {len(label)} characters, and the most is "
                f"{TYPED_LABELS.max_characters}."
            )
        if not label.isprintable():
            raise InputError(f"The label {label!r} holds an invisible character. Type it again.")
    return parse_text_labels(labels, multilabel=False)


class TypedLabels:
    """Makes an explainer for each set of typed labels. Any thread may call it.

    Args:
        download: The files of the SigLIP model.
        device: Where the explainers run. By default it is the best device there is.
    """

    def __init__(self, download: ModelDownload, device: str | None = None) -> None:
        self._download = download
        self._device = device
        self._explainers = ExpiringCache[Explainer](TYPED_LABELS.max_cached_sets)
        # The model, with its image tower as a function that all label sets share.
        self._model: tuple[TextImageModel, Callable[[Tensor], Tensor]] | None = None
        self._loading: Future[None] | None = None
        self._loading_lock = threading.Lock()
        # This is held while the model is loaded, and while it reads labels.
        self._model_lock = threading.Lock()

    def status(self) -> dict[str, Any]:
        """Return how many megabytes the first use would download, which is 0 for a cached model."""
        return {"megabytes": 0 if self._download.folder() else self._download.megabytes}

    def prepare(self, name: str) -> dict[str, Any]:
        """Download and load the model in the background. The page calls this until it is ready.

        Returns:
            "ready" says whether the named labels can be used. Until then, "downloaded" has the
            megabytes so far, or None once only the loading is left.

        Raises:
            InputError: If the labels cannot be used, or the download has failed. The next call
                then tries it again.
        """
        labels_in(name)  # bad labels start no download
        with self._loading_lock:
            if self._loading is None:
                self._loading = _in_background(self.load)
            is_loaded = self._loading.done()
            if is_loaded and (error := self._loading.exception()):
                self._loading = None
                raise error
        if not is_loaded:
            is_downloading = not self._download.folder()
            downloaded = self._download.megabytes_done if is_downloading else None
            return {"ready": False, "downloaded": downloaded}
        self.explainer(name)
        return {"ready": True}

    def load(self) -> None:
        """Download the model unless it is cached, and load it."""
        self._download.fetch()
        with self._model_lock:
            self._loaded_model()

    def explainer(self, name: str) -> Explainer:
        """Return the explainer for the labels in a model's name. This never starts a download.

        Raises:
            InputError: If the labels cannot be used, or the model is not downloaded.
        """
        if explainer := self._explainers.get(name):
            return explainer
        labels = labels_in(name)
        with self._model_lock:
            model, embed = self._loaded_model()
            network = ZeroShotNetwork(embed, model.head(labels))
        # With `align`, the classifier gets the face of a photo, and the built-in example faces.
        classifier = Classifier(network, labels=labels, align=True, **model.stated)
        bundle = replace(default_bundle(classifier), name=self._download.title)
        explainer = Explainer.from_bundle(bundle, self._device)
        self._explainers.put(name, explainer)
        return explainer

    def _loaded_model(self) -> tuple[TextImageModel, Callable[[Tensor], Tensor]]:
        """Load the model from the cache, once. The caller holds `_model_lock`."""
        if self._model is None:
            folder = self._download.folder()
            if folder is None:
                raise InputError(
                    "Typed labels need a model that is not downloaded yet. Press “Type your own "
                    "labels” to get it."
                )
            model = TextImageModel(folder, options={})
            self._model = model, _shared(model.image_tower)
        return self._model


def _shared(image_tower: torch.nn.Module) -> Callable[[Tensor], Tensor]:
    """Return the tower as a function that runs on any device, with one copy for each.

    A classifier copies the modules of its network, but it leaves a function as it is.
    """
    tower_on = functools.cache(functools.partial(copy_to_device, image_tower))
    return lambda x: tower_on(x.device)(x)


def _in_background(work: Callable[[], None]) -> Future[None]:
    """Start the work on a thread that, unlike an executor's, does not delay the server's exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return future


def offer_typed_labels(
    owners_choice: bool | None, is_private: bool, device: str | None
) -> TypedLabels | None:
    """Return what serves typed labels, or None if this server does not offer them.

    Args:
        owners_choice: True for --typed-labels, which also loads the model now, so that no visitor
            waits for it. False for --no-typed-labels. With None, they are offered only by a private
            server that has the packages.
        is_private: Whether only this machine can reach the server.
        device: Where the explainers run.

    Raises:
        InputError: If the owner has asked for them, and the model cannot be had.
    """
    is_installed = all(importlib.util.find_spec(package) for package in TYPED_LABELS_PACKAGES)
    if owners_choice and not is_installed:
        packages = " ".join(TYPED_LABELS_PACKAGES)
        raise InputError(f"--typed-labels needs two more packages: pip install {packages}")
    is_offered = is_private and is_installed if owners_choice is None else owners_choice
    if not is_offered:
        return None
    typed_labels = TypedLabels(ModelDownload(SIGLIP), device)
    if owners_choice:
        typed_labels.load()
    return typed_labels
