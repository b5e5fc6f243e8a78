"""TorchScript, `torch.export` and ONNX files predict like their module, or say why not."""

import os
import zipfile

import pytest
import torch
from known import PORTRAITS
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace
from torchvision.transforms import Resize

import xaidiff
from xaidiff.loaders import onnx_network
from xaidiff.repairing.exporting import weights_by_original_name
from xaidiff.repairing.tuning import trainable_weights

pytestmark = pytest.mark.filterwarnings("ignore")
LABELS, SHAPE = ["a", "b", "c"], (1, 1, 12, 20)


def network():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Dropout(), nn.Linear(16, 3))
    model[-1].weight.data *= 20
    return model.eval()


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def exported(model, path, shape=SHAPE, dtype=None, **options):
    with path.open("wb") as file:
        torch.export.save(
            torch.export.export(model, (torch.zeros(shape, dtype=dtype),), **options), file
        )


def onnx(model, path, shape=SHAPE):
    torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=False)


def on_a_gpu(model, path):
    exported(model, path.with_name("cpu.pt2"))
    with zipfile.ZipFile(path.with_name("cpu.pt2")) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data, absent = old.read(name), b'"cuda", "index": 99'
            new.writestr(name, data.replace(b'"cpu", "index": null', absent))


class Branching(nn.Module):
    def forward(self, x):
        return (x / 255 if x.max() > 1.0 else x).flatten(1)[:, :3]


WRITERS = {
    "scripted.pt": lambda m, p: script(m.train()).save(p),
    "traced.pth": lambda m, p: trace(m, torch.zeros(SHAPE)).save(p),
    "fixed.pt2": exported,
    "dynamic.pt": lambda m, p: exported(
        m, p, (2, *SHAPE[1:]), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    ),
    "two heads.pt2": lambda m, p: exported(Wrapped(m, after=lambda y: (y[:, :2], y)), p),
    "named.pt2": lambda m, p: exported(Wrapped(m, after=lambda y: {"aux": -y, "scores": y}), p),
    "batch in the graph.pt2": lambda m, p: exported(
        Wrapped(m, after=lambda y: y.reshape(3, 1).T), p
    ),
    "plain.onnx": onnx,
    "last, softmax, batch of 4.onnx": lambda m, p: onnx(
        Wrapped(m, lambda x: x.permute(0, 3, 1, 2), lambda y: y.softmax(1)), p, (4, 12, 20, 1)
    ),
}


def explainer_of(classifier, digits):
    return xaidiff.Explainer(classifier=classifier, prior=digits.prior)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_predicts_like_the_module_and_is_saved(name, tmp_path, digits, capfd):
    model, options = network(), {"labels": LABELS, "mean": 0.4, "std": 0.3}
    plain = xaidiff.Classifier(model, size=(12, 20), **options)
    WRITERS[name](model, tmp_path / name)
    size = (12, 20) if name.startswith(("scripted", "traced")) else None
    opened = xaidiff.Classifier.from_file(tmp_path / name, size=size, **options)
    assert "can run code" in capfd.readouterr().err
    x = torch.rand(5, 1, 12, 20)
    torch.testing.assert_close(opened.log_odds(x), plain.log_odds(x), atol=1e-3, rtol=0)
    torch.testing.assert_close(opened.guiding_log_odds(x), opened.log_odds(x))
    saved = xaidiff.load(explainer_of(opened, digits).save(tmp_path / "bundle"))
    expected = explainer_of(plain, digits).predict(PORTRAITS[0], align=False)
    assert saved.predict(PORTRAITS[0], align=False) == pytest.approx(expected, abs=1e-4)
    if name in ("scripted.pt", "fixed.pt2"):
        network().load_state_dict(weights_by_original_name(saved.classifier.network))
        assert len(trainable_weights(saved.classifier.network)) == len(list(model.parameters()))


@pytest.mark.parametrize(
    ("name", "write", "options", "cause"),
    [
        ("m.pt", lambda m, p: torch.save(m.state_dict(), p), {}, "bare weights.*export"),
        ("m.pt", torch.save, {}, "pickled module"),
        ("m.pt2", lambda m, p: p.write_text("version https://git-lfs"), {}, "cannot be read"),
        ("m.onnx", lambda m, p: p.write_bytes(b"\xff" * 40), {}, "cannot be read"),
        ("m.pt2", lambda m, p: None, {}, "no model file"),
        ("m.pt2", exported, {"size": 32}, "12 high and 20 wide, not 32 and 32"),
        ("m.pt2", exported, {"labels": ["a", "b"]}, "3 outputs but 2 labels"),
        ("m.pt2", exported, {"labels": None}, "does not name its outputs"),
        ("m.pt2", lambda m, p: exported(m.train(), p), {}, "training mode"),
        ("m.pt2", lambda m, p: exported(nn.Sequential(nn.Dropout2d(), m), p), {}, "training mode"),
        ("m.pt2", lambda m, p: exported(m.half(), p, dtype=torch.half), {}, r"model\.float\(\)"),
        ("m.pt2", on_a_gpu, {}, "made on a GPU.*model.cpu"),
        ("m.pt", lambda m, p: script(Branching()).save(p), {"size": 8}, "branch on its pixels"),
        ("m.pt", WRITERS["scripted.pt"], {}, "does not say its images' size"),
        ("m.pt", WRITERS["scripted.pt"], {"size": 2}, "Check the size"),
    ],
)
def test_a_file_that_will_not_do_gets_its_cause(name, write, options, cause, tmp_path):
    write(network(), tmp_path / name)
    with pytest.raises(xaidiff.InputError, match=cause):
        xaidiff.Classifier.from_file(tmp_path / name, **{"labels": LABELS} | options)


def test_the_flags_go_with_a_file(cli, tmp_path):
    assert "--size describes a model file" in cli("check", "--size=8", status=2)
    exported(network(), path := tmp_path / "model.pt2")
    assert "with --classifier" in cli("check", "--model", path, status=2)


def test_with_no_prior_it_predicts_and_says_to_fit(tmp_path):
    explainer = xaidiff.Explainer(classifier=xaidiff.Classifier(network(), labels=LABELS, size=12))
    says = explainer.predict(PORTRAITS[0])
    with pytest.raises(xaidiff.InputError, match=r"no prior.*fit"):
        explainer.explain(PORTRAITS[0], target=min(says, key=says.get))
    assert xaidiff.load(explainer.save(tmp_path)).predict(PORTRAITS[0]) == pytest.approx(says)


@pytest.mark.parametrize("layer", [nn.AdaptiveMaxPool2d(6), Resize((6, 6))], ids=str)
def test_common_layers_beyond_the_core_operations_open(layer, tmp_path):
    exported(model := nn.Sequential(layer, network()), path := tmp_path / "m.pt2")
    opened, x = xaidiff.Classifier.from_file(path, labels=LABELS), torch.rand(2, *SHAPE[1:])
    torch.testing.assert_close(opened.outputs(2 * x - 1), model(x))


def test_a_graph_for_one_image_keeps_its_statistics_to_that_image(tmp_path):
    model = Wrapped(network(), before=lambda x: (x - x.mean()) / (x.std() + 1e-5))
    exported(model, path := tmp_path / "m.pt2")
    x = 0.2 * torch.rand(2, *SHAPE[1:]) + torch.tensor([0.05, 0.75]).view(2, 1, 1, 1)
    found = xaidiff.Classifier.from_file(path, labels=LABELS).outputs(2 * x - 1)
    torch.testing.assert_close(found, torch.cat([*map(model, x.split(1))]), atol=1e-3, rtol=0)


def test_a_torchscript_module_is_saved(digits, tmp_path):
    mine = explainer_of(xaidiff.Classifier(script(network()), labels=LABELS, size=12), digits)
    says = xaidiff.load(mine.save(tmp_path)).predict(PORTRAITS[0])
    assert says == pytest.approx(mine.predict(PORTRAITS[0]), abs=1e-5)


def test_a_file_larger_than_the_memory_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.utils.memory.memory_limit", lambda: 100)
    (tmp_path / "big.onnx").write_bytes(bytes(200))
    with pytest.raises(xaidiff.InputError, match=r"big\.onnx is too large"):
        xaidiff.Classifier.from_file(tmp_path / "big.onnx", labels=LABELS)


def test_onnx_runtime_is_imported_with_its_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr("importlib.import_module", lambda _: os.environ["ORT_DISABLE_TELEMETRY"])
    assert onnx_network.import_onnx_package("onnxruntime") == "1"


def test_a_model_with_channels_last_is_not_tied_to_the_batch_of_its_export(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    exported(model.to(memory_format=torch.channels_last), tmp_path / "m.pt2", (2, 3, 8, 8))
    assert xaidiff.Classifier.from_file(tmp_path / "m.pt2", labels=LABELS).network.batch is None
