"""Finding a font that can draw a text in any script.

Figures show the labels of the user's classifier, which may be in Chinese or Thai, for example. The
font that comes with matplotlib, DejaVu Sans, lacks such letters. So each text is checked against
DejaVu Sans, and the installed fonts are searched if a letter is missing. Both matplotlib and Pillow
are then given the font's file.
"""

import functools
import warnings
from pathlib import Path

import matplotlib
from matplotlib import font_manager


def _has_letters(file: str, letters: frozenset[str]) -> bool:
    font = font_manager.get_font(file)
    return all(font.get_char_index(ord(letter)) for letter in letters)


@functools.lru_cache(64)
def _find_installed_font(letters: frozenset[str]) -> str | None:
    """Return the file of an installed font with all these letters. Upright fonts come first."""
    fonts = font_manager.fontManager.ttflist
    for font in sorted(fonts, key=lambda font: (font.style != "normal", font.fname)):
        if "Last Resort" in font.name:  # it claims every letter, and draws boxes
            continue
        # matplotlib caches its list of fonts, so a file may be gone.
        if Path(font.fname).exists() and _has_letters(font.fname, letters):
            return font.fname
    return None


def font_for(text: str, bold: bool = False) -> str:
    """Return the file of a font for this text.

    That is DejaVu Sans if it has the letters, or else an installed font, for which `bold` is
    ignored. If no font has them all, this warns, and returns DejaVu Sans.
    """
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    default = str(Path(matplotlib.get_data_path(), "fonts", "ttf", name))
    letters = "".join(text.split())
    if _has_letters(default, frozenset(letters)):
        return default
    installed = _find_installed_font(frozenset(letters))
    if installed is not None:
        return installed
    missing = "".join(letter for letter in letters if not _has_letters(default, frozenset(letter)))
    warnings.warn(
        f"No installed font has “{missing}”, so pictures show boxes in its place. Install one, "
        f"such as Noto Sans, and remove matplotlib's cache, {matplotlib.get_cachedir()}.",
        stacklevel=2,
    )
    return default
