"""A sweep as an animation."""

import io
from collections.abc import Sequence

from PIL import Image

from xaidiff.results import Result
from xaidiff.viz import words
from xaidiff.viz.drawing import enlarge, write

_SIDE, _LINE = 256, 17
_FRAME_MS = 350


def animation(results: Sequence[Result]) -> bytes:
    """A GIF of the counterfactual as λ rises and falls again."""
    lines = max(len(words.says_in_lines(result, result.counterfactual)) for result in results)
    frames, stripe = [], 8 + (1 + lines) * _LINE
    for result in sorted(results, key=lambda each: each.settings.lam):
        example = result.counterfactual
        frame = Image.new("RGB", (_SIDE, _SIDE + stripe), words.STRIPES[example.labelled_as])
        frame.paste(enlarge(example.enlarged or example.image, _SIDE), (0, stripe))
        write(frame, (8, 4), f"λ = {result.settings.lam:g}", _SIDE - 16, 13, "white", True)
        for row, line in enumerate(words.says_in_lines(result, example), 1):
            write(frame, (8, 4 + row * _LINE), line, _SIDE - 16, 13, "white")
        frames.append(frame.quantize(method=Image.Quantize.MEDIANCUT))
    buffer = io.BytesIO()
    rest = frames[1:] + frames[-2:0:-1]
    frames[0].save(buffer, "GIF", save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
    return buffer.getvalue()
