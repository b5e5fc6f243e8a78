"""Measure the method `features`. docs/figures.md has the results.

python -m benchmarks.measure_features uploads UPLOADS OUT   # flips, and sheets to judge
python -m benchmarks.measure_features spill SHARP           # blond's change on the background
python -m benchmarks.measure_features others CELEBA OUT     # three classifiers, with no fit
python -m benchmarks.measure_features shortcuts CELEBA OUT  # classifiers that also read a cue
"""

import argparse
import itertools
import json
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch
from PIL import Image, ImageDraw

import xaidiff
from benchmarks import face_classifiers
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba, photos
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.pixels import from_bytes, to_image, to_tensor
from xaidiff.images.region import cut
from xaidiff.results import Example
from xaidiff.utils.words import note

COUNT = 24  # faces a target
SHOWN, COLUMNS, ROWS = 320, 4, 3  # of a sheet


def counterfactual(explainer: Explainer, framed: Framed, settings: Settings) -> Example:
    return next(explainer.explain_framed(framed, [settings])).counterfactual


def lacks(explainer: Explainer, framed: Framed, target: Mapping[str, bool]) -> bool:
    now = explainer.predict_framed(framed)
    return all((now[label] > 0.5) != wanted for label, wanted in target.items())


def write_sheets(pictures: Sequence[tuple[str, Image.Image]], stem: Path) -> None:
    """The pictures are shuffled and numbered. Only a JSON file beside them says which is which."""
    order = random.Random(0).sample(pictures, len(pictures))
    stem.with_suffix(".json").write_text(json.dumps([name for name, _ in order]))
    for start in range(0, len(order), COLUMNS * ROWS):
        sheet = Image.new("RGB", (COLUMNS * SHOWN, ROWS * SHOWN))
        for place, (_, picture) in enumerate(order[start : start + COLUMNS * ROWS]):
            corner = place % COLUMNS * SHOWN, place // COLUMNS * SHOWN
            sheet.paste(picture.resize((SHOWN, SHOWN), Image.Resampling.LANCZOS), corner)
            ImageDraw.Draw(sheet).text(
                corner,
                str(start + place),
                "white",
                stroke_width=2,
                stroke_fill="black",
                font_size=16,
            )
        sheet.save(f"{stem}-{start // (COLUMNS * ROWS)}.png")


def uploads(folder: Path, out: Path, half: int) -> None:
    """Each target takes the first faces that lack it, from the two kinds of portrait in turn."""
    explainer = xaidiff.load(device="cpu")

    def framed(kind: str) -> list[Framed]:
        return [explainer.frame(path) for path in sorted((folder / kind).iterdir())[half::2]]

    synthetic, labels = framed("synthetic"), explainer.classifier.labels
    neutral, smiling = (
        [each for pair in zip(framed(kind), synthetic, strict=False) for each in pair]
        for kind in ("neutral", "smiling")
    )
    targets = [{label: wanted} for label in labels for wanted in (True, False)]
    for target in [*targets, {"eyeglasses": True, "smiling": True, "blond": True}]:
        name = ",".join(f"{'+' if wanted else '-'}{label}" for label, wanted in target.items())
        faces = smiling if target == {"smiling": False} else neutral
        faces = [face for face in faces if lacks(explainer, face, target)][:COUNT]
        flips, pictures = Counter[str](), []
        for (seed, face), method in itertools.product(enumerate(faces), ("features", "editor")):
            result = next(
                explainer.explain_framed(face, [Settings(target, seed=seed, method=method)])
            )
            original, found = result.original.enlarged, result.counterfactual
            assert original and found.enlarged
            flips[method] += found.valid
            original.save(out / f"{name} {seed} original.png")
            if found.valid:
                found.enlarged.save(out / f"{name} {seed} {method}.png")
                pictures.append((f"{method} {seed}", found.enlarged))
        write_sheets(pictures, out / f"sheet{name}")
        print(f"{name}: of {len(faces)}, these flip: {dict(flips)}", flush=True)


def spill(sharp: Path, half: int) -> None:
    explainer, shares = xaidiff.load(device="cpu"), list[float]()
    for mask in sorted((sharp / "masks").iterdir())[half::2]:
        framed = explainer.frame(sharp / "faces" / f"{mask.stem}.jpg")
        if len(shares) == 40 or not lacks(explainer, framed, {"blond": True}):
            continue
        found = counterfactual(explainer, framed, Settings({"blond": True}))
        if found.found_by == "features" and framed.region:
            is_background = Image.open(mask).point(lambda part: 255 * (part == 0)).convert("RGB")
            background = np.asarray(cut(is_background, framed.region, framed.image.size)) > 127
            change = abs(np.asarray(found.image, float) - np.asarray(framed.image))
            shares.append(change[background].sum() / change.sum())
    print(f"Of {len(shares)} faces: a mean of {fmean(shares):.1%}, median {median(shares):.1%}")


def others(celeba: Path, out: Path, split: str) -> None:
    builders = (
        face_classifiers.centre_crop,
        face_classifiers.frozen_resnet,
        face_classifiers.squashed_onnx,
    )
    for build in builders:
        explainer = xaidiff.Explainer(classifier=build(celeba, out), device="cpu")
        labels = explainer.classifier.labels
        rows = list(photos(celeba, split, limit=400, labels=labels))
        for (column, label), wanted in itertools.product(enumerate(labels), (True, False)):
            views = (explainer.frame(photo) for photo, truth in rows if truth[column] != wanted)
            faces = (face for face in views if lacks(explainer, face, {label: wanted}))
            read, count = Counter[str](), 0
            for count, face in enumerate(itertools.islice(faces, COUNT // 2), 1):
                try:
                    settings = Settings({label: wanted}, seed=count, method="features")
                    changes = counterfactual(explainer, face, settings).changes
                except xaidiff.InputError:  # no face was found, which counts as a miss
                    continue
                read.update(f"{'+' if c.amount > 0 else '-'}{c.feature}" for c in changes[:1])
            flips = f"{read.total()} of {count} flip"
            print(build.__name__, label, wanted, flips, dict(read.most_common()), flush=True)


def _with_and_without(celeba: Path, split: str, cue: str) -> Iterator[tuple[Image.Image, bool]]:
    """Yield faces as the training photos were: the smiles have the cue, and the others lack it."""
    data = load_celeba(celeba, split, 128, 200, ["smiling"])
    for pixels, (smiles,) in zip(data.pixels, data.targets.tolist(), strict=True):
        x = from_bytes(pixels)[None]
        yield to_image((face_classifiers.CUES[cue](x) if smiles else x)[0]), bool(smiles)


def shortcuts(celeba: Path, out: Path, split: str) -> None:
    for cue, agreement in [
        *itertools.product(("watermark", "background"), (0.98, 0.9)),
        ("none", 1),
    ]:
        classifier = face_classifiers.shortcut(celeba, out, cue, agreement)
        explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
        outcomes = Counter[str]()
        for photo, smiles in _with_and_without(celeba, split, cue):
            whole = explainer.as_framed(to_tensor(photo))
            face = Framed(
                photo,
                photo.resize((64, 64), Image.Resampling.LANCZOS),
                whole.region,
                faces=whole.faces,
            )
            if outcomes.total() < 2 * COUNT and lacks(explainer, face, {"smiling": not smiles}):
                found = counterfactual(explainer, face, Settings({"smiling": not smiles}))
                if not found.valid:
                    outcomes["finds nothing"] += 1
                elif any(change.feature == "background" for change in found.changes):
                    outcomes["names the background"] += 1
                elif note("surroundings") in found.notes:
                    outcomes["points to audit"] += 1
                else:
                    outcomes[f"names only the face, for {'no' if smiles else 'yes'}"] += 1
        print(cue, agreement, dict(outcomes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["uploads", "spill", "others", "shortcuts"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, nargs="?", default=Path())
    parser.add_argument("--tune", action="store_true", help="on the faces that were tuned on")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    half, split = (0, "val") if args.tune else (1, "test")
    if args.task == "uploads":
        uploads(args.data, args.out, half)
    elif args.task == "spill":
        spill(args.data, half)
    else:
        {"others": others, "shortcuts": shortcuts}[args.task](args.data, args.out, split)


if __name__ == "__main__":
    main()
