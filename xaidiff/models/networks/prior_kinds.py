"""The table of the kinds of prior, each under the name that it has in a bundle."""

import pkgutil
from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.io.manifest import ModelFiles
from xaidiff.models.networks.denoiser import Denoiser

PRIOR_KINDS = {
    "prior.safetensors": "xaidiff.models.networks.lean_prior:LeanPrior",
    "prior": "xaidiff.models.networks.diffusers_prior:DiffusersPrior",
}


def _kind(name: str) -> type[Denoiser]:
    return pkgutil.resolve_name(PRIOR_KINDS[name])


def read_denoiser(path: Path) -> Denoiser:
    """The prior inside a bundle."""
    return _kind(path.name).read(path)


def find_denoiser(files: ModelFiles) -> Denoiser:
    """The prior in a folder or hub id that is no bundle."""
    for name in PRIOR_KINDS:
        if (denoiser := _kind(name).find(files)) is not None:
            return denoiser
    raise InputError(
        f"{files.name} cannot be a prior: it has neither a bundle.json nor a diffusers config.json."
    )
