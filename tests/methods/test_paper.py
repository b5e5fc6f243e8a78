"""The paper's sampler, against torch's Adam, the DDPM of diffusers and a Gaussian prior."""

import pytest
import torch
from known import GaussianDenoiser, ignore_steps, models_for, problem_for

from xaidiff.methods.paper import AdamDirection, alpha_bars, paper_path


def brightness(x):
    return 20 * x.mean((1, 2, 3))[:, None]


def sample(problem, lams, on_step=ignore_steps):
    models = models_for(brightness, prior=GaussianDenoiser(0.25, problem.x.shape[-1]))
    return torch.cat([*map(paper_path(models, problem, on_step).at, lams)])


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


@pytest.mark.parametrize("sign", [1, -1])
def test_equation_13_moves_the_mean_by_the_steps_variance(sign):
    """Adam's first direction is the gradient's sign, so guidance adds exactly the variance."""
    from diffusers import DDPMScheduler

    scheduler = DDPMScheduler()
    scheduler.set_timesteps(4)  # 750, 500, 250, 0
    kept, estimates = scheduler.alphas_cumprod[500], []
    problem = problem_for(torch.zeros(1, 3, 8, 8), [sign], steps=4, distance=None)
    sample(problem, [0, 1], lambda _, estimate: estimates.append(estimate))
    free, guided = estimates[1::4]
    shrinkage = 0.25**2 / (0.25**2 + 1 / kept - 1) / kept.sqrt()  # from x_500 to its estimate
    expected = torch.full_like(free, sign * scheduler._get_variance(750))
    torch.testing.assert_close((guided - free) / shrinkage, expected, rtol=1e-3, atol=0)


def test_without_guidance_it_samples_the_prior():
    problem = problem_for(torch.full((1, 3, 64, 64), 0.9), [1], steps=500, distance=None)
    drawn = sample(problem, [0])
    assert drawn.mean().item() == pytest.approx(0, abs=0.01)
    assert drawn.std().item() == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_closeness_pulls_toward_the_image_and_validity_toward_the_target(distance):
    problem = problem_for(torch.full((1, 3, 8, 8), -0.3), [1], steps=100, distance=distance)
    close, valid = sample(problem, [0, 1]).mean((1, 2, 3))
    assert close < -0.1 < 0 < valid
