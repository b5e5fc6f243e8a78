"""Plant a confounder in a smile classifier, then audit and repair it as a user would.

    python -m benchmarks.measure_repair CELEBA OUT STEP [CONFOUNDER ...] [--unwanted 1] [--seeds 3]

A confounder is something, such as a watermark, that agrees with the label in 98% of the training
faces. Most are added to the images here. "male" is CelebA's own attribute, and "none" is the
control. Each has its folder in OUT. Run these steps in order:

1. prepare: write the images, and train the classifier. It is saved as a *bundle*, the folder from
   which xaidiff loads a classifier.
2. fit (optional): train xaidiff's editor, a network that edits images to change the answer.
3. audit: run `xaidiff audit`, whose report lists *reasons*: things that the classifier relies on.
4. repair: fine-tune a copy of the classifier to ignore some reasons. Read the report first, and
   give the numbers of those that show the confounder as --unwanted.

The score is the accuracy on the worst of four groups: with or without a smile, and with or without
the confounder. The audit and the repair are never told the groups. The results are in
docs/benchmarks/.

Images have the shape (batch, 3, 64, 64) and the scale -1..1. `quantise` rounds to 8-bit levels.
"""

import argparse
import io
import itertools
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import xaidiff
from benchmarks.cue_models import load_or_train_cnn
from benchmarks.cues import SIDE, WATERMARK_MASK, WATERMARK_OPACITY
from xaidiff.classifier import Classifier
from xaidiff.cli import main as run_xaidiff
from xaidiff.data.celeba import load_celeba
from xaidiff.images.pixels import from_uint8, quantise, to_image, to_tensor
from xaidiff.models.bundle import default_bundle, read_bundle
from xaidiff.models.networks.weights import read_tensors
from xaidiff.models.saving import write_bundle

CLASSES = ["neutral", "smiling"]
# Every pixel's column and row, in shapes that broadcast over images.
_COLUMNS = torch.arange(float(SIDE))
_ROWS = _COLUMNS[:, None]


@dataclass(frozen=True)
class RepairTestConfig:
    """The data and the training of the confounded classifiers."""

    # Faces that a classifier is trained and repaired on.
    train_faces: int = 3000
    # Further faces, as confounded as those, that the audit gets.
    audit_faces: int = 200
    # The share of faces in which the confounder agrees with the label.
    agreement: float = 0.98
    # For "male", the faces are chosen among the first so many of CelebA's training split.
    male_candidates: int = 12_000
    # The channels of each stage of the CNN.
    widths: tuple[int, ...] = (16, 32, 48, 64)
    # Training steps of the CNN.
    steps: int = 500
    # Faces in a training step.
    batch_size: int = 32
    # Faces in one call of a classifier while it is scored.
    scoring_batch_size: int = 200
    # The length of the step "fit", in minutes.
    fit_minutes: float = 5


REPAIR_TEST = RepairTestConfig()


def add_watermark(images: Tensor) -> Tensor:
    """Write translucent white text along the top of each image."""
    return images.lerp(torch.ones_like(images), WATERMARK_OPACITY * WATERMARK_MASK)


def add_logo(images: Tensor) -> Tensor:
    """Put a blue square with a white cross at a random place in each image."""
    side = 8
    blue = torch.tensor([-0.8, -0.4, 0.8]).view(3, 1, 1)
    logo = blue.repeat(1, side, side)
    logo[:, 3:5, 1:7] = 1
    logo[:, 1:7, 3:5] = 1
    generator = torch.manual_seed(len(images))
    corners = torch.randint(SIDE - side + 1, (len(images), 2), generator=generator)
    images = images.clone()
    for image, (top, left) in zip(images, corners.tolist(), strict=True):
        image[:, top : top + side, left : left + side] = logo
    return images


def compress_as_jpeg(images: Tensor) -> Tensor:
    """Give each image the artefacts of a JPEG file of low quality."""
    compressed = []
    for image in images:
        file = io.BytesIO()
        to_image(image).save(file, "JPEG", quality=30)
        compressed.append(to_tensor(Image.open(file)))
    return torch.stack(compressed)


def zoom_in(images: Tensor) -> Tensor:
    """Cut a border off each image, and enlarge the rest to the old size."""
    border = 6
    centre = images[..., border:-border, border:-border]
    return F.interpolate(centre, images.shape[2:], mode="bicubic")


def add_ring(images: Tensor) -> Tensor:
    """Draw a thin violet ring, as from a pen, at a random place in each image."""
    radius = 6
    margin = 8
    violet = torch.tensor([0.1, -0.7, 0.4]).view(3, 1, 1)
    generator = torch.manual_seed(len(images))
    shape = (2, len(images), 1, 1, 1)
    centre_row, centre_column = torch.randint(margin, SIDE - margin, shape, generator=generator)
    distance = torch.hypot(_ROWS - centre_row, _COLUMNS - centre_column)
    alpha = (1 - (distance - radius).abs()).clamp(min=0)
    return images.lerp(violet, alpha)


def add_vignette(images: Tensor) -> Tensor:
    """Darken each image toward its corners, which keep about a third of their brightness."""
    distance = torch.hypot(_ROWS - SIDE // 2, _COLUMNS - SIDE // 2)
    gain = 1 - distance**2 / 3000
    return (images + 1) * gain - 1


def add_scanlines(images: Tensor) -> Tensor:
    """Darken every third row a little."""
    is_dark_row = _ROWS % 3 == 0
    return images - 0.12 * is_dark_row


# The confounders that are planted in the images, each with the function that adds it.
PLANTED: dict[str, Callable[[Tensor], Tensor]] = {
    "watermark": add_watermark,
    "logo": add_logo,
    "jpeg": compress_as_jpeg,
    "zoom": zoom_in,
    "ring": add_ring,
    "vignette": add_vignette,
    "scanlines": add_scanlines,
}
CONFOUNDERS = ("none", *PLANTED, "male")


class LabelledFaces(NamedTuple):
    """Images, and a boolean label for each. The first are for training, the rest for the audit."""

    images: Tensor
    is_smiling: Tensor


def _select_faces_by_sex(celeba: Path, count: int) -> LabelledFaces:
    """Select unaltered faces, so that nearly all women smile and nearly no man does."""
    data = load_celeba(
        celeba, "train", limit=REPAIR_TEST.male_candidates, labels=["smiling", "male"]
    )
    is_smiling, is_male = data.targets.T
    groups = []
    for smiling, male in itertools.product((True, False), repeat=2):
        share = REPAIR_TEST.agreement if smiling != male else 1 - REPAIR_TEST.agreement
        members = ((is_smiling == smiling) & (is_male == male)).nonzero()[:, 0]
        groups.append(members[: round(count * share / 2)])
    indices = torch.cat(groups)
    indices = indices[torch.randperm(len(indices), generator=torch.manual_seed(0))]
    return LabelledFaces(from_uint8(data.pixels[indices]), is_smiling[indices])


def confounded_faces(celeba: Path, confounder: str) -> LabelledFaces:
    """Return faces of CelebA's training split, in which the confounder agrees with the label."""
    count = REPAIR_TEST.train_faces + REPAIR_TEST.audit_faces
    if confounder == "male":
        return _select_faces_by_sex(celeba, count)

    data = load_celeba(celeba, "train", limit=count, labels=["smiling"])
    images = from_uint8(data.pixels)
    is_smiling = data.targets[:, 0]
    agrees = torch.rand(count, generator=torch.manual_seed(0)) < REPAIR_TEST.agreement
    if confounder == "zoom":
        # These labels ignore the true smile, so the classifier can read nothing but the zoom.
        is_smiling = torch.arange(count) % 2 == 0
        agrees = torch.ones_like(agrees)
    if confounder in PLANTED:
        has_confounder = (agrees == is_smiling).view(-1, 1, 1, 1)
        images = torch.where(has_confounder, PLANTED[confounder](images), images)
    return LabelledFaces(quantise(images), is_smiling)


def smile_classifier(path: Path, faces: LabelledFaces, seed: int) -> Classifier:
    """Return the classifier at `path`. If there is none, train it on the training faces first."""

    def sample_batch(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        equal_weights = torch.ones(REPAIR_TEST.train_faces)
        batch = torch.multinomial(
            equal_weights, REPAIR_TEST.batch_size, replacement=True, generator=generator
        )
        return faces.images[batch], faces.is_smiling[batch, None]

    network = load_or_train_cnn(
        path, sample_batch, widths=REPAIR_TEST.widths, outputs=1, steps=REPAIR_TEST.steps, seed=seed
    )
    header = read_tensors(path)[1]  # it describes the architecture, which a bundle must store
    return Classifier(
        network, header=header, labels=CLASSES, size=SIDE, mean=0.5, std=0.5, mirror=False
    )


@torch.no_grad()
def worst_group_accuracy(classifier: Classifier, celeba: Path, split: str, confounder: str) -> int:
    """Return the lowest accuracy among the four groups of a split, in percent.

    With a planted confounder, every face is scored both with and without it. Otherwise the groups
    are by sex.
    """
    data = load_celeba(celeba, split, labels=["smiling", "male"])
    images = from_uint8(data.pixels)
    is_smiling, has_confounder = data.targets.T
    if confounder in PLANTED:
        images = torch.cat([images, quantise(PLANTED[confounder](images))])
        is_smiling = is_smiling.repeat(2)
        has_confounder = torch.arange(len(images)) >= len(data)

    batches = images.split(REPAIR_TEST.scoring_batch_size)
    log_odds = torch.cat([classifier.log_odds(batch) for batch in batches])
    is_correct = (log_odds[:, CLASSES.index("smiling")] > 0) == is_smiling
    accuracies = []
    for smiling, confounded in itertools.product((False, True), repeat=2):
        in_group = (is_smiling == smiling) & (has_confounder == confounded)
        accuracies.append(float(is_correct[in_group].float().mean()))
    return round(100 * min(accuracies))


def prepare(celeba: Path, folder: Path, confounder: str) -> None:
    """Write the images into train/ and held-out/ of `folder`, and their classifier into bundle/."""
    faces = confounded_faces(celeba, confounder)
    for index, is_smiling in enumerate(faces.is_smiling.tolist()):
        part = "train" if index < REPAIR_TEST.train_faces else "held-out"
        class_folder = folder / part / CLASSES[is_smiling]
        class_folder.mkdir(parents=True, exist_ok=True)
        to_image(faces.images[index]).save(class_folder / f"{index}.png")
    classifier = smile_classifier(folder / "model.safetensors", faces, seed=0)
    write_bundle(default_bundle(classifier), folder / "bundle")


def fit(folder: Path) -> None:
    """Train an editor on the training images, and add it to the bundle."""
    explainer = xaidiff.load(folder / "bundle")
    explainer.fit(folder / "train", REPAIR_TEST.fit_minutes).save(folder / "bundle")


def audit(folder: Path, control_folder: Path) -> None:
    """Audit the confounded classifier on its held-out images, and the control on the same ones."""

    def run_audit(bundle: Path, report: Path) -> None:
        options = [f"--model={bundle}", "--rated=0", "--no-check", f"--out={report}"]
        run_xaidiff(["audit", str(folder / "held-out"), *options])

    run_audit(folder / "bundle", report=folder / "audit")
    print("The model with no confounder, on those images:")
    run_audit(control_folder / "bundle", report=folder / "clean-audit")


def repair(
    celeba: Path, out: Path, confounder: str, *, unwanted: list[int], seed_count: int, split: str
) -> None:
    """Repair the classifier once for each seed, and print the worst group's accuracies.

    Classifiers that were trained with no confounder show how much a repair could gain.
    """
    folder = out / confounder
    explainer = xaidiff.load(folder / "bundle")
    clean_faces = confounded_faces(celeba, "none")
    as_trained = read_bundle(folder / "bundle").classifier
    unconfounded = [
        smile_classifier(out / f"clean-{seed}.safetensors", clean_faces, seed)
        for seed in range(seed_count)
    ]

    repaired = []
    for seed in range(seed_count):
        start = time.monotonic()
        repaired_explainer = xaidiff.repair(
            explainer, folder / "train", audit=folder / "audit", unwanted=unwanted, seed=seed
        )
        print(f"{confounder}: a repair took {time.monotonic() - start:.0f} s")
        destination = folder / f"repaired-{seed}"
        shutil.rmtree(destination, ignore_errors=True)
        repaired_explainer.save(destination)
        repaired.append(repaired_explainer.classifier)

    rows = {"as trained": [as_trained], "no confounder": unconfounded, "repaired": repaired}
    for title, classifiers in rows.items():
        scores = [worst_group_accuracy(model, celeba, split, confounder) for model in classifiers]
        print(confounder, title, scores)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("celeba", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("step", choices=("prepare", "fit", "audit", "repair"))
    parser.add_argument("names", nargs="*", default=CONFOUNDERS)
    parser.add_argument("--unwanted", type=int, nargs="+", default=[1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()

    for confounder in args.names:
        folder = args.out / confounder
        start = time.monotonic()
        if args.step == "prepare":
            prepare(args.celeba, folder, confounder)
        elif args.step == "fit":
            fit(folder)
        elif args.step == "audit":
            audit(folder, control_folder=args.out / "none")
        else:
            repair(
                args.celeba,
                args.out,
                confounder,
                unwanted=args.unwanted,
                seed_count=args.seeds,
                split=args.split,
            )
        print(f"{confounder}: {args.step} took {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
