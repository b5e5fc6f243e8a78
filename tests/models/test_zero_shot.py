"""`Classifier.from_text` answers as SigLIP and CLIP do in transformers, and refuses bad labels."""

import copy
import shutil

import pytest
import torch
from known import PORTRAITS, wide_photo
from text_models import VISION, save_text_model
from torch import nn

import xaidiff
from xaidiff import Classifier, InputError
from xaidiff.auditing.check import check
from xaidiff.cli import main
from xaidiff.loaders.fast_linear import use_onednn_linear
from xaidiff.loaders.zero_shot import DEFAULT_TEXT_MODEL

LABELS = ["A Cat", "a dog, asleep", "an owl"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        kind: save_text_model(tmp_path_factory.mktemp(kind), kind) for kind in ("siglip", "clip")
    }


@torch.no_grad()
def owners_logits(name, photo, labels=LABELS):
    """SigLIP's and CLIP's own instructions differ in how they pad."""
    import transformers

    model = transformers.AutoModel.from_pretrained(name)
    padding = {"padding": True}
    if model.config.model_type == "siglip":
        length = model.config.text_config.max_position_embeddings
        padding = {"padding": "max_length", "max_length": length}
    processor = transformers.AutoProcessor.from_pretrained(name)
    inputs = processor(text=labels, images=photo, return_tensors="pt", **padding)
    return model(**inputs).logits_per_image[0]


def probabilities(classifier, photo):
    explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
    return torch.tensor(list(explainer.predict(photo).values()))


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_classes_get_the_softmax_of_the_models_own_logits(folders, kind):
    classifier = Classifier.from_text(LABELS, folders[kind])
    theirs = owners_logits(folders[kind], wide_photo())
    assert theirs.std() > 0.1
    ours = probabilities(classifier, wide_photo())
    torch.testing.assert_close(ours.log(), theirs.log_softmax(0), atol=0.02, rtol=0)
    assert classifier.labels == tuple(LABELS)
    assert not any("text" in name for name in classifier.network.state_dict())


@pytest.mark.hub
def test_the_default_model_answers_as_in_its_owners_code():
    labels = ["A Friendly person!", "a stern person"]
    photo = wide_photo()
    ours = probabilities(Classifier.from_text(labels, multilabel=True), photo).logit()
    theirs = owners_logits(DEFAULT_TEXT_MODEL, photo, labels)
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0)


def test_yes_no_labels_get_siglips_own_sigmoid(folders):
    classifier = Classifier.from_text(["an owl"], folders["siglip"], multilabel=True)
    theirs = owners_logits(folders["siglip"], wide_photo(), ["an owl"])
    ours = probabilities(classifier, wide_photo()).logit()
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0)
    with pytest.raises(InputError, match="no yes/no answer"):
        Classifier.from_text(LABELS, folders["clip"], multilabel=True)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([], "at least one name"),
        (["a cat", " "], "no empty one"),
        ("a cat,a dog", "list of names"),
        (["a cat"], "at least two"),
        (["a cat", "a cat"], "more than once"),
        (["a cat", "A cat!"], "as the same label"),
        (["a cat", "?!"], "cannot read"),
        (["a cat", "a 猫"], "cannot read"),
        (["a cat", "a dog " * 20], "too long: it has 120 tokens .* reads 39"),
    ],
)
def test_bad_labels_name_their_cause(folders, labels, cause):
    with pytest.raises(InputError, match=cause):
        Classifier.from_text(labels, folders["siglip"])


def test_a_siglip_with_a_trained_head_keeps_its_own_classes(folders, tmp_path):
    import transformers

    config = transformers.SiglipConfig(vision_config=VISION, id2label={0: "wet", 1: "dry"})
    transformers.SiglipForImageClassification(config).save_pretrained(tmp_path)
    shutil.copy(folders["siglip"] / "preprocessor_config.json", tmp_path)
    assert Classifier.from_pretrained(tmp_path).labels == ("wet", "dry")
    with pytest.raises(InputError, match="cannot take labels in words"):
        Classifier.from_text(LABELS, tmp_path)


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_the_command_line_takes_the_labels_as_classes(folders, kind, capsys):
    command = ["predict", str(PORTRAITS[0]), f"--classifier={folders[kind]}"]
    assert main([*command, '--classes=A Cat, "a dog, asleep", an owl']) == 0
    expected = probabilities(Classifier.from_text(LABELS, folders[kind]), PORTRAITS[0])
    assert f"a dog, asleep {expected[1]:.1%}" in capsys.readouterr().out
    assert main(command) == 2
    assert "no classes of its own" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_a_saved_bundle_needs_no_text_model(folders, kind, tmp_path):
    classifier = Classifier.from_text(LABELS, folders[kind])
    saved = xaidiff.Explainer(classifier=classifier, device="cpu").save(tmp_path / "bundle")
    opened = xaidiff.load(saved, device="cpu").classifier
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(opened(images), classifier(images), atol=1e-4, rtol=0)
    assert opened.labels == classifier.labels
    assert opened.has_known_setup


def test_a_check_blames_the_words_and_never_the_setup(folders, tmp_path):
    classifier = Classifier.from_text(["a cat", "a dog"], folders["siglip"])
    # The answer moves with the image, but is always "a cat".
    classifier.network.head.weight *= 10
    classifier.network.head.bias[0] += 500
    names = [f"{classifier.labels[index % 2]}/{index}.png" for index in range(8)]
    for name, portrait in zip(names, PORTRAITS, strict=False):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(portrait, tmp_path / name)
    explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
    findings = list(check(explainer, tmp_path, names))
    (failure,) = (finding for finding in findings if not finding.passed)
    assert failure.detail.endswith("That is poor: try other words for the labels.")
    text = " ".join(finding.detail for finding in findings)
    assert "get one answer" in text
    assert "normalisation" not in text and "your own code" not in text


def test_a_face_is_explained_with_no_fit(folders):
    classifier = Classifier.from_text(["a cat", "a dog"], folders["siglip"])
    explainer = xaidiff.Explainer(classifier=classifier, device="cpu")
    # A random model hardly reacts, so put the photo beside its boundary, and amplify the logits.
    lead = probabilities(classifier, PORTRAITS[0])[0].logit()
    classifier.network.head.bias[0] -= lead - 0.01
    for weights in classifier.network.head.parameters():
        weights *= 100
    result = explainer.explain(PORTRAITS[0], target="a dog")
    assert result.counterfactual.valid
    assert result.counterfactual.found_by == "features"
    assert result.adversarial.valid


def test_the_faster_linear_layers_keep_values_and_gradients():
    plain = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4, bias=False))
    fast = copy.deepcopy(plain)
    use_onednn_linear(fast)
    x = torch.randn(2, 8, 5).transpose(1, 2).requires_grad_()
    outcomes = []
    for network in (plain, fast):
        output = network(x)
        gradients = torch.autograd.grad(output.square().sum(), [x, *network.parameters()])
        outcomes.append([output, *gradients])
    torch.testing.assert_close(*outcomes)
