"""Accelerators, with a stand-in that refuses what MPS refuses in the oldest supported torch."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fake_device import DEVICE, fake_device
from known import FILES, PORTRAITS, ROOT, distance, gaussian_prior, grey, halves
from torch import nn

import xaidiff
from xaidiff.images.resizing import resize
from xaidiff.models.networks.weights import read_tensors
from xaidiff.pipeline.placement import plain_torch
from xaidiff.training.fit import fit_in_memory, fit_schedule
from xaidiff.utils.device import launched_accelerator, pick_device

RELEASE, *MPS_LACKS = (FILES / "mps-lacks.txt").read_text().splitlines()
FOUR = ROOT / "assets" / "digits" / "4.png"
QUICK = {"target": "9", "method": "paper", "steps": 2}  # the stand-in is slow


@pytest.fixture
def automatic(monkeypatch):
    """Make the stand-in the best device there is."""
    monkeypatch.setattr("xaidiff.utils.device.best_device", lambda: "meta")


def test_the_list_is_that_of_the_oldest_supported_torch():
    oldest = re.search(r"^torch>=([\d.]+)", (ROOT / "requirements.txt").read_text(), re.M)[1]
    assert RELEASE.startswith(f"# torch {oldest}.")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: torch.logspace(0, 1, 4, device=x.device),
        lambda x: nn.functional.interpolate(x, 2, mode="bilinear", antialias=True).sum().backward(),
        lambda x: x.double(),
        lambda x: x + torch.ones(4),
        lambda x: x.addcmul(x, torch.ones(())),
    ],
    ids=["logspace", "antialiasing", "float64", "two devices", "a scalar on the CPU"],
)
def test_the_stand_in_refuses_what_mps_does(mistake):
    with fake_device(MPS_LACKS), pytest.raises((RuntimeError, TypeError), match="device"):
        mistake(torch.ones(1, 1, 4, 4).to(DEVICE).requires_grad_())


@pytest.mark.parametrize(
    ("model", "photo", "options"),
    [
        ("faces", PORTRAITS[0], {"target": {"eyeglasses": True, "smiling": False, "blond": True}}),
        ("digits", FOUR, {"target": "9", "ablations": True, "mask": np.ones((16, 16), bool)}),
        ("digits", FOUR, {"target": "9", "method": "paper", "distance": "l2"}),
    ],
    ids=["faces", "digits", "paper"],
)
def test_an_explanation_needs_nothing_that_mps_lacks(model, photo, options):
    with fake_device(MPS_LACKS) as seen:
        result = xaidiff.load(model, device=DEVICE).explain(photo, steps=2, **options)
    assert "convolution_backward" in seen and result.adversarial.valid


def test_a_smaller_classifier_needs_nothing_that_mps_lacks_and_explains_alike():
    def explain(device):
        classifier = xaidiff.Classifier(halves(), labels=["a", "b"], multilabel=True, size=16)
        explainer = xaidiff.Explainer(
            classifier=classifier, prior=gaussian_prior(size=40), device=device
        )
        return explainer.explain(grey(size=40), target="a", steps=4).counterfactual

    with fake_device(MPS_LACKS):
        there = explain(DEVICE)
    assert there.valid and distance(there.image, explain("cpu").image) < 0.01


@pytest.mark.parametrize("size", [(7, 7), (5, 30), (24, 24)])
def test_resizing_is_pytorchs_own(size):
    x = torch.randn(2, 3, 16, 16)
    expected = nn.functional.interpolate(x, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(resize(x, size), expected)


@pytest.fixture
def trains_there(monkeypatch):
    alone = SimpleNamespace(
        device=DEVICE,
        is_main_process=True,
        num_processes=1,
        process_index=0,
        prepare_model=lambda network: network,
        gather=lambda tensor: tensor,
        reduce=lambda tensor, how: tensor,
        wait_for_everyone=lambda: None,
    )
    for module in ("bundle", "fit"):
        monkeypatch.setattr(f"xaidiff.training.{module}.launched_accelerator", lambda: alone)
    monkeypatch.setattr("xaidiff.training.bundle.check_memory", lambda *_: None)  # on the real meta


@pytest.mark.parametrize(
    ("part", "size"), [("prior", 16), ("classifier", 48), ("judge", 16), ("enlarger", 16)]
)
def test_a_training_step_needs_nothing_that_mps_lacks(cli, shades, trains_there, part, size):
    with fake_device(MPS_LACKS) as seen:
        options = [f"--size={size}", "--images=2", "--batch=2", "--out", shades.parent / "b"]
        assert "The CPU was used" not in cli("train", part, shades, *options)
    assert "convolution_backward" in seen


def test_training_goes_on_on_the_cpu_if_the_device_fails(cli, shades, trains_there, tmp_path):
    random_state = torch.get_rng_state()
    with fake_device(["convolution_backward"]):
        options = ["--size=16", "--images=2", "--batch=2", "--out", tmp_path / "b"]
        assert "The CPU was used" in cli("train", "prior", shades, *options)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert read_tensors(tmp_path / "b" / "prior.safetensors")[1]["images"] == 2


@pytest.mark.parametrize(
    "lacking", ["zeros", "convolution", "convolution_backward", "grid_sampler_2d"]
)
def test_an_automatic_device_that_fails_gives_way_to_the_cpu(digits, automatic, lacking):
    with fake_device([lacking]):
        result = xaidiff.load("digits").explain(FOUR, **QUICK)
    (note,) = result.notes
    assert note.startswith("The CPU was used") and f"operator {lacking} is" in note
    assert result.counterfactual == digits.explain(FOUR, **QUICK).counterfactual


def test_a_device_that_was_asked_for_does_not_give_way():
    with fake_device(["convolution"]), pytest.raises(xaidiff.InputError, match="not implemented"):
        xaidiff.load("digits", device=DEVICE).predict(FOUR)


def test_neither_a_cancellation_nor_the_models_own_error_is_blamed_on_the_device(automatic):
    calls = []

    def cancel(progress):
        calls.append(progress)
        raise RuntimeError("enough")

    with fake_device():
        explainer = xaidiff.load("digits")
        with pytest.raises(RuntimeError, match="enough"):
            explainer.explain(FOUR, target="9", on_progress=cancel)
        assert len(calls) == 1 and explainer.explain(FOUR, **QUICK).notes == ()
        classifier = xaidiff.Classifier(halves(), labels=["a", "b"], size=16)
        classifier.labels = ("a", "b", "c")
        with pytest.raises(xaidiff.InputError, match="2 outputs but 3 labels"):
            xaidiff.Explainer(classifier=classifier, prior=gaussian_prior()).predict(grey())


def test_the_automatic_device_is_named_as_its_tensors_name_it(monkeypatch):
    monkeypatch.setattr("xaidiff.utils.device.best_device", lambda: "cpu:0")
    assert pick_device() == torch.zeros(1).device != torch.device("cpu:0")


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="new in torch 2.9")
def test_the_callers_cudnn_precision_is_left_alone(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        with plain_torch(torch.device("cuda")):
            inside = cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic
    finally:
        cudnn.conv.fp32_precision = before
    assert inside == ("ieee", False, True)
    assert (cudnn.benchmark, cudnn.deterministic) == (True, False)


def test_accelerates_settings_do_not_scale_the_loss(cli, shades, tmp_path, monkeypatch):
    def trained(name):
        options = ["--size=16", "--images=8", "--batch=4", "--out", tmp_path / name]
        cli("train", "prior", shades, *options)
        return read_tensors(tmp_path / name / ".training" / "prior.safetensors")[0]

    plain = trained("plain")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1000")
    monkeypatch.setattr("accelerate.state.AcceleratorState._shared_state", {})
    assert launched_accelerator().mixed_precision == "no"
    torch.testing.assert_close(trained("configured"), plain, rtol=0, atol=0)


def test_batch_norm_never_gets_channels_last_on_such_a_device(cli, shades, trains_there):
    """On MPS its backward pass would be wrong."""
    layouts = []
    note = nn.modules.module.register_module_forward_pre_hook(
        lambda layer, given: (
            layouts.append(given[0].is_contiguous())
            if isinstance(layer, nn.BatchNorm2d) and given[0].device == DEVICE
            else None
        )
    )
    with note, fake_device(MPS_LACKS):
        options = ["--size=16", "--images=2", "--batch=2", "--out", shades.parent / "b"]
        cli("train", "classifier", shades, *options)
        xaidiff.load("digits", device=DEVICE).predict(FOUR)
    assert layouts and all(layouts)


@pytest.mark.hub
def test_a_step_of_fit_needs_nothing_that_mps_lacks(shades, trains_there, toy, capfd):
    with fake_device(MPS_LACKS) as seen:
        editor = fit_in_memory(toy.bundle, str(shades), fit_schedule(None, 14)).editor
    assert "The CPU was used" not in capfd.readouterr().err
    assert "convolution_backward" in seen and editor.header["images"] == 14
