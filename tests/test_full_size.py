"""Images at the classifier's own size, and enlarged pictures."""

import numpy as np
import pytest
from known import PORTRAITS, distance, gaussian_prior, models_for, pixels
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.images.framing import high_resolution_view
from xaidiff.images.pixels import to_tensor
from xaidiff.metrics.fidelity import fidelity, fidelity_noise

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


def explainer():
    classifier = xaidiff.Classifier(Patch(), labels=["bright"], size=(HEIGHT, WIDTH), mirror=False)
    return xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")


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
        x, models = to_tensor(saved)[None], models_for(None, prior=gaussian_prior().denoiser)
        assert example.fidelity == pytest.approx(float(fidelity(models, x, fidelity_noise(x))))
        assert (pixels(saved) == pixels(PHOTO))[~mask].all()
    assert result.counterfactual.evidence.shape == (HEIGHT, WIDTH)


@pytest.mark.parametrize("model", ["faces", "faces-128"])
def test_enlarged_shrinks_back_and_is_the_photo_outside_the_edit(model):
    built_in = xaidiff.load(model, device="cpu")
    result = built_in.explain(PORTRAITS[6], target={"eyeglasses": True})
    photo = high_resolution_view(built_in.frame(PORTRAITS[6]), (256, 256))
    assert distance(result.original.enlarged, photo) == 0
    for example in (result.counterfactual, result.affirmative, result.adversarial):
        assert example.valid and example.enlarged.size == (256, 256)
        shrunk = example.enlarged.resize(example.image.size, Image.Resampling.LANCZOS)
        assert distance(shrunk, example.image) < 0.5
    change = abs(pixels(result.counterfactual.enlarged) - pixels(photo))
    edit = abs(pixels(result.counterfactual.image) - pixels(result.original.image))
    assert change[:32].max() <= edit[: len(edit) // 6].max() <= 2
    assert change[100:160].max() > 40
