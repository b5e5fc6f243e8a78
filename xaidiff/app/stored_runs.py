"""The results that a static page holds, each as the messages that the app would send."""

import hashlib
import io
import json
import zipfile
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from xaidiff.app import jobs
from xaidiff.app.actions import Actions
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.errors import InputError
from xaidiff.utils.device import bf16_is_faster
from xaidiff.web import cache

_MESSAGES = "messages.json"


class StoredRuns:
    """Computes results, and collects the files that they refer to."""

    def __init__(self, registry: OfferedModels, built_in: Collection[str] = ()) -> None:
        """Results of the models named `built_in` go into the cache. A user's never do."""
        self.files: dict[str, bytes] = {}
        self.actions = Actions(registry, self.store)
        self._built_in = built_in

    def store(self, data: bytes, kind: str) -> str:
        name = f"images/{hashlib.sha256(data).hexdigest()[:16]}.{kind.partition('/')[2]}"
        self.files[name] = data
        return name

    def look(self, model: str, example: str) -> dict[str, Any]:
        answer = self.actions.look(Request(model, example))
        return {"model": model, "example": example, "answer": answer}

    def run(self, request: Request) -> dict[str, Any]:
        companion = self.actions.registry.entry(request.model).companion
        models = [request.model]
        if request.compare and companion:
            models.append(companion.bundle.name)
        is_built_in = all(name in self._built_in for name in models)
        messages = self._cached(request) if is_built_in else self._computed(request)
        return asdict(request) | {"messages": messages}

    def _computed(self, request: Request) -> list[dict[str, Any]]:
        messages = [m for m in self.actions.explain(request) if not {"fraction", "token"} & {*m}]
        if failed := next((each for each in messages if "error" in each), None):
            raise InputError(failed["error"])
        return messages

    def _cached(self, request: Request) -> list[dict[str, Any]]:
        device = self.actions.registry.entry(request.model).explainer.placement.device
        name = f"runs/{cache.name_for(request, jobs.LAMS, device, bf16_is_faster(device))}.zip"
        if not cache.is_cached(name):
            text = json.dumps(self._computed(request))
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                archive.writestr(_MESSAGES, text)
                for path in (path for path in self.files if path in text):
                    archive.writestr(path, self.files[path])
            cache.store(name, buffer.getvalue())
        with zipfile.ZipFile(cache.cache_folder() / name) as archive:
            files = {path: archive.read(path) for path in archive.namelist()}
        messages: list[dict[str, Any]] = json.loads(files.pop(_MESSAGES))
        self.files |= files
        return messages
