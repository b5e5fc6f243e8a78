"""Measure the method "features", which explains a face classifier by named edits of the face.

    python -m benchmarks.measure_features uploads UPLOADS OUT   # flips, and sheets to judge by eye
    python -m benchmarks.measure_features spill SHARP           # how much blond hits the background
    python -m benchmarks.measure_features others CELEBA OUT     # three unfamiliar classifiers
    python -m benchmarks.measure_features shortcuts CELEBA OUT  # classifiers that also read a cue

A *target* is the answers that we want from the classifier, such as {"smiling": True}. The method
looks for amounts of *features*, such as a smile or a beard, that give the photo those answers. It
draws them by warping and recolouring. The edited image is the *counterfactual*, and it *flips*, or
is *valid*, if it does get the target. A `Framed` is a photo together with the crop of it that the
classifier gets.

UPLOADS holds sharp portraits in the subfolders neutral/, smiling/ and synthetic/. SHARP holds faces
of CelebAMask-HQ in faces/, and their segmentations in masks/. The method was tuned on every second
file of those, and on CelebA's val split. By default this script takes the other files and the test
split. The results are in docs/benchmarks/.
"""

import argparse
import itertools
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

import xaidiff
from benchmarks import face_classifiers
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba, read_photos
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import from_uint8, to_image, to_tensor
from xaidiff.images.region import cut_region
from xaidiff.results import Example, Result
from xaidiff.utils.words import note

# The layout of a sheet of results.
_TILE_SIDE = 320
_COLUMNS = 4
_ROWS = 3
# The value of the background in CelebAMask-HQ's masks.
_BACKGROUND = 0


@dataclass(frozen=True)
class FeatureTestConfig:
    """How many faces each task takes, and which shortcuts are planted."""

    # uploads: faces for each target.
    upload_faces: int = 24
    # spill: faces that turn blond.
    spill_faces: int = 40
    # others: faces for each label and direction.
    other_faces: int = 12
    # others: those are chosen among the first so many photos of the split.
    other_candidates: int = 400
    # shortcuts: faces for each classifier.
    shortcut_faces: int = 48
    # shortcuts: those are chosen among the first so many photos of the split.
    shortcut_candidates: int = 200
    # shortcuts: the side of those photos, in pixels.
    shortcut_photo_side: int = 128
    # shortcuts: each classifier's cue, and how often that agreed with the label in training.
    shortcuts: tuple[tuple[str, float], ...] = (
        ("watermark", 0.98),
        ("watermark", 0.9),
        ("background", 0.98),
        ("background", 0.9),
        ("none", 1),
    )


FEATURE_TEST = FeatureTestConfig()


class Tile(NamedTuple):
    """A picture for a sheet, with the name that the sheet must not show."""

    name: str
    picture: Image.Image


def explain(explainer: Explainer, face: Framed, settings: Settings) -> Result:
    """Return the explanation of one face under one choice of settings."""
    return next(explainer.explain_framed(face, [settings]))


def lacks_target(explainer: Explainer, face: Framed, target: Mapping[str, bool]) -> bool:
    """Return whether the classifier gives the opposite of the target, on each of its labels."""
    probabilities = explainer.predict_framed(face)
    return all((probabilities[label] > 0.5) != wanted for label, wanted in target.items())


def write_sheets(tiles: Sequence[Tile], stem: Path) -> None:
    """Save the tiles, shuffled and numbered, on sheets named STEM-0.png, STEM-1.png and so on.

    Only STEM.json says which name has which number, so a sheet does not tell a picture's method.
    """
    shuffled = random.Random(0).sample(tiles, len(tiles))
    stem.with_suffix(".json").write_text(json.dumps([tile.name for tile in shuffled]))
    per_sheet = _COLUMNS * _ROWS
    for sheet_number, start in enumerate(range(0, len(shuffled), per_sheet)):
        sheet = Image.new("RGB", (_COLUMNS * _TILE_SIDE, _ROWS * _TILE_SIDE))
        for place, tile in enumerate(shuffled[start : start + per_sheet]):
            row, column = divmod(place, _COLUMNS)
            corner = (column * _TILE_SIDE, row * _TILE_SIDE)
            picture = tile.picture.resize((_TILE_SIDE, _TILE_SIDE), Image.Resampling.LANCZOS)
            sheet.paste(picture, corner)
            number = str(start + place)
            ImageDraw.Draw(sheet).text(
                corner, number, fill="white", stroke_width=2, stroke_fill="black", font_size=16
            )
        sheet.save(f"{stem}-{sheet_number}.png")


def _half_of_files(folder: Path, tuning: bool) -> list[Path]:
    """Return the half of a folder's files that the method was tuned on, or else the other half."""
    first = 0 if tuning else 1
    return sorted(folder.iterdir())[first::2]


def _interleave(first: list[Framed], second: list[Framed]) -> list[Framed]:
    """Return the faces of two lists in turn, until the shorter one ends."""
    return list(itertools.chain.from_iterable(zip(first, second, strict=False)))


def _compare_methods(
    explainer: Explainer, faces: list[Framed], target: dict[str, bool], out: Path
) -> None:
    """Edit the faces toward a target by two methods, save the pictures, and print the flips.

    The second method, "editor", is a network that was trained to edit faces for this classifier.
    """
    name = ",".join(f"{'+' if wanted else '-'}{label}" for label, wanted in target.items())
    flips = Counter[str]()
    tiles = []
    for seed, face in enumerate(faces):
        for method in ("features", "editor"):
            result = explain(explainer, face, Settings(target, seed=seed, method=method))
            # `enlarged` is the sharp picture that a user sees, and not the classifier's input.
            original = result.original.enlarged
            edited = result.counterfactual.enlarged
            assert original and edited
            flips[method] += result.counterfactual.valid
            original.save(out / f"{name} {seed} original.png")
            if result.counterfactual.valid:
                edited.save(out / f"{name} {seed} {method}.png")
                tiles.append(Tile(f"{method} {seed}", edited))
    write_sheets(tiles, out / f"sheet{name}")
    print(f"{name}: of {len(faces)}, these flip: {dict(flips)}", flush=True)


def measure_uploads(folder: Path, out: Path, tuning: bool) -> None:
    """Flip each label of the default classifier both ways, and then three labels at once.

    A target takes the first faces that lack it, from real and synthetic portraits in turn.
    """
    explainer = xaidiff.load(device="cpu")

    def load_faces(subfolder: str) -> list[Framed]:
        return [explainer.frame(path) for path in _half_of_files(folder / subfolder, tuning)]

    synthetic = load_faces("synthetic")
    neutral = _interleave(load_faces("neutral"), synthetic)
    smiling = _interleave(load_faces("smiling"), synthetic)

    labels = explainer.classifier.labels
    targets = [{label: wanted} for label in labels for wanted in (True, False)]
    targets.append({"eyeglasses": True, "smiling": True, "blond": True})
    for target in targets:
        candidates = smiling if target == {"smiling": False} else neutral
        faces = [face for face in candidates if lacks_target(explainer, face, target)]
        _compare_methods(explainer, faces[: FEATURE_TEST.upload_faces], target, out)


def _share_on_background(face: Framed, edited: Image.Image, mask_file: Path) -> float:
    """Return the share of an edit's absolute change that lies on the photo's background."""
    assert face.region
    segments = Image.open(mask_file)
    photo_mask = segments.point(lambda segment: 255 if segment == _BACKGROUND else 0)
    crop_mask = cut_region(photo_mask.convert("RGB"), face.region, face.image.size)
    is_background = np.asarray(crop_mask) > 127
    change = abs(np.asarray(edited, float) - np.asarray(face.image))
    return change[is_background].sum() / change.sum()


def measure_spill(folder: Path, tuning: bool) -> None:
    """Turn faces blond, and print how much of the change spills from the hair to the background."""
    explainer = xaidiff.load(device="cpu")
    target = {"blond": True}
    shares: list[float] = []
    for mask_file in _half_of_files(folder / "masks", tuning):
        if len(shares) == FEATURE_TEST.spill_faces:
            break
        face = explainer.frame(folder / "faces" / f"{mask_file.stem}.jpg")
        if not lacks_target(explainer, face, target):
            continue
        counterfactual = explain(explainer, face, Settings(target)).counterfactual
        # Where the features fail, xaidiff falls back on another method, which is not under test.
        if counterfactual.found_by == "features" and face.region:
            shares.append(_share_on_background(face, counterfactual.image, mask_file))
    print(f"Of {len(shares)} faces: a mean of {fmean(shares):.1%}, median {median(shares):.1%}")


def _summarise_flips(explainer: Explainer, faces: Iterable[Framed], target: dict[str, bool]) -> str:
    """Return in words how many faces flip, and how often each feature leads the explanation."""
    leading_features = Counter[str]()
    face_count = 0
    for face in faces:
        face_count += 1
        settings = Settings(target, seed=face_count, method="features")
        try:
            changes = explain(explainer, face, settings).counterfactual.changes
        except xaidiff.InputError:  # no face was found, which counts as a miss
            continue
        if changes:
            sign = "+" if changes[0].amount > 0 else "-"
            leading_features[f"{sign}{changes[0].feature}"] += 1
    return f"{leading_features.total()} of {face_count} flip {dict(leading_features.most_common())}"


def measure_other_classifiers(celeba: Path, out: Path, split: str) -> None:
    """Flip each label of three classifiers both ways, with nothing trained for them.

    A target takes the first faces that lack it both by their true label and by the classifier.
    """
    builders = (
        face_classifiers.centre_crop,
        face_classifiers.frozen_resnet,
        face_classifiers.squashed_onnx,
    )
    for build in builders:
        explainer = xaidiff.Explainer(classifier=build(celeba, out), device="cpu")
        labels = explainer.classifier.labels
        candidates = list(
            read_photos(celeba, split, limit=FEATURE_TEST.other_candidates, labels=labels)
        )
        for column, label in enumerate(labels):
            for wanted in (True, False):
                target = {label: wanted}
                truly_lacking = [photo for photo, truth in candidates if truth[column] != wanted]
                crops = map(explainer.frame, truly_lacking)
                faces = (face for face in crops if lacks_target(explainer, face, target))
                first_faces = itertools.islice(faces, FEATURE_TEST.other_faces)
                summary = _summarise_flips(explainer, first_faces, target)
                print(build.__name__, label, wanted, summary, flush=True)


def _faces_with_shortcut(
    explainer: Explainer, celeba: Path, split: str, cue: str
) -> Iterator[tuple[Framed, bool]]:
    """Yield faces, and whether each smiles. As in training, the smiling ones get the cue."""
    data = load_celeba(
        celeba,
        split,
        size=FEATURE_TEST.shortcut_photo_side,
        limit=FEATURE_TEST.shortcut_candidates,
        labels=["smiling"],
    )
    input_size = (face_classifiers.SHORTCUT_SIDE, face_classifiers.SHORTCUT_SIDE)
    for pixels, (is_smiling,) in zip(data.pixels, data.targets.tolist(), strict=True):
        batch = from_uint8(pixels)[None]
        if is_smiling:
            batch = face_classifiers.SHORTCUT_CUES[cue](batch)
        photo = to_image(batch[0])
        # The photo is aligned already. The classifier gets all of it, with the cue in its place.
        uncropped = explainer.as_framed(to_tensor(photo))
        classifier_input = photo.resize(input_size, Image.Resampling.LANCZOS)
        face = Framed(photo, classifier_input, uncropped.region, faces=uncropped.faces)
        yield face, bool(is_smiling)


def _shortcut_outcome(counterfactual: Example, was_smiling: bool) -> str:
    """Return in words whether an explanation reveals that the classifier looks beyond the face."""
    if not counterfactual.valid:
        return "finds nothing"
    if any(change.feature == "background" for change in counterfactual.changes):
        return "names the background"
    # This note says that something outside the face matters, and advises `xaidiff audit`.
    if note("surroundings") in counterfactual.notes:
        return "points to audit"
    return f"names only the face, for {'no' if was_smiling else 'yes'}"


def measure_shortcuts(celeba: Path, out: Path, split: str) -> None:
    """Explain smile classifiers that also read a cue, such as a watermark, and count outcomes."""
    for cue, agreement in FEATURE_TEST.shortcuts:
        classifier = face_classifiers.smile_with_shortcut(celeba, out, cue, agreement)
        explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
        outcomes = Counter[str]()
        for face, is_smiling in _faces_with_shortcut(explainer, celeba, split, cue):
            if outcomes.total() == FEATURE_TEST.shortcut_faces:
                break
            target = {"smiling": not is_smiling}
            if lacks_target(explainer, face, target):
                counterfactual = explain(explainer, face, Settings(target)).counterfactual
                outcomes[_shortcut_outcome(counterfactual, is_smiling)] += 1
        print(cue, agreement, dict(outcomes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["uploads", "spill", "others", "shortcuts"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, nargs="?", default=Path())
    parser.add_argument("--tune", action="store_true", help="on the faces that were tuned on")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    split = "val" if args.tune else "test"
    if args.task == "uploads":
        measure_uploads(args.data, args.out, tuning=args.tune)
    elif args.task == "spill":
        measure_spill(args.data, tuning=args.tune)
    elif args.task == "others":
        measure_other_classifiers(args.data, args.out, split)
    else:
        measure_shortcuts(args.data, args.out, split)


if __name__ == "__main__":
    main()
