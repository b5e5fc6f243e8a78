"""The page as a static site. A gallery has stored results only; a site also has the models."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xaidiff.app.assets import as_script, markup, scripts, styles
from xaidiff.app.catalogue import catalogue
from xaidiff.app.messages import address
from xaidiff.app.offered_models import FIRST_LABEL, OfferedModels
from xaidiff.app.paper_results import as_frame, paper_results
from xaidiff.app.request import Request
from xaidiff.app.stored_runs import StoredRuns
from xaidiff.app.tour import steps_of
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.files import json_bytes
from xaidiff.io.manifest import is_built_in
from xaidiff.io.migrate import newest, upgraded
from xaidiff.io.output import claim, our_record, replace_files, roll_back
from xaidiff.models.bundle import read_bundle
from xaidiff.utils.progress import counting
from xaidiff.viz.html import render
from xaidiff.web.cache import cache_folder
from xaidiff.web.files import exported_offer, terms
from xaidiff.web.packages import ENCODERS, fetch

RECORD = "gallery.json"
_FIXED = ("index.html", "page.css", "page.js", "results.js")
_EXAMPLES, _TARGETS = (3, 1), 2  # by default: of the first model and of the others, and for each
_MOST_PHOTOS = 12


def gallery_record(folder: Path) -> dict[str, Any]:
    """It is empty if the folder holds no gallery or site of ours."""
    record = our_record(folder / RECORD, "images")
    return record and upgraded("gallery", folder / RECORD, record)


def _earlier_files(out: Path) -> list[str]:
    """Only names of our own kind count, since the record may be a stranger's."""
    if not (record := gallery_record(out)):
        return []
    listed = {*(f"images/{name}" for name in record["images"]), *map(str, record["files"])}
    folders = ("images", "models", "runtime")
    present = {f"{name}/{path.name}" for name in folders for path in (out / name).glob("*")}
    return [*_FIXED, *(listed & present), RECORD]


def copy_gallery(source: Path, out: Path) -> None:
    """Only the gallery's own files, whatever else its folder holds."""
    if not (names := _earlier_files(source)) or not all((source / n).is_file() for n in names):
        raise InputError(f"{source} is not a whole gallery. 'xaidiff gallery' writes one.")
    replace_files(out, {name: (source / name).read_bytes() for name in names})


def _known(explainer: Explainer, targets: Sequence[str]) -> list[dict[str, bool] | InputError]:
    def parsed(target: str) -> dict[str, bool] | InputError:
        try:
            return explainer.target([target])
        except InputError as error:
            return error

    return [parsed(target) for target in targets]


def _lacking(explainer: Explainer, now: dict[str, float], targets: Sequence[str]) -> list[str]:
    """The targets that a picture lacks, as the page writes them: all, or those of `targets`."""
    if explainer.classifier.multilabel:  # in the order of `lacking` in targets.js
        labels = sorted(now, key=lambda name: (name != FIRST_LABEL, abs(now[name] - 0.5)))
        values = [f"{name}={'no' if now[name] > 0.5 else 'yes'}" for name in labels]
    else:
        own, *values = sorted(now, key=lambda name: -now[name])
        values += [f"{own}=no"] if targets else []
    wanted = _known(explainer, targets)
    return [value for value in values if not targets or explainer.target([value]) in wanted]


class _Pages:
    """The files of one static site, as they are made."""

    def __init__(
        self, explainers: Sequence[Explainer], out: Path, built_in: Collection[str] = ()
    ) -> None:
        roll_back(out)
        self._out, self._ours = out, _earlier_files(out)
        claim(out, [*_FIXED, RECORD], self._ours, "gallery")
        self.registry = registry = OfferedModels(explainers)
        self.runs = StoredRuns(registry, built_in)
        self._steps = steps_of(registry).values()
        # A run holds every λ, so steps that differ only in λ share one.
        wanted = (replace(step.request, lam=Request.lam) for step in self._steps)
        self._requests = list(dict.fromkeys(wanted))

    def add(self, model: str, count: int, targets: Sequence[str], most: int | None) -> None:
        """Results for a model's first `count` examples, for `most` of the targets each."""
        entry = self.registry.entry(model)
        for path in entry.examples[:count]:
            now = entry.explainer.predict_framed(entry.explainer.frame(path))
            known = [r.target for r in self._requests if (r.model, r.example) == (model, path.stem)]
            values = [
                v for v in _lacking(entry.explainer, now, targets)[:most] if (v,) not in known
            ]
            self._requests += [Request(model, path.stem, target=(value,)) for value in values]

    def _looks(self) -> list[dict[str, Any]]:
        """What the classifiers say of each picture that has a result, or is part of a guess."""
        pictures = [(each.model, each.example) for each in self._requests]
        for step in self._steps:
            companion = self.registry.entry(step.request.model).companion
            if step.guess and companion:
                models = step.request.model, companion.bundle.name
                pictures += [(model, name) for model in models for name in step.guess.examples]
        return [self.runs.look(*picture) for picture in dict.fromkeys(pictures)]

    def _paper_results(self, running: Collection[str]) -> list[dict[str, Any]]:
        """Those that the page can set beside a result of its own."""
        stored = {(each.model, each.example, each.target) for each in self._requests}
        found = []
        for model, entry in self.registry.entries.items():
            for result in paper_results(entry.explainer):
                example, target = result["example"], (result["target"],)
                if model in running or (model, example, target) in stored:
                    asked = {"model": model, "example": example, "target": target}
                    found.append(asked | {"frame": as_frame(result, self.runs.store)})
        return found

    def _models_on_offer(self, models: list[Any], running: Collection[str]) -> list[Any]:
        """A model that does not run offers only the examples that have results."""
        stored = {(each.model, each.example) for each in self._requests}
        for model in models:
            name = model["name"]
            if name not in running:
                model["examples"] = [e for e in model["examples"] if (name, e[0]) in stored]
            elif not model["learned"]:  # it has no editor, and the features serve any label
                model["learned"] = model["labels"]
        return [each for each in models if each["examples"] or each["name"] in running]

    def _encoders(self) -> dict[str, str] | None:
        """Add the libraries that make the downloads, and return each one's script.

        A gallery needs no network, so the page goes without them if they cannot be fetched.
        """
        try:
            for package in ENCODERS.values():
                fetch(package)
        except InputError as error:
            print(f"The page will offer no ZIP and no GIF. {error}", file=sys.stderr)
            return None
        for package in ENCODERS.values():
            self.runs.files |= {n: (cache_folder() / n).read_bytes() for n in package.files}
        return {name: next(iter(package.files)) for name, package in ENCODERS.items()}

    def write(self, site: dict[str, Any] | None = None, own_weights: bool = False) -> Path:
        running = site["models"] if site else {}
        offered: dict[str, Any] = catalogue(self.registry) | {"site": site}
        offered["models"] = self._models_on_offer(offered["models"], running)
        if not offered["models"]:
            raise InputError("There is nothing to show: name photos that do not meet the targets.")
        runs = []
        with counting("Storing results", f"of {len(self._requests)}") as on_result:
            for request in self._requests:
                runs.append(self.runs.run(request))
                on_result()
        stored = {
            "catalogue": offered,
            "looks": self._looks(),
            "runs": runs,
            "paperResults": self._paper_results(running),
            "encoders": self._encoders(),
        }
        index = render("gallery", page=markup(static=True))
        texts = index, styles(), scripts(), as_script("xdStored", stored)
        files = self.runs.files
        images = sorted(name.removeprefix("images/") for name in files if "images/" in name)
        others = sorted(name for name in files if "images/" not in name)
        record = {"format": newest("gallery"), "images": images, "files": others}
        record["own_weights"] = own_weights
        files = files | {name: text.encode() for name, text in zip(_FIXED, texts, strict=True)}
        claim(self._out, files, self._ours, "gallery")
        replace_files(self._out, files | {RECORD: json_bytes(record)}, self._ours)
        return self._out / "index.html"


def write_gallery(
    explainers: Sequence[Explainer], photos: Sequence[Path], targets: Sequence[str], out: Path
) -> Path:
    if len(photos) > _MOST_PHOTOS:
        raise InputError(f"A gallery shows at most {_MOST_PHOTOS} photos, not {len(photos)}.")
    if len({photo.stem for photo in photos}) < len(photos):
        raise InputError("Two of the photos have the same name. Rename one.")
    for readings in zip(*(_known(explainer, targets) for explainer in explainers), strict=True):
        if all(isinstance(each, InputError) for each in readings):
            raise InputError(str(readings[0]))
    if photos:
        explainers = [e.with_bundle(replace(e.bundle, examples=tuple(photos))) for e in explainers]
    pages = _Pages(explainers, out)
    for index, model in enumerate(pages.registry.entries):
        count = len(photos) or _EXAMPLES[index > 0]
        pages.add(model, count, targets, None if targets else _TARGETS)
    return pages.write()


def _example(pages: _Pages, explainer: Explainer, path: Path) -> dict[str, Any]:
    """Without its metadata. Its faces come along, so that its crop is that of stored results."""
    framed = explainer.frame(path)
    faces = [{key: (at.real, at.imag) for key, at in vars(face).items()} for face in framed.faces]
    return {"path": address(pages.runs.store, framed.photo), "faces": faces}


def write_site(models: Sequence[str], out: Path, live: bool = False) -> Path:
    """A model with no editor shows stored results only, which keeps its weights out of the site.

    With `live`, a user's model with no editor runs too, and explains faces by their features.
    """
    explainers = [Explainer.from_bundle(read_bundle(model)) for model in models]
    built_in = [name for name in models if is_built_in(name)]
    pages = _Pages(explainers, out, built_in)
    running, has_own_weights = [], False
    for name, explainer in zip(models, explainers, strict=True):
        bundle, is_own = explainer.bundle, not is_built_in(name)
        runs = bool(bundle.editor) or (live and is_own)
        if runs:
            running.append(bundle)
            has_own_weights |= is_own
        else:
            advice = " If it reads faces, --live runs it, and publishes its weights." * is_own
            message = f"{bundle.name} has no editor, so it shows stored results only.{advice}"
            print(message, file=sys.stderr)
        if bundle.name in pages.registry.entries:  # a companion has no page of its own
            pages.add(bundle.name, 1, (), 1 if runs else _TARGETS)
    if not running:
        return pages.write()
    names = ", ".join(bundle.name for bundle in running)
    print(f"Whoever can open this site can take the weights of: {names}.", file=sys.stderr)
    site, files = exported_offer(running, built_in)
    for name, model in site["models"].items():
        entry = pages.registry.entry(name)
        model["examples"] = {p.stem: _example(pages, entry.explainer, p) for p in entry.examples}
    pages.runs.files |= {name: path.read_bytes() for name, path in files.items()}
    pages.runs.files["models/README.md"] = terms(running)
    return pages.write(site, has_own_weights)
