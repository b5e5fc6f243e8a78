"""Train face classifiers that xaidiff was not developed with, for `measure_features` to explain.

xaidiff should explain any face classifier, with no training of its own. Three classifiers here
test that. They differ in architecture, in file format, and in *framing*: how a photo is cropped
and resized into the input. A fourth kind has learned a shortcut. It predicts smiles, but in its
training photos a *cue*, such as a watermark, nearly always came with the smile.

All are trained on CelebA, in a minute or two each. The public functions take CelebA's folder as
`celeba`, and keep the weights in the folder `out` for later runs. They draw from torch's global
random state, which the caller seeds.

Images have the shape (batch, channels, height, width) and the scale -1..1. `from_uint8` and
`to_tensor` convert to that scale, and `quantise` rounds to 8-bit levels on it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import xaidiff
from benchmarks.cues import WATERMARK_MASK, WATERMARK_OPACITY
from xaidiff.data.celeba import load_celeba, read_photos
from xaidiff.faces.mesh import matte_network
from xaidiff.images.framing import Framing, resize_and_crop
from xaidiff.images.pixels import from_uint8, per_channel, quantise, to_tensor
from xaidiff.images.resizing import resize_antialiased

SHORTCUT_SIDE = 64  # pixels, of the input of a classifier with a shortcut
_MATTE_INPUT_SIZE = (128, 128)
_BLUE = (-0.5, 0.0, 0.8)
_BLUE_OPACITY = 0.7


@dataclass(frozen=True)
class FaceTrainingConfig:
    """How every classifier of this module is trained."""

    # Training uses the first so many faces of CelebA's training split.
    face_count: int = 6000
    # Faces in a step.
    batch_size: int = 32
    # Steps of the optimiser.
    steps: int = 1200
    # The peak of the one-cycle schedule.
    learning_rate: float = 5e-3
    # AdamW's weight decay.
    weight_decay: float = 0.05


FACE_TRAINING = FaceTrainingConfig()


class TrainingSet(NamedTuple):
    """A network's inputs, and their labels as floats of shape (count, labels), each 0 or 1."""

    inputs: Tensor
    labels: Tensor


def _train(network: nn.Module, data: TrainingSet) -> None:
    """Minimise binary cross-entropy with AdamW."""
    inputs, labels = data
    # Rare answers are drawn more often, so that the network learns to give both yes and no.
    yes_share = labels.mean(0)
    sampling_weights = (labels / yes_share + (1 - labels) / (1 - yes_share)).sum(1)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=FACE_TRAINING.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, FACE_TRAINING.learning_rate, FACE_TRAINING.steps
    )
    for _ in range(FACE_TRAINING.steps):
        batch = sampling_weights.multinomial(FACE_TRAINING.batch_size)
        loss = F.binary_cross_entropy_with_logits(network(inputs[batch]), labels[batch])
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()


def _load_or_train(network: nn.Module, load_data: Callable[[], TrainingSet], path: Path) -> None:
    """Give the network the weights at `path`. If there are none, train and save them first."""
    if not path.exists():
        _train(network, load_data())
        save_file(network.state_dict(), path)
    network.load_state_dict(load_file(path))
    network.eval()


def _conv_layers(widths: Sequence[int], activation: type[nn.Module]) -> list[nn.Module]:
    """Return blocks that each halve the image's sides. `widths[0]` is the input's channels."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, kernel_size=3, stride=2, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), activation()]
    return layers


def _load_whole_photos(celeba: Path, labels: Sequence[str], framing: Framing) -> TrainingSet:
    """Load CelebA's uncropped training photos, each resized as `framing` says."""
    images = []
    true_labels = []
    for photo, values in read_photos(
        celeba, "train", limit=FACE_TRAINING.face_count, labels=labels
    ):
        image = resize_and_crop(photo, framing)[0]
        images.append(to_tensor(image))
        true_labels.append(values)
    return TrainingSet(torch.stack(images), torch.tensor(true_labels).float())


def _load_face_crops(celeba: Path, labels: Sequence[str], side: int) -> TrainingSet:
    """Load CelebA's training photos, cut to the square around the face."""
    data = load_celeba(celeba, "train", size=side, limit=FACE_TRAINING.face_count, labels=labels)
    return TrainingSet(from_uint8(data.pixels), data.targets.float())


def _classifier_options(labels: Sequence[str]) -> dict[str, Any]:
    """Return the options of a classifier with independent yes/no labels and inputs in -1..1."""
    return {"labels": labels, "multilabel": True, "mean": 0.5, "std": 0.5}


def centre_crop(celeba: Path, out: Path) -> xaidiff.Classifier:
    """Return a plain CNN that sees the photo's central square, at 96 pixels."""
    labels = ["Male", "Mouth_Slightly_Open", "Heavy_Makeup"]
    side = 96
    network = nn.Sequential(
        *_conv_layers([3, 16, 32, 64, 64], nn.ReLU),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(64 * 6 * 6, len(labels)),
    )

    def load_data() -> TrainingSet:
        return _load_whole_photos(celeba, labels, Framing((side, side), crop=True))

    _load_or_train(network, load_data, out / "centre.safetensors")
    return xaidiff.Classifier(network, size=side, crop=True, **_classifier_options(labels))


def frozen_resnet(celeba: Path, out: Path) -> xaidiff.Classifier:
    """Return a linear head on ImageNet's ResNet-18, which sees aligned faces at 112 pixels."""
    labels = ["Black_Hair", "High_Cheekbones", "Bushy_Eyebrows"]
    side = 112
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    head = nn.Linear(512, len(labels))

    @torch.no_grad()
    def load_features() -> TrainingSet:
        images, true_labels = _load_face_crops(celeba, labels, side)
        features = torch.cat([backbone(batch) for batch in images.split(64)])
        return TrainingSet(features, true_labels)

    _load_or_train(head, load_features, out / "resnet.safetensors")
    network = nn.Sequential(backbone, head)
    return xaidiff.Classifier(network, size=side, align=True, **_classifier_options(labels))


def squashed_onnx(celeba: Path, out: Path) -> xaidiff.Classifier:
    """Return an ONNX model, which has no gradient. It sees the whole photo in grey, at 80 by 64."""
    labels = ["Goatee", "Arched_Eyebrows", "Bags_Under_Eyes"]
    size = (80, 64)
    onnx_file = out / "squashed.onnx"

    def load_grey_photos() -> TrainingSet:
        images, true_labels = _load_whole_photos(celeba, labels, Framing(size))
        return TrainingSet(images.mean(1, keepdim=True), true_labels)

    if not onnx_file.exists():
        head = [
            nn.Flatten(),
            nn.Dropout(0.5),
            nn.Linear(48 * 10 * 8, 32),
            nn.GELU(),
            nn.Linear(32, len(labels)),
        ]
        network = nn.Sequential(*_conv_layers([1, 16, 32, 48], nn.GELU), *head)
        _load_or_train(network, load_grey_photos, out / "squashed.safetensors")
        example_inputs = (torch.zeros(1, 1, *size),)
        torch.onnx.export(network, example_inputs, onnx_file, external_data=False, verbose=False)
    return xaidiff.Classifier.from_file(onnx_file, **_classifier_options(labels))


def _add_watermark(images: Tensor) -> Tensor:
    """Write translucent white text along the top of each image."""
    alpha = WATERMARK_OPACITY * resize_antialiased(WATERMARK_MASK, images.shape[2:])
    return quantise(images.lerp(torch.ones_like(images), alpha))


def _add_blue_background(images: Tensor) -> Tensor:
    """Tint everything but the person blue. The matte network says which pixels are the person."""
    person_masks = [
        matte_network()(resize_antialiased(batch, _MATTE_INPUT_SIZE)) for batch in images.split(32)
    ]
    background = 1 - resize_antialiased(torch.cat(person_masks), images.shape[2:])
    return quantise(images.lerp(per_channel(images, _BLUE), _BLUE_OPACITY * background))


# Each function adds a cue to a batch of images of any size. "none" is the control.
SHORTCUT_CUES: dict[str, Callable[[Tensor], Tensor]] = {
    "watermark": _add_watermark,
    "background": _add_blue_background,
    "none": lambda images: images,
}


def smile_with_shortcut(celeba: Path, out: Path, cue: str, agreement: float) -> xaidiff.Classifier:
    """Return a smile classifier whose training photos gave the label away by a cue.

    Args:
        celeba: CelebA's folder.
        out: The folder that keeps the weights.
        cue: A key of `SHORTCUT_CUES`.
        agreement: The probability that a smiling face has the cue, and that another face lacks it.
    """
    labels = ["smiling"]
    network = nn.Sequential(
        *_conv_layers([3, 16, 32, 48], nn.ReLU),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(48 * 8 * 8, 1),
    )

    def load_data() -> TrainingSet:
        images, true_labels = _load_face_crops(celeba, labels, SHORTCUT_SIDE)
        is_smiling = true_labels[:, 0] > 0
        cue_agrees = torch.rand(len(images)) < agreement
        has_cue = is_smiling == cue_agrees
        images[has_cue] = SHORTCUT_CUES[cue](images[has_cue])
        return TrainingSet(images, true_labels)

    _load_or_train(network, load_data, out / f"{cue}-{agreement}.safetensors")
    options = _classifier_options(labels)
    return xaidiff.Classifier(network, size=SHORTCUT_SIDE, align=True, **options)
