"""The files that run models in a browser, for a site or for the app's mirror."""

import functools
from collections.abc import Collection, Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from xaidiff.errors import InputError
from xaidiff.io.files import json_bytes, read_json, shipped
from xaidiff.io.model_cards import join_cards
from xaidiff.models.bundle import Bundle
from xaidiff.utils.progress import counting
from xaidiff.web.cache import cache_folder, is_cached, name_for, store
from xaidiff.web.packages import RUNTIME, fetch

_PACKAGE = Path(__file__).parents[1]
_SCRIPTS = (*sorted(_PACKAGE.glob("web/worker/*.js")), _PACKAGE / "web/page/modules/words.js")
# With these, a browser lends its threads.
HEADERS = {
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-embedder-policy": "require-corp",
}

Offer = tuple[dict[str, Any], dict[str, Path]]  # what the worker is told, and its files by path


def _description_name(bundle: Bundle) -> str:
    """The file in the cache that describes this bundle's export."""
    return f"{name_for(bundle.name, bundle.fingerprint())}.json"


def _graphs(model: dict[str, Any]) -> list[str]:
    return [name for name, _ in model["graphs"].values()]


def _offer(models: Sequence[dict[str, Any]]) -> Offer:
    graphs = [name for model in models for name in _graphs(model)]
    files = {name: cache_folder() / name for name in (*RUNTIME.files, *graphs)}
    told = {
        "runtime": files["runtime/cpu.bin"].stat().st_size,
        "constants": models[0]["constants"],
        "models": {model["name"]: model | {"constants": None} for model in models},
    }
    return told, files | {f"runtime/{path.name}": path for path in _SCRIPTS}


def _cached(bundle: Bundle) -> dict[str, Any] | None:
    """Return the description of a bundle's export, if that and all of its graphs are cached."""
    if not is_cached(name := _description_name(bundle)):
        return None
    model = read_json(cache_folder() / name)
    return model if all(map(is_cached, _graphs(model))) else None


def _exported(bundle: Bundle) -> dict[str, Any]:
    from xaidiff.web.config import worker_config
    from xaidiff.web.graphs import export_model
    from xaidiff.web.tracing import reporting_to

    with counting(f"Exporting {bundle.name}", "graphs") as on_graph, reporting_to(on_graph):
        model = export_model(bundle) | {"constants": worker_config()}
    store(_description_name(bundle), json_bytes(model))
    return model


def exported_offer(bundles: Sequence[Bundle], built_in: Collection[str] = ()) -> Offer:
    """Export the bundles. Of those named `built_in`, an earlier export is used.

    A user's model is always traced again, since its code can change while its weights do not.
    """
    fetch(RUNTIME)
    return _offer([(b.name in built_in and _cached(b)) or _exported(b) for b in bundles])


def cached_offer(bundles: Sequence[Bundle]) -> Offer | None:
    """Of those that a site was written with. A user's own weights are never offered unasked."""
    if not all(map(is_cached, RUNTIME.files)):
        return None
    ours = [bundle for bundle in bundles if bundle.editor and not bundle.own_editor]
    models = list(filter(None, map(_cached, ours)))
    return _offer(models) if models else None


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
