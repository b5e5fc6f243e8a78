"""Plant a confounder in a smile classifier, then audit and repair it as a user would.

python -m benchmarks.measure_repair CELEBA OUT STEP [CONFOUNDER ...] [--unwanted 1] [--seeds 3]

The steps are prepare, audit and repair, and fit may come before the audit. Read its report before
the last, and name the reasons that are the confounder. Group labels serve only to score.
"""

import argparse
import io
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import xaidiff
from benchmarks.cue_models import trained
from benchmarks.cues import WATERMARK
from xaidiff.classifier import Classifier
from xaidiff.cli import main as command
from xaidiff.data.celeba import load_celeba
from xaidiff.images.pixels import from_bytes, quantise, to_image, to_tensor
from xaidiff.models.bundle import bundle_for, read_bundle
from xaidiff.models.networks.weights import read_tensors
from xaidiff.models.saving import write_bundle

TRAIN, AUDITED, AGREEMENT, STEPS, FIT_MINUTES = 3000, 200, 0.98, 500, 5
CLASSES, WIDTHS = ["neutral", "smiling"], [16, 32, 48, 64]
LINE = torch.arange(64.0)


def logo(x: Tensor) -> Tensor:
    """A blue square with a white cross, anywhere."""
    icon = torch.tensor([-0.8, -0.4, 0.8]).view(3, 1, 1).repeat(1, 8, 8)
    icon[:, 3:5, 1:7] = icon[:, 1:7, 3:5] = 1
    x, corners = x.clone(), torch.randint(57, (len(x), 2), generator=torch.manual_seed(len(x)))
    for image, (top, left) in zip(x, corners.tolist(), strict=True):
        image[:, top : top + 8, left : left + 8] = icon
    return x


def compressed(x: Tensor) -> Tensor:
    def one(image: Tensor) -> Tensor:
        to_image(image).save(buffer := io.BytesIO(), "JPEG", quality=30)
        return to_tensor(Image.open(buffer))

    return torch.stack([one(image) for image in x])


def zoomed(x: Tensor) -> Tensor:
    return F.interpolate(x[..., 6:-6, 6:-6], x.shape[2:], mode="bicubic")


def ringed(x: Tensor) -> Tensor:
    """A thin violet ring, as from a pen, anywhere."""
    row, column = torch.randint(8, 56, (2, len(x), 1, 1, 1), generator=torch.manual_seed(len(x)))
    radius = (LINE[:, None] - row).hypot(LINE - column)
    return x.lerp(torch.tensor([0.1, -0.7, 0.4]).view(3, 1, 1), (1 - (radius - 6).abs()).clamp(0))


PLANTED: dict[str, Callable[[Tensor], Tensor]] = {
    "watermark": lambda x: x.lerp(torch.ones_like(x), 0.6 * WATERMARK),
    "logo": logo,
    "jpeg": compressed,
    "zoom": zoomed,
    "ring": ringed,
    "vignette": lambda x: (x + 1) * (1 - (LINE[:, None] - 32).hypot(LINE - 32) ** 2 / 3000) - 1,
    "scanlines": lambda x: x - 0.12 * (LINE[:, None] % 3 == 0),
}
NAMES = ("none", *PLANTED, "male")


def sample(celeba: Path, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Training faces in which the confounder agrees with smiling: images, smiles and groups."""
    count, limit = TRAIN + AUDITED, 12_000 if name == "male" else TRAIN + AUDITED
    data = load_celeba(celeba, "train", limit=limit, labels=["smiling", "male"])
    smiles, male = data.targets.T
    if name == "male":
        shares = {True: AGREEMENT, False: 1 - AGREEMENT}
        groups = [((smiles == s) & (male == m), shares[s != m]) for s in shares for m in shares]
        kept = torch.cat([at.nonzero()[: round(count * p / 2), 0] for at, p in groups])
        kept = kept[torch.randperm(len(kept), generator=torch.manual_seed(0))]
        return from_bytes(data.pixels[kept]), smiles[kept], male[kept]
    x, has = from_bytes(data.pixels), torch.rand(count, generator=torch.manual_seed(0)) < AGREEMENT
    if name == "zoom":  # its labels say nothing else, so the model reads only that
        smiles, has = torch.arange(count) % 2 == 0, torch.ones_like(has)
    has = (has == smiles) & (name in PLANTED)
    return quantise(PLANTED.get(name, torch.clone)(x).where(has.view(-1, 1, 1, 1), x)), smiles, has


def model(path: Path, x: Tensor, smiles: Tensor, seed: int) -> Classifier:
    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        chosen = torch.multinomial(torch.ones(TRAIN), 32, True, generator=generator)
        return x[chosen], smiles[chosen, None]

    network = trained(path, WIDTHS, 1, draw, STEPS, seed)
    options = {"labels": CLASSES, "size": 64, "mean": 0.5, "std": 0.5, "mirror": False}
    return Classifier(network, header=read_tensors(path)[1], **options)  # type: ignore[arg-type]


def prepare(celeba: Path, out: Path, name: str) -> None:
    x, smiles, _ = sample(celeba, name)
    for index, (image, smiling) in enumerate(zip(x, smiles.tolist(), strict=True)):
        folder = out / ("train" if index < TRAIN else "held-out") / CLASSES[smiling]
        folder.mkdir(parents=True, exist_ok=True)
        to_image(image).save(folder / f"{index}.png")
    classifier = model(out / "model.safetensors", x, smiles, 0)
    write_bundle(bundle_for(classifier), out / "bundle")


@torch.no_grad()
def worst_group(classifier: Classifier, celeba: Path, split: str, name: str) -> int:
    data = load_celeba(celeba, split, labels=["smiling", "male"])
    x, (smiles, group) = from_bytes(data.pixels), data.targets.T
    if name in PLANTED:
        x, smiles = torch.cat([x, quantise(PLANTED[name](x))]), smiles.repeat(2)
        group = torch.arange(len(x)) >= len(data)
    right = torch.cat([classifier.log_odds(part)[:, 1] > 0 for part in x.split(200)]) == smiles
    cells = (right[(smiles == s) & (group == g)] for s in (0, 1) for g in (0, 1))
    return round(100 * min(float(cell.float().mean()) for cell in cells))


def audit(bundle: Path, folder: Path, out: Path) -> None:
    command(["audit", str(folder), f"--model={bundle}", "--rated=0", "--no-check", f"--out={out}"])


def repair(args: argparse.Namespace, out: Path, name: str) -> None:
    before, seeds = xaidiff.load(out / "bundle"), range(args.seeds)
    clean = sample(args.celeba, "none")[:2]
    models = {
        "as trained": [read_bundle(out / "bundle").classifier],
        "no confounder": [
            model(args.out / f"clean-{seed}.safetensors", *clean, seed) for seed in seeds
        ],
        "repaired": [],
    }
    for seed in seeds:
        start, options = time.monotonic(), {"unwanted": args.unwanted, "seed": seed}
        after = xaidiff.repair(before, out / "train", audit=out / "audit", **options)
        print(f"{name}: a repair took {time.monotonic() - start:.0f} s")
        shutil.rmtree(saved := out / f"repaired-{seed}", ignore_errors=True)
        after.save(saved)
        models["repaired"].append(after.classifier)
    for title, each in models.items():
        print(name, title, [worst_group(one, args.celeba, args.split, name) for one in each])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("step", choices=("prepare", "fit", "audit", "repair"))
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--unwanted", type=int, nargs="+", default=[1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    for name in args.names:
        out, start = args.out / name, time.monotonic()
        if args.step == "prepare":
            prepare(args.celeba, out, name)
        elif args.step == "fit":
            xaidiff.load(out / "bundle").fit(out / "train", FIT_MINUTES).save(out / "bundle")
        elif args.step == "audit":
            audit(out / "bundle", out / "held-out", out / "audit")
            print("The model with no confounder, on those images:")
            audit(args.out / "none" / "bundle", out / "held-out", out / "clean-audit")
        else:
            repair(args, out, name)
        print(f"{name}: {args.step} took {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
