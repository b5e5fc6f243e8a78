"""Measure explanations of zero-shot classifiers, which are made from labels in words.

    python -m benchmarks.measure_labels PORTRAITS OUT

Each of six pairs of labels becomes a classifier, as in the app. It is explained on three portraits
from the folder PORTRAITS, which are taken in the order of their names, so that no portrait comes
twice. The target is whichever label the portrait does not get. An explanation *flips* if its
counterfactual, an edit of the face's named features, gets the target.

The script prints one line for each portrait. It saves a sheet for each pair in OUT, with the
originals above their counterfactuals. The results are in docs/benchmarks/labels.md.
"""

import statistics
import sys
import time
from pathlib import Path

from PIL import Image

from xaidiff import Classifier, Explainer
from xaidiff.data.listing import is_image
from xaidiff.io.files import make_folder
from xaidiff.results import Result
from xaidiff.utils.memory import keep_freed_memory

PAIRS = (
    ("a friendly person", "a stern person"),
    ("a happy face", "a serious face"),
    ("a young person", "an old person"),
    ("a bearded person", "a clean-shaven person"),
    ("a tired person", "a well-rested person"),
    ("a professor", "a student"),
)
PORTRAITS_PER_PAIR = 3
# The side of a picture on a sheet, which is about that of a card in the app.
SHOWN_SIDE = 300


def describe(result: Result) -> str:
    """Return the target, its probability before and after, and the changes that were made."""
    (target,) = result.settings.target
    before = result.original.probabilities[target]
    counterfactual = result.counterfactual
    if not counterfactual.valid:
        return f"{target}: {before:.1%}, not found"
    assert counterfactual.verdict is not None
    changes = ", ".join(
        f"{change.feature} {change.amount:+.2f} ({change.log_odds:+.1f} log-odds)"
        for change in counterfactual.changes
    )
    after = counterfactual.validity
    return f"{target}: {before:.1%} -> {after:.1%}, {counterfactual.verdict.kind}: {changes}"


def sheet(results: list[Result]) -> Image.Image:
    """Return the originals in one row, and their counterfactuals below them."""
    grid = Image.new("RGB", (len(results) * SHOWN_SIDE, 2 * SHOWN_SIDE))
    for column, result in enumerate(results):
        for row, example in enumerate((result.original, result.counterfactual)):
            picture = (example.enlarged or example.image).resize((SHOWN_SIDE, SHOWN_SIDE))
            grid.paste(picture, (column * SHOWN_SIDE, row * SHOWN_SIDE))
    return grid


def main(portraits: Path, out: Path) -> None:
    keep_freed_memory()  # as the command line does
    make_folder(out)
    paths = iter(sorted(path for path in portraits.iterdir() if is_image(path.name)))
    seconds = []
    for number, labels in enumerate(PAIRS, start=1):
        explainer = Explainer(classifier=Classifier.from_text(labels, align=True))
        results = []
        for _ in range(PORTRAITS_PER_PAIR):
            path = next(paths)
            start = time.process_time()
            results.append(explainer.explain(path))
            seconds.append(time.process_time() - start)
            print(f"  {path.name}: {describe(results[-1])}", flush=True)
        flips = sum(result.counterfactual.valid for result in results)
        print(f"{' / '.join(labels)}: {flips} of {len(results)} flip", flush=True)
        sheet(results).save(out / f"pair-{number}.png")
    print(
        f"Processor seconds for an explanation: median {statistics.median(seconds):.1f}, "
        f"from {min(seconds):.1f} to {max(seconds):.1f}"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
