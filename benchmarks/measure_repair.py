"""Plant a confounder in a smile classifier, then audit and repair it as a user would.

    python -m benchmarks.measure_repair CELEBA OUT STEP [CONFOUNDER ...] [--unwanted 1] [--seeds 3]

A confounder is something, such as a watermark, that agrees with the label in 98% of the training
faces. Most are added to the images by `benchmarks.confounders`, which says how to add another.
"male" is CelebA's own attribute, and "none" is the control. Each has its folder in OUT, so use
another OUT for another --agreement or --seed. Run these steps in order:

1. prepare: write the images, and train the classifier. It is saved as a *bundle*, the folder from
   which xaidiff loads a classifier.
2. fit (optional): train xaidiff's editor, a network that edits images to change the answer.
3. audit: run `xaidiff audit`, whose report lists *reasons*: things that the classifier relies on.
4. control (optional): audit the classifier "none" on the same images. It should not get the
   confounder as a reason.
5. repair: fine-tune a copy of the classifier to ignore some reasons. Read the report first, and
   give the numbers of those that show the confounder as --unwanted.

The score is the accuracy on the worst of four groups: with or without a smile, and with or without
the confounder. The audit and the repair are never told the groups. The results are in
docs/benchmarks/.

Images have the shape (batch, 3, 64, 64) and the scale -1..1. `quantise` rounds to 8-bit levels.
"""

import argparse
import itertools
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from PIL import Image
from torch import Tensor

import xaidiff
from benchmarks.confounders import PLANTED
from benchmarks.cue_models import load_or_train_cnn
from benchmarks.cues import SIDE
from xaidiff.auditing.reasons.record import read_reasons
from xaidiff.classifier import Classifier
from xaidiff.cli import main as run_xaidiff
from xaidiff.data.celeba import load_celeba
from xaidiff.images.pixels import from_uint8, quantise, to_image, to_tensor
from xaidiff.models.bundle import default_bundle, read_bundle
from xaidiff.models.networks.weights import read_tensors
from xaidiff.models.saving import write_bundle

CLASSES = ["neutral", "smiling"]


@dataclass(frozen=True)
class RepairTestConfig:
    """The data and the training of the confounded classifiers."""

    # Faces that a classifier is trained and repaired on.
    train_faces: int = 3000
    # Further faces, as confounded as those, that the audit gets.
    audit_faces: int = 200
    # The share of faces in which the confounder agrees with the label, unless --agreement is given.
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


CONFOUNDERS = ("none", *PLANTED, "male")


class LabelledFaces(NamedTuple):
    """Images, and a boolean label for each. The first are for training, the rest for the audit."""

    images: Tensor
    is_smiling: Tensor


def _select_faces_by_sex(celeba: Path, count: int, agreement: float) -> LabelledFaces:
    """Select unaltered faces, so that nearly all women smile and nearly no man does."""
    data = load_celeba(
        celeba, "train", limit=REPAIR_TEST.male_candidates, labels=["smiling", "male"]
    )
    is_smiling, is_male = data.targets.T
    groups = []
    for smiling, male in itertools.product((True, False), repeat=2):
        share = agreement if smiling != male else 1 - agreement
        members = ((is_smiling == smiling) & (is_male == male)).nonzero()[:, 0]
        groups.append(members[: round(count * share / 2)])
    indices = torch.cat(groups)
    indices = indices[torch.randperm(len(indices), generator=torch.manual_seed(0))]
    return LabelledFaces(from_uint8(data.pixels[indices]), is_smiling[indices])


def confounded_faces(
    celeba: Path, confounder: str, agreement: float = REPAIR_TEST.agreement, seed: int = 0
) -> LabelledFaces:
    """Return faces of CelebA's training split, in which the confounder agrees with the label."""
    count = REPAIR_TEST.train_faces + REPAIR_TEST.audit_faces
    if confounder == "male":
        return _select_faces_by_sex(celeba, count, agreement)

    data = load_celeba(celeba, "train", limit=count, labels=["smiling"])
    images = from_uint8(data.pixels)
    is_smiling = data.targets[:, 0]
    agrees = torch.rand(count, generator=torch.manual_seed(seed)) < agreement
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


def prepare(celeba: Path, folder: Path, confounder: str, agreement: float, seed: int) -> None:
    """Write the images into train/ and held-out/ of `folder`, and their classifier into bundle/."""
    faces = confounded_faces(celeba, confounder, agreement, seed)
    for index, is_smiling in enumerate(faces.is_smiling.tolist()):
        part = "train" if index < REPAIR_TEST.train_faces else "held-out"
        class_folder = folder / part / CLASSES[is_smiling]
        class_folder.mkdir(parents=True, exist_ok=True)
        to_image(faces.images[index]).save(class_folder / f"{index}.png")
    classifier = smile_classifier(folder / "model.safetensors", faces, seed)
    write_bundle(default_bundle(classifier), folder / "bundle")


def fit(folder: Path) -> None:
    """Train an editor on the training images, and add it to the bundle."""
    explainer = xaidiff.load(folder / "bundle")
    explainer.fit(folder / "train", REPAIR_TEST.fit_minutes).save(folder / "bundle")


def audit(bundle: Path, folder: Path, report: Path) -> None:
    """Audit a classifier on the held-out images in `folder`, and print its reasons."""
    options = [f"--model={bundle}", "--rated=0", "--no-check", f"--out={report}"]
    # The chart of face features would take most of the time, and has no part in the reasons.
    with mock.patch("xaidiff.auditing.audit.measure_face_effects", return_value=None):
        run_xaidiff(["audit", str(folder / "held-out"), *options])


def print_coverage(celeba: Path, report: Path, confounder: str) -> None:
    """Print how much of a planted confounder lies in the mask of an audit's first reason.

    That is the share of the squared change to the pixels, where the mask is above 1/2. It means
    something only for a confounder that always lies in the same place.
    """
    reasons, _ = read_reasons(report)
    if confounder not in PLANTED or not reasons or not reasons[0].where:
        return
    images = from_uint8(load_celeba(celeba, "val", limit=REPAIR_TEST.audit_faces).pixels)
    change = (quantise(PLANTED[confounder](images)) - images).square().mean((0, 1))
    is_masked = to_tensor(Image.open(report / reasons[0].where))[0] > 0
    print(f"{confounder}: reason 1 covers {change[is_masked].sum() / change.sum():.0%} of it")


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
        start = time.process_time()
        repaired_explainer = xaidiff.repair(
            explainer, folder / "train", audit=folder / "audit", unwanted=unwanted, seed=seed
        )
        print(f"{confounder}: a repair took {time.process_time() - start:.0f} processor s")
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
    parser.add_argument("step", choices=("prepare", "fit", "audit", "control", "repair"))
    parser.add_argument("names", nargs="*", default=CONFOUNDERS)
    parser.add_argument("--agreement", type=float, default=REPAIR_TEST.agreement)
    parser.add_argument("--seed", type=int, default=0, help="of the step prepare")
    parser.add_argument("--unwanted", type=int, nargs="+", default=[1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()

    for confounder in args.names:
        folder = args.out / confounder
        start = time.process_time()
        if args.step == "prepare":
            prepare(args.celeba, folder, confounder, args.agreement, args.seed)
        elif args.step == "fit":
            fit(folder)
        elif args.step == "audit":
            audit(folder / "bundle", folder, report=folder / "audit")
            print_coverage(args.celeba, folder / "audit", confounder)
        elif args.step == "control":
            audit(args.out / "none" / "bundle", folder, report=folder / "clean-audit")
        else:
            repair(
                args.celeba,
                args.out,
                confounder,
                unwanted=args.unwanted,
                seed_count=args.seeds,
                split=args.split,
            )
        print(
            f"{confounder}: {args.step} took {time.process_time() - start:.0f} processor s",
            flush=True,
        )


if __name__ == "__main__":
    main()
