"""The paper's experiments. `paper_tables.toml` lists them, with the figures that it reports."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from xaidiff.results import ABLATIONS, MAIN_KINDS

CLOSENESS_UNIT = 16  # grey levels in one of the paper's units: inferred, since it does not say
PAPER_LAM = 0.2  # the authors' setting


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    model: str
    start: str  # which images it starts from
    target: dict[str, bool]
    kinds: tuple[str, ...]
    published: dict[str, list[str]] = field(default_factory=dict)  # by metric, one cell a kind
    lam: float | None = None
    seed: int = 0


EXPERIMENTS = tuple(
    Experiment(**entry | {"kinds": (MAIN_KINDS + ABLATIONS)[: entry["kinds"]]})
    for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["experiment"]
)
