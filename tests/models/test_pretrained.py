import pytest
import torch
from known import PORTRAITS, GaussianPrior, distance, grey

import xaidiff
from xaidiff import Classifier, InputError


def runner_up(explainer, image):
    now = explainer.predict(image)
    return sorted(now, key=now.get)[-2]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_a_hub_classifier_is_explained(faces, name):
    classifier = Classifier.from_pretrained(name)
    assert (len(classifier.labels), classifier._size) == (1000, (224, 224))
    assert classifier.labels[1].startswith("goldfish")
    assert classifier._mean == pytest.approx((0.485, 0.456, 0.406))
    explainer = xaidiff.Explainer(classifier=classifier, prior=faces.prior, device="cpu")
    result = explainer.explain(PORTRAITS[0], target=runner_up(explainer, PORTRAITS[0]), steps=2)
    assert result.adversarial.valid
    assert result.counterfactual.closeness > 0


@pytest.mark.hub
@pytest.mark.parametrize("method", ["fast", "paper"])
def test_both_samplers_run_on_a_hub_prior(toy, method):
    prior = xaidiff.load_prior("google/ddpm-cifar10-32")
    explainer = xaidiff.Explainer(classifier=toy.classifier, prior=prior, device="cpu")
    target = {"top": explainer.predict(PORTRAITS[0])["top"] < 0.5}
    result = explainer.explain(PORTRAITS[0], target=target, method=method, steps=4, lam=1)
    assert 2 < result.original.fidelity < 6
    assert result.counterfactual.image.size == (32, 32)
    assert distance(result.counterfactual.image, result.original.image) > 0
    assert result.counterfactual.validity > 1 - result.original.validity


def test_a_transformers_folder_gives_its_labels_and_preprocessing(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    shape = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = ViTConfig(
        **shape,
        image_size=32,
        initializer_range=0.5,
        id2label={0: "a", 1: "b"},
        problem_type="multi_label_classification",
    )
    model = ViTForImageClassification(config).eval()
    processor = ViTImageProcessor(
        size={"height": 32, "width": 32}, image_mean=[0.1, 0.2, 0.9], image_std=[0.3] * 3
    )
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    expected = model(**processor(grey(), return_tensors="pt")).logits.sigmoid()[0].tolist()
    explainer = xaidiff.Explainer(
        classifier=Classifier.from_pretrained(tmp_path), prior=GaussianPrior(), device="cpu"
    )
    assert explainer.predict(grey()) == pytest.approx(
        dict(zip("ab", expected, strict=True)), abs=1e-4
    )


def test_a_torchvision_name_gives_its_labels_and_preprocessing(monkeypatch):
    from torchvision import models

    state = models.squeezenet1_1().state_dict()
    monkeypatch.setattr(
        models.WeightsEnum, "get_state_dict", lambda _, **options: options["weights_only"] and state
    )
    classifier = Classifier.from_pretrained("torchvision/squeezenet1_1")
    assert (classifier.labels[1], classifier._size, classifier._std) == (
        "goldfish",
        (224, 224),
        (0.229, 0.224, 0.225),
    )
    torch.testing.assert_close(classifier._network.state_dict(), state)


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickled weights are not loaded"):
        Classifier.from_pretrained(tmp_path)
