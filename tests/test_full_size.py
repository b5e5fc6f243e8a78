"""Images at the classifier's own size, and enlarged pictures."""

import numpy as np
import pytest
import torch
from known import PORTRAITS, distance, gaussian_prior, pixels
from PIL import Image
from torch import nn

import xaidiff
from xaidiff._images.framing import sharp_view
from xaidiff._images.pixels import to_tensor
from xaidiff._images.region import Region, paste_edit
from xaidiff._images.zoom import shrink
from xaidiff._metrics.fidelity import fidelity

HEIGHT, WIDTH = 40, 56
PHOTO = Image.fromarray(np.random.default_rng(0).integers(70, 130, (HEIGHT, WIDTH, 3), np.uint8))


class Patch(nn.Module):
    """Is a patch bright? Fine texture counts against it, and only the full size has any."""

    def forward(self, x):
        assert x.shape[2:] == (HEIGHT, WIDTH)
        patch = x[..., 6:16, 8:30]
        return (30 * (patch.mean((1, 2, 3)) - 0.45) - 10 * patch.diff().abs().mean((1, 2, 3)))[
            :, None
        ]


def explainer(full_size=True):
    classifier = xaidiff.Classifier(Patch(), labels=["bright"], size=(HEIGHT, WIDTH), mirror=False)
    return xaidiff.Explainer(
        classifier=classifier, prior=gaussian_prior(), device="cpu", full_size=full_size
    )


def own_answer(image):
    return float(Patch()((to_tensor(image)[None] + 1) / 2).sigmoid())


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_each_metric_describes_the_saved_file_and_a_locked_pixel_stays(tmp_path, method):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[3:21, 5:27] = True
    result = explainer().explain(PHOTO, target="bright", mask=mask, method=method, steps=12)
    result.save(tmp_path)
    assert distance(result.original.image, PHOTO) == 0
    assert result.adversarial.valid and (result.counterfactual.valid or method == "paper")
    for kind in ("original", "counterfactual", "affirmative", "adversarial"):
        example, saved = getattr(result, kind), Image.open(tmp_path / f"{kind}.png")
        assert example.probabilities["bright"] == pytest.approx(own_answer(saved), abs=1e-6)
        assert example.closeness == pytest.approx(distance(saved, PHOTO))
        small = shrink(to_tensor(saved)[None], 16)[0]
        assert example.fidelity == pytest.approx(
            fidelity(gaussian_prior()._bundle.prior.denoise, small)
        )
        assert (pixels(saved) == pixels(PHOTO))[~mask].all()
    assert result.counterfactual.evidence.shape == (HEIGHT, WIDTH)


def test_it_is_off_unless_asked_for_and_a_note_says_so():
    result = explainer(False).explain(PHOTO, target="bright")
    assert result.original.image.size == (16, 16)
    assert "takes 56x40" in result.notes[0] and "full_size" in result.notes[0]


def test_check_records_it_in_the_bundle(cli, tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(40 * 40, 1))
    network[1].weight.data = 4 * torch.randn(1, 1600) / 40
    network[1].weight.data -= network[1].weight.data.mean()
    classifier = xaidiff.Classifier(network, labels=["a"], size=40, channels=1)
    small = xaidiff.Explainer(classifier=classifier, prior=xaidiff.load_prior("digits")).save(
        tmp_path / "a"
    )
    assert xaidiff.load(small)._engine.bundle.size == (16, 16)
    assert "gets --full-size" in cli("check", "--model", small, "--save", tmp_path / "b")
    assert xaidiff.load(tmp_path / "b")._engine.bundle.size == (40, 40)


@pytest.mark.parametrize("model", ["faces", "faces-128"])
def test_enlarged_shrinks_back_and_is_the_photo_outside_the_edit(model):
    built_in = xaidiff.load(model, device="cpu")
    result = built_in.explain(PORTRAITS[6], target={"eyeglasses": True})
    photo = sharp_view(built_in._engine.frame(PORTRAITS[6]), (256, 256))
    assert distance(result.original.enlarged, photo) == 0
    for example in (result.counterfactual, result.affirmative, result.adversarial):
        assert example.valid and example.enlarged.size == (256, 256)
        shrunk = example.enlarged.resize(example.image.size, Image.Resampling.LANCZOS)
        assert distance(shrunk, example.image) < 0.5
    change = abs(pixels(result.counterfactual.enlarged) - pixels(photo))
    edit = abs(pixels(result.counterfactual.image) - pixels(result.original.image))
    assert change[:32].max() <= edit[: len(edit) // 6].max() <= 2
    assert change[100:160].max() > 40


def test_an_edit_laid_on_a_photo_leaves_no_edge():
    photo, before, after = (
        Image.new("RGB", (n, n), (level,) * 3) for n, level in ((300, 90), (64, 90), (64, 200))
    )
    edited = pixels(paste_edit(photo, Region.square(150 + 150j, 200), before, after))
    assert (edited[150, 150] == 200).all() and (edited[:48] == 90).all()
    assert abs(np.diff(edited, axis=0)).max() <= 6
    assert (
        distance(paste_edit(photo, Region.whole(photo), before, after), after.resize((300, 300)))
        == 0
    )
