"""The paper's three kinds of example and its two ablations, each as a problem to solve.

Sampling from the prior gives high fidelity, and attacking the pixels gives low fidelity.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xaidiff._methods.problem import Margins, Problem, Sample

Found = Mapping[str, list[Sample]]  # the examples so far, by kind


@dataclass(frozen=True)
class Solvers:
    sample: Callable[[Problem], list[Sample]]
    attack: Callable[[Problem], Tensor]
    margins: Margins


def counterfactual(solvers: Solvers, problem: Problem, found: Found) -> list[Sample]:
    """Definition 1: close to x* (2), with the target label (3), of high fidelity (4)."""
    return solvers.sample(problem.reseeded(0))


def affirmative(solvers: Solvers, problem: Problem, found: Found) -> list[Sample]:
    """Definition 2: close to the counterfactual (5), with x*'s label (6), of high fidelity (7).

    It gets noise of its own, and nothing of x* but the label.
    """
    starts, goal = found["counterfactual"], problem.goal
    x = torch.cat([each.image for each in starts])
    held = goal.others(solvers.margins(x)) * (problem.held != 0)
    back = replace(problem, x=x, goal=goal.as_found(solvers.margins(problem.x)), held=held)
    return solvers.sample(replace(back, is_way_back=True, alternatives=False).reseeded(1))


def adversarial(solvers: Solvers, problem: Problem, found: Found) -> list[Sample]:
    """Definition 3: close to x* (8), with the target label (9), of low fidelity (10).

    It uses neither λ nor the seed, so a sweep needs it once.
    """
    images = solvers.attack(problem.without_repeats()).expand_as(problem.x)
    return [Sample(image, "attack") for image in images.split(1)]


def without_closeness(solvers: Solvers, problem: Problem, found: Found) -> list[Sample]:
    """Definition 1 less equation 2, on the same noise."""
    return counterfactual(solvers, replace(problem, distance=None), found)


def without_validity(solvers: Solvers, problem: Problem, found: Found) -> list[Sample]:
    """Definition 1 less equation 3, on the same noise."""
    return counterfactual(solvers, replace(problem, lam=0 * problem.lam), found)


DEFINITIONS = {
    definition.__name__: definition
    for definition in (
        counterfactual,
        affirmative,
        adversarial,
        without_closeness,
        without_validity,
    )
}
