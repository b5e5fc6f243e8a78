"""Name the targets on which a bundle's editor does worse than guided diffusion, by their sheets.

python scripts/leave_to_diffusion.py BUNDLE [LABEL=yes|no ...]

The list is kept in the editor's file. Fitting further clears it.
"""

import sys
from pathlib import Path

from xaidiff._models.bundle import read_bundle
from xaidiff._models.fitted import EDITOR
from xaidiff._models.weights import read_tensors, write_tensors
from xaidiff._target import parse_target


def main(folder: Path, targets: list[str]) -> None:
    labels = read_bundle(folder).classifier.labels
    pairs = (pair for each in targets for pair in parse_target(each, labels, True).items())
    tensors, header = read_tensors(folder / EDITOR)
    declined = [[labels.index(label), 1 if on else -1] for label, on in pairs]
    write_tensors(folder / EDITOR, tensors, header | {"declined": declined})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
