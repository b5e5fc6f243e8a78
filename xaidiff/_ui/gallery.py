"""`xaidiff gallery`: the page as a static site, with its results computed beforehand."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from xaidiff._engine.engine import Engine
from xaidiff._errors import InputError
from xaidiff._files import json_bytes
from xaidiff._output import claim, our_record, replace_files, roll_back
from xaidiff._render.html import render
from xaidiff._target import describe
from xaidiff._ui.actions import Actions
from xaidiff._ui.catalogue import STATIC, catalogue, markup, scripts
from xaidiff._ui.lessons import lessons_of
from xaidiff._ui.registry import Registry
from xaidiff._ui.request import Request

FORMAT, RECORD = 1, "gallery.json"
_FIXED = ("index.html", "page.css", "page.js", "results.js")
_EXAMPLES, _TARGETS = (3, 1), 2  # by default: of the first model and of the others, and for each
_MOST_PHOTOS = 12


def _earlier_files(out: Path) -> list[str]:
    """Only names of our own kind count, since the record may be a stranger's."""
    if not (record := our_record(out / RECORD, "images")):
        return []
    images = {path.name for path in (out / "images").glob("*")} & set(map(str, record["images"]))
    return [*_FIXED, *(f"images/{name}" for name in images), RECORD]


def copy_gallery(source: Path, out: Path) -> None:
    """Only the gallery's own files, whatever else its folder holds."""
    if not (names := _earlier_files(source)) or not all((source / n).is_file() for n in names):
        raise InputError(f"{source} is not a whole gallery. 'xaidiff gallery' writes one.")
    replace_files(out, {name: (source / name).read_bytes() for name in names})


def _with_examples(engines: Sequence[Engine], photos: Sequence[Path]) -> Registry:
    if len(photos) > _MOST_PHOTOS:
        raise InputError(f"A gallery shows at most {_MOST_PHOTOS} photos, not {len(photos)}.")
    if len({photo.stem for photo in photos}) < len(photos):
        raise InputError("Two of the photos have the same name. Rename one.")
    wanted = {
        (each.request.model, each.request.example)
        for each in lessons_of(Registry(engines)).values()
    }

    def examples(index: int, engine: Engine) -> tuple[Path, ...]:
        own = engine.bundle.examples
        taught = [path for path in own if (engine.bundle.name, path.stem) in wanted]
        return tuple(photos or list(dict.fromkeys([*taught, *own]))[: _EXAMPLES[index > 0]])

    return Registry(
        [e.with_bundle(replace(e.bundle, examples=examples(i, e))) for i, e in enumerate(engines)]
    )


def _offered(
    engine: Engine, offers: list[dict[str, str]], targets: Sequence[str]
) -> list[dict[str, str]]:
    """Those of the targets that this model knows and this picture lacks."""
    if not targets:
        return offers[:_TARGETS]
    wanted = []
    for target in targets:
        try:
            wanted.append(engine.target([target]))
        except InputError:
            continue
    if not engine.classifier.multilabel:  # the page offers every class but the picture's own
        (own,) = set(engine.classifier.labels) - {offer["label"] for offer in offers}
        value = f"{own}=no"
        offers = [*offers, {"label": value, "text": describe({own: False}, False), "value": value}]
    return [offer for offer in offers if engine.target([offer["value"]]) in wanted]


def write_gallery(
    engines: Sequence[Engine], photos: Sequence[Path], targets: Sequence[str], out: Path
) -> Path:
    roll_back(out)
    claim(out, [*_FIXED, RECORD], ours := _earlier_files(out), "gallery")
    files: dict[str, bytes] = {}

    def store(data: bytes, kind: str) -> str:
        name = f"images/{hashlib.sha256(data).hexdigest()[:16]}.{kind.partition('/')[2]}"
        files[name] = data
        return name

    for target in targets:
        _require_known(engines, target)
    registry = _with_examples(engines, photos)
    actions, looks = Actions(registry, store), []
    lessons = [lesson.request for lesson in lessons_of(registry).values()]
    requests = dict.fromkeys(replace(each, lam=Request.lam) for each in lessons)
    for model, entry in registry.entries.items():
        for path in entry.examples:
            seen = actions.look(asked := Request(model, path.stem))
            taught = [r.target[0] for r in lessons if (r.model, r.example) == (model, path.stem)]
            offers = _offered(entry.engine, seen["targets"], targets)
            offers += [offer for offer in seen["targets"] if offer["value"] in taught]
            values = {offer["value"]: offer for offer in offers}
            seen["targets"] = list(values.values())
            known = {r.target for r in requests if (r.model, r.example) == (model, path.stem)}
            requests |= {replace(asked, target=(v,)): None for v in values if (v,) not in known}
            looks.append({"model": model, "example": path.stem, "answer": seen})
    if not requests:
        raise InputError("There is nothing to show: name photos that do not meet the targets yet.")
    runs = [_run(actions, request) for request in tqdm(requests, "Gallery", disable=None)]
    content = {"catalogue": catalogue(registry), "looks": looks, "runs": runs}
    texts = (
        render("gallery", page=markup(static=True)),
        (STATIC / "page.css").read_text("utf-8"),
        scripts("stored"),
        f"window.xdStored = {json.dumps(content)};\n",
    )
    record = {"format": FORMAT, "images": sorted(name.partition("/")[2] for name in files)}
    files |= {name: text.encode() for name, text in zip(_FIXED, texts, strict=True)}
    claim(out, files, ours, "gallery")
    replace_files(out, files | {RECORD: json_bytes(record)}, ours)
    return out / "index.html"


def _require_known(engines: Sequence[Engine], target: str) -> None:
    """Fail with the first model's message, unless some model knows the target."""
    errors = []
    for engine in engines:
        try:
            engine.target([target])
        except InputError as error:
            errors.append(error)
    if len(errors) == len(engines):
        raise errors[0]


def _run(actions: Actions, request: Request) -> dict[str, Any]:
    messages = [m for m in actions.explain(request) if not {"fraction", "token"} & m.keys()]
    for message in messages:
        if "error" in message:
            raise InputError(message["error"])
    where = {"model": request.model, "example": request.example, "target": request.target[0]}
    return where | {"messages": messages}
