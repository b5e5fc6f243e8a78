"""The kind of prior that xaidiff trains itself, with `xaidiff train prior` or `xaidiff fit`.

A *prior* is an unconditional diffusion model of the images, and `Denoiser` is the interface that
all kinds share. This one is a `LeanUNet`, a U-Net that is small enough for a CPU, with its input
and output scaled as in Karras et al. (2022) by the module `edm`. It is stored as prior.safetensors
in a *bundle*, the folder that holds a classifier and the networks that explain it. All priors that
come with xaidiff are of this kind.

`xaidiff train prior` is the command that trains only a prior. `xaidiff fit` trains the networks
that are needed to explain a user's classifier, and a prior is one of them.
"""

from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.models.networks import edm
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.weights import encode_checkpoint, to_half_precision


class LeanPrior(Denoiser):
    """A prior around a `LeanUNet`.

    Args:
        network: The U-Net.
        header: Its checkpoint's metadata. `network` has the U-Net's arguments, `images` counts the
            images that it was trained on, and `from_fit` says whether `xaidiff fit` trained it.
    """

    def __init__(self, network: nn.Module, header: dict[str, Any]) -> None:
        config = header["network"]
        super().__init__(network, size=config["size"], channels=config["channels"])
        self._header = header
        self.images = header.get("images", 0)
        self.from_fit = bool(header.get("from_fit"))

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Estimate the clean images, given each one's standard deviation `sigma` of the noise."""
        return edm.denoise(self.network, noisy, sigma)

    def files(self) -> dict[str, bytes]:
        """Return the checkpoint by its name in a bundle, with the weight matrices in fp16."""
        weights = to_half_precision(self.network.state_dict())
        return {"prior.safetensors": encode_checkpoint(weights, self._header)}

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the checkpoint at `path`, or fail if it is missing or holds another network."""
        if not path.exists():
            raise InputError(f"The checkpoint {path} is missing. 'xaidiff train prior' makes one.")
        network, header = read_network(path)
        if header["network"]["architecture"] != "lean_unet":
            raise InputError(f"The checkpoint {path} is not a prior.")
        return cls(network, header)
