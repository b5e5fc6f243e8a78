"""An animated GIF of how a counterfactual changes with λ, which the web app offers for download.

A *counterfactual* is a realistic image, close to a photo, for which a classifier predicts the label
that the user wants. The setting λ (`lam`) runs from 0 (stay close to the photo) to 1 (convince the
classifier), and each `Result` holds the counterfactual for one λ.

Each frame has a coloured stripe over the image, with λ and the classifier's answer. Its colour
tells whether that answer is the original label, the wanted one, or neither.
"""

import io
from collections.abc import Sequence

from PIL import Image

from xaidiff.results import Result
from xaidiff.viz import words
from xaidiff.viz.drawing import draw_text, enlarge

# The layout, in pixels.
_IMAGE_SIDE = 256
_LINE_HEIGHT = 17
_FONT_SIZE = 13
_PADDING_X = 8
_PADDING_Y = 4

_FRAME_MILLISECONDS = 350


def _frame(result: Result, stripe_height: int) -> Image.Image:
    """Draw one result's counterfactual under its stripe, in the 256 colours of a GIF."""
    # An example is an image with its measurements. `labelled_as` says which answer it gets, and
    # `enlarged` is a sharper copy for display, if there is one.
    example = result.counterfactual
    size = (_IMAGE_SIDE, _IMAGE_SIDE + stripe_height)
    frame = Image.new("RGB", size, words.STRIPES[example.labelled_as])
    frame.paste(enlarge(example.enlarged or example.image, _IMAGE_SIDE), (0, stripe_height))
    # `answer_lines` is the classifier's answer in words, wrapped to the stripe's width.
    lines = [f"λ = {result.settings.lam:g}", *words.answer_lines(result, example)]
    for row, line in enumerate(lines):
        draw_text(
            frame,
            (_PADDING_X, _PADDING_Y + row * _LINE_HEIGHT),
            line,
            width=_IMAGE_SIDE - 2 * _PADDING_X,
            size=_FONT_SIZE,
            colour="white",
            bold=row == 0,
        )
    return frame.quantize(method=Image.Quantize.MEDIANCUT)


def animation(results: Sequence[Result]) -> bytes:
    """Return a looping GIF of the results' counterfactuals, as λ rises and falls again."""
    most_lines = max(len(words.answer_lines(result, result.counterfactual)) for result in results)
    stripe_height = 2 * _PADDING_Y + (1 + most_lines) * _LINE_HEIGHT
    by_lam = sorted(results, key=lambda result: result.settings.lam)
    rising = [_frame(result, stripe_height) for result in by_lam]
    falling = rising[-2:0:-1]  # without the two ends, which would show twice
    first, *rest = rising + falling
    buffer = io.BytesIO()
    first.save(
        buffer, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0
    )
    return buffer.getvalue()
