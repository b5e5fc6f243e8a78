"""The files that run models in a browser, for a site or for the app's mirror."""

import functools
import hashlib
from collections.abc import Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from xaidiff._errors import InputError
from xaidiff._files import json_bytes, read_json, shipped
from xaidiff._models.bundles.bundle import Bundle
from xaidiff._models.cards import join_cards
from xaidiff._site.cache import cache_folder, is_cached, store
from xaidiff._site.runtime import FILES, fetch_runtime
from xaidiff._version import __version__

_PACKAGE = Path(__file__).parents[1]
_SCRIPTS = (*sorted(_PACKAGE.glob("_site/scripts/*.js")), _PACKAGE / "_ui/static/words.js")
# With these, a browser lends its threads.
HEADERS = {
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-embedder-policy": "require-corp",
}

Offer = tuple[dict[str, Any], dict[str, Path]]  # what the worker is told, and its files by path


def _description_name(bundle: Bundle) -> str:
    """The file in the cache that describes this bundle's export."""
    scripts = b"".join(path.read_bytes() for path in _SCRIPTS)
    key = hashlib.sha256(scripts + f"{__version__} {bundle.fingerprint()}".encode())
    return f"{key.hexdigest()[:16]}.json"


def _graphs(model: dict[str, Any]) -> list[str]:
    return [name for name, _ in model["graphs"].values()]


def _offer(models: Sequence[dict[str, Any]]) -> Offer:
    graphs = [name for model in models for name in _graphs(model)]
    files = {name: cache_folder() / name for name in (*FILES, *graphs)}
    told = {
        "runtime": files["runtime/cpu.bin"].stat().st_size,
        "constants": models[0]["constants"],
        "models": {model["name"]: model | {"constants": None} for model in models},
    }
    return told, files | {f"runtime/{path.name}": path for path in _SCRIPTS}


def exported_offer(bundles: Sequence[Bundle]) -> Offer:
    from xaidiff._site.graphs import constants, export_model

    fetch_runtime()
    models = [export_model(bundle) | {"constants": constants()} for bundle in bundles]
    for bundle, model in zip(bundles, models, strict=True):
        store(_description_name(bundle), json_bytes(model))
    return _offer(models)


def cached_offer(bundles: Sequence[Bundle]) -> Offer | None:
    """Of those that a site was written with. A user's own weights are never offered unasked."""
    models = []
    for bundle in bundles:
        if bundle.editor and not bundle.own_editor and is_cached(name := _description_name(bundle)):
            models.append(read_json(cache_folder() / name) | {"name": bundle.name})
    whole = [model for model in models if all(map(is_cached, _graphs(model)))]
    return _offer(whole) if whole and all(map(is_cached, FILES)) else None


def terms(bundles: Sequence[Bundle]) -> bytes:
    """The cards and licences of all the weights that a site holds."""
    cards = [join_cards(bundle.classifier.card, bundle.prior_card) for bundle in bundles]
    has_features = any(bundle.prefers_features for bundle in bundles)
    if has_features:
        cards.append((shipped("checkpoints") / "face-model" / "README.md").read_text("utf-8"))
    if has_features or any(bundle.framing == "face" for bundle in bundles):
        detector = shipped("checkpoints") / "face-detector"
        cards += [(detector / name).read_text("utf-8") for name in ("README.md", "LICENSE")]
    return "\n\n".join(cards).encode()


class _Handler(SimpleHTTPRequestHandler):
    extensions_map = {".js": "text/javascript"}  # noqa: RUF012  # Windows may call it plain text

    def end_headers(self) -> None:
        for name, value in (HEADERS | {"cache-control": "no-cache"}).items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def file_server(folder: Path, port: int) -> ThreadingHTTPServer:
    """For this machine only."""
    try:
        return ThreadingHTTPServer(
            ("127.0.0.1", port), functools.partial(_Handler, directory=folder)
        )
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error.strerror}.") from error
