"""Face classifiers that the face model has never seen. Each is trained once, in a minute or two."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import xaidiff
from benchmarks.cues import WATERMARK
from xaidiff.data.celeba import load_celeba, photos
from xaidiff.faces.mesh import matte_network
from xaidiff.images.framing import Framing, resized
from xaidiff.images.pixels import from_bytes, per_channel, quantise, to_tensor
from xaidiff.images.resizing import stretch

_FACES, _BATCH, _STEPS = 6000, 32, 1200


def _trained(
    network: nn.Module, data: Callable[[], tuple[Tensor, Tensor]], path: Path
) -> nn.Module:
    """Rare answers are drawn more often, so that the network gives both."""
    if not path.exists():
        x, labels = data()
        shares = labels.mean(0)
        weights = (labels / shares + (1 - labels) / (1 - shares)).sum(1)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, _STEPS)
        for _ in range(_STEPS):
            chosen = weights.multinomial(_BATCH)
            F.binary_cross_entropy_with_logits(network(x[chosen]), labels[chosen]).backward()
            optimiser.step()
            rates.step()
            optimiser.zero_grad()
        save_file(network.state_dict(), path)
    network.load_state_dict(load_file(path))
    return network.eval()


def _convolutions(widths: Sequence[int], activation: type[nn.Module]) -> list[nn.Module]:
    pairs = itertools.pairwise(widths)
    blocks = ((nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), activation()) for a, b in pairs)
    return [layer for block in blocks for layer in block]


def _framed(celeba: Path, labels: Sequence[str], framing: Framing) -> tuple[Tensor, Tensor]:
    rows = photos(celeba, "train", limit=_FACES, labels=labels)
    pairs = [(to_tensor(resized(photo, framing)[0]), values) for photo, values in rows]
    return torch.stack([x for x, _ in pairs]), torch.tensor([each for _, each in pairs]).float()


def _aligned(celeba: Path, labels: Sequence[str], side: int) -> tuple[Tensor, Tensor]:
    data = load_celeba(celeba, "train", side, _FACES, labels)
    return from_bytes(data.pixels), data.targets.float()


def _options(labels: Sequence[str]) -> dict[str, Any]:
    return {"labels": labels, "multilabel": True, "mean": 0.5, "std": 0.5}


def centre_crop(celeba: Path, out: Path) -> xaidiff.Classifier:
    """A plain CNN on the photo's central square, at 96 pixels."""
    labels, framing = ["Male", "Mouth_Slightly_Open", "Heavy_Makeup"], Framing((96, 96), crop=True)
    layers = _convolutions([3, 16, 32, 64, 64], nn.ReLU)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(64 * 36, 3))
    _trained(network, lambda: _framed(celeba, labels, framing), out / "centre.safetensors")
    return xaidiff.Classifier(network, size=96, crop=True, **_options(labels))


def frozen_resnet(celeba: Path, out: Path) -> xaidiff.Classifier:
    """A linear head on ImageNet's ResNet-18, for aligned faces of 112 pixels."""
    labels = ["Black_Hair", "High_Cheekbones", "Bushy_Eyebrows"]
    body = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()

    @torch.no_grad()
    def features() -> tuple[Tensor, Tensor]:
        x, truth = _aligned(celeba, labels, 112)
        return torch.cat([body(batch) for batch in x.split(64)]), truth

    head = _trained(nn.Linear(512, 3), features, out / "resnet.safetensors")
    return xaidiff.Classifier(nn.Sequential(body, head), size=112, align=True, **_options(labels))


def squashed_onnx(celeba: Path, out: Path) -> xaidiff.Classifier:
    """An ONNX file with no gradient. It sees the whole photo in grey, at 80 by 64 pixels."""
    labels, size = ["Goatee", "Arched_Eyebrows", "Bags_Under_Eyes"], (80, 64)

    def data() -> tuple[Tensor, Tensor]:
        x, truth = _framed(celeba, labels, Framing(size))
        return x.mean(1, keepdim=True), truth

    if not (file := out / "squashed.onnx").exists():
        head = nn.Flatten(), nn.Dropout(0.5), nn.Linear(48 * 80, 32), nn.GELU(), nn.Linear(32, 3)
        network = nn.Sequential(*_convolutions([1, 16, 32, 48], nn.GELU), *head)
        _trained(network, data, out / "squashed.safetensors")
        example = (torch.zeros(1, 1, *size),)
        torch.onnx.export(network, example, file, external_data=False, verbose=False)
    return xaidiff.Classifier.from_file(file, **_options(labels))


def _with_watermark(x: Tensor) -> Tensor:
    return quantise(x.lerp(torch.ones_like(x), 0.6 * stretch(WATERMARK, x.shape[2:])))


def _on_blue(x: Tensor) -> Tensor:
    person = torch.cat([matte_network()(stretch(each, (128, 128))) for each in x.split(32)])
    outside = 1 - stretch(person, x.shape[2:])
    return quantise(x.lerp(per_channel(x, (-0.5, 0.0, 0.8)), 0.7 * outside))


CUES = {"watermark": _with_watermark, "background": _on_blue, "none": lambda x: x}


def shortcut(celeba: Path, out: Path, cue: str, agreement: float) -> xaidiff.Classifier:
    """A smile classifier, in whose training photos a cue agreed with the label this often."""

    def data() -> tuple[Tensor, Tensor]:
        x, smiles = _aligned(celeba, ["smiling"], 64)
        has_cue = (smiles[:, 0] > 0) == (torch.rand(len(x)) < agreement)
        x[has_cue] = CUES[cue](x[has_cue])
        return x, smiles

    layers = _convolutions([3, 16, 32, 48], nn.ReLU)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(48 * 64, 1))
    _trained(network, data, out / f"{cue}-{agreement}.safetensors")
    return xaidiff.Classifier(network, size=64, align=True, **_options(["smiling"]))
