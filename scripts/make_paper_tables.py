"""Write docs/benchmarks/paper-tables.md: our figures beside those of the paper we implement.

    python -m scripts.make_paper_tables CELEBA MNIST OUT

CELEBA and MNIST are the folders of those data sets, and OUT is the folder that `xaidiff reproduce`
has written. Its stored measurements are used, and any that are missing or outdated are made first.
The page gets each experiment's table, and the paper's claims that our figures contradict.
"""

import sys
from pathlib import Path
from typing import Any

from xaidiff.evaluation.reproduce import ReproductionPlan, reproduce

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks" / "paper-tables.md"

_INTRODUCTION = """# The paper's tables in full

These tables set xaidiff's figures beside those of [the paper that it
implements](https://arxiv.org/abs/2410.20890), under that paper's table numbers. [The paper's
experiments](paper.md) explains the set-up, and discusses the claims that fail.
`python -m scripts.make_paper_tables` writes this page from the output of `xaidiff reproduce`.

Each experiment edits a few images so that a classifier gives them the target label in its title.
A cell is the mean over those images, with the standard deviation in brackets.

- **The columns** are the kinds of image. The *counterfactual* is a realistic edit that gets the
  target label. The *affirmative* edits that until the original label returns. The *adversarial*
  example gets the target label from faint noise. *Without closeness* is a counterfactual that need
  not stay near the original, and *without validity* one with no push toward the target. "The
  photo" means that the method then changes nothing.
- **Closeness** is the mean absolute difference between two images, in units of 16 grey levels. In
  the failed claims it is in single grey levels. **Validity** is the classifier's probability of
  the label that the image aims at. **Fidelity** is a diffusion model's negative evidence lower
  bound, in bits per dimension. Lower is more realistic.
- **The sources** are the paper's published figure, and xaidiff's methods: *paper* is the paper's
  own diffusion sampler, *editor* a trained one-pass network, *features* named edits of a face, and
  *diffusion* a short guided diffusion from the photo. λ weighs the label against closeness.
"""


def _table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _section_lines(section: dict[str, Any]) -> list[str]:
    """Return one experiment as Markdown: its title, its table and its failed claims."""
    experiment = section["experiment"]
    kinds = [kind.replace("_", " ").capitalize() for kind in experiment.kinds]
    header = ["Metric", "Source", *kinds]
    lines = [f"## {experiment.title}", "", _table_line(header), _table_line(["---"] * len(header))]
    for metric, source, *cells in section["rows"]:
        lines.append(_table_line([metric, source.removesuffix(" method"), *cells]))
    lines.append("")
    for method, claims in section["claims"].items():
        failed = [claim for claim in claims if not claim.holds]
        line = f"- **{method}:** {len(claims) - len(failed)} of {len(claims)} claims hold."
        for claim in failed:
            line += f" Fails: “{claim.text}” ({claim.evidence})."
        lines.append(line)
    return [*lines, ""]


def main(celeba: Path, mnist: Path, out: Path) -> None:
    plan = ReproductionPlan(
        out, ["sportballs", "faces", "digits"], ["paper", "fast"], celeba, mnist
    )
    lines = [_INTRODUCTION]
    for section in reproduce(plan):
        lines += _section_lines(section)
    PAGE.write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
