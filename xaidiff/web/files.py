"""Collect the files with which a browser runs our models, and serve a folder of them locally.

xaidiff explains an image classifier by editing a photo until the classifier changes its answer, and
can do so in a browser. Two callers need the files for that. The command `xaidiff site` copies them
into a static web page, a "site". xaidiff's Gradio app serves them for a view that edits the
visitor's webcam video live, and so has no time to send each frame to the server.

The files are, by their paths in a site:

- `runtime/cpu.*` and `runtime/gpu.*`: ONNX Runtime Web, from `xaidiff.web.packages`.
- `runtime/*.js`: our own scripts. They form the "worker", the Web Worker that runs the models.
- `models/*.bin`: the ONNX graphs of each bundle, from `xaidiff.web.graphs`. A bundle is a
  classifier together with the networks that explain it: a "prior", which is a diffusion model of
  its images, and perhaps an editor, a network that was trained to edit an image toward a label.
"""

import functools
from collections.abc import Collection, Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from xaidiff.errors import InputError
from xaidiff.io.files import json_bytes, read_json, shipped_path
from xaidiff.io.model_cards import join_cards
from xaidiff.models.bundle import Bundle
from xaidiff.utils.progress import counting
from xaidiff.web.cache import cache_folder, cache_key, is_cached, store
from xaidiff.web.packages import RUNTIME, fetch_package

_HERE = Path(__file__).parent
_WORKER_SCRIPTS = (*sorted(_HERE.glob("worker/*.js")), _HERE / "page/modules/words.js")

# These HTTP headers make a page "cross-origin isolated". Only then may its WebAssembly use threads.
ISOLATION_HEADERS = {
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-embedder-policy": "require-corp",
}

# What `xaidiff.web.graphs.export_model` returns, plus "config": the thresholds and step counts
# that the worker shares with the Python code. Its "graphs" has the path and size of each ONNX file.
ModelDescription = dict[str, Any]


class BrowserExport(NamedTuple):
    """Everything that a browser needs to run some models."""

    description: dict[str, Any]  # the JSON that starts the worker: `Site` in worker/types.d.ts
    files: dict[str, Path]  # from each file's path in a site to where it lies on this machine


def _description_file(bundle: Bundle) -> str:
    """Return the name under which the cache holds the description of a bundle's export."""
    # The fingerprint is a hash of the bundle's weights and settings.
    return f"{cache_key(bundle.name, bundle.fingerprint())}.json"


def _graph_paths(model: ModelDescription) -> list[str]:
    return [path for path, _size in model["graphs"].values()]


def _combine(models: Sequence[ModelDescription]) -> BrowserExport:
    """Combine exported models with the runtime and the worker's scripts."""
    # `RUNTIME.files` has the paths of ONNX Runtime Web's files.
    cached = list(RUNTIME.files)
    for model in models:
        cached += _graph_paths(model)
    files = {path: cache_folder() / path for path in cached}
    files |= {f"runtime/{script.name}": script for script in _WORKER_SCRIPTS}
    description = {
        "runtime": files["runtime/cpu.bin"].stat().st_size,  # bytes, for the progress bar
        # Every model carries the same config, and the worker needs it once.
        "config": models[0]["config"],
        "models": {model["name"]: model | {"config": None} for model in models},
    }
    return BrowserExport(description, files)


def _read_cached_model(bundle: Bundle) -> ModelDescription | None:
    """Return the description of an earlier export, or None unless all of it is still cached."""
    name = _description_file(bundle)
    if not is_cached(name):
        return None
    model = read_json(cache_folder() / name)
    return model if all(is_cached(path) for path in _graph_paths(model)) else None


def _export_to_cache(bundle: Bundle) -> ModelDescription:
    """Export a bundle's graphs and its description into the cache, and return the description."""
    # These load the ONNX exporter, which the app does not need for reading the cache.
    from xaidiff.web.config import worker_config
    from xaidiff.web.graphs import export_model
    from xaidiff.web.tracing import reporting_graphs_to

    with counting(f"Exporting {bundle.name}", "graphs") as on_graph, reporting_graphs_to(on_graph):
        model = export_model(bundle) | {"config": worker_config()}
    store(_description_file(bundle), json_bytes(model))
    return model


def export_for_browser(bundles: Sequence[Bundle], built_in: Collection[str] = ()) -> BrowserExport:
    """Export bundles for a browser, and download ONNX Runtime Web if it is not cached.

    Args:
        bundles: at least one bundle.
        built_in: the names of those bundles that come with xaidiff. An earlier export of them is
            reused. A user's model is always traced again, since its code can change while its
            weights do not.

    Raises:
        InputError: if the runtime cannot be downloaded, or a classifier cannot be exported.
    """
    fetch_package(RUNTIME)
    models = []
    for bundle in bundles:
        earlier = _read_cached_model(bundle) if bundle.name in built_in else None
        models.append(earlier or _export_to_cache(bundle))
    return _combine(models)


def read_cached_export(bundles: Sequence[Bundle]) -> BrowserExport | None:
    """Return what `xaidiff site` has left in the cache for these bundles, or None if nothing.

    It exports and downloads nothing. It includes only bundles whose editor comes with xaidiff, and
    was not trained by the user (`own_editor`). The reason is that whoever opens the app can
    download these files, and a user's own weights are never published unasked.
    """
    if not all(is_cached(path) for path in RUNTIME.files):
        return None
    public = [bundle for bundle in bundles if bundle.editor and not bundle.own_editor]
    models = [model for model in map(_read_cached_model, public) if model]
    return _combine(models) if models else None


def weight_licences(bundles: Sequence[Bundle]) -> bytes:
    """Return one Markdown file with the model cards and licences of all weights in a site.

    A site includes the face detector's weights if a bundle crops each photo to a face (its
    `framing` is "face"). If a bundle is explained by named edits of a face, such as a smile
    (`prefers_features`), the site also includes the weights that draw those edits.
    """
    cards = [join_cards(bundle.classifier.card, bundle.prior_card) for bundle in bundles]
    draws_features = any(bundle.prefers_features for bundle in bundles)
    aligns_faces = any(bundle.framing == "face" for bundle in bundles)
    paths = []
    if draws_features:
        paths += ["face-model/README.md"]
    if draws_features or aligns_faces:
        paths += ["face-detector/README.md", "face-detector/LICENSE"]
    cards += [(shipped_path("checkpoints") / path).read_text("utf-8") for path in paths]
    return "\n\n".join(cards).encode()


class _SiteHandler(SimpleHTTPRequestHandler):
    """Serves files with the headers that allow threads, and logs nothing."""

    # Windows may call a script plain text, which a browser refuses to import.
    extensions_map = {".js": "text/javascript"}  # noqa: RUF012

    def end_headers(self) -> None:
        for name, value in (ISOLATION_HEADERS | {"cache-control": "no-cache"}).items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def make_file_server(folder: Path, port: int) -> ThreadingHTTPServer:
    """Return a server for a site's folder that only this machine can reach. It is not yet serving.

    Raises:
        InputError: if the port cannot be used.
    """
    handler = functools.partial(_SiteHandler, directory=folder)
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error.strerror}.") from error
