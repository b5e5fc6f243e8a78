"""The tables of methods, kinds of prior and data sets, and the functions that add to them.

- A *method* finds the counterfactual: a realistic edit of a photo, to which the classifier gives
  the label that the user asks for.
- A *prior* is an unconditional diffusion model of the images. A *kind* of prior is a file format,
  which a subclass of `Denoiser` reads and runs.
- A *data set* is labelled data that `xaidiff train` and `xaidiff evaluate` know by name.

A table's entry is either the object itself, or the text "module:name", which is imported on first
use. The entries that ship with xaidiff (the built-in ones) are such texts, so that `xaidiff --help`
can list them without loading torch.
"""

import pkgutil
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

from xaidiff.errors import InputError

# The default of λ, the user's setting for the strength of an edit. λ runs from 0 (stay close to the
# photo) to 1 (convince the classifier).
DEFAULT_LAM = 0.3


class Method(NamedTuple):
    """An entry of `METHODS`."""

    title: str  # what the web app's page calls the method
    function: Callable[..., Any] | str  # `register_method` describes its signature
    # Whether one run of the method gives the edits for every λ. If not, it runs again for each λ.
    quick: bool = True


METHODS = {
    # "fast" has no function of its own: `pipeline/search.py` picks one of the next three.
    "fast": Method("The best for the model and the picture", ""),
    # Named edits of a face, such as a smile, drawn by warping and recolouring the photo.
    "features": Method("A face's features", "xaidiff.methods.features:features_path"),
    # A network that `xaidiff fit` has trained to edit an image toward a label in one pass.
    "editor": Method("The fitted editor", "xaidiff.methods.editor:editor_path"),
    # A few steps of the prior on the photo, steered by the classifier's gradient.
    "diffusion": Method("Guided diffusion", "xaidiff.methods.diffusion:diffusion_path"),
    # The diffusion from pure noise of Vaeth et al., 2024 (arXiv:2410.20890).
    "paper": Method("The paper's", "xaidiff.methods.paper:paper_path", quick=False),
}

# Subclasses of `Denoiser`, by the name of the file or folder that holds such a prior.
PRIOR_KINDS: dict[str, Any] = {
    # xaidiff's own small diffusion model
    "prior.safetensors": "xaidiff.models.networks.lean_prior:LeanPrior",
    # a folder with a model of the library diffusers
    "prior": "xaidiff.models.networks.diffusers_prior:DiffusersPrior",
}

# Instances of `DatasetSource`, by name. Each recognises and loads one data set. SportBalls is a
# synthetic set of scenes with three balls.
DATASETS: dict[str, Any] = {
    "sportballs": "xaidiff.data.sportballs:DATA_SET",
    "mnist": "xaidiff.data.mnist:DATA_SET",
    "celeba": "xaidiff.data.celeba:DATA_SET",
}

# These names cannot be registered. "folder" stands for any plain folder of images.
_BUILT_IN_METHODS = frozenset(METHODS)
_BUILT_IN_PRIORS = frozenset(PRIOR_KINDS)
_BUILT_IN_DATASETS = frozenset({*DATASETS, "folder"})


def method_function(name: str) -> Callable[..., Any]:
    """Return the function of the method with this name."""
    return _resolve(METHODS[name].function)


def prior_class(name: str) -> Any:
    """Return the subclass of `Denoiser` that reads the file or folder with this name."""
    return _resolve(PRIOR_KINDS[name])


def dataset_source(name: str) -> Any:
    """Return the `DatasetSource` with this name."""
    return _resolve(DATASETS[name])


def register_method(name: str, function: Callable[..., Any], *, title: str | None = None) -> None:
    """Add a way of finding counterfactuals, for the rest of this process.

    `Explainer.explain`, the option `--method` and the web app's page then offer it. Registering a
    name again replaces the earlier function, so a notebook's cell can be run twice.

    Args:
        name: The value for `method=`.
        function: Called as `function(models, problem, on_step)`. `models` holds the classifier and
            the prior, `problem` holds the photo `x` and the wanted labels, and `on_step` is a
            progress callback. It returns a `Solution`, which gives an image for each λ. These types
            are in `xaidiff.extend`.
        title: What the page calls the method. By default, its name.

    Returns:
        None.

    Raises:
        InputError: If the name is empty or built in, or `function` cannot be called.

    Example:
        >>> from xaidiff.extend import Solution
        >>> def brighten(models, problem, on_step):
        ...     return Solution("brighten", lambda lam: (problem.x + lam).clamp(-1, 1))
        >>> xaidiff.register_method("brighten", brighten, title="A brighter picture")
    """
    _check_name(name, _BUILT_IN_METHODS, "method")
    if not callable(function):
        raise InputError(f"A method is a function, not {type(function).__name__}.")
    METHODS[name] = Method(title or name, function)


def register_prior(file_name: str, denoiser_class: type) -> None:
    """Add a kind of prior, for the rest of this process.

    `load_prior` then opens a folder that holds such a prior, and `Explainer.save` stores it.

    Args:
        file_name: The name of the file or folder that holds the prior inside a saved bundle (the
            folder with a classifier and the networks that explain it).
        denoiser_class: A subclass of `xaidiff.extend.Denoiser`.

    Returns:
        None.

    Raises:
        InputError: If the name is empty, built in or a path, or `denoiser_class` is no class
            with the methods of a `Denoiser`.

    Example:
        >>> xaidiff.register_prior("gaussian.json", GaussianPrior)
        >>> prior = xaidiff.load_prior("my-prior-folder")
    """
    _check_name(file_name, _BUILT_IN_PRIORS, "prior")
    if PurePath(file_name).name != file_name or file_name == "..":
        raise InputError(f"A prior needs a plain file name, not the path {file_name!r}.")
    if not (isinstance(denoiser_class, type) and hasattr(denoiser_class, "denoise_any")):
        raise InputError(
            f"A kind of prior is a subclass of xaidiff.extend.Denoiser, not {denoiser_class!r}."
        )
    PRIOR_KINDS[file_name] = denoiser_class


def register_dataset(name: str, source: object) -> None:
    """Add a data set, for the rest of this process.

    Three commands then take it in place of a folder of images: `train` (train a classifier or a
    prior), `fit` (train an editor) and `evaluate` (measure many explanations).

    Args:
        name: What messages call the data set.
        source: A `xaidiff.extend.DatasetSource`. It recognises the word or folder that stands
            for the data set, and loads its splits.

    Returns:
        None.

    Raises:
        InputError: If the name is empty or built in, or `source` is no `DatasetSource`.

    Example:
        >>> from xaidiff.extend import DatasetSource
        >>> source = DatasetSource(lambda typed: typed == "shades", load_shades, size=16)
        >>> xaidiff.register_dataset("shades", source)
    """
    _check_name(name, _BUILT_IN_DATASETS, "data set")
    if not hasattr(source, "recognises"):
        raise InputError(
            f"A data set is a xaidiff.extend.DatasetSource, not {type(source).__name__}."
        )
    DATASETS[name] = source


def _resolve(entry: Any) -> Any:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


def _check_name(name: str, built_in: frozenset[str], what: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A {what} needs a name, not {name!r}.")
    if name in built_in:
        raise InputError(f"The {what} {name!r} is built in. Choose another name.")
