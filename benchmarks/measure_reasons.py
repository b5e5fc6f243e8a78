"""A linear head on a frozen ResNet-18, and what the reasons of such a model cost.

python -m benchmarks.measure_reasons train FOLDER MODEL.pt2 [--most N]   # one subfolder a class
python -m benchmarks.measure_reasons bench FOLDER MODEL.pt2 --out DIR    # 500 images, then 5,000

Times are of the processor, so that other work on the machine does not count.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from xaidiff.data.truth import Truth, balanced
from xaidiff.images.pixels import image_bytes

SIDE, COUNT, MEAN, STD = 168, 500, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def classes_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def flags(folder: Path, model: Path) -> list[str]:
    values = {"classes": classes_in(folder), "mean": MEAN, "std": STD}
    listed = [f"--{name}={','.join(map(str, each))}" for name, each in values.items()]
    return [f"--classifier={model}", *listed]


@torch.no_grad()
def features(files: list[Path], side: int = SIDE) -> tuple[Tensor, float]:
    """Also the seconds that the network itself took."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    images = (
        Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
        for file in files
    )
    x = torch.stack([image_bytes(image) for image in images]) / 255
    x = (x - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    start = time.process_time()
    return torch.cat([network(batch) for batch in x.split(16)]), time.process_time() - start


def train(folder: Path, model: Path, most: int | None, side: int) -> None:
    """Logistic regression with balanced classes."""
    classes = [sorted((folder / name).iterdir())[:most] for name in classes_in(folder)]
    x, _ = features([file for files in classes for file in files], side)
    y = torch.tensor([index for index, files in enumerate(classes) for _ in files])
    torch.manual_seed(0)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    head = network.eval().fc
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = head.weight.square().sum() / (0.6 * len(y))
        (value := F.cross_entropy(head(x), y, 1 / y.bincount()) + penalty).backward()
        return value

    optimiser.step(loss)
    example, batch = (torch.zeros(2, 3, side, side),), ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(network, example, dynamic_shapes=batch), model)
    print(shlex.join(flags(folder, model)))


def bench(folder: Path, model: Path, out: Path) -> None:
    """The whole command, from its start to the report."""
    names = [path.relative_to(folder).as_posix() for path in folder.glob("*/*")]
    names = balanced(names, Truth({}))[:COUNT]
    _, one_pass = features([folder / name for name in names])
    print(f"One pass of ResNet-18: {one_pass:.1f} s", flush=True)
    for times in (1, 10):
        for name in names:
            (target := out / f"images-{times}" / name).parent.mkdir(parents=True, exist_ok=True)
            for copy in range(times):
                shutil.copy(folder / name, target.with_stem(f"{target.stem}-{copy}"))
        audit = ["audit", f"{out}/images-{times}", f"--out={out}/audit-{times}"]
        child = subprocess.Popen([sys.executable, "-m", "xaidiff", *audit, *flags(folder, model)])
        _, status, used = os.wait4(child.pid, 0)
        if status:
            sys.exit("The audit failed.")
        seconds, peak = used.ru_utime + used.ru_stime, used.ru_maxrss / 1000
        print(f"{times * COUNT} images: {seconds / one_pass:.1f} passes, {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("train", "bench"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--most", type=int, help="images of each class to train on")
    parser.add_argument("--size", type=int, default=SIDE, help="of the trained model's input")
    parser.add_argument("--out", type=Path, default=Path("reasons-bench"))
    args = parser.parse_args()
    if args.task == "train":
        train(args.folder, args.model, args.most, args.size)
    else:
        bench(args.folder, args.model, args.out)
