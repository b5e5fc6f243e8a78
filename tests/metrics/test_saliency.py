"""Grad-CAM gives the right map, or none."""

import pytest
import torch
from torch import nn

import xaidiff
from xaidiff.metrics.saliency import saliency_maps

X = -torch.ones(1, 3, 16, 16)
X[..., 2:6, 9:13] = 1


class Spots(nn.Module):
    """It sums what is bright. `then` is what it does to its feature map before that."""

    def __init__(self, then=lambda h: h):
        super().__init__()
        self.features, self.unused, self.then = nn.Conv2d(3, 16, 1), nn.Conv2d(3, 1, 1), then
        self.features.weight.data.fill_(0.1), self.features.bias.data.zero_()

    def forward(self, x):
        logit = self.then(self.features(x).relu()).flatten(1).mean(1, keepdim=True)
        return {"logits": logit + 2, "mask": self.unused(x)}


def maps(classifier, x=X):
    return saliency_maps(classifier, x, torch.ones(1, 1))


@pytest.mark.parametrize("saved", [False, True], ids=["wrapped", "saved"])
@pytest.mark.parametrize(
    "then", [lambda h: h, lambda h: 2 * h.permute(0, 2, 3, 1)], ids=["plain", "channels last"]
)
def test_it_marks_the_spot_beside_an_unused_head(digits, tmp_path, then, saved):
    classifier = xaidiff.Classifier(Spots(then), labels=["spot"], size=16)
    if saved:
        explainer = xaidiff.Explainer(classifier=classifier, prior=digits.prior)
        classifier = xaidiff.load(explainer.save(tmp_path / "bundle")).classifier
    assert torch.equal(maps(classifier)["grad_cam"] > 0, X[0, 0] > 0)


def test_rounding_is_not_stretched_into_a_map():
    centred = Spots(lambda h: h - h.mean((2, 3), keepdim=True).detach() - h.flip(1))
    assert "grad_cam" not in maps(xaidiff.Classifier(centred, labels=["spot"], size=16))


@pytest.mark.parametrize(
    ("name", "options", "side"),
    [
        ("vit_tiny_patch16_224", {"img_size": 32, "patch_size": 8, "depth": 1}, None),
        ("swin_tiny_patch4_window7_224", {"img_size": 32, "depths": (1, 1), "embed_dim": 24}, None),
        ("convnext_atto", {"depths": (1, 1, 1, 1)}, 4),
    ],
)
def test_a_transformer_has_none_and_convnext_its_last_grid(name, options, side, monkeypatch):
    import timm

    grids, interpolate = [], nn.functional.interpolate
    monkeypatch.setattr(
        "xaidiff.metrics.saliency.F",
        type(
            "F",
            (),
            {"interpolate": lambda x, *a, **k: grids.append(x.shape) or interpolate(x, *a, **k)},
        ),
    )
    network = timm.create_model(name, num_classes=1, **options)
    found = maps(xaidiff.Classifier(network, labels=["a"], size=32), torch.randn(1, 3, 32, 32))
    assert grids == ([(1, 1, side, side)] if side else []) and ("grad_cam" in found) == bool(side)
