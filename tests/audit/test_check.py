"""`xaidiff check` passes the shipped models, and names each mistake in a model's setup."""

import pytest
import torch
from known import PORTRAITS, ROOT
from torch import nn

import xaidiff
from xaidiff.auditing.check import check
from xaidiff.images.pixels import to_tensor
from xaidiff.pipeline.checks import check_domain, check_gradient

DIGITS = sorted((ROOT / "assets" / "digits").glob("*.png"))


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def failures(explainer, files):
    return {
        finding.name: finding.detail
        for finding in check(explainer, files[0].parent, [file.name for file in files])
        if not finding.passed
    }


def rewrapped(digits, after=None, **changes):
    module = nn.Sequential(digits.classifier.network, Then(after or torch.clone))
    classifier = xaidiff.Classifier(
        module, **{"labels": digits.labels, "size": 16, "mean": 0.5, "std": 0.5} | changes
    )
    return xaidiff.Explainer(classifier=classifier, prior=digits.prior, device="cpu")


@pytest.mark.parametrize("model", ["faces", "digits", "sportballs"])
def test_the_shipped_models_pass(cli, model):
    assert "FAIL" not in cli("check", ROOT / "assets" / model, "--model", model)


@pytest.mark.parametrize(
    ("mistake", "name", "remedy"),
    [
        ({"after": torch.detach}, "gradient", "Remove no_grad"),
        ({"after": torch.round}, "gradient", "rounding"),
        ({"mean": 128, "std": 128}, "varied predictions", "mean and std apply to pixels in 0-1"),
    ],
)
def test_each_wrapping_mistake_is_named_with_its_remedy(digits, mistake, name, remedy):
    assert remedy in failures(rewrapped(digits, **mistake), DIGITS)[name]


def test_images_far_from_the_prior_fail_and_nothing_is_saved(cli, tmp_path):
    printed = cli(
        "check",
        PORTRAITS[0].parent,
        "--model=digits",
        "--no-align",
        "--save",
        tmp_path / "b",
        status=1,
    )
    assert "FAIL  images suit the prior" in printed and "xaidiff train prior" in printed
    assert not (tmp_path / "b").exists()


def test_a_few_fitting_images_do_not_vouch_for_the_others(faces):
    portraits = torch.stack([to_tensor(faces.frame(path).image) for path in PORTRAITS[:6]])
    prior, mixed = faces.bundle.denoiser, torch.cat([portraits[:4], 0.3 * portraits[4:].flip(2)])
    assert check_domain(prior, portraits).passed
    assert not check_domain(prior, mixed).passed


@pytest.mark.parametrize("weights", [(0.0, 1.0), (-1.0, 1.0)])
def test_a_constant_output_or_sum_is_no_lack_of_gradient(weights):
    model = Then(lambda x: x.mean((1, 2, 3))[:, None] * torch.tensor(weights))
    classifier = xaidiff.Classifier(model, labels=["a", "b"], size=16, channels=1, outputs="logits")
    assert check_gradient(classifier, torch.zeros(2, 1, 16, 16)).passed


def test_one_odd_image_does_not_fail_the_prior(faces):
    odd = 0.3 * to_tensor(faces.frame(PORTRAITS[4]).image).flip(1)[None]
    assert check_domain(faces.bundle.denoiser, odd).status == "warn"
