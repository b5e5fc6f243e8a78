"""A prior from `xaidiff train`."""

from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.models.networks import edm
from xaidiff.models.networks.architectures import read_network
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.networks.weights import encode, halved


class LeanPrior(Denoiser):
    def __init__(self, network: nn.Module, header: dict[str, Any]) -> None:
        super().__init__(network, header["network"]["size"], header["network"]["channels"])
        self._header = header
        self.images = header.get("images", 0)
        self.from_fit = bool(header.get("from_fit"))

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise InputError(f"The checkpoint {path} is missing. 'xaidiff train prior' makes one.")
        network, header = read_network(path)
        if header["network"]["architecture"] != "lean_unet":
            raise InputError(f"The checkpoint {path} is not a prior.")
        return cls(network, header)

    def files(self) -> dict[str, bytes]:
        return {"prior.safetensors": encode(halved(self.network.state_dict()), self._header)}

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return edm.denoise(self.network, noisy, sigma)
