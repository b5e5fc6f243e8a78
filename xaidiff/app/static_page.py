"""Collect and write the files of a static copy of xaidiff's web page.

The page shows how a photo must change for an image classifier to give it a *target* label, such as
"smiling=yes". A static copy has no server, so its results are computed here, beforehand. It is a
*gallery* if those are all that it can show, and a *site* if it also holds models that run in the
browser. `gallery.py` decides what goes into either, and drives a `StaticPageBuilder`.

The folder holds:
    index.html, page.css, page.js   The page.
    results.js                      The models' descriptions and the stored results, as JSON.
    images/                         The pictures of those results.
    models/, runtime/               A site's networks, and the JavaScript libraries.
    gallery.json                    The record: a list of the other files. With it, a later run
                                    replaces our own files, and refuses to overwrite any others.

A *model*, or `explainer`, is a classifier with the generative networks that edit images for it, and
its `bundle` holds them. A `Request` names a model, a photo and a target. An *example* is one of the
photos that come with such a model. The page's guided *tour* is a series of steps with a fixed
request each, and their results are always stored. A photo *meets* a target if the classifier gives
it that label already.
"""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xaidiff.app.assets import global_variable_script, page_css, page_html, page_javascript
from xaidiff.app.catalogue import build_catalogue
from xaidiff.app.offered_models import FIRST_LABEL, OfferedModels
from xaidiff.app.paper_results import paper_frame, paper_results
from xaidiff.app.request import Request
from xaidiff.app.stored_runs import StoredRuns
from xaidiff.app.tour import available_steps
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import json_bytes
from xaidiff.io.migrate import newest_format, upgrade_record
from xaidiff.io.output import check_overwrite, read_our_record, replace_files, roll_back
from xaidiff.utils.progress import counting
from xaidiff.viz.html import render
from xaidiff.web.cache import cache_folder
from xaidiff.web.packages import ENCODERS, fetch_package

_RECORD = "gallery.json"
_PAGE_FILES = ("index.html", "page.css", "page.js", "results.js")
_SUBFOLDERS = ("images", "models", "runtime")


def read_page_record(folder: Path) -> dict[str, Any]:
    """Return the folder's record in the newest format, or {} if it holds no gallery or site."""
    record = read_our_record(folder / _RECORD, "images")  # {} if it lacks the key "images"
    if not record:
        return {}
    return upgrade_record("gallery", folder / _RECORD, record)


def copy_static_page(source: Path, out: Path) -> None:
    """Copy a gallery or a site, without any other files that lie in its folder."""
    names = _recorded_files(source)
    if not names or not all((source / name).is_file() for name in names):
        raise InputError(f"{source} is not a whole gallery. 'xaidiff gallery' writes one.")
    replace_files(out, {name: (source / name).read_bytes() for name in names})


def _recorded_files(folder: Path) -> list[str]:
    """Return the relative paths of the files of the gallery or site in this folder, if any."""
    record = read_page_record(folder)
    if not record:
        return []
    listed = {f"images/{name}" for name in record["images"]}
    listed |= {str(name) for name in record["files"]}
    # The record may come from a stranger, and these files may get deleted. So a listed path counts
    # only if it lies directly in one of our subfolders.
    present: set[str] = set()
    for subfolder in _SUBFOLDERS:
        present |= {f"{subfolder}/{path.name}" for path in (folder / subfolder).glob("*")}
    return [*_PAGE_FILES, *(listed & present), _RECORD]


class StaticPageBuilder:
    """Gathers the requests that a static page will answer. `write` computes and saves them.

    Attributes:
        models: The models that the page offers. An `entry` is one item of the page's menu of
            models, with the model's `explainer` and the paths of its examples.
        runs: Computes the results. Its `files` are written too, so a caller can add to them.
    """

    def __init__(
        self, explainers: Sequence[Explainer], out: Path, built_in: Collection[str] = ()
    ) -> None:
        """Start with the tour's requests.

        Args:
            explainers: The models to offer.
            out: The folder to write.
            built_in: The names of the models that ship with xaidiff. Their results are cached.

        Raises:
            InputError: If writing would overwrite a file that is not ours.
        """
        roll_back(out)  # undoes a half-done write, in case an earlier run was killed
        self._out = out
        self._earlier_files = _recorded_files(out)
        self._check_can_write([*_PAGE_FILES, _RECORD])
        self.models = OfferedModels(explainers)
        self.runs = StoredRuns(self.models, built_in)
        self._tour = list(available_steps(self.models).values())
        # `lam` is the position of the page's slider for the strength of the edit. A stored result
        # covers every position, so steps that differ only in `lam` share one request.
        requests = (replace(step.request, lam=Request.lam) for step in self._tour)
        self._requests = list(dict.fromkeys(requests))

    def add_examples(
        self, model: str, count: int, targets: Sequence[str] = (), max_targets: int | None = None
    ) -> None:
        """Add requests for the first `count` examples of a model.

        Args:
            model: The model's name.
            count: How many of its examples to use.
            targets: The targets to explain. By default, every possible one. A target is skipped for
                a photo that meets it already.
            max_targets: If given, only so many targets are taken for each photo.
        """
        entry = self.models.entry(model)
        for path in entry.example_paths[:count]:
            # `frame` crops and resizes the photo into the classifier's input.
            probabilities = entry.explainer.predict_framed(entry.explainer.frame(path))
            earlier_targets = [
                request.target
                for request in self._requests
                if request.model == model and request.example == path.stem
            ]
            for target in _unmet_targets(entry.explainer, probabilities, targets)[:max_targets]:
                if (target,) not in earlier_targets:
                    self._requests.append(Request(model, path.stem, target=(target,)))

    def write(self, site: dict[str, Any] | None = None, own_weights: bool = False) -> Path:
        """Compute every result, write the folder, and return the path of its index.html.

        Args:
            site: For a site, the description of the models that run in the browser.
            own_weights: Whether any model that runs in the browser is the user's own. `xaidiff
                deploy` then makes the user choose between a private and a public upload.
        """
        live_models = site["models"] if site else {}
        # The catalogue is the data that the page starts with, such as the models' descriptions.
        catalogue = build_catalogue(self.models)
        catalogue["site"] = site
        catalogue["models"] = self._usable_models(catalogue["models"], live_models)
        if not catalogue["models"]:
            raise InputError("There is nothing to show: name photos that do not meet the targets.")

        runs = []
        with counting("Storing results", f"of {len(self._requests)}") as count_one:
            for request in self._requests:
                runs.append(self.runs.run(request))
                count_one()
        stored = {
            "catalogue": catalogue,
            "looks": self._predictions(),
            "runs": runs,
            "paperResults": self._paper_results(live_models),
            "encoders": self._add_encoders(),
        }
        self._write_files(stored, own_weights)
        return self._out / "index.html"

    def _usable_models(
        self, descriptions: list[dict[str, Any]], live_models: Collection[str]
    ) -> list[dict[str, Any]]:
        """Adapt the models' descriptions to what the page can do without a server.

        `live_models` names those that run in the browser. Any other offers only the examples that
        have stored results, and is left out if there are none.
        """
        stored = {(request.model, request.example) for request in self._requests}
        usable = []
        for description in descriptions:
            name = description["name"]
            if name in live_models:
                # "learned" lists the labels that the browser can explain: those that the model's
                # editing network was trained on. A model with no such network instead tries a fixed
                # list of warps and recolourings of the face, such as a smile, for any label.
                description["learned"] = description["learned"] or description["labels"]
            else:
                description["examples"] = [
                    (example, thumbnail)
                    for example, thumbnail in description["examples"]
                    if (name, example) in stored
                ]
            if name in live_models or description["examples"]:
                usable.append(description)
        return usable

    def _predictions(self) -> list[dict[str, Any]]:
        """Return the classifiers' answers for each photo that the page can show."""
        pairs = [(request.model, request.example) for request in self._requests]
        for step in self._tour:
            # A step's `guess` is a quiz. It shows the answers of two classifiers: the model, and
            # its *companion*, which is the model that the page compares it with.
            companion = self.models.entry(step.request.model).companion
            if step.guess and companion:
                for model in (step.request.model, companion.bundle.name):
                    pairs += [(model, example) for example in step.guess.examples]
        # `look` classifies one photo.
        return [self.runs.look(model, example) for model, example in dict.fromkeys(pairs)]

    def _paper_results(self, live_models: Collection[str]) -> list[dict[str, Any]]:
        """Return the precomputed results of the slow diffusion sampler of Vaeth et al. (2024).

        They ship with xaidiff. The page compares that sampler with xaidiff's own, faster way to
        edit a photo. So a result is included only if the page can show the faster edit beside it.
        """
        requested = {(request.model, request.example, request.target) for request in self._requests}
        included = []
        for model, entry in self.models.entries.items():
            for stored in paper_results(entry.explainer):
                example = stored["example"]
                target = (stored["target"],)
                if model in live_models or (model, example, target) in requested:
                    # A frame is the JSON form in which the page gets one result. `store` adds
                    # each of its pictures to the page's files, and returns that file's path.
                    frame = paper_frame(stored, self.runs.store)
                    included.append(
                        {"model": model, "example": example, "target": target, "frame": frame}
                    )
        return included

    def _add_encoders(self) -> dict[str, str] | None:
        """Add the JavaScript libraries that make ZIP and GIF downloads, and return their scripts.

        Writing a gallery needs no network, so the page goes without them if they cannot be fetched.
        """
        try:
            for package in ENCODERS.values():
                fetch_package(package)
        except InputError as error:
            print(f"The page will offer no ZIP and no GIF. {error}", file=sys.stderr)
            return None
        for package in ENCODERS.values():
            for path in package.files:
                self.runs.files[path] = (cache_folder() / path).read_bytes()
        # A package's first file is its script.
        return {name: next(iter(package.files)) for name, package in ENCODERS.items()}

    def _write_files(self, stored: dict[str, Any], own_weights: bool) -> None:
        """Replace the earlier page in the folder, either wholly or not at all."""
        files = dict(self.runs.files)
        record = {
            "format": newest_format("gallery"),
            "images": sorted(name.removeprefix("images/") for name in files if "images/" in name),
            "files": sorted(name for name in files if "images/" not in name),
            "own_weights": own_weights,
        }
        files["index.html"] = render("gallery", page=page_html(static=True)).encode()
        files["page.css"] = page_css().encode()
        files["page.js"] = page_javascript().encode()
        # In `stored`, "looks" are the classifiers' predictions, and "runs" are the requests with
        # the stream of JSON objects, one for each result, that a server would answer them with.
        files["results.js"] = global_variable_script("xdStored", stored).encode()
        self._check_can_write(files)
        files[_RECORD] = json_bytes(record)  # `replace_files` wants the record last
        replace_files(self._out, files, self._earlier_files)

    def _check_can_write(self, names: Collection[str]) -> None:
        """Raise if one of these files exists, and is no part of the folder's earlier page."""
        check_overwrite(self._out, names, self._earlier_files, "gallery")


def _unmet_targets(
    explainer: Explainer, probabilities: dict[str, float], wanted: Sequence[str]
) -> list[str]:
    """Return the targets that a photo does not meet, spelled and ordered as on the page.

    Args:
        explainer: The model.
        probabilities: Its classifier's answer for the photo.
        wanted: Targets as the user typed them. If there are any, only these are returned.
    """
    if explainer.classifier.multilabel:
        # Each label is a yes/no decision, so its target is the opposite answer. `FIRST_LABEL`,
        # which the page opens with, comes first. The least certain labels follow. The page's script
        # targets.js uses the same order.
        labels = sorted(
            probabilities, key=lambda label: (label != FIRST_LABEL, abs(probabilities[label] - 0.5))
        )
        unmet = [f"{label}={'no' if probabilities[label] > 0.5 else 'yes'}" for label in labels]
    else:
        predicted, *unmet = sorted(probabilities, key=lambda label: -probabilities[label])
        if wanted:
            unmet.append(f"{predicted}=no")  # this stands for any other class
    if not wanted:
        return unmet

    # One target has several spellings, so they are compared once parsed.
    parsed = []
    for target in wanted:
        try:
            parsed.append(explainer.target([target]))
        except InputError:
            continue  # it is meant for another of the page's models
    return [target for target in unmet if explainer.target([target]) in parsed]
