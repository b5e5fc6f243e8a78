"""A result as one matplotlib figure."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from xaidiff.results import Example, Result, examples_of
from xaidiff.viz import words
from xaidiff.viz.drawing import FAINT, INK, evidence_map
from xaidiff.viz.fonts import font_for

# In pixels of the PNG.
_DPI, _SIDE, _GAP, _STRIPE_TOP, _LINE = 100, 256, 16, 72, 19
_VERDICT_ROW = 4  # under the metrics
_ROWS = 7  # of text under every picture; a face's changes follow them
_LETTERS = 36  # of a line under a picture


class _Page(Figure):
    """A figure that is laid out in pixels, from its top left corner."""

    def write(self, left: float, top: float, text: str, size: float = 9.5, **style: Any) -> None:
        x, y, *_ = self._box(left, top)
        style = {"color": INK, "va": "top", "parse_math": False, **style}
        font = font_for(text, bold=style.pop("weight", None) == "bold")
        self.text(x, y, text, font=Path(font), size=size, **style)

    def _box(self, left: float, top: float, width: float = 0, height: float = 0) -> list[float]:
        across, down = self.get_size_inches() * _DPI
        return [left / across, 1 - (top + height) / down, width / across, height / down]

    def stripe(self, left: float, bottom: float, colour: str) -> None:
        x, y, width, height = self._box(left, _STRIPE_TOP, _SIDE, bottom - _STRIPE_TOP)
        self.add_artist(Rectangle((x, y), width, height, color=colour, linewidth=0))

    def picture(self, left: float, top: float, image: Image.Image, name: str) -> None:
        axes = self.add_subplot(label=name)
        axes.set_position(tuple(self._box(left, top, _SIDE, _SIDE)))  # type: ignore[arg-type]
        axes.imshow(image.convert("RGB"), interpolation="none")
        axes.set_axis_off()

    def _repr_png_(self) -> bytes:
        return png_of(self)


def _cut(text: str, letters: int = _LETTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= letters else f"{line[: letters - 1]}…"


def _column(page: _Page, left: int, top: int, title: str, example: Example, result: Result) -> None:
    """`top` is the picture's."""
    page.write(left, 46, title, 12, weight="bold")
    page.stripe(left, top, words.STRIPES[example.labelled_as])
    page.write(left + 8, 77, words.stripe_words(example), color="white", weight="bold")
    for row, line in enumerate(words.says_in_lines(result, example)):
        page.write(left + 8, 95 + row * _LINE, line, color="white")
    page.picture(left, top, example.enlarged or example.image, title)
    metrics, top = words.metrics(example, result.settings), top + _SIDE + 8
    lines = [f"{metric.title} {metric.value} {metric.unit}" for metric in metrics]
    lines += [""] * (_VERDICT_ROW + 1 - len(lines))
    for row, line in enumerate([*lines, words.origin(example), words.side_effects(example)]):
        page.write(left, top + row * _LINE, _cut(line))
    if example.verdict:
        style = {"weight": "bold", "color": words.VERDICTS[example.verdict.kind]["colour"]}
        page.write(left, top + _VERDICT_ROW * _LINE, words.outcome(example), **style)
    for row, line in enumerate(_changes_in_lines(example), _ROWS):
        page.write(left, top + row * _LINE, line)


def _changes_in_lines(example: Example) -> list[str]:
    earned = [f"  {c.feature} {c.amount:+.2f}: {c.log_odds:+.1f} log-odds" for c in example.changes]
    return textwrap.wrap(example.summary, _LETTERS) + earned


def figure(result: Result) -> Figure:
    columns = {words.TITLES[kind]: example for kind, example in examples_of(result).items()}
    columns |= {f"Alternative {n}": other for n, other in enumerate(result.alternatives, 1)}
    lines = max(len(words.says_in_lines(result, example)) for example in columns.values())
    top = _STRIPE_TOP + 4 + (1 + lines) * _LINE
    rows = _ROWS + 1 + max(len(_changes_in_lines(example)) for example in columns.values())
    width, maps_top = _GAP + len(columns) * (_SIDE + _GAP), top + _SIDE + rows * _LINE
    has_maps = any(example.evidence is not None for example in columns.values())
    notes_top = maps_top + (_SIDE + _GAP) * has_maps
    notes = [line for note in result.notes for line in textwrap.wrap(note, width * 2 // 15)]
    height = notes_top + len(notes) * _LINE + 8
    page = _Page(figsize=(width / _DPI, height / _DPI), dpi=_DPI, facecolor="white")
    page.write(_GAP, 14, _cut(words.caption(result), width // 8), 10.5, color=FAINT)
    for index, (title, example) in enumerate(columns.items()):
        _column(page, left := _GAP + index * (_SIDE + _GAP), top, title, example, result)
        if example.evidence is not None:
            shown = evidence_map(example.evidence, example.image)
            page.picture(left, maps_top, shown, f"Evidence: {title}")
    if has_maps:
        page.write(_GAP, maps_top, "Evidence", 12, weight="bold")
        page.write(
            _GAP, maps_top + 28, textwrap.fill(words.EVIDENCE, _LETTERS - 2), linespacing=1.5
        )
    for row, line in enumerate(notes):
        page.write(_GAP, notes_top + row * _LINE, line, color=FAINT)
    return page


def png_of(drawn: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `font_for` has said so
        drawn.savefig(buffer, format="png", dpi=drawn.dpi, metadata={"Software": None})
    return buffer.getvalue()
