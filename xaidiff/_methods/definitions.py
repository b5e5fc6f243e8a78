"""The paper's three kinds of example and its two ablations, each as a problem to solve.

Sampling from the prior gives high fidelity, and attacking the pixels gives low fidelity.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from xaidiff._methods.problem import Margins, Problem

Found = Mapping[str, Tensor]  # the examples so far, by kind


@dataclass(frozen=True)
class Solvers:
    sample: Callable[[Problem], Tensor]
    attack: Callable[[Problem], Tensor]
    margins: Margins


def counterfactual(solvers: Solvers, problem: Problem, found: Found) -> Tensor:
    """Definition 1: close to x* (2), with the target label (3), of high fidelity (4)."""
    return solvers.sample(problem.reseeded(0))


def affirmative(solvers: Solvers, problem: Problem, found: Found) -> Tensor:
    """Definition 2: close to the counterfactual (5), with x*'s label (6), of high fidelity (7).

    It gets noise of its own, and nothing of x* but the label.
    """
    start, goal = found["counterfactual"], problem.goal
    held = goal.others(solvers.margins(start)) * (problem.held != 0)
    back = replace(problem, x=start, goal=goal.as_found(solvers.margins(problem.x)), held=held)
    return solvers.sample(back.reseeded(1))


def adversarial(solvers: Solvers, problem: Problem, found: Found) -> Tensor:
    """Definition 3: close to x* (8), with the target label (9), of low fidelity (10).

    It uses neither λ nor the seed, so a sweep needs it once.
    """
    return solvers.attack(problem.without_repeats()).expand_as(problem.x)


def without_closeness(solvers: Solvers, problem: Problem, found: Found) -> Tensor:
    """Definition 1 less equation 2, on the same noise."""
    return counterfactual(solvers, replace(problem, distance=None), found)


def without_validity(solvers: Solvers, problem: Problem, found: Found) -> Tensor:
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
