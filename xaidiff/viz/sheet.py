"""Contact sheets: the images of many explanations in one picture, for judging them at a glance.

An explanation of a classifier's answer has several *examples*, each an image of some *kind*: the
"original", the "counterfactual" (a realistic image, close to the original, that gets the wanted
label), and other edits, such as an adversarial example. The commands that benchmark xaidiff on many
images save such a sheet beside their measurements.

A stripe over each image tells by its colour whether the classifier gives that image the original
label, the wanted one, or neither. `Example.labelled_as` names that case, and `words.STRIPES` has
its colour. `words.TITLES` has the heading for each kind.
"""

import math
from collections.abc import Mapping, Sequence

from PIL import Image

from xaidiff.results import Example
from xaidiff.viz import words
from xaidiff.viz.drawing import draw_text, enlarge

# The layout, in pixels.
_IMAGE_SIDE = 128
_STRIPE_HEIGHT = 7
_GAP = 10  # between two explanations
_HEADER_HEIGHT = 22
_TITLE_TOP = 4
_FONT_SIZE = 12

_MAX_IMAGES_PER_ROW = 12


def contact_sheet(
    explanations: Sequence[Mapping[str, Example]], kinds: Sequence[str]
) -> Image.Image:
    """Return a grid with one cell for each explanation, row by row.

    Args:
        explanations: Each explanation's examples, by kind.
        kinds: The kinds that a cell shows, from left to right.
    """
    columns = max(1, min(len(explanations), _MAX_IMAGES_PER_ROW // len(kinds)))
    rows = math.ceil(len(explanations) / columns)
    cell_width = len(kinds) * _IMAGE_SIDE + _GAP
    cell_height = _IMAGE_SIDE + _STRIPE_HEIGHT + _GAP
    size = (columns * cell_width + _GAP, rows * cell_height + _HEADER_HEIGHT)
    sheet = Image.new("RGB", size, "white")
    for index, examples in enumerate(explanations):
        row, column = divmod(index, columns)
        top = _HEADER_HEIGHT + row * cell_height
        for position, kind in enumerate(kinds):
            left = _GAP + column * cell_width + position * _IMAGE_SIDE
            if row == 0:
                draw_text(
                    sheet, (left, _TITLE_TOP), words.TITLES[kind], _IMAGE_SIDE, size=_FONT_SIZE
                )
            example = examples[kind]
            stripe = (left, top, left + _IMAGE_SIDE, top + _STRIPE_HEIGHT)
            sheet.paste(words.STRIPES[example.labelled_as], stripe)
            sheet.paste(enlarge(example.image, _IMAGE_SIDE), (left, top + _STRIPE_HEIGHT))
    return sheet
