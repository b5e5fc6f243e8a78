import copy
import functools
import platform

import pytest
import torch
from torch import nn

from xaidiff._models import winograd
from xaidiff._training.depthwise import use_dense_depthwise


def assert_same_function(fast, plain, x):
    assert type(fast) is not nn.Conv2d
    x.requires_grad_()
    weights = torch.randn_like(plain(x))
    found, expected = (
        (layer(x), *torch.autograd.grad(layer(x), [x, *layer.parameters()], weights))
        for layer in (fast, plain)
    )
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).abs().max() < 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("shape", [(7, 32, 12, 8), (4, 16, 4, 4), (9, 48, 16, 16), (4, 16, 6, 6)])
def test_winograd_matches_torch(shape):
    plain = nn.Conv2d(shape[1], 32, 3, padding=1)
    fast = copy.deepcopy(plain)
    if not winograd.use_winograd(fast):
        pytest.skip("no C compiler")
    assert_same_function(fast, plain, torch.randn(shape))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has two vector widths")
def test_winograd_matches_torch_without_avx512(monkeypatch):
    monkeypatch.setattr(winograd, "_FLAGS", (*winograd._FLAGS, "-mno-avx512f"))
    monkeypatch.setattr(winograd, "_library", functools.cache(winograd._library.__wrapped__))
    test_winograd_matches_torch((7, 32, 12, 8))


def test_without_a_compiler_nothing_is_switched(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(winograd, "_library", winograd._library.__wrapped__)
    layer = nn.Conv2d(16, 16, 3, padding=1)
    assert not winograd.use_winograd(layer)
    assert type(layer) is nn.Conv2d


@pytest.mark.parametrize(("side", "stride"), [(2, 1), (4, 2), (7, 2), (8, 1)])
def test_dense_depthwise_matches_torch(side, stride):
    plain = nn.Conv2d(6, 6, 5, stride, 2, groups=6, bias=False)
    fast = copy.deepcopy(plain)
    use_dense_depthwise(fast)
    assert_same_function(fast, plain, torch.randn(3, 6, side, side))
