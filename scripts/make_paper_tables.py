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
The images are faces, except in the first experiment (drawn scenes of three balls) and the last
(handwritten digits). In a title, "pictures" lists the paper's tables that show the edited images.
"Another generation" repeats an experiment with another random seed, and "all three" means
eyeglasses, smiling and blond at once.

A cell is the mean over the images, with the standard deviation in brackets. A dash means that the
paper gives no figure.

- **The columns** are the kinds of image. The *counterfactual* is a realistic edit that gets the
  target label. The *affirmative* edits that until the original label returns. The *adversarial*
  example gets the target label from faint noise. *Without closeness* is a counterfactual that need
  not stay near the original, and *without validity* one that is not steered toward the target.
  A cell that says "the photo" means that the method then returns the original unchanged.
- **Closeness** is the mean absolute difference between two images, in units of 16 grey levels.
  (A grey level is one step of a pixel value from 0 to 255.) **Validity** is the classifier's
  probability of the label that the image aims at, and an image that gets that label is *valid*.
  **Fidelity** is a diffusion model's negative evidence lower bound, in bits per dimension. Lower
  is more realistic.
- **The sources** are *published*, the figure printed in the paper, and our runs of four methods.
  *paper* is our implementation of the paper's diffusion sampler, which starts from pure noise.
  *editor* is a network that was trained to draw the edit in one pass. *features* warps and
  recolours a face, for example to add a smile. *diffusion* is a short, steered diffusion that
  starts from the photo. The setting λ runs from 0 (stay close) to 1 (convince the classifier).
- **The claims** under each table are those of the paper's seven conclusions that the experiment
  can test. Counterfactuals are valid, and so are affirmatives. The affirmative is nearer to the
  counterfactual than to the original. Adversarial examples are closer to the original than
  counterfactuals are, and they are less realistic. Without closeness, an image moves far away.
  Without validity, it keeps its label.
- **A failed claim** gives its figures in brackets. "3 of 4" counts the valid images. "A against B"
  gives two mean distances in single grey levels, of which A should have been the smaller.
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
