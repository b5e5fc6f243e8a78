"""An eyeglasses classifier unlike the shipped one: a ResNet-18 at 48 pixels, ImageNet-normalised.

python scripts/second_classifier.py CELEBA
xaidiff evaluate CELEBA --classifier scripts/second_classifier.py:build --target eyeglasses ...
"""

import sys
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize

import xaidiff
from xaidiff._data.celeba import load_celeba

WEIGHTS = Path("out/resnet18.safetensors")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIZE, STEPS, BATCH = 48, 200, 48


def build() -> xaidiff.Classifier:
    module = timm.create_model("resnet18", num_classes=1)
    module.load_state_dict(load_file(WEIGHTS))
    return xaidiff.Classifier(module, labels=["eyeglasses"], size=SIZE, mean=MEAN, std=STD)


def fine_tune(folder: Path) -> None:
    generator = torch.manual_seed(0)
    data, test = load_celeba(folder, "train", SIZE, limit=8000), load_celeba(folder, "test", SIZE)
    module = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=1)
    optimiser = torch.optim.AdamW(module.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, STEPS, pct_start=0.1)
    for _ in range(STEPS):
        pixels, targets = data.draw(BATCH, generator, 1.0 + 2 * data.column("eyeglasses"))
        logits = module(normalize(pixels / 255, MEAN, STD))
        F.binary_cross_entropy_with_logits(logits, targets[:, :1].float()).backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    WEIGHTS.parent.mkdir(exist_ok=True)
    save_file(module.state_dict(), WEIGHTS)
    with torch.no_grad():
        said = module.eval()(normalize(test.pixels / 255, MEAN, STD))[:, 0] > 0
    print(f"test accuracy: {(said == test.column('eyeglasses')).float().mean():.2%}")


if __name__ == "__main__":
    fine_tune(Path(sys.argv[1]))
