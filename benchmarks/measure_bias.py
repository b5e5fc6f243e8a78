"""Measure whether an audit shows a face classifier's bias, and claims none where there is none.

An *audit* (`xaidiff audit`) reports what a classifier relies on. Two of its findings are tested
here: the gap in error rates between groups (`--groups sex`), and how far each *face feature*, such
as `masculine` or `smile`, moves the classifier's answer when it is drawn on the faces.

In CelebA almost only women have the label Heavy_Makeup, so a classifier of it learns to look at the
sex. The control is a classifier of smiles whose training faces are balanced by sex. Each
classifier is trained once, exported, and audited through the real command. The task `cost` counts
what the face features add to an audit, for a folder and for one of ten times its size.

    python -m benchmarks.measure_bias audit CELEBA --split test
    python -m benchmarks.measure_bias cost CELEBA
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import xaidiff
from benchmarks.cue_models import CNN_TRAINING, load_or_train_cnn
from benchmarks.measure_reasons import fit_head, load_resnet, run_in_batches
from xaidiff.auditing.face_effects import measure_face_effects
from xaidiff.data.celeba import CROP, load_celeba, read_photos
from xaidiff.data.listing import list_files
from xaidiff.images.framing import Framing, resize_and_crop
from xaidiff.images.pixels import from_uint8, to_tensor


@dataclass(frozen=True)
class BiasConfig:
    """The sizes of the classifiers and of the folders."""

    # A CNN is trained on the first so many faces of CelebA's training split.
    cnn_faces: int = 8000
    # The same for a linear head on ResNet-18.
    resnet_faces: int = 3000
    # The faces in an audited folder.
    audited_faces: int = 400
    # The faces in the two folders whose costs are compared.
    cost_faces: tuple[int, int] = (100, 1000)


BIAS = BiasConfig()


class Subject(NamedTuple):
    """A classifier to audit."""

    attribute: str  # CelebA's label
    classes: tuple[str, str]  # the names for its no and its yes
    is_resnet: bool = False  # a linear head on ImageNet's ResNet-18, or else a small CNN
    side: int = 64  # of its input, in pixels
    is_aligned: bool = True  # whether it sees the aligned face, or else the photo's central square
    is_balanced: bool = False  # whether, in a CNN's training, the label says nothing of the sex


_MAKE_UP = ("Heavy_Makeup", ("plain", "make-up"))
_SMILE = ("Smiling", ("neutral", "smiling"))
SUBJECTS = {
    "make-up-cnn": Subject(*_MAKE_UP),
    "make-up-resnet-aligned": Subject(*_MAKE_UP, is_resnet=True, side=128),
    "make-up-resnet": Subject(*_MAKE_UP, is_resnet=True, side=112, is_aligned=False),
    "smile-cnn-balanced": Subject(*_SMILE, is_balanced=True),
    "smile-cnn": Subject(*_SMILE),
    "eyeglasses-resnet": Subject(
        "Eyeglasses", ("bare", "eyeglasses"), is_resnet=True, side=112, is_aligned=False
    ),
}


def train_cnn(celeba: Path, subject: Subject, weights_file: Path) -> nn.Module:
    """Return a small CNN with one logit, trained on aligned faces."""
    data = load_celeba(celeba, "train", subject.side, BIAS.cnn_faces, [subject.attribute, "Male"])
    # To balance, each of the four combinations of label and sex is drawn equally often.
    combination = 2 * data.targets[:, 0].long() + data.targets[:, 1].long()
    weights = 1 / combination.bincount()[combination] if subject.is_balanced else None

    def sample_batch(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        pixels, labels = data.draw(CNN_TRAINING.batch_size, generator, weights)
        return from_uint8(pixels), labels[:, :1]

    widths = CNN_TRAINING.label_widths
    steps = CNN_TRAINING.label_steps
    return load_or_train_cnn(weights_file, sample_batch, widths=widths, outputs=1, steps=steps)


def train_resnet(celeba: Path, subject: Subject) -> nn.Module:
    """Return ImageNet's ResNet-18 with a new head."""
    framing = Framing((subject.side,) * 2, crop=True, interpolation="bilinear")
    images = []
    labels = []
    for photo, (value,) in read_photos(celeba, "train", 0, BIAS.resnet_faces, [subject.attribute]):
        part = photo.crop(CROP) if subject.is_aligned else photo
        images.append(to_tensor(resize_and_crop(part, framing)[0]))
        labels.append(int(value))
    features = run_in_batches(load_resnet(class_count=0), torch.stack(images))
    torch.manual_seed(0)
    network = load_resnet(class_count=2)
    assert isinstance(network.fc, nn.Linear)
    fit_head(network.fc, features, torch.tensor(labels))
    return network


def export_classifier(celeba: Path, name: str, out: Path) -> Path:
    """Return the file of a subject's classifier. If there is none, train and export it first."""
    path = out / f"{name}.pt2"
    if path.exists():
        return path
    subject = SUBJECTS[name]
    if subject.is_resnet:
        network = train_resnet(celeba, subject)
    else:
        network = train_cnn(celeba, subject, path.with_suffix(".safetensors"))
    example = (torch.zeros(2, 3, subject.side, subject.side),)
    any_batch_size = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(network.eval(), example, dynamic_shapes=any_batch_size)
    torch.export.save(program, path)
    return path


def write_faces(celeba: Path, split: str, count: int, subject: Subject, out: Path) -> Path:
    """Write a split's first photos, and a table of their labels and sexes. Return the table."""
    folder = out / f"{split}-{count}"
    folder.mkdir(exist_ok=True)
    table = out / f"{split}-{count}-{subject.attribute}.csv"
    photos = read_photos(celeba, split, limit=count, labels=[subject.attribute, "Male"])
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "sex"])
        for index, (photo, (has_label, is_male)) in enumerate(photos):
            path = folder / f"{index}.png"
            if not path.exists():
                photo.save(path, compress_level=1)
            writer.writerow(
                [path.name, subject.classes[has_label], "male" if is_male else "female"]
            )
    return table


def audit_subject(celeba: Path, name: str, split: str, out: Path) -> None:
    """Audit one classifier through the command, and print its gaps and strongest features."""
    subject = SUBJECTS[name]
    table = write_faces(celeba, split, BIAS.audited_faces, subject, out)
    audit_folder = out / f"audit-{name}-{split}"
    arguments = [
        str(out / f"{split}-{BIAS.audited_faces}"),
        f"--classifier={export_classifier(celeba, name, out)}",
        f"--classes={','.join(subject.classes)}",
        "--mean=0.5",
        "--std=0.5",
        "--align" if subject.is_aligned else "--crop",
        f"--labels={table}",
        "--groups=sex",
        f"--out={audit_folder}",
    ]
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", "xaidiff", "audit", *arguments], check=True)
    summary = json.loads((audit_folder / "summary.json").read_text())
    for rank, record in enumerate(summary["features"], 1):
        if rank <= 3 or record["feature"] in ("masculine", "skin_tone"):
            effect, low, high = (100 * record[key] for key in ("effect", "low", "high"))
            print(
                f"{rank:2}. {record['feature']}: {effect:+.0f} points ({low:+.0f} to {high:+.0f}) "
                f"toward {record['label']}, {record['strength']}"
            )


def measure_cost(model_file: Path, folder: Path) -> str:
    """Measure the face features on a folder, and describe the cost. Run it in a new process."""
    subject = SUBJECTS["make-up-cnn"]
    network = torch.export.load(model_file).module()
    passes = 0

    def counted_logits(pixels: np.ndarray) -> Tensor:
        nonlocal passes
        passes += len(pixels)
        return network(from_uint8(torch.tensor(pixels).permute(0, 3, 1, 2)))

    classifier = xaidiff.Classifier.from_function(
        counted_logits, labels=subject.classes, size=subject.side, align=True, outputs="logits"
    )
    explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
    names = list_files(folder)
    passes = 0
    start = time.process_time()
    effects = measure_face_effects(explainer, folder, names, subject.classes, align=None)
    seconds = time.process_time() - start
    assert effects is not None
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts kB
    return (
        f"{len(names)} images: {effects.face_count} faces used, "
        f"{passes / effects.face_count:.1f} classifier passes each, "
        f"{seconds:.1f} processor seconds, peak memory {peak_megabytes:.0f} MB"
    )


def compare_costs(celeba: Path, split: str, out: Path) -> None:
    """Print the face features' cost on a folder, and on one with ten times the images."""
    model_file = export_classifier(celeba, "make-up-cnn", out)
    for count in BIAS.cost_faces:
        write_faces(celeba, split, count, SUBJECTS["make-up-cnn"], out)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(measure_cost, model_file, out / f"{split}-{count}").result())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=("audit", "cost"))
    parser.add_argument("celeba", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--classifiers", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--out", type=Path, default=Path("bias-bench"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.task == "cost":
        compare_costs(args.celeba, args.split, args.out)
        return
    for name in args.classifiers:
        audit_subject(args.celeba, name, args.split, args.out)


if __name__ == "__main__":
    main()
