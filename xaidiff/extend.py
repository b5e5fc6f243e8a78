"""The types that you need to write your own method, kind of prior or data set.

| To add | Write | Then call |
| --- | --- | --- |
| A way to find counterfactuals | A function from `Problem` to `Solution` | `register_method` |
| A diffusion model's file format | A subclass of `Denoiser` | `register_prior` |
| Labelled data | A `DatasetSource` that loads a `Dataset` | `register_dataset` |

A method also gets the `Models` (the classifier and the diffusion prior, on one device), and an
`OnStep` callback for its progress. The problem's `Goal` holds the labels that are wanted.
This module only gathers those names. The guide "Add a method, a prior or a data set" has examples.
"""

from xaidiff.data.dataset import Dataset, DatasetSource
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import OnStep, Problem, Solution
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.on_device import Models

__all__ = [
    "Dataset",
    "DatasetSource",
    "Denoiser",
    "Goal",
    "Models",
    "OnStep",
    "Problem",
    "Solution",
]
