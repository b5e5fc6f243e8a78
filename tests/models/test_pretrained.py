"""`Classifier.from_pretrained` gives the answers and labels of the model's own library."""

import json

import pytest
import torch
from known import PORTRAITS, distance, wide_photo
from PIL import ImageOps

import xaidiff
from xaidiff import Classifier, InputError
from xaidiff.config import Settings
from xaidiff.images.pixels import to_tensor
from xaidiff.loaders.processors import infer_preprocessing
from xaidiff.models.bundle import default_bundle


def owners_answer(name, photo):
    import timm
    import transformers

    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(transform(photo)[None]).softmax(1)[0]
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt")
    return model(**inputs).logits.softmax(1)[0]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
@torch.no_grad()
def test_a_hub_classifier_answers_as_in_its_owners_code(faces, name):
    classifier = Classifier.from_pretrained(name)
    assert classifier.labels[1].startswith("goldfish")
    explainer = xaidiff.Explainer(classifier=classifier, prior=faces.prior, device="cpu")
    ours, theirs = list(explainer.predict(wide_photo()).values()), owners_answer(name, wide_photo())
    assert theirs.max() > 0.05 and ours == pytest.approx(theirs.tolist(), abs=0.01)


@pytest.mark.hub
@pytest.mark.parametrize("method", ["fast", "paper"])
def test_both_samplers_run_on_a_hub_prior(toy, method):
    prior = xaidiff.load_prior("google/ddpm-cifar10-32")
    prior.settings["draws"] = 1
    explainer = xaidiff.Explainer(classifier=toy.classifier, prior=prior, device="cpu")
    target = {"top": explainer.predict(PORTRAITS[0])["top"] < 0.5}
    x = to_tensor(explainer.frame(PORTRAITS[0]).image)
    settings = Settings(target, lam=1, method=method, steps=3)
    examples = explainer.examples(x, settings, ["original", "counterfactual"])
    original, found = examples.values()
    assert 2 < original.fidelity < 6
    assert found.image.size == (16, 16)
    assert distance(found.image, original.image) > 0
    assert found.validity > 1 - original.validity


def assert_fed_alike(classifier, process):
    """To a grey level, whichever way the crop's margin is rounded."""
    model = classifier
    for photo in [*map(wide_photo, (640, 646, 651, 657)), wide_photo().resize(model.size)]:
        found = model.prepare(to_tensor(default_bundle(model).frame(photo).image)[None])[0]
        errors = 255 * (found - process(photo)).abs() * torch.tensor(model.std).view(-1, 1, 1)
        assert errors.mean() < 0.3 and errors.max() < 3


SQUARE = {"height": 64, "width": 64}
TINY = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "hidden_size": 8}
TRANSFORMERS = {
    "ViT": (TINY, {"size": SQUARE, "image_mean": [0.1, 0.2, 0.9], "image_std": [0.3] * 3}),
    "MobileViT": (
        {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
        {"size": {"shortest_edge": 72}, "crop_size": SQUARE},
    ),
    "EfficientNet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        {"size": SQUARE, "include_top": True, "image_std": [0.47, 0.48, 0.46]},
    ),
    "ConvNext": (
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        {"size": {"shortest_edge": 64}},
    ),
    "DeiT": (TINY, {"size": {"height": 80, "width": 80}, "crop_size": SQUARE}),
    "MobileNetV2": (
        {"depth_multiplier": 0.1},
        {"size": {"shortest_edge": 72}, "crop_size": SQUARE, "do_rescale": False},
    ),
}


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_a_transformers_model_gets_what_its_processor_gives(tmp_path, family):
    import transformers

    shape, options = TRANSFORMERS[family]
    config = getattr(transformers, f"{family}Config")(
        **shape, image_size=64, id2label={0: "a", 1: "b"}, problem_type="multi_label_classification"
    )
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    processor = getattr(transformers, f"{family}ImageProcessor")(**options)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    classifier = Classifier.from_pretrained(tmp_path)
    assert (classifier.labels, classifier.multilabel) == (("a", "b"), True)
    assert_fed_alike(classifier, lambda x: processor(x, return_tensors="pt")["pixel_values"][0])


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "test_vit", "test_efficientnet", "mobilevit_xxs", "tf_mobilenetv3_small_075"],
)
def test_a_timm_model_gets_what_its_transform_gives(tmp_path, name):
    import timm

    model = timm.create_model(name, num_classes=2).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    preset = timm.data.resolve_model_data_config(model)
    classifier = Classifier.from_pretrained(tmp_path)
    assert_fed_alike(classifier, timm.data.create_transform(**preset))
    torch.testing.assert_close(classifier.network.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("process", "cause"),
    [
        (lambda image: (to_tensor(image.resize((32, 32))) + 1).sqrt(), "does more than resize"),
        (lambda image: to_tensor(ImageOps.pad(image, (32, 32))), "does more than resize"),
        (to_tensor, "keeps a photo's proportions"),
    ],
    ids=["gamma", "letterbox", "any size"],
)
def test_a_processor_that_cannot_be_followed_is_refused(process, cause):
    with pytest.raises(InputError, match=cause):
        infer_preprocessing(process, 3)


def test_torchvision_builds_its_own_model_and_gives_its_labels_and_preprocessing(monkeypatch):
    from torchvision import models

    state = models.googlenet(init_weights=False).state_dict()
    monkeypatch.setattr(
        models.WeightsEnum, "get_state_dict", lambda _, **options: options["weights_only"] and state
    )
    classifier = Classifier.from_pretrained("torchvision/googlenet")
    assert (classifier.labels[1], classifier.size) == ("goldfish", (224, 224))
    assert classifier.std == (0.229, 0.224, 0.225)
    assert classifier.network.transform_input
    assert torch.equal(classifier.network.fc.weight, state["fc.weight"])


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickled weights are not loaded"):
        Classifier.from_pretrained(tmp_path)


def test_timms_labels_are_read_as_timm_and_transformers_save_them(tmp_path):
    import timm
    import transformers

    model, names = timm.create_model("test_resnet", num_classes=3), ("cat", "dog", "fox")
    config = {"label_names": dict(enumerate(names))}
    timm.models._hub.save_for_hf(model, tmp_path, model_config=config, safe_serialization=True)
    assert Classifier.from_pretrained(tmp_path).labels == names
    with pytest.raises(InputError, match="states labels=cat,dog,fox, which contradicts"):
        Classifier.from_pretrained(tmp_path, labels=names[::-1])
    with pytest.raises(InputError, match="states bgr=False"):
        Classifier.from_pretrained(tmp_path, bgr=True)
    assert Classifier.from_pretrained(tmp_path, size=32).framing.resize == 34
    stored = json.loads((tmp_path / "config.json").read_text()) | {"label_names": names}
    (tmp_path / "config.json").write_text(json.dumps(stored | {"model_args": None}))
    transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path, problem_type="multi_label_classification"
    ).save_pretrained(tmp_path / "tuned")
    tuned = Classifier.from_pretrained(tmp_path / "tuned")
    assert tuned.multilabel and tuned.framing.crop
