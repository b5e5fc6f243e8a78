"""Tensors and batches as images."""

import numpy as np
import pytest
import torch
from known import SIZE, grey, pixels

from xaidiff import InputError
from xaidiff.images.loading import load_image

PIXELS = (torch.arange(3 * SIZE * SIZE) % 251).to(torch.uint8).view(3, SIZE, SIZE)
FLOATS = PIXELS / 255


@pytest.mark.parametrize(
    "tensor",
    [PIXELS, PIXELS[None], FLOATS, FLOATS.double(), FLOATS.half(), FLOATS.clone().requires_grad_()],
)
def test_a_tensor_gives_its_own_pixels(tensor):
    assert np.array_equal(load_image(tensor), PIXELS.permute(1, 2, 0))


@pytest.mark.parametrize("tensor", [FLOATS[0], FLOATS[:1]])
def test_a_tensor_may_be_grey(tensor):
    assert np.array_equal(load_image(tensor).convert("L"), PIXELS[0])


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (2 * FLOATS - 1, "from -1 to 1"),
        ((FLOATS - 0.45) / 0.22, "normalised"),
        (FLOATS * 1.1, r"clamp\(0, 1\)"),
        (PIXELS.float(), "divide them by 255"),
        (FLOATS.round().byte(), "only 0 and 1"),
        (FLOATS / 0, "NaN or infinite"),
        (PIXELS.long(), "not torch.int64"),
        (FLOATS.permute(1, 2, 0), "channels seem to be last"),
        (torch.rand(8, SIZE, SIZE), "batch of grey images"),
        (torch.rand(2, 3, SIZE, SIZE), "not a batch of 2"),
        (torch.rand(3, 0, 0), "shape"),
    ],
)
def test_a_doubtful_tensor_is_refused_with_its_cause(tensor, message):
    with pytest.raises(InputError, match=message):
        load_image(tensor)


def test_a_batch_gives_a_list(toy):
    batch = torch.tensor([100, 110]).view(2, 1, 1, 1).expand(2, 3, SIZE, SIZE) / 255
    expected = [toy.predict(grey(100)), toy.predict(grey(110))]
    assert toy.predict(batch) == expected and toy.predict(image=batch[:1]) == expected[:1]
    assert toy.predict(np.stack([grey(100), grey(110)])) == expected

    _, second = toy.explain(batch, target="top")
    assert second.counterfactual == toy.explain(grey(110), target="top").counterfactual
    assert [edit.closeness for edit in toy.assess(batch, batch * 2, target="top")] == [100, 110]


def test_a_bad_batch_is_refused_with_its_cause(toy):
    batch = torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 3, SIZE, SIZE)
    with pytest.raises(InputError, match="index 1 of the batch: The image already meets"):
        toy.explain(batch, target="top")
    with pytest.raises(InputError, match="batches of the same length"):
        toy.assess(batch, grey(), target="top")
    with pytest.raises(InputError, match="no images"):
        toy.predict(batch[:0])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_a_mask_may_be_a_tensor_of_ones(toy, dtype):
    mask = torch.zeros(1, 1, SIZE, SIZE, dtype=dtype)
    mask[..., : SIZE // 2, :] = 1
    edit = toy.explain(grey(), target="top", mask=mask).counterfactual
    assert edit.valid and (pixels(edit.image)[SIZE // 2 :] == 100).all()
