"""Opening a prior (an unconditional diffusion model) with the class that can read its files.

A prior is stored either inside a *bundle*, which is xaidiff's folder for a classifier and its other
networks, or on its own, as the diffusers library saves one.

Each storage format, or *kind*, has a subclass of `Denoiser`, the base class of priors.
`PRIOR_KINDS` lists the kinds by the name of their file or folder in a bundle, such as
"prior.safetensors", and `prior_class(name)` returns the subclass.
"""

from pathlib import Path

from xaidiff.errors import InputError
from xaidiff.io.manifest import ModelFiles
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.registry import PRIOR_KINDS, prior_class


def read_denoiser(path: Path) -> Denoiser:
    """Read the prior inside a bundle. The name of its file or folder tells its kind."""
    return prior_class(path.name).read(path)


def find_denoiser(files: ModelFiles) -> Denoiser:
    """Read a prior that is stored on its own, by asking each kind whether it knows the files.

    `files` gives access to the files of a folder, or of a model on the Hugging Face Hub.
    """
    for name in PRIOR_KINDS:
        denoiser = prior_class(name).find(files)
        if denoiser is not None:
            return denoiser
    raise InputError(
        f"{files.name} cannot be a prior: it has neither a bundle.json nor a diffusers config.json."
    )
