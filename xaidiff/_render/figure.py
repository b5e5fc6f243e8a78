"""A result as one picture, and a sweep as an animation."""

import io
from collections.abc import Sequence

from PIL import Image

from xaidiff._render import words
from xaidiff._render.drawing import FAINT, enlarge, write
from xaidiff._results import Explanation, examples_of

_SIDE, _GAP, _STRIPE, _LINE = 256, 16, 42, 20
_FRAME_MS = 350


def figure(result: Explanation) -> Image.Image:
    examples = examples_of(result)
    width = _GAP + len(examples) * (_SIDE + _GAP)
    image_top = 72 + _STRIPE
    text_top = image_top + _SIDE + 8
    notes_top = text_top + 5 * _LINE
    canvas = Image.new("RGB", (width, notes_top + len(result.notes) * _LINE + 8), "white")
    write(canvas, (_GAP, 14), words.caption(result), width - 2 * _GAP, 15, FAINT)
    for column, (kind, example) in enumerate(examples.items()):
        left, colour = _GAP + column * (_SIDE + _GAP), words.STRIPES[example.labelled_as]
        write(canvas, (left, 46), words.TITLES[kind], _SIDE, 17, bold=True)
        canvas.paste(colour, (left, image_top - _STRIPE, left + _SIDE, image_top))
        write(canvas, (left + 8, 76), words.stripe_words(example), _SIDE - 16, 13, "white", True)
        write(canvas, (left + 8, 93), words.says(result, example), _SIDE - 16, 13, "white")
        canvas.paste(enlarge(example.image, _SIDE), (left, image_top))
        lines = [f"{name} {value} {unit}" for name, (value, unit) in words.metrics(example).items()]
        for row, line in enumerate([*lines, words.outcome(example), words.side_effects(example)]):
            write(canvas, (left, text_top + row * _LINE), line, _SIDE, bold=row == len(lines))
    for row, note in enumerate(result.notes):
        write(canvas, (_GAP, notes_top + row * _LINE), note, width - 2 * _GAP, colour=FAINT)
    return canvas


def animation(results: Sequence[Explanation]) -> bytes:
    """A GIF of the counterfactual as λ rises and falls again."""
    frames = []
    for result in sorted(results, key=lambda each: each.settings.lam):
        example = result.counterfactual
        frame = Image.new("RGB", (_SIDE, _SIDE + _STRIPE), words.STRIPES[example.labelled_as])
        frame.paste(enlarge(example.image, _SIDE), (0, _STRIPE))
        write(frame, (8, 4), f"λ = {result.settings.lam:g}", _SIDE - 16, 13, "white", True)
        write(frame, (8, 21), words.says(result, example), _SIDE - 16, 13, "white")
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    buffer = io.BytesIO()
    rest = frames[1:] + frames[-2:0:-1]
    frames[0].save(buffer, "GIF", save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
    return buffer.getvalue()
