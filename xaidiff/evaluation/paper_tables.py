"""The experiments of the paper that xaidiff implements, with the numbers that it reports for them.

The paper is Vaeth et al., 2024 (arXiv:2410.20890). Each experiment edits a few images until a
classifier gives them a chosen label, the *target*, and measures the results. The experiments are
listed in `paper_tables.toml`, which this module reads. `xaidiff reproduce` runs them, and shows our
numbers beside the published ones.

An experiment makes several *kinds* of image. `MAIN_KINDS` are the original, the counterfactual (a
realistic edit that gets the target label), the affirmative (an edit of the counterfactual that gets
the original label again) and an adversarial example. `ABLATIONS` are two more counterfactuals: one
that need not stay close to the original, and one that need not get the target label.
"""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from xaidiff.results import ABLATIONS, MAIN_KINDS

# The paper's "closeness" is the distance between two images. One unit of it is this many grey
# levels (of 255). The paper does not state its unit, so this is inferred.
CLOSENESS_UNIT = 16
# The authors' setting of λ, the weight of the target label against closeness to the original.
PAPER_LAM = 0.2


@dataclass(frozen=True)
class Experiment:
    """One of the paper's experiments.

    Attributes:
        name: A short name, for its files.
        title: Its heading in the report, which names the paper's tables and pictures.
        model: The name of the classifier and diffusion model, shipped with xaidiff, that stand in
            for the paper's.
        start: The name of the set of images to explain, such as "four faces". `reproduce.py`
            chooses those images.
        target: The labels that the edits aim at, each with True (gain it) or False (lose it).
        kinds: The kinds of image that it makes, such as "original" and "counterfactual". They are
            the columns of its table.
        published: The paper's numbers by metric, with one cell of text for each kind.
        lam: Its λ, or None for the default of the editing algorithm that runs it.
        seed: Chooses the random noise. An experiment that repeats another has a different seed.
    """

    name: str
    title: str
    model: str
    start: str
    target: dict[str, bool]
    kinds: tuple[str, ...]
    published: dict[str, list[str]] = field(default_factory=dict)
    lam: float | None = None
    seed: int = 0


def _read_experiments() -> tuple[Experiment, ...]:
    text = Path(__file__).with_suffix(".toml").read_text("utf-8")
    all_kinds = MAIN_KINDS + ABLATIONS
    experiments = []
    for entry in tomllib.loads(text)["experiment"]:
        # The file gives only the number of kinds, since an experiment always has the first few of
        # `all_kinds`.
        entry["kinds"] = all_kinds[: entry["kinds"]]
        experiments.append(Experiment(**entry))
    return tuple(experiments)


EXPERIMENTS = _read_experiments()
