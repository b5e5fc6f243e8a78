"""Finding a font that can draw a text in any script.

Figures show the labels of the user's classifier, which may be in Chinese or Thai, for example. The
font that comes with matplotlib, DejaVu Sans, lacks such letters. So each text is checked against
DejaVu Sans, and the installed fonts are searched if a letter is missing. Both matplotlib and Pillow
are then given the font's file.
"""

import functools
import importlib.util
import warnings
from pathlib import Path

from PIL import ImageFont

# DejaVu Sans has ASCII, and these signs of xaidiff's own texts. They need no look into the font.
OWN_SIGNS = frozenset("λ…“”·°↑↓")


@functools.cache
def _open_font(file: str, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@functools.cache
def _default_font(bold: bool) -> str:
    """Return the file of DejaVu Sans. It is found without importing matplotlib, which is slow."""
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return str(Path(package.origin).with_name("mpl-data") / "fonts" / "ttf" / name)


def _has_letters(file: str, letters: frozenset[str]) -> bool:
    from matplotlib import font_manager

    font = font_manager.get_font(file)
    return all(font.get_char_index(ord(letter)) for letter in letters)


@functools.lru_cache(64)
def _find_installed_font(letters: frozenset[str]) -> str | None:
    """Return the file of an installed font with all these letters. Upright fonts come first."""
    from matplotlib import font_manager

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
    default = _default_font(bold)
    letters = "".join(text.split())
    unusual = frozenset(letter for letter in letters if not letter.isascii()) - OWN_SIGNS
    if not unusual or _has_letters(default, unusual):
        return default
    installed = _find_installed_font(frozenset(letters))
    if installed is not None:
        return installed
    import matplotlib

    missing = "".join(letter for letter in letters if not _has_letters(default, frozenset(letter)))
    warnings.warn(
        f"No installed font has “{missing}”, so pictures show boxes in its place. Install one, "
        f"such as Noto Sans, and remove matplotlib's cache, {matplotlib.get_cachedir()}.",
        stacklevel=2,
    )
    return default


def load_font(text: str, size: float, bold: bool = False) -> ImageFont.FreeTypeFont:
    """Return the font that `font_for` finds, for Pillow, at a size in pixels."""
    return _open_font(font_for(text, bold), size)
