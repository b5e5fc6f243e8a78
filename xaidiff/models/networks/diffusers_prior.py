"""A diffusers DDPM as a prior."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import json_bytes, read_json
from xaidiff.io.manifest import ModelFiles
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.utils.device import fast_precision

_WEIGHTS = "diffusion_pytorch_model.safetensors"
_PREDICTIONS = ("epsilon", "v_prediction", "sample")
_LATENT_PARTS = ("vae", "vqvae", "movq")
_SCHEDULE_KEYS = (
    "num_train_timesteps",
    "beta_start",
    "beta_end",
    "beta_schedule",
    "trained_betas",
    "rescale_betas_zero_snr",
)


def _refusal(unet: dict[str, Any], scheduler: dict[str, Any]) -> str | None:
    """Why this network and schedule cannot be a prior, if they cannot."""
    channels, size = unet.get("in_channels", 3), unet.get("sample_size")
    sides = set(size) if isinstance(size, list) else {size}
    prediction = scheduler.get("prediction_type", "epsilon")
    if (kind := unet.get("_class_name")) != "UNet2DModel":
        return f"its network is a {kind}, not an unconditional UNet2DModel"
    if unet.get("num_class_embeds") or unet.get("class_embed_type"):
        return "it is conditioned on a class, so it would show its own idea of the labels"
    if channels not in (1, 3):
        return f"it works on {channels} channels, so on latents and not on pixels"
    if unet.get("out_channels", 3) not in (channels, 2 * channels):
        return "its output does not have the channels of its input"
    if len(sides) != 1 or None in sides:
        return f"its sample_size is {size}, not the side of a square"
    if "beta_schedule" not in scheduler and not scheduler.get("trained_betas"):
        return f"its {scheduler.get('_class_name')} does not describe a DDPM's betas"
    if prediction not in _PREDICTIONS:
        return f"it predicts {prediction!r}, not one of {', '.join(_PREDICTIONS)}"
    return None


class DiffusersPrior(Denoiser):
    @torch.inference_mode(False)
    def __init__(self, files: ModelFiles) -> None:
        def refuse(reason: str) -> InputError:
            return InputError(f"{files.name} cannot be a prior: {reason}.")

        index = files.get("model_index.json")
        if index and any(part in read_json(index) for part in _LATENT_PARTS):
            raise refuse("it is a latent diffusion model, and xaidiff works on pixels")
        prefix = "unet/" if files.get("unet/config.json") else ""
        config = files.require(f"{prefix}config.json")
        schedule = files.get("scheduler/scheduler_config.json") or files.get(
            "scheduler_config.json"
        )
        if schedule is None:
            raise refuse("it has no scheduler_config.json to give its noise schedule")
        self._config, self._schedule = read_json(config), read_json(schedule)
        if reason := _refusal(self._config, self._schedule):
            raise refuse(reason)
        weights = files.get(prefix + _WEIGHTS)
        if weights is None:
            raise refuse(f"it has no {_WEIGHTS}, and pickled weights are not loaded")

        from diffusers import DDPMScheduler, UNet2DModel

        try:
            with torch.random.fork_rng(devices=[]):
                unet = UNet2DModel.from_pretrained(weights.parent, use_safetensors=True)
            for weight in unet.parameters():  # or its file stays mapped, and Windows locks it
                weight.data = weight.data.clone()
            settings = {key: self._schedule[key] for key in _SCHEDULE_KEYS if key in self._schedule}
            kept = DDPMScheduler(**settings).alphas_cumprod.double().clamp(min=1e-12).numpy()
        except Exception as error:  # diffusers has no common error type
            raise refuse(first_line(error).rstrip(".")) from error
        self._log_sigmas = np.log((1 - kept) / kept) / 2
        size = int(np.max(unet.config.sample_size))
        super().__init__(unet.float().eval().requires_grad_(False), size, unet.config.in_channels)
        try:
            self.denoise(torch.zeros(1, self.channels, size, size), torch.ones(1))
        except Exception as error:  # as above
            raise refuse(f"its network does not run: {first_line(error).rstrip('.')}") from error

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(ModelFiles(path))

    @classmethod
    def find(cls, files: ModelFiles) -> Self | None:
        signs = ("model_index.json", "unet/config.json", "config.json")
        return cls(files) if any(map(files.get, signs)) else None

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        steps = np.arange(len(self._log_sigmas))
        timestep = sigma.new_tensor(np.interp(sigma.log().cpu().numpy(), self._log_sigmas, steps))
        if self._config.get("time_embedding_type") == "learned":  # a table, one row a timestep
            timestep = timestep.round().long()
        s = sigma.view(-1, 1, 1, 1)
        scale = (1 + s**2).rsqrt()  # the root of the DDPM's alpha-bar
        with fast_precision(noisy.device):
            output = self.network(noisy * scale, timestep).sample
        output = output[:, : self.channels].float()  # any further channels hold a variance
        match self._schedule.get("prediction_type", "epsilon"):
            case "epsilon":
                return noisy - s * output
            case "v_prediction":
                return scale**2 * noisy - s * scale * output
        return output

    def files(self) -> dict[str, bytes]:
        weights = {name: w.cpu().contiguous() for name, w in self.network.state_dict().items()}
        public = {key: value for key, value in self._config.items() if key != "_name_or_path"}
        return {
            f"prior/{_WEIGHTS}": save(weights),
            "prior/config.json": json_bytes(public),
            "prior/scheduler_config.json": json_bytes(self._schedule),
        }
