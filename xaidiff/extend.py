"""The types that you need to write your own method, kind of prior or data set.

xaidiff explains a classifier with a *counterfactual*: a realistic edit of a photo that gets another
label. A *method* is an algorithm that finds one. A *prior* is an unconditional diffusion model of
the images, which methods use to keep an edit realistic. The three `register_...` functions are in
the package `xaidiff` itself.

| To add | Write | Then call |
| --- | --- | --- |
| A way to find counterfactuals | A function from `Problem` to `Solution` | `register_method` |
| A diffusion model's file format | A subclass of `Denoiser` | `register_prior` |
| Labelled data | A `DatasetSource` that loads a `Dataset` | `register_dataset` |

A `Problem` holds the photo and a `Goal`, which is the set of wanted labels. A `Solution` gives an
edited image for each λ, the user's setting from 0 (stay close to the photo) to 1 (convince the
classifier). A method also gets the `Models` (the classifier and the prior, on one device), and an
`OnStep` callback for its progress.

A `Denoiser` reads a prior's files, and predicts a clean image from a noisy one. A `DatasetSource`
recognises its data set in a command's arguments, and loads one split as a `Dataset` of images and
labels.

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
