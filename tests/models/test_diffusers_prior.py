"""A diffusers DDPM as a prior: its denoising, its place in a bundle, and what is refused."""

import gc
import json

import psutil
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from known import grey

import xaidiff
from xaidiff import InputError


def tiny_unet(**more):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    return UNet2DModel(
        16, block_out_channels=[8], norm_num_groups=4, layers_per_block=1, **blocks | more
    )


@pytest.fixture
def flat(tmp_path):
    tiny_unet().save_pretrained(tmp_path / "flat")
    DDPMScheduler().save_pretrained(tmp_path / "flat")
    return tmp_path / "flat"


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_the_denoiser_agrees_with_the_scheduler(tmp_path, prediction):
    unet = tiny_unet().eval()
    scheduler = DDPMScheduler(
        prediction_type=prediction, clip_sample=False, beta_schedule="squaredcos_cap_v2"
    )
    DDPMPipeline(unet, scheduler).save_pretrained(tmp_path)
    x_t, kept = torch.randn(1, 3, 16, 16), scheduler.alphas_cumprod[400]
    expected = scheduler.step(unet(x_t, 400).sample, 400, x_t).pred_original_sample
    found = xaidiff.load_prior(tmp_path).denoiser.denoise(
        x_t / kept.sqrt(), (1 / kept - 1).sqrt()[None]
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_learned_time_embedding_gets_whole_timesteps(tmp_path):
    unet = tiny_unet(time_embedding_type="learned", num_train_timesteps=1000).eval()
    scheduler = DDPMScheduler(clip_sample=False)
    DDPMPipeline(unet, scheduler).save_pretrained(tmp_path)
    x_t, kept = torch.randn(1, 3, 16, 16), scheduler.alphas_cumprod[400]
    expected = scheduler.step(unet(x_t, 400).sample, 400, x_t).pred_original_sample
    found = xaidiff.load_prior(tmp_path).denoiser.denoise(
        x_t / kept.sqrt(), (1 / kept - 1).sqrt()[None]
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_network_that_cannot_run_is_refused_when_it_is_loaded(tmp_path):
    unet = tiny_unet(time_embedding_type="learned", num_train_timesteps=10)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="its network does not run"):
        xaidiff.load_prior(tmp_path)


def test_it_goes_into_a_bundle(flat, toy, tmp_path):
    explainer = xaidiff.Explainer(
        classifier=toy.classifier, prior=xaidiff.load_prior(flat), device="cpu"
    )
    again = xaidiff.load(explainer.save(tmp_path / "bundle"), device="cpu")
    first, second = (
        each.explain(grey(), target="top", method="diffusion", steps=2).original
        for each in (explainer, again)
    )
    assert second.fidelity == pytest.approx(first.fidelity)


@pytest.mark.parametrize(
    ("file", "change", "reason"),
    [
        ("config.json", {"_class_name": "UNet2DConditionModel"}, "not an unconditional"),
        ("config.json", {"num_class_embeds": 10}, "conditioned on a class"),
        ("config.json", {"in_channels": 4}, "latents"),
        ("config.json", {"sample_size": [16, 32]}, "square"),
        ("scheduler_config.json", {"prediction_type": "flow"}, "predicts 'flow'"),
        ("model_index.json", {"vqvae": []}, "latent diffusion"),
        ("scheduler_config.json", None, "noise schedule"),
        ("diffusion_pytorch_model.safetensors", None, "pickled weights are not loaded"),
    ],
)
def test_an_unusable_prior_is_refused_with_the_reason(flat, file, change, reason):
    path = flat / file
    if change is None:
        path.unlink()
    else:
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | change)
        )
    with pytest.raises(InputError, match=reason):
        xaidiff.load_prior(flat)


def test_its_file_is_not_kept_mapped(flat):
    """Windows could not replace it."""
    prior = xaidiff.load_prior(flat)
    gc.collect()
    assert prior.size == 16 and not any(str(flat) in m.path for m in psutil.Process().memory_maps())
