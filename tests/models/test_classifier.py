"""`Classifier` around a module: what the module is fed, how it is read, and bad arguments."""

import copy

import pytest
import torch
from known import gaussian_prior, grey
from torch import nn

import xaidiff
from xaidiff import Classifier, InputError
from xaidiff.loaders.freezing import fold_batch_norm


def small_net(channels=3, outputs=2):
    return nn.Sequential(
        nn.Conv2d(channels, 4, 3),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.Dropout(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, outputs),
    )


def explainer_of(module, **options):
    return xaidiff.Explainer(
        classifier=Classifier(module, **options), prior=gaussian_prior(), device="cpu"
    )


def test_the_callers_model_is_left_as_it_was():
    module = small_net().double().train()
    module.remembered = module(torch.rand(2, 3, 8, 8).double())
    module.remembered.sum().backward()
    state, gradients = (
        copy.deepcopy(module.state_dict()),
        [p.grad.clone() for p in module.parameters()],
    )
    explainer = explainer_of(module, labels=["a", "b"], size=8)
    now = explainer.predict(grey())
    explainer.explain(grey(), target=min(now, key=now.get), steps=3)
    assert all(layer.training for layer in module.modules())
    assert all(p.requires_grad and p.dtype == torch.float64 for p in module.parameters())
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in module.parameters()], gradients, rtol=0, atol=0)


@pytest.mark.parametrize(("channels", "size"), [(3, 40), (1, 8), (3, (12, 20))])
def test_size_channels_and_normalisation_reach_the_model(channels, size):
    module = small_net(channels, 3).eval()
    sides = size if isinstance(size, tuple) else (size, size)
    expected = module(torch.full((1, channels, *sides), (100 / 255 - 0.3) / 0.2)).softmax(1)[0]
    explainer = explainer_of(module, labels=list("abc"), size=size, mean=0.3, std=[0.2] * channels)
    assert list(explainer.predict(grey(100)).values()) == pytest.approx(expected.tolist(), abs=1e-5)


def test_one_logit_is_a_label_or_the_second_of_two_classes():
    module = nn.Sequential(small_net(outputs=1), nn.Flatten(0))
    p = explainer_of(module, labels=["dog"], size=8).predict(grey())["dog"]
    both = explainer_of(module, labels=["cat", "dog"], size=8).predict(grey())
    assert both == pytest.approx({"cat": 1 - p, "dog": p}, abs=1e-6)


def test_folding_batchnorm_keeps_the_function():
    module, x = small_net(), torch.randn(4, 3, 8, 8)
    module(3 * x + 1)
    fast = fold_batch_norm(module.eval())
    assert isinstance(fast[1], nn.Identity) and isinstance(module[1], nn.BatchNorm2d)
    torch.testing.assert_close(fast(x), module(x))


def test_nan_is_no_answer():
    module = small_net()
    module.register_forward_hook(lambda _, x, y: y / (x[0].mean() - 0.2).abs().gt(0.01) * 0 + y)
    explainer = explainer_of(module, labels=["a", "b"], size=8, outputs="logits")
    with pytest.raises(InputError, match="NaN"):
        explainer.log_odds(torch.full((1, 3, 8, 8), -0.6))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": "ab"}, "list of names"),
        ({"labels": ["a", "a"]}, "more than once"),
        ({"labels": ["a"], "multilabel": False}, "multilabel=True"),
        ({"labels": list("abc")}, "2 outputs but 3 labels"),
        ({"size": 0}, "size"),
        ({"size": 2}, r"failed on a batch of shape \(1, 3, 2, 2\)"),
        ({"mean": [0.5, 0.5]}, "mean"),
        ({"std": 0}, "std"),
    ],
)
def test_bad_wrapping_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        explainer_of(small_net(), **{"labels": ["a", "b"], "size": 8} | options).predict(grey())
