import numpy as np
import pytest
import torch
from known import PORTRAITS, distance, gaussian_prior
from PIL import Image

import xaidiff
from xaidiff import Classifier, InputError
from xaidiff._engine.batch import Case
from xaidiff._images.pixels import to_tensor
from xaidiff._models.processors import follow_processor
from xaidiff._settings import Settings


def runner_up(explainer, image):
    now = explainer.predict(image)
    return sorted(now, key=now.get)[-2]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "method"), [("timm/resnet18.a1_in1k", "fast"), ("microsoft/resnet-50", "paper")]
)
def test_a_hub_classifier_is_explained(faces, name, method, rough_fidelity):
    classifier = Classifier.from_pretrained(name)
    assert (len(classifier.labels), classifier._model.size) == (1000, (224, 224))
    assert classifier.labels[1].startswith("goldfish")
    assert classifier._model._mean == pytest.approx((0.485, 0.456, 0.406))
    small = Classifier.from_pretrained(name, size=64)  # at 224, a failing search takes minutes
    explainer = xaidiff.Explainer(classifier=small, prior=faces.prior, device="cpu")
    target = runner_up(explainer, PORTRAITS[0])
    result = explainer.explain(PORTRAITS[0], target=target, method=method, steps=2)
    assert result.adversarial.valid
    assert result.counterfactual.closeness > 0


@pytest.mark.hub
@pytest.mark.parametrize("method", ["fast", "paper"])
def test_both_samplers_run_on_a_hub_prior(toy, method, rough_fidelity):
    prior = xaidiff.load_prior("google/ddpm-cifar10-32")
    explainer = xaidiff.Explainer(classifier=toy.classifier, prior=prior, device="cpu")
    target = {"top": explainer.predict(PORTRAITS[0])["top"] < 0.5}
    x = to_tensor(explainer._engine.frame(PORTRAITS[0]).image)
    case = Case(x, Settings(target, lam=1, method=method, steps=3), alternatives=False)
    (examples,) = explainer._engine.examples([case], ["original", "counterfactual"])
    original, found = examples.values()
    assert 2 < original.fidelity < 6
    assert found.image.size == (32, 32)
    assert distance(found.image, original.image) > 0
    assert found.validity > 1 - original.validity


def quadrants(side):
    """Four colours. A centre crop leaves this picture as it is."""
    colours = np.uint8([[[230, 40, 10], [20, 200, 90]], [[60, 30, 250], [255, 240, 130]]])
    return Image.fromarray(colours).resize((side, side), Image.Resampling.NEAREST)


def assert_fed_alike(classifier, layer_type, expected, side):
    """Compare what reaches the network's first layer, away from the resampled seams."""
    fed, network = [], classifier._network
    first = next(layer for layer in network.modules() if isinstance(layer, layer_type))
    first.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(size=side))
    explainer.predict(quadrants(side))
    found = next(batch for batch in fed if len(batch) == 1)[0]
    assert found.shape == expected.shape
    inside = torch.cat([torch.arange(side // 2 - 4), torch.arange(side // 2 + 4, side)])
    found, expected = (image[:, inside][:, :, inside] for image in (found, expected))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    return explainer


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


@pytest.mark.filterwarnings("ignore:The classifier's outputs lie")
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
    expected = processor(quadrants(64), return_tensors="pt")["pixel_values"][0]
    classifier = Classifier.from_pretrained(tmp_path)
    assert (classifier.labels, classifier.multilabel) == (("a", "b"), True)
    assert_fed_alike(classifier, type(model), expected, 64)


@pytest.mark.filterwarnings("ignore:The classifier's outputs lie")
@pytest.mark.parametrize(
    "name",
    ["test_resnet", "test_vit", "test_efficientnet", "mobilevit_xxs", "tf_mobilenetv3_small_075"],
)
def test_a_timm_model_gets_what_its_transform_gives(tmp_path, name):
    import timm

    model = timm.create_model(name, num_classes=2).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    preset = timm.data.resolve_model_data_config(model)
    side = preset["input_size"][-1]
    expected = timm.data.create_transform(**preset)(quadrants(side))
    classifier = Classifier.from_pretrained(tmp_path)
    assert_fed_alike(classifier, type(model), expected, side)
    torch.testing.assert_close(classifier._network.state_dict(), model.state_dict())


def test_a_processor_that_does_more_than_normalise_is_refused():
    def gamma(image):
        return (to_tensor(image) + 1).sqrt()

    with pytest.raises(InputError, match="does more than resize and normalise"):
        follow_processor(torch.nn.Identity(), gamma, 3, 8)


def test_torchvision_builds_its_own_model_and_gives_its_labels_and_preprocessing(monkeypatch):
    from torchvision import models

    state = models.googlenet(init_weights=False).state_dict()
    monkeypatch.setattr(
        models.WeightsEnum, "get_state_dict", lambda _, **options: options["weights_only"] and state
    )
    classifier = Classifier.from_pretrained("torchvision/googlenet")
    assert (classifier.labels[1], classifier._model.size) == ("goldfish", (224, 224))
    assert classifier._model._std == (0.229, 0.224, 0.225)
    assert classifier._network.transform_input
    assert torch.equal(classifier._network.fc.weight, state["fc.weight"])


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickled weights are not loaded"):
        Classifier.from_pretrained(tmp_path)
