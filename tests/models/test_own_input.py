"""A model file gets the same input and gives the same probabilities as in its owner's code."""

import numpy as np
import onnx
import pytest
import torch
from known import wide_photo
from onnx import parser
from torch import nn
from torch.jit._trace import trace
from torchvision import transforms

import xaidiff

pytestmark = pytest.mark.filterwarnings("ignore")
LABELS, EXAMPLE = ["a", "b", "c"], torch.zeros(1, 3, 48, 48)
BGR_255 = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
RED = np.full((16, 16, 3), (220, 30, 30), np.uint8)


def owners_input(photo, resize=56):
    pipeline = transforms.Compose([transforms.Resize(resize), transforms.CenterCrop(48)])
    return torch.tensor(np.array(pipeline(photo))[..., ::-1].copy()).permute(2, 0, 1)[None].float()


def keen_model(resize=56):
    """Undecided on the right picture, so that any other one moves its answer."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 48 * 48, 3))
    model[1].weight.data = 0.001 * torch.randn(3, 3 * 48 * 48)
    model[1].bias.data += (
        torch.tensor([0.5, 0, -1]) - model(owners_input(wide_photo(), resize))[0].data
    )
    return model.eval()


def write_onnx(model, path, metadata=None):
    torch.onnx.export(model, (EXAMPLE,), path, dynamo=False)
    onnx.helper.set_model_props(stored := onnx.load(path), metadata or {})
    onnx.save(stored, path)


WRITERS = {
    "m.pt2": lambda model, path: torch.export.save(torch.export.export(model, (EXAMPLE,)), path),
    "m.pt": lambda model, path: trace(model, EXAMPLE).save(path),
    "m.onnx": write_onnx,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_answers_as_in_its_owners_code_whatever_the_prior(name, faces, cli, tmp_path):
    WRITERS[name](model := keen_model(), path := tmp_path / name)
    expected = model(owners_input(wide_photo())).softmax(1)[0].tolist()
    options = {"labels": LABELS, "size": 48, "resize": 56, "bgr": True, "std": 1 / 255}

    def answers(**changes):
        classifier = xaidiff.Classifier.from_file(path, **options | changes)
        mine = xaidiff.Explainer(classifier=classifier, prior=faces.prior)
        return list(xaidiff.load(mine.save(tmp_path / "bundle")).predict(wide_photo()).values())

    assert answers() == pytest.approx(expected, abs=0.01)
    if name == "m.onnx":
        for change in ({"bgr": False}, {"resize": None}, {"align": True}, {"resize": 48}):
            assert answers(**change) != pytest.approx(expected, abs=0.05)
        wide_photo().save(tmp_path / "wide.png")
        flags = xaidiff.Classifier.from_file(path, **options).flags()
        printed = cli("predict", tmp_path / "wide.png", "--classifier", path, *flags)
        assert f"a {answers()[0]:.1%}" in printed


def test_what_an_onnx_file_states_is_followed_and_not_contradicted(tmp_path):
    model, path = keen_model(resize=48), tmp_path / "m.onnx"
    write_onnx(model, path, BGR_255 | {"task": "classify", "names": str(dict(enumerate(LABELS)))})
    expected = model(owners_input(wide_photo(), 48)).softmax(1)[0].tolist()
    for options in ({}, {"std": 0.003921569, "labels": ["x", "y", "z"]}):
        classifier = xaidiff.Classifier.from_file(path, **options)
        says = xaidiff.Explainer(classifier=classifier).predict(wide_photo())
        assert list(says) == options.get("labels", LABELS)
        assert list(says.values()) == pytest.approx(expected, abs=0.01)
    for key, value in {"bgr": False, "std": 0.5, "crop": False, "labels": LABELS[::-1]}.items():
        with pytest.raises(xaidiff.InputError, match=f"states {key}=.*contradicts"):
            xaidiff.Classifier.from_file(path, **{key: value})


@pytest.mark.parametrize(
    ("outputs", "red"),
    [
        ("float[1,3] embedding, float[1,2] p", 0.9514),
        ("float[1,2] p, float[1,2] z", 0.9514),
        ("float[1,2] mean", 0.9514),
        ("float[1,2] int8", 0.9514),
        ("float[1,2] s", 0.9693),
    ],
)
def test_an_onnx_files_probabilities_are_its_own(outputs, red, tmp_path):
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
        net (float[1,3,16,16] x) => ({outputs})
        <float[3,2] w = {{4, 0, 0, 0, 0, 4}}, float half = {{0.5}}, float step = {{0.004}}>
        {{ pooled = GlobalAveragePool(x)  embedding = Flatten(pooled)  z = MatMul(embedding, w)
           p = Softmax(z)  share = Mul(p, half)  mean = Add(share, share)  s = Sigmoid(z)
           q = QuantizeLinear(p, step)  int8 = DequantizeLinear(q, step) }}"""
    onnx.save(parser.parse_model(text), tmp_path / "m.onnx")
    classifier = xaidiff.Classifier.from_file(tmp_path / "m.onnx", labels=["red", "blue"])
    says = xaidiff.Explainer(classifier=classifier).predict(RED)
    assert says["red"] == pytest.approx(red, abs=0.003)
