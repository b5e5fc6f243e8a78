"""Publish xaidiff's web page without a server: the commands `xaidiff gallery` and `xaidiff site`.

The page shows how a photo must change for an image classifier to give it a *target* label, such as
"smiling=yes". There are two static forms of it:

- A *gallery* holds only *stored results*, which were computed beforehand, and no weights.
- A *site* also holds the models, as ONNX graphs that run in the visitor's browser. So it can
  explain a visitor's own photo, and anyone who opens it can take the weights.

This module chooses the photos, the targets and the models that run in the browser.
`StaticPageBuilder` computes the results and writes the files.

A model is a *bundle* (a classifier, the generative networks that edit images for it, and some
example photos), and an `Explainer` runs one. A bundle may have an *editor*: a network that was
trained to edit an image toward a target in one pass. A model without an editor can still explain a
face by its *features*, which are named edits such as a smile or a beard. The browser can run an
editor and draw features, but it cannot run the diffusion sampler that other models need.

A *built-in* model is one that ships with xaidiff, as opposed to the user's own. A *live* model is
one that runs in the browser. A hub id names a model on the Hugging Face hub.
"""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xaidiff.app.messages import Store, store_image
from xaidiff.app.static_page import StaticPageBuilder
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.io.manifest import is_built_in
from xaidiff.models.bundle import Bundle, read_bundle
from xaidiff.web.files import export_for_browser, weight_licences


@dataclass(frozen=True)
class GalleryConfig:
    """How many results a static page stores."""

    # Example photos of a gallery's first model, if the user names no photos.
    examples_of_first_model: int = 3
    # Example photos of each further model, if the user names no photos.
    examples_of_other_models: int = 1
    # Targets for each photo, if the user names none and the model does not run in the browser.
    targets_per_photo: int = 2
    # The most photos that a user may name.
    max_photos: int = 12


GALLERY = GalleryConfig()


def write_gallery(
    explainers: Sequence[Explainer], photos: Sequence[Path], targets: Sequence[str], out: Path
) -> Path:
    """Write a gallery, and return the path of its index.html.

    Args:
        explainers: The models to show.
        photos: The photos to explain. If there are none, some of each model's examples are used.
        targets: The targets, as the user typed them. If there are none, a few are chosen.
        out: The folder to write.

    Raises:
        InputError: If there are too many photos, two have one name, or no model knows a target.
    """
    if len(photos) > GALLERY.max_photos:
        raise InputError(f"A gallery shows at most {GALLERY.max_photos} photos, not {len(photos)}.")
    if len({photo.stem for photo in photos}) < len(photos):
        raise InputError("Two of the photos have the same name. Rename one.")
    for target in targets:
        _check_target(target, explainers)
    if photos:
        explainers = [
            explainer.with_bundle(replace(explainer.bundle, examples=tuple(photos)))
            for explainer in explainers
        ]

    builder = StaticPageBuilder(explainers, out)
    max_targets = None if targets else GALLERY.targets_per_photo
    for index, model in enumerate(builder.models.entries):
        if photos:
            count = len(photos)
        elif index == 0:
            count = GALLERY.examples_of_first_model
        else:
            count = GALLERY.examples_of_other_models
        builder.add_examples(model, count, targets, max_targets)
    return builder.write()


def write_site(models: Sequence[str], out: Path, live: bool = False) -> Path:
    """Write a site, and return the path of its index.html.

    A model with an editor runs in the browser. Any other shows stored results only, which keeps
    its weights out of the site.

    Args:
        models: Built-in names, bundle folders or hub ids.
        out: The folder to write.
        live: Also run the user's own models that have no editor. They can only edit a face, by
            changing its features.
    """
    explainers = [Explainer.from_bundle(read_bundle(model)) for model in models]
    built_in = [model for model in models if is_built_in(model)]
    builder = StaticPageBuilder(explainers, out, built_in)

    live_bundles = []
    has_own_weights = False
    for model, explainer in zip(models, explainers, strict=True):
        bundle = explainer.bundle
        is_own = not is_built_in(model)
        runs_in_browser = bool(bundle.editor) or (live and is_own)
        if runs_in_browser:
            live_bundles.append(bundle)
            has_own_weights |= is_own
        else:
            message = f"{bundle.name} has no editor, so it shows stored results only."
            if is_own:
                message += " If it reads faces, --live runs it, and publishes its weights."
            print(message, file=sys.stderr)
        # `entries` is the page's menu of models. A model that serves only for a side-by-side
        # comparison with another is not in it.
        if bundle.name in builder.models.entries:
            max_targets = 1 if runs_in_browser else GALLERY.targets_per_photo
            builder.add_examples(bundle.name, count=1, max_targets=max_targets)

    if not live_bundles:
        return builder.write()
    names = ", ".join(bundle.name for bundle in live_bundles)
    print(f"Whoever can open this site can take the weights of: {names}.", file=sys.stderr)
    site = _add_live_models(builder, live_bundles, built_in)
    return builder.write(site, has_own_weights)


def _check_target(target: str, explainers: Sequence[Explainer]) -> None:
    """Raise the first model's error, if none of the models can parse this target."""
    errors = []
    for explainer in explainers:
        try:
            explainer.target([target])
        except InputError as error:
            errors.append(error)
    if len(errors) == len(explainers):
        raise InputError(str(errors[0]))


def _add_live_models(
    builder: StaticPageBuilder, bundles: Sequence[Bundle], built_in: Collection[str]
) -> dict[str, Any]:
    """Export the bundles for the browser, add their files, and return their description."""
    # `site` describes the exported models as JSON, and `paths` has their files by name.
    site, paths = export_for_browser(bundles, built_in)
    for name, description in site["models"].items():
        entry = builder.models.entry(name)
        description["examples"] = {
            path.stem: _store_example(builder.runs.store, entry.explainer, path)
            for path in entry.example_paths
        }
    # `builder.runs` computes the stored results, and collects in `files` the files for the builder
    # to write. Its function `store` adds a file to those too, and returns the file's path.
    for name, path in paths.items():
        builder.runs.files[name] = path.read_bytes()
    builder.runs.files["models/README.md"] = weight_licences(bundles)  # model cards and licences
    return site


def _store_example(store: Store, explainer: Explainer, path: Path) -> dict[str, Any]:
    """Add an example photo to the site, without its metadata, and return its description.

    The positions of its faces come along, so that the browser cuts out the same crop from which the
    stored results were made.
    """
    framed = explainer.frame(path)  # loads the photo, finds its faces, and crops it
    faces = []
    for face in framed.faces:
        # A face is a rectangle, given by a corner and two sides, each as x + iy in pixels.
        faces.append({name: (point.real, point.imag) for name, point in vars(face).items()})
    return {"path": store_image(store, framed.photo), "faces": faces}
