"""Draws a `Canvas`, a laid-out page of texts, rectangles and images, as a matplotlib figure.

This is what `Result.figure()` returns, so that users can save an explanation as PDF or SVG, with
real text. Importing matplotlib takes a quarter of a second, so nothing else imports this module.
"""

import io
import warnings
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from xaidiff.viz.canvas import DPI, Canvas
from xaidiff.viz.fonts import font_for


class _NotebookFigure(Figure):
    """A figure that a notebook can show, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # `font_for` has warned of that
            self.savefig(buffer, format="png", dpi=self.dpi)
        return buffer.getvalue()


def matplotlib_figure(canvas: Canvas) -> Figure:
    """Return a figure with the canvas's content. It is not registered with pyplot."""

    def to_shares(
        left: float, top: float, width: float = 0, height: float = 0
    ) -> tuple[float, float, float, float]:
        """Convert pixels to matplotlib's (left, bottom, width, height), as shares of the figure."""
        bottom = 1 - (top + height) / canvas.height
        return left / canvas.width, bottom, width / canvas.width, height / canvas.height

    inches = (canvas.width / DPI, canvas.height / DPI)
    figure = _NotebookFigure(figsize=inches, dpi=DPI, facecolor="white")
    for box in canvas.boxes:
        x, y, width, height = to_shares(box.left, box.top, box.width, box.height)
        figure.add_artist(Rectangle((x, y), width, height, color=box.colour, linewidth=0))
    for picture in canvas.pictures:
        axes = figure.add_subplot(label=picture.label)
        axes.set_position(to_shares(picture.left, picture.top, picture.side, picture.side))
        axes.imshow(picture.image.convert("RGB"), interpolation="none")
        axes.set_axis_off()
    for text in canvas.texts:
        x, y, _, _ = to_shares(text.left, text.top)
        figure.text(
            x,
            y,
            text.text,
            font=Path(font_for(text.text, text.bold)),
            size=text.size,
            color=text.colour,
            va="top",
            parse_math=False,
        )
    return figure
