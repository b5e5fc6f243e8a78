"""The page as a static site. A gallery has stored results only; a site also has the models."""

import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._files import json_bytes
from xaidiff._models.bundles.bundle import read_bundle
from xaidiff._models.manifest import is_built_in
from xaidiff._output import claim, our_record, replace_files, roll_back
from xaidiff._render.html import render
from xaidiff._site.files import exported_offer, terms
from xaidiff._ui.actions import Actions
from xaidiff._ui.board import address
from xaidiff._ui.catalogue import STATIC, catalogue, markup, scripts
from xaidiff._ui.lessons import lessons_of
from xaidiff._ui.registry import Registry
from xaidiff._ui.request import Request
from xaidiff.migrate import newest, upgraded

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


def _known(engine: Engine, targets: Sequence[str]) -> list[dict[str, bool] | InputError]:
    def parsed(target: str) -> dict[str, bool] | InputError:
        try:
            return engine.target([target])
        except InputError as error:
            return error

    return [parsed(target) for target in targets]


def _lacking(engine: Engine, now: dict[str, float], targets: Sequence[str]) -> list[str]:
    """The targets that a picture lacks, as the page writes them: all, or those of `targets`."""
    if engine.classifier.multilabel:
        values = [f"{name}={'no' if p > 0.5 else 'yes'}" for name, p in now.items()]
    else:
        own, *values = sorted(now, key=lambda name: -now[name])
        values += [f"{own}=no"] if targets else []
    wanted = _known(engine, targets)
    return [value for value in values if not targets or engine.target([value]) in wanted]


class _Pages:
    """The files of one static site, as they are made."""

    def __init__(self, engines: Sequence[Engine], out: Path) -> None:
        roll_back(out)
        self._out, self._ours = out, _earlier_files(out)
        claim(out, [*_FIXED, RECORD], self._ours, "gallery")
        self.registry = registry = Registry(engines)
        self._actions = Actions(registry, self.store)
        self.files: dict[str, bytes] = {}
        self._requests = [
            replace(e.request, lam=Request.lam) for e in lessons_of(registry).values()
        ]

    def store(self, data: bytes, kind: str) -> str:
        name = f"images/{hashlib.sha256(data).hexdigest()[:16]}.{kind.partition('/')[2]}"
        self.files[name] = data
        return name

    def add(self, model: str, count: int, targets: Sequence[str], most: int | None) -> None:
        """Results for a model's first `count` examples, for `most` of the targets each."""
        entry = self.registry.entry(model)
        for path in entry.examples[:count]:
            now = entry.engine.predict(entry.engine.frame(path))
            known = [r.target for r in self._requests if (r.model, r.example) == (model, path.stem)]
            values = [v for v in _lacking(entry.engine, now, targets)[:most] if (v,) not in known]
            self._requests += [Request(model, path.stem, target=(value,)) for value in values]

    def _run(self, request: Request) -> dict[str, Any]:
        messages = [m for m in self._actions.explain(request) if not {"fraction", "token"} & {*m}]
        if failed := next((each for each in messages if "error" in each), None):
            raise InputError(failed["error"])
        return asdict(request) | {"messages": messages}

    def write(self, site: dict[str, Any] | None = None, own_weights: bool = False) -> Path:
        pictures = dict.fromkeys((each.model, each.example) for each in self._requests)
        looks = [
            {"model": model, "example": name, "answer": self._actions.look(Request(model, name))}
            for model, name in pictures
        ]
        offered: dict[str, Any] = catalogue(self.registry) | {"site": site}
        running = site["models"] if site else {}
        for model in offered["models"]:
            name = model["name"]
            if name not in running:
                model["examples"] = [e for e in model["examples"] if (name, e[0]) in pictures]
            elif not model["learned"]:  # it has no editor, and the features serve any label
                model["learned"] = model["labels"]
        offered["models"] = [e for e in offered["models"] if e["examples"] or e["name"] in running]
        if not offered["models"]:
            raise InputError("There is nothing to show: name photos that do not meet the targets.")
        runs = [self._run(each) for each in tqdm(self._requests, "Stored results", disable=None)]
        stored = {"catalogue": offered, "looks": looks, "runs": runs}
        texts = (
            render("gallery", page=markup(static=True)),
            (STATIC / "page.css").read_text("utf-8"),
            scripts("stored"),
            f"window.xdStored = {json.dumps(stored)};\n",
        )
        images = sorted(name.removeprefix("images/") for name in self.files if "images/" in name)
        others = sorted(name for name in self.files if "images/" not in name)
        record = {"format": newest("gallery"), "images": images, "files": others}
        record["own_weights"] = own_weights
        files = self.files | {name: text.encode() for name, text in zip(_FIXED, texts, strict=True)}
        claim(self._out, files, self._ours, "gallery")
        replace_files(self._out, files | {RECORD: json_bytes(record)}, self._ours)
        return self._out / "index.html"


def write_gallery(
    engines: Sequence[Engine], photos: Sequence[Path], targets: Sequence[str], out: Path
) -> Path:
    if len(photos) > _MOST_PHOTOS:
        raise InputError(f"A gallery shows at most {_MOST_PHOTOS} photos, not {len(photos)}.")
    if len({photo.stem for photo in photos}) < len(photos):
        raise InputError("Two of the photos have the same name. Rename one.")
    for readings in zip(*(_known(engine, targets) for engine in engines), strict=True):
        if all(isinstance(each, InputError) for each in readings):
            raise InputError(str(readings[0]))
    if photos:
        engines = [e.with_bundle(replace(e.bundle, examples=tuple(photos))) for e in engines]
    pages = _Pages(engines, out)
    for index, model in enumerate(pages.registry.entries):
        count = len(photos) or _EXAMPLES[index > 0]
        pages.add(model, count, targets, None if targets else _TARGETS)
    return pages.write()


def _example(pages: _Pages, engine: Engine, path: Path) -> dict[str, Any]:
    """Without its metadata. Its faces come along, so that its crop is that of stored results."""
    framed = engine.frame(path)
    faces = [{key: (at.real, at.imag) for key, at in vars(face).items()} for face in framed.faces]
    return {"path": address(pages.store, framed.photo), "faces": faces}


def write_site(models: Sequence[str], out: Path, live: bool = False) -> Path:
    """A model with no editor shows stored results only, which keeps its weights out of the site.

    With `live`, a user's model with no editor runs too, and explains faces by their features.
    """
    pages = _Pages(engines := [Engine(read_bundle(model)) for model in models], out)
    running, has_own_weights = [], False
    for name, engine in zip(models, engines, strict=True):
        bundle, is_own = engine.bundle, not is_built_in(name)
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
    site, files = exported_offer(running)
    for name, model in site["models"].items():
        entry = pages.registry.entry(name)
        model["examples"] = {p.stem: _example(pages, entry.engine, p) for p in entry.examples}
    pages.files |= {name: path.read_bytes() for name, path in files.items()}
    pages.files["models/README.md"] = terms(running)
    return pages.write(site, has_own_weights)
