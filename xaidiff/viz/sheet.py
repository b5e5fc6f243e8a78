"""Contact sheets: many explanations at a glance."""

from collections.abc import Mapping, Sequence

from PIL import Image

from xaidiff.results import Example
from xaidiff.viz import words
from xaidiff.viz.drawing import enlarge, write

_SIDE, _STRIPE, _GAP, _HEADER = 128, 7, 10, 22
_WIDTH = 12  # images a row


def contact_sheet(
    explanations: Sequence[Mapping[str, Example]], kinds: Sequence[str]
) -> Image.Image:
    """The given kinds of each explanation side by side, in order, each under its stripe."""
    across = max(1, min(len(explanations), _WIDTH // len(kinds)))
    cell = (len(kinds) * _SIDE + _GAP, _SIDE + _STRIPE + _GAP)
    down = -(-len(explanations) // across)
    canvas = Image.new("RGB", (across * cell[0] + _GAP, down * cell[1] + _HEADER), "white")
    for index, examples in enumerate(explanations):
        row, column = divmod(index, across)
        for place, kind in enumerate(kinds):
            left, top = _GAP + column * cell[0] + place * _SIDE, _HEADER + row * cell[1]
            if row == 0:
                write(canvas, (left, 4), words.TITLES[kind], _SIDE, 12)
            colour = words.STRIPES[examples[kind].labelled_as]
            canvas.paste(colour, (left, top, left + _SIDE, top + _STRIPE))
            canvas.paste(enlarge(examples[kind].image, _SIDE), (left, top + _STRIPE))
    return canvas
