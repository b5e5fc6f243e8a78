"""The layout of an explanation's figure, for `Result.figure()` and for the saved `figure.png`.

A `Result` explains a classifier's answer on one image by several *examples*: the original, the
*counterfactual* (a realistic image, close to the original, that gets the label that the user
wants), other edits to compare with, and *alternatives* (further counterfactuals). The figure has a
caption, a column for each example, and any notes for the user at the bottom. From the top, a column
has:

1. the example's title;
2. a stripe with the classifier's answer, coloured by whether that is the original or wanted label;
3. the image;
4. its metrics (such as its distance from the original), and its *verdict*: whether the new label
   survives small perturbations;
5. for a face, the named features that were changed, such as its smile;
6. its *evidence*: a heat map of how much each changed pixel moved the classifier's log-odds.

The layout is in pixels of the PNG, from the top left corner.

An example's *kind* is its name in the result, such as "counterfactual". The module `words` supplies
the texts about an example, and the colours of its stripe and verdict.
"""

import textwrap

from PIL import Image

from xaidiff.images.pixels import png_bytes
from xaidiff.results import Example, Result, examples_of
from xaidiff.viz import words
from xaidiff.viz.canvas import Box, Canvas, Picture, Text
from xaidiff.viz.drawing import FAINT_TEXT_COLOUR, TEXT_COLOUR, evidence_map

# In pixels.
_IMAGE_SIDE = 256
_GAP = 16  # between the columns, and around them
_PADDING = 8
_LINE_HEIGHT = 19
_CAPTION_TOP = 14
_TITLE_TOP = 46
_STRIPE_TOP = 72
_STRIPE_TITLE_TOP = 77
_ANSWER_TOP = 95
_LEGEND_OFFSET = 28  # from the heading "Evidence" to the text under it
# In points.
_TEXT_SIZE = 9.5
_CAPTION_SIZE = 10.5
_TITLE_SIZE = 12
# The rows of text under an image. Up to four metrics come first.
_VERDICT_ROW = 4
_METHOD_ROW = 5
_SIDE_EFFECTS_ROW = 6
_FIRST_CHANGE_ROW = 7
_LINE_LENGTH = 36  # characters in such a row


def _add_text(
    page: Canvas,
    left: int,
    top: int,
    text: str,
    size: float = _TEXT_SIZE,
    colour: str = TEXT_COLOUR,
    bold: bool = False,
) -> None:
    page.texts.append(Text(left, top, text, size, colour, bold))


def _add_image(page: Canvas, left: int, top: int, image: Image.Image, label: str) -> None:
    page.pictures.append(Picture(left, top, _IMAGE_SIDE, image, label))


def _shorten(text: str, length: int = _LINE_LENGTH) -> str:
    """Return the text as one line of at most `length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def _change_lines(example: Example) -> list[str]:
    """Return a sentence on a face's changed features, and a line for each of them.

    A line has how far the feature was moved, and what that added to the wanted label's log-odds.
    An example that was not made by changing features gets no lines.
    """
    details = [
        f"  {change.feature} {change.amount:+.2f}: {change.log_odds:+.1f} log-odds"
        for change in example.changes
    ]
    return textwrap.wrap(example.summary, _LINE_LENGTH) + details


def _draw_stripe(page: Canvas, left: int, bottom: int, example: Example, result: Result) -> None:
    """Draw the stripe with the classifier's answer on an example."""
    # `labelled_as` says which answer the example gets: "original", "target" (wanted) or "neither".
    colour = words.STRIPES[example.labelled_as]
    page.boxes.append(Box(left, _STRIPE_TOP, _IMAGE_SIDE, bottom - _STRIPE_TOP, colour))
    text_left = left + _PADDING
    title = words.stripe_words(example)
    _add_text(page, text_left, _STRIPE_TITLE_TOP, title, colour="white", bold=True)
    for row, line in enumerate(words.answer_lines(result, example)):
        _add_text(page, text_left, _ANSWER_TOP + row * _LINE_HEIGHT, line, colour="white")


def _draw_details(page: Canvas, left: int, top: int, example: Example, result: Result) -> None:
    """Draw the rows of text under an example's image."""

    def add_row(row: int, text: str, colour: str = TEXT_COLOUR, bold: bool = False) -> None:
        _add_text(page, left, top + row * _LINE_HEIGHT, text, colour=colour, bold=bold)

    for row, metric in enumerate(words.metrics(example, result.settings)):
        add_row(row, _shorten(f"{metric.title} {metric.value} {metric.unit}"))
    # The algorithm that made the example, and then any other labels that flipped with the edit.
    add_row(_METHOD_ROW, _shorten(words.origin(example)))
    add_row(_SIDE_EFFECTS_ROW, _shorten(words.side_effects(example)))
    if example.verdict:
        colour = words.VERDICTS[example.verdict.kind]["colour"]
        add_row(_VERDICT_ROW, words.outcome(example), colour=colour, bold=True)
    for row, line in enumerate(_change_lines(example), _FIRST_CHANGE_ROW):
        add_row(row, line)


def _draw_evidence_legend(page: Canvas, top: int) -> None:
    """Explain the heat maps in the first column, which is free since the original has none."""
    _add_text(page, _GAP, top, "Evidence", size=_TITLE_SIZE, bold=True)
    for row, line in enumerate(textwrap.wrap(words.EVIDENCE, _LINE_LENGTH - 2)):
        _add_text(page, _GAP, top + _LEGEND_OFFSET + row * _LINE_HEIGHT, line)


def lay_out_figure(result: Result) -> Canvas:
    """Return the figure of a result, ready to be painted."""
    columns = {words.TITLES[kind]: example for kind, example in examples_of(result).items()}
    for number, alternative in enumerate(result.alternatives, 1):
        columns[f"Alternative {number}"] = alternative
    examples = columns.values()
    width = _GAP + len(columns) * (_IMAGE_SIDE + _GAP)

    # Each horizontal section of the figure is as high as the column that needs the most room.
    answer_rows = max(len(words.answer_lines(result, example)) for example in examples)
    images_top = _STRIPE_TOP + 4 + (1 + answer_rows) * _LINE_HEIGHT
    detail_rows = _FIRST_CHANGE_ROW + max(len(_change_lines(example)) for example in examples)
    evidence_top = images_top + _IMAGE_SIDE + (detail_rows + 1) * _LINE_HEIGHT
    has_evidence = any(example.evidence is not None for example in examples)
    notes_top = evidence_top + _IMAGE_SIDE + _GAP if has_evidence else evidence_top
    note_lines = []
    for note in result.notes:
        note_lines += textwrap.wrap(note, width * 2 // 15)  # a character is about 7.5 pixels wide
    height = notes_top + len(note_lines) * _LINE_HEIGHT + _PADDING

    page = Canvas(width, height)
    heading = _shorten(words.caption(result), width // 8)  # at this size, about 8 pixels
    _add_text(page, _GAP, _CAPTION_TOP, heading, size=_CAPTION_SIZE, colour=FAINT_TEXT_COLOUR)
    for index, (title, example) in enumerate(columns.items()):
        left = _GAP + index * (_IMAGE_SIDE + _GAP)
        _add_text(page, left, _TITLE_TOP, title, size=_TITLE_SIZE, bold=True)
        _draw_stripe(page, left, images_top, example, result)
        # `enlarged` is a sharper copy for display, if the example has one.
        _add_image(page, left, images_top, example.enlarged or example.image, label=title)
        _draw_details(page, left, images_top + _IMAGE_SIDE + _PADDING, example, result)
        if example.evidence is not None:
            heat_map = evidence_map(example.evidence, example.image)
            _add_image(page, left, evidence_top, heat_map, label=f"Evidence: {title}")
    if has_evidence:
        _draw_evidence_legend(page, evidence_top)
    for row, line in enumerate(note_lines):
        _add_text(page, _GAP, notes_top + row * _LINE_HEIGHT, line, colour=FAINT_TEXT_COLOUR)
    return page


def figure_png(result: Result) -> bytes:
    """Return the figure of a result as the content of a PNG file."""
    return png_bytes(lay_out_figure(result).paint())
