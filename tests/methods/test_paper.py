import pytest
import torch
from known import GaussianPrior, ignore_steps, search_for

from xaidiff._methods.paper import AdamDirection, alpha_bars, paper_sample

DENOISE = GaussianPrior(std=0.25)._denoise


def brightness(x):
    return 20 * x.mean((1, 2, 3))[:, None]


def test_the_guidance_is_torchs_adam():
    weight = torch.zeros(50, requires_grad=True)
    adam, nu = torch.optim.Adam([weight], lr=1, maximize=True), AdamDirection()
    for scale in torch.logspace(-6, 2, 30):
        before, weight.grad = weight.detach().clone(), scale * torch.randn(50)
        adam.step()
        torch.testing.assert_close(nu(weight.grad), weight.detach() - before, atol=1e-5, rtol=1e-4)


def test_400_steps_visit_the_timesteps_of_diffusers():
    from diffusers import DDPMScheduler

    scheduler = DDPMScheduler()
    scheduler.set_timesteps(400)
    assert scheduler.timesteps[0] == 798
    expected = scheduler.alphas_cumprod[scheduler.timesteps].tolist()
    assert alpha_bars(400) == pytest.approx([*expected, 1], rel=1e-4)


def test_without_guidance_it_samples_the_prior():
    search = search_for(torch.full((1, 3, 64, 64), 0.9), [1], lam=0, distance=None)
    sample = paper_sample(DENOISE, brightness, search, 500, ignore_steps)
    assert sample.mean().item() == pytest.approx(0, abs=0.01)
    assert sample.std().item() == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_closeness_pulls_toward_the_image_and_validity_toward_the_target(distance):
    search = search_for(torch.full((2, 3, 8, 8), -0.3), [1], lam=[0, 1], distance=distance)
    close, valid = paper_sample(DENOISE, brightness, search, 100, ignore_steps).mean((1, 2, 3))
    assert close < -0.1 < 0 < valid
