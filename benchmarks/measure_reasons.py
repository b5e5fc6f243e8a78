"""Train a classifier on a folder of images, and measure the time and memory of its audit.

    python -m benchmarks.measure_reasons train FOLDER MODEL.pt2 [--most N]
    python -m benchmarks.measure_reasons bench FOLDER MODEL.pt2 --out DIR

`xaidiff audit` finds the *reasons* of a classifier: the things in a folder of images, such as a
background or a colour cast, that its answers rely on. FOLDER has one subfolder for each class.

"train" fits a linear head on a frozen ResNet-18, exports the model, and prints the options with
which xaidiff loads it. "bench" audits that model on 500 images, and then on ten copies of each, to
show how the cost grows. It gives times as multiples of one ResNet-18 pass over the 500 images. They
are processor times, so other work on the machine does not count. The results are in
docs/benchmarks/.
"""

import argparse
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from xaidiff.data.truth import Truth, interleave_classes
from xaidiff.images.pixels import image_to_uint8

RESNET = "resnet18.a1_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class AuditCostConfig:
    """The classifier's training, and the sizes of the audits."""

    # The side of the images in pixels: in the timed pass, and by default in the trained model.
    image_side: int = 168
    # Images in one call of ResNet-18.
    batch_size: int = 16
    # The head's L2 penalty is |weights|² / (inverse_penalty * number of images).
    inverse_penalty: float = 0.6
    # The most iterations of L-BFGS.
    max_iterations: int = 200
    # Different images in each audit.
    image_count: int = 500
    # How many copies of each image there are, in one audit after the other.
    copies: tuple[int, ...] = (1, 10)


AUDIT_COST = AuditCostConfig()


def class_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def model_options(folder: Path, model_file: Path) -> list[str]:
    """Return the command-line options with which xaidiff loads a model trained on this folder."""
    return [
        f"--classifier={model_file}",
        f"--classes={','.join(class_names(folder))}",
        f"--mean={','.join(map(str, IMAGENET_MEAN))}",
        f"--std={','.join(map(str, IMAGENET_STD))}",
    ]


def load_images(files: list[Path], side: int) -> Tensor:
    """Return the images as ResNet-18 takes them: normalised, of shape (count, 3, side, side)."""
    pixels = []
    for file in files:
        image = Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
        pixels.append(image_to_uint8(image))
    mean = torch.tensor(IMAGENET_MEAN).view(3, 1, 1)
    std = torch.tensor(IMAGENET_STD).view(3, 1, 1)
    return (torch.stack(pixels) / 255 - mean) / std


def load_resnet(class_count: int) -> nn.Module:
    """Return the pretrained ResNet-18 with a new head. With 0 classes, it gives its features."""
    return timm.create_model(RESNET, pretrained=True, num_classes=class_count).eval()


@torch.no_grad()
def run_in_batches(network: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([network(batch) for batch in images.split(AUDIT_COST.batch_size)])


def fit_head(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Fit a logistic regression in place, with the same total weight for every class."""
    class_weights = 1 / labels.bincount()
    optimiser = torch.optim.LBFGS(
        head.parameters(), max_iter=AUDIT_COST.max_iterations, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        penalty = head.weight.square().sum() / (AUDIT_COST.inverse_penalty * len(labels))
        loss = F.cross_entropy(head(features), labels, weight=class_weights) + penalty
        loss.backward()
        return loss

    optimiser.step(compute_loss)


def train(folder: Path, model_file: Path, max_per_class: int | None, side: int) -> None:
    """Train the classifier, export it to `model_file`, and print the options that load it."""
    names = class_names(folder)
    files: list[Path] = []
    labels: list[int] = []
    for label, name in enumerate(names):
        class_files = sorted((folder / name).iterdir())[:max_per_class]
        files += class_files
        labels += [label] * len(class_files)
    features = run_in_batches(load_resnet(class_count=0), load_images(files, side))

    torch.manual_seed(0)
    network = load_resnet(class_count=len(names))
    assert isinstance(network.fc, nn.Linear)
    fit_head(network.fc, features, torch.tensor(labels))

    example_inputs = (torch.zeros(2, 3, side, side),)
    any_batch_size = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(network, example_inputs, dynamic_shapes=any_batch_size)
    torch.export.save(program, model_file)
    print(shlex.join(model_options(folder, model_file)))


def time_resnet_pass(files: list[Path]) -> float:
    """Return the processor seconds of ResNet-18 on these images, without their loading."""
    network = load_resnet(class_count=0)
    images = load_images(files, AUDIT_COST.image_side)
    start = time.process_time()
    run_in_batches(network, images)
    return time.process_time() - start


def copy_images(source: Path, names: list[str], destination: Path, copies: int) -> None:
    """Put numbered copies of each named file into the same subfolder of `destination`."""
    for name in names:
        path = destination / name
        path.parent.mkdir(parents=True, exist_ok=True)
        for number in range(copies):
            shutil.copy(source / name, path.with_stem(f"{path.stem}-{number}"))


def run_audit(arguments: list[str]) -> resource.struct_rusage:
    """Run `xaidiff audit` in a new process, and return what it used from its start to its end."""
    child = subprocess.Popen([sys.executable, "-m", "xaidiff", "audit", *arguments])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The audit failed.")
    return usage


def bench(folder: Path, model_file: Path, out: Path) -> None:
    """Print the processor time and the peak memory of each audit. Their files go into `out`."""
    all_names = [path.relative_to(folder).as_posix() for path in folder.glob("*/*")]
    # Given no true labels, `interleave_classes` only shuffles the names, in a fixed order.
    names = interleave_classes(all_names, Truth({}))[: AUDIT_COST.image_count]
    pass_seconds = time_resnet_pass([folder / name for name in names])
    print(f"One pass of ResNet-18: {pass_seconds:.1f} s", flush=True)

    for copies in AUDIT_COST.copies:
        image_folder = out / f"images-{copies}"
        copy_images(folder, names, image_folder, copies)
        options = model_options(folder, model_file)
        usage = run_audit([str(image_folder), f"--out={out}/audit-{copies}", *options])
        passes = (usage.ru_utime + usage.ru_stime) / pass_seconds
        peak_megabytes = usage.ru_maxrss / 1000  # Linux counts in kilobytes
        image_count = copies * AUDIT_COST.image_count
        print(f"{image_count} images: {passes:.1f} passes, {peak_megabytes:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=("train", "bench"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--most", type=int, help="images of each class to train on")
    parser.add_argument(
        "--size", type=int, default=AUDIT_COST.image_side, help="of the trained model's input"
    )
    parser.add_argument("--out", type=Path, default=Path("reasons-bench"))
    args = parser.parse_args()
    if args.task == "train":
        train(args.folder, args.model, max_per_class=args.most, side=args.size)
    else:
        bench(args.folder, args.model, args.out)


if __name__ == "__main__":
    main()
