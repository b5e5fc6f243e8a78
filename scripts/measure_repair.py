"""Plant a confounder in a smile classifier, then fit, audit and repair it as a user would.

python scripts/measure_repair.py CELEBA OUT STEP [CONFOUNDER ...] [--unwanted 1] [--seeds 3]

The steps are prepare, fit, audit and repair. Read OUT/CONFOUNDER/audit/report.html before the
last, and name the reasons that are the confounder. Group labels serve only to score.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

import xaidiff
from xaidiff._data.celeba import load_celeba
from xaidiff._evaluation.rule_models import trained
from xaidiff._evaluation.rules import WATERMARK
from xaidiff._images.pixels import from_bytes, quantise, to_image, to_tensor
from xaidiff._models.bundle import read_bundle, read_prior
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.saving import write_bundle
from xaidiff._models.weights import read_tensors

TRAIN, AUDITED, AGREEMENT, STEPS, FIT_MINUTES = 3000, 200, 0.98, 500, 5
CLASSES, WIDTHS = ["neutral", "smiling"], [16, 32, 48, 64]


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


PLANTED: dict[str, Callable[[Tensor], Tensor]] = {
    "watermark": lambda x: x.lerp(torch.ones_like(x), 0.6 * WATERMARK),
    "logo": logo,
    "jpeg": compressed,
}
NAMES = (*PLANTED, "male", "none")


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
    has = (has == smiles) & (name in PLANTED)
    return quantise(PLANTED.get(name, torch.clone)(x).where(has.view(-1, 1, 1, 1), x)), smiles, has


def model(path: Path, x: Tensor, smiles: Tensor, weights: Tensor, seed: int) -> TorchClassifier:
    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        chosen = torch.multinomial(weights[:TRAIN], 32, True, generator=generator)
        return x[chosen], smiles[chosen, None]

    network = trained(path, WIDTHS, 1, draw, STEPS, seed)
    options = {"labels": CLASSES, "size": 64, "mean": 0.5, "std": 0.5, "mirror": False}
    return TorchClassifier(network, header=read_tensors(path)[1], **options)  # type: ignore[arg-type]


def prepare(celeba: Path, out: Path, name: str) -> None:
    x, smiles, _ = sample(celeba, name)
    for index, (image, smiling) in enumerate(zip(x, smiles.tolist(), strict=True)):
        folder = out / ("train" if index < TRAIN else "held-out") / CLASSES[smiling]
        folder.mkdir(parents=True, exist_ok=True)
        to_image(image).save(folder / f"{index}.png")
    classifier = model(out / "model.safetensors", x, smiles, torch.ones(len(x)), 0)
    write_bundle(read_prior("faces").joined_by(classifier), out / "bundle")


@torch.no_grad()
def worst_group(classifier: TorchClassifier, celeba: Path, split: str, name: str) -> int:
    data = load_celeba(celeba, split, labels=["smiling", "male"])
    x, (smiles, group) = from_bytes(data.pixels), data.targets.T
    if name in PLANTED:
        x, smiles = torch.cat([x, quantise(PLANTED[name](x))]), smiles.repeat(2)
        group = torch.arange(len(x)) >= len(data)
    right = torch.cat([classifier.margins(part)[:, 1] > 0 for part in x.split(200)]) == smiles
    cells = (right[(smiles == s) & (group == g)] for s in (0, 1) for g in (0, 1))
    return round(100 * min(float(cell.float().mean()) for cell in cells))


def repair(args: argparse.Namespace, out: Path, name: str) -> None:
    x, smiles, group = sample(args.celeba, name)
    cells = 2 * smiles + group
    balance = 1 / cells.bincount()[cells]
    before, seeds = xaidiff.load(out / "bundle"), range(args.seeds)
    clean = sample(args.celeba, "none")[:2]
    models = {
        "as trained": [read_bundle(out / "bundle").classifier],
        "no confounder": [
            model(args.out / f"clean-{seed}.safetensors", *clean, torch.ones(len(x)), seed)
            for seed in seeds
        ],
        "balanced groups": [
            model(out / f"balanced-{seed}.safetensors", x, smiles, balance, seed) for seed in seeds
        ],
        "repaired": [],
    }
    for seed in seeds:
        start, options = time.monotonic(), {"unwanted": args.unwanted, "seed": seed}
        after = xaidiff.repair(before, out / "train", audit=out / "audit", **options)
        print(f"{name}: a repair took {time.monotonic() - start:.0f} s")
        after.save(out / f"repaired-{seed}")
        models["repaired"].append(after.classifier._model)  # noqa: SLF001
    for title, each in models.items():
        print(name, title, [worst_group(one, args.celeba, args.split, name) for one in each])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("step", choices=("prepare", "fit", "audit", "repair"))
    parser.add_argument("names", nargs="*", default=NAMES[:-1])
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
            xaidiff.audit(xaidiff.load(out / "bundle"), out / "held-out", out=out / "audit")
        else:
            repair(args, out, name)
        print(f"{name}: {args.step} took {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
