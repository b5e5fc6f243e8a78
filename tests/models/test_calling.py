"""Calling a `Classifier` as other libraries do: with pixels from 0 to 1, for logits."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from xaidiff import Classifier, InputError

LAST_LAYERS = {"logits": nn.Identity(), "softmax": nn.Softmax(1), "sigmoid": nn.Sigmoid()}


def linear(outputs=2):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, outputs))


def wrap(module, labels="ab", **options):
    return Classifier(module, labels=list(labels), size=4, mean=0.4, std=0.2, **options)


def pixels():
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (5, 3, 4, 4), dtype=torch.uint8, generator=generator)


@pytest.mark.parametrize(
    "convert",
    [lambda x: x, lambda x: x / 255, lambda x: x.double() / 255, lambda x: x.numpy() / 255],
)
def test_it_returns_the_models_own_logits(convert):
    module = linear()
    expected = module((pixels() / 255 - 0.4) / 0.2)
    classifier = wrap(module)
    torch.testing.assert_close(classifier(convert(pixels())), expected)
    torch.testing.assert_close(classifier(convert(pixels()[0])), expected[0])
    torch.testing.assert_close(classifier.as_module()(convert(pixels())), expected)


@pytest.mark.parametrize(
    ("outputs", "labels", "last", "multilabel"),
    [
        (3, "abc", "softmax", False),
        (3, "abc", "sigmoid", True),
        (3, "abc", "logits", True),
        (1, "a", "sigmoid", True),
        (1, "ab", "logits", False),
        (1, "ab", "sigmoid", False),
    ],
)
def test_softmax_or_sigmoid_gives_the_probabilities(outputs, labels, last, multilabel):
    module = nn.Sequential(linear(outputs), LAST_LAYERS[last])
    expected = module((pixels() / 255 - 0.4) / 0.2)
    if last == "logits":
        expected = expected.sigmoid()
    if outputs < len(labels):
        expected = torch.cat([1 - expected, expected], dim=1)
    logits = wrap(module, labels, multilabel=multilabel)(pixels())
    torch.testing.assert_close(logits.sigmoid() if multilabel else logits.softmax(1), expected)


def test_captum_gets_the_gradient_with_respect_to_the_pixels():
    attr = pytest.importorskip("captum.attr")
    module = linear()
    images = (pixels() / 255).requires_grad_()
    attribution = attr.IntegratedGradients(wrap(module)).attribute(images, target=1, n_steps=4)
    gradient = module[1].weight[1].view(3, 4, 4) / 0.2
    torch.testing.assert_close(attribution.float(), images * gradient)


def test_a_function_is_callable_without_a_gradient():
    classifier = Classifier.from_function(
        lambda x: x.mean(axis=(1, 2, 3)) - 100, labels=["light"], size=4
    )
    logits = classifier(torch.full((2, 3, 9, 9), 102 / 255, requires_grad=True))
    assert logits.tolist() == [[2.0], [2.0]]
    assert not logits.requires_grad


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (pixels().float(), "from 0 to 1, and these run from . to 25"),
        (pixels() / 127.5 - 1, "do not normalise"),
        (pixels().long(), "not torch.int64"),
        (torch.full((3, 4, 4), torch.nan), "images hold NaN"),
        (np.zeros((2, 4, 4, 3), np.uint8), "channels first"),
        (torch.zeros(4, 4), r"not \(4, 4\)"),
        (torch.zeros(0, 3, 4, 4), r"not \(0, 3, 4, 4\)"),
        (Image.new("RGB", (4, 4)), "Explainer.predict"),
    ],
)
def test_wrong_images_are_refused_with_their_cause(images, cause):
    with pytest.raises(InputError, match=cause):
        wrap(linear())(images)


def test_noise_may_leave_the_range_if_the_caller_says_so():
    module = linear()
    noisy = torch.randn(2, 3, 4, 4)
    torch.testing.assert_close(wrap(module)(noisy, check_range=False), module((noisy - 0.4) / 0.2))
