"""The error for a model in a format that xaidiff cannot read names the format and a remedy."""

import ast
import json
import re
import shutil
import zipfile

import pytest
import shortcut
import torch
from known import grey

import xaidiff

HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(100)


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grey(255, size=32).save("a.png")
    return lambda *options, status=2: cli("predict", "a.png", *options, status=status)


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("a.h5", {"a.h5": HDF5}, "a Keras model.*ONNX"),
        ("a.tflite", {"a.tflite": b"\x1c\0\0\0TFL3"}, "TensorFlow Lite.*--tflite a.tflite"),
        ("m", {"m/saved_model.pb": b""}, "SavedModel.*--saved-model m "),
        ("m", {"m/model.json": b"{}"}, "TensorFlow model for JavaScript.*ONNX"),
        ("m", {"m/config.json": b"{}", "m/model.weights.h5": HDF5}, "a Keras model"),
        ("m", {"m/my model.pt2": b""}, "a folder.* --classifier 'm/my model.pt2'"),
        ("m", {"m/checkpoint-5/config.json": b"{}"}, "--classifier m/checkpoint-5"),
        ("m", {"m/bundle.json": b"{}"}, "a bundle.*--model m"),
        ("m", {"m/a.png": b""}, "no timm or transformers model.*ONNX file"),
        ("m", {"m/adapter_config.json": b"{}"}, "PEFT adapter.*merge_and_unload"),
    ],
)
def test_the_format_and_the_remedy_are_named(predict, tmp_path, name, files, cause):
    for file, content in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(content)
    assert re.search(cause, predict("--classifier", name, "--classes=a,b"))


def test_archives_are_told_apart(predict, tmp_path):
    with zipfile.ZipFile("b.keras", "w") as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("model.weights.h5", HDF5)
    assert "a Keras model" in predict("--classifier=b.keras")
    (tmp_path / "m").mkdir()
    shortcut.write_model(tmp_path / "m" / "model.pt2")
    shutil.make_archive("m", "zip", "m")
    for flag in ("--classifier", "--model"):
        assert re.search("m.zip is a zip archive.* Unpack it", predict(flag, "m.zip"))
    with pytest.raises(xaidiff.InputError, match="m is a folder"):
        xaidiff.Classifier.from_file("m")


def test_the_remedy_for_bare_weights_is_python(predict):
    torch.save(shortcut.model().state_dict(), "m.pth")
    remedy = predict("--classifier=m.pth").partition("input shape: ")[2]
    assert ast.unparse(ast.parse(remedy).body[0].value.func) == "torch.export.save"


@pytest.fixture
def checkpoint(predict, tmp_path):
    """As a Trainer saves it, with no processor."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, num_hidden_layers=1, id2label={0: "cat", 1: "dog"}, **sizes
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.classifier.weight.data *= 30
    model.save_pretrained("checkpoint")
    return model, tmp_path / "checkpoint"


def test_options_fill_in_for_a_missing_processor(predict, checkpoint):
    model, folder = checkpoint
    assert re.search("without its image processor.*--mean", predict("--classifier", folder))
    own = model(torch.full((1, 3, 32, 32), 2.0)).logits.softmax(1)[0, 1]
    assert f"dog {own:.1%}" in predict("--classifier", folder, "--mean=0.5", "--std=0.25", status=0)


def test_a_regression_head_and_an_adapter_are_not_ignored(predict, checkpoint):
    folder, options = checkpoint[1], ("--mean=0", "--std=1")
    config = json.loads((folder / "config.json").read_text()) | {"problem_type": "regression"}
    (folder / "config.json").write_text(json.dumps(config))
    assert "is a regression model" in predict("--classifier", folder, *options)
    (folder / "adapter_config.json").write_text("{}")
    assert "PEFT adapter" in predict("--classifier", folder, *options)


def test_a_pretrained_models_card_goes_into_its_bundle(checkpoint, tmp_path):
    (checkpoint[1] / "README.md").write_text(card := "---\nlicense: cc-by-nc-4.0\n---\nMine.")
    classifier = xaidiff.Classifier.from_pretrained(checkpoint[1], mean=0, std=1)
    saved = xaidiff.Explainer(classifier=classifier).save(tmp_path / "bundle")
    assert (saved / "README.md").read_text() == card
