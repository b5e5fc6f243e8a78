"""Compute the results that a static copy of xaidiff's web page holds, since it has no server.

The page explains an image classifier's answer for a photo. It does so by editing the photo until
the answer changes. With a server, the page sends a `Request` (the model, the photo and the wanted
label), and the server's class `Actions` answers with a stream of JSON messages. A *run* is such a
request with all its messages. `StoredRuns` calls the same `Actions` beforehand and records the
runs, so the page can replay them with the same code. Pictures go into files of their own, and the
messages hold their paths.

Runs of the models that ship with xaidiff are cached on disk, each as a ZIP of its messages and its
pictures, so that the next `xaidiff site` (the command that writes a static copy) is quicker.
`static_page.py` writes the files out.

A *model*, or `explainer`, is a classifier with the generative networks that edit images for it. Its
`bundle` holds the networks and the model's name. `OfferedModels` has an `entry` for each model that
a visitor can choose.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from xaidiff.app import jobs
from xaidiff.app.actions import Actions
from xaidiff.app.messages import Message
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.utils.device import bf16_is_faster
from xaidiff.web import cache

# The file with the messages, inside a cached run's ZIP.
_MESSAGES_FILE = "messages.json"


class StoredRuns:
    """Computes runs, and collects the files that their messages refer to.

    Attributes:
        files: The content of each file, by its path in the static page's folder.
    """

    def __init__(self, models: OfferedModels, built_in: Collection[str] = ()) -> None:
        """`built_in` names the models whose runs may be cached.

        Those are the models that ship with xaidiff. Runs of a user's own model are never cached.
        """
        self.files: dict[str, bytes] = {}
        self._models = models
        self._actions = Actions(models, self.store)
        self._built_in = built_in

    def store(self, data: bytes, media_type: str) -> str:
        """Add a file and return its path. The name is a hash, so equal files are kept once."""
        digest = hashlib.sha256(data).hexdigest()[:16]
        _, _, extension = media_type.partition("/")
        path = f"images/{digest}.{extension}"
        self.files[path] = data
        return path

    def look(self, model: str, example: str) -> dict[str, Any]:
        """Return the classifier's prediction for one of the model's example photos, by name."""
        answer = self._actions.look(Request(model, example))
        return {"model": model, "example": example, "answer": answer}

    def run(self, request: Request) -> dict[str, Any]:
        """Return the request's fields, with its messages under "messages"."""
        models_used = [request.model]
        # A companion is a second classifier, which the page shows beside the first if the request
        # has `compare` set.
        companion = self._models.entry(request.model).companion
        if request.compare and companion:
            models_used.append(companion.bundle.name)
        if all(name in self._built_in for name in models_used):
            messages = self._cached_messages(request)
        else:
            messages = self._compute_messages(request)
        return asdict(request) | {"messages": messages}

    def _compute_messages(self, request: Request) -> list[Message]:
        messages = []
        for message in self._actions.explain(request):
            # Two kinds of message are of no use later: progress reports, which have a "fraction",
            # and the "token" with which a browser downloads files from the server.
            if "fraction" not in message and "token" not in message:
                messages.append(message)
        for message in messages:
            if "error" in message:
                raise InputError(message["error"])
        return messages

    def _cached_messages(self, request: Request) -> list[Message]:
        """Read a run from the cache, and add its files. It is computed first if it is missing."""
        # A run also depends on the device, the precision, and `jobs.LAMS`: the positions of the
        # page's slider from "stay close to the photo" to "convince the classifier". A run has a
        # result for each position. The cache adds a hash of xaidiff's code and weights.
        device = self._models.entry(request.model).explainer.placement.device
        key = cache.cache_key(request, jobs.LAMS, device, bf16_is_faster(device))
        name = f"runs/{key}.zip"
        if not cache.is_cached(name):
            cache.store(name, self._zip_run(self._compute_messages(request)))

        with zipfile.ZipFile(cache.cache_folder() / name) as archive:
            files = {path: archive.read(path) for path in archive.namelist()}
        messages: list[Message] = json.loads(files.pop(_MESSAGES_FILE))
        self.files |= files
        return messages

    def _zip_run(self, messages: list[Message]) -> bytes:
        """Return a ZIP of the messages, and of every file whose path they mention."""
        text = json.dumps(messages)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(_MESSAGES_FILE, text)
            for path, data in self.files.items():
                if path in text:
                    archive.writestr(path, data)
        return buffer.getvalue()
