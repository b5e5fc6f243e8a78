"""Finding a font for a label in any script."""

import functools
import warnings
from pathlib import Path

import matplotlib
from matplotlib import font_manager


def _has(file: str, letters: frozenset[str]) -> bool:
    font = font_manager.get_font(file)
    return all(font.get_char_index(ord(letter)) for letter in letters)


@functools.lru_cache(64)
def _installed(letters: frozenset[str]) -> str | None:
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda f: (f.style != "normal", f.fname))
    real = (font.fname for font in fonts if "Last Resort" not in font.name)  # that one draws boxes
    return next((file for file in real if Path(file).exists() and _has(file, letters)), None)


def font_for(text: str, bold: bool = False) -> str:
    """The file of matplotlib's own font, or of an installed one if that lacks some letters."""
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    usual = str(Path(matplotlib.get_data_path(), "fonts", "ttf", name))
    letters = "".join(text.split())
    if _has(usual, frozenset(letters)):
        return usual
    if (found := _installed(frozenset(letters))) is None:
        lacking = "".join(each for each in letters if not _has(usual, frozenset(each)))
        warnings.warn(
            f"No installed font has “{lacking}”, so pictures show boxes in its place. Install one, "
            f"such as Noto Sans, and remove matplotlib's cache, {matplotlib.get_cachedir()}.",
            stacklevel=2,
        )
    return found or usual
