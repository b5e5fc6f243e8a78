"""Using a DDPM from the diffusers library as a prior.

A *prior* is the unconditional diffusion model with which xaidiff keeps images realistic. Only a
`UNet2DModel` on pixels can be one, so latent and class-conditional models are refused. In a
*bundle* (xaidiff's folder for a classifier and its prior) the model is stored in the subfolder
prior/.

`ModelFiles` gives a model's files from a folder or from the Hugging Face Hub. Its `get` returns a
file's local path, or None if the file is missing, and its `require` raises an error instead.

xaidiff writes a noisy image as x + sigma * noise, on the -1..1 scale. A DDPM writes it, at timestep
t, as sqrt(alpha_bar_t) * x + sqrt(1 - alpha_bar_t) * noise. The two differ only by a factor, if

    sigma^2 = (1 - alpha_bar_t) / alpha_bar_t,  that is,  alpha_bar_t = 1 / (1 + sigma^2).

So `denoise` finds the timestep for a sigma, scales the image, and converts the network's prediction
into an estimate of x.
"""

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

_WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
_PREDICTION_TYPES = ("epsilon", "v_prediction", "sample")
# A pipeline with one of these components diffuses latents, and not pixels.
_AUTOENCODER_COMPONENTS = ("vae", "vqvae", "movq")
# The entries of a scheduler's config that define the noise at each timestep.
_SCHEDULE_KEYS = (
    "num_train_timesteps",
    "beta_start",
    "beta_end",
    "beta_schedule",
    "trained_betas",
    "rescale_betas_zero_snr",
)
_SMALLEST_ALPHA_BAR = 1e-12  # a schedule can end at 0, where sigma would be infinite


def _refusal(files: ModelFiles, reason: str) -> InputError:
    return InputError(f"{files.name} cannot be a prior: {reason}.")


def _reason_to_refuse(unet_config: dict[str, Any], scheduler_config: dict[str, Any]) -> str | None:
    """Return why a network and its scheduler cannot be a prior, or None if they can."""
    class_name = unet_config.get("_class_name")
    if class_name != "UNet2DModel":
        return f"its network is a {class_name}, not an unconditional UNet2DModel"
    if unet_config.get("num_class_embeds") or unet_config.get("class_embed_type"):
        return "it is conditioned on a class, so it would show its own idea of the labels"

    channels = unet_config.get("in_channels", 3)
    if channels not in (1, 3):
        return f"it works on {channels} channels, so on latents and not on pixels"
    if unet_config.get("out_channels", 3) not in (channels, 2 * channels):  # it may add a variance
        return "its output does not have the channels of its input"

    size = unet_config.get("sample_size")
    sides = set(size) if isinstance(size, list) else {size}
    if len(sides) != 1 or None in sides:
        return f"its sample_size is {size}, not the side of a square"

    if "beta_schedule" not in scheduler_config and not scheduler_config.get("trained_betas"):
        return f"its {scheduler_config.get('_class_name')} does not describe a DDPM's betas"
    prediction_type = scheduler_config.get("prediction_type", "epsilon")
    if prediction_type not in _PREDICTION_TYPES:
        return f"it predicts {prediction_type!r}, not one of {', '.join(_PREDICTION_TYPES)}"
    return None


def _load_unet(folder: Path) -> Any:
    """Return the frozen float32 `UNet2DModel` in a folder."""
    from diffusers import UNet2DModel

    with torch.random.fork_rng(devices=[]):  # initialisation must not move the caller's seed
        unet = UNet2DModel.from_pretrained(folder, use_safetensors=True)
    for weight in unet.parameters():
        weight.data = weight.data.clone()  # or its file stays mapped, and Windows locks it
    return unet.float().eval().requires_grad_(False)


def _log_sigmas(scheduler_config: dict[str, Any]) -> np.ndarray:
    """Return log(sigma) at each of a DDPM's timesteps."""
    from diffusers import DDPMScheduler

    schedule = {key: scheduler_config[key] for key in _SCHEDULE_KEYS if key in scheduler_config}
    alpha_bar = DDPMScheduler(**schedule).alphas_cumprod.double()
    alpha_bar = alpha_bar.clamp(min=_SMALLEST_ALPHA_BAR).numpy()
    return np.log((1 - alpha_bar) / alpha_bar) / 2


class DiffusersPrior(Denoiser):
    """A prior around a diffusers DDPM.

    `Denoiser` is the base class of all priors. It keeps the U-Net as `network`. A bundle is saved
    with `files` and opened with `read`, and `find` opens a model that is in no bundle.

    Args:
        files: A whole pipeline, with unet/ and scheduler/, or the same files with no subfolders.

    Raises:
        InputError: If the model cannot be a prior. The message says why.
    """

    @torch.inference_mode(False)
    def __init__(self, files: ModelFiles) -> None:
        pipeline_index = files.get("model_index.json")
        components = read_json(pipeline_index) if pipeline_index else {}
        if any(name in components for name in _AUTOENCODER_COMPONENTS):
            raise _refusal(files, "it is a latent diffusion model, and xaidiff works on pixels")

        unet_folder = "unet/" if files.get("unet/config.json") else ""
        unet_config_path = files.require(f"{unet_folder}config.json")
        scheduler_path = files.get("scheduler/scheduler_config.json")
        if scheduler_path is None:
            scheduler_path = files.get("scheduler_config.json")
        if scheduler_path is None:
            raise _refusal(files, "it has no scheduler_config.json to give its noise schedule")
        self._unet_config = read_json(unet_config_path)
        self._scheduler_config = read_json(scheduler_path)
        reason = _reason_to_refuse(self._unet_config, self._scheduler_config)
        if reason:
            raise _refusal(files, reason)

        weights_path = files.get(unet_folder + _WEIGHTS_FILE)
        if weights_path is None:
            raise _refusal(files, f"it has no {_WEIGHTS_FILE}, and pickled weights are not loaded")
        try:
            unet = _load_unet(weights_path.parent)
            self._log_sigmas = _log_sigmas(self._scheduler_config)
        except Exception as error:  # diffusers has no common error type
            raise _refusal(files, first_line(error).rstrip(".")) from error
        size = int(np.max(unet.config.sample_size))
        super().__init__(unet, size, unet.config.in_channels)

        try:
            self.denoise(torch.zeros(1, self.channels, size, size), torch.ones(1))
        except Exception as error:  # as above
            cause = first_line(error).rstrip(".")
            raise _refusal(files, f"its network does not run: {cause}") from error

    def _timesteps(self, sigma: Tensor) -> Tensor:
        """Return the timestep at which the DDPM has each sigma. It may lie between whole ones."""
        whole_timesteps = np.arange(len(self._log_sigmas))
        log_sigma = sigma.log().cpu().numpy()
        timesteps = sigma.new_tensor(np.interp(log_sigma, self._log_sigmas, whole_timesteps))
        if self._unet_config.get("time_embedding_type") == "learned":  # a table of whole timesteps
            return timesteps.round().long()
        return timesteps

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Return the estimate of the clean images x. `sigma` has one value for each image."""
        timesteps = self._timesteps(sigma)
        image_sigma = sigma.view(-1, 1, 1, 1)
        root_alpha_bar = (1 + image_sigma**2).rsqrt()
        with fast_precision(noisy.device):  # bf16 where that is faster
            output = self.network(noisy * root_alpha_bar, timesteps).sample
        prediction = output[:, : self.channels].float()  # any further channels hold a variance
        match self._scheduler_config.get("prediction_type", "epsilon"):
            case "epsilon":  # it predicts the noise
                return noisy - image_sigma * prediction
            case "v_prediction":  # v = sqrt(alpha_bar) * noise - sqrt(1 - alpha_bar) * x
                return root_alpha_bar**2 * noisy - image_sigma * root_alpha_bar * prediction
        return prediction  # "sample": it predicts x

    def files(self) -> dict[str, bytes]:
        """Return the weights and both configs, without the local path that diffusers records."""
        weights = {
            name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()
        }
        config = {key: value for key, value in self._unet_config.items() if key != "_name_or_path"}
        return {
            f"prior/{_WEIGHTS_FILE}": save(weights),
            "prior/config.json": json_bytes(config),
            "prior/scheduler_config.json": json_bytes(self._scheduler_config),
        }

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(ModelFiles(path))

    @classmethod
    def find(cls, files: ModelFiles) -> Self | None:
        """Read the model if it has any of diffusers' config files, and otherwise return None."""
        config_names = ("model_index.json", "unet/config.json", "config.json")
        return cls(files) if any(files.get(name) for name in config_names) else None
