"""A canvas that records texts, rectangles and images, and can paint them with Pillow.

A figure is laid out once, on a `Canvas`. `Canvas.paint` then gives its pixels quickly.
`xaidiff.viz.matplotlib_figure` draws the same canvas with matplotlib, for users who want a PDF or
want to change the figure. Positions are in pixels, from the top left corner.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image, ImageDraw

from xaidiff.viz.drawing import TEXT_COLOUR, enlarge
from xaidiff.viz.fonts import load_font

# The pixels in an inch, which convert a font's size from points (1/72 inch) to pixels.
DPI = 100


class Text(NamedTuple):
    """One line of plain text."""

    left: float
    top: float
    text: str
    size: float  # in points
    colour: str = TEXT_COLOUR
    bold: bool = False


class Box(NamedTuple):
    """A filled rectangle."""

    left: int
    top: int
    width: int
    height: int
    colour: str


class Picture(NamedTuple):
    """An image that is scaled, without smoothing, to fit a square."""

    left: int
    top: int
    side: int
    image: Image.Image
    label: str  # names the image's axes in matplotlib


@dataclass
class Canvas:
    """A white page, and what is drawn on it. Texts lie above boxes and pictures."""

    width: int
    height: int
    texts: list[Text] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def paint(self) -> Image.Image:
        """Return the canvas as an image."""
        page = Image.new("RGB", (self.width, self.height), "white")
        for box in self.boxes:
            page.paste(box.colour, (box.left, box.top, box.left + box.width, box.top + box.height))
        for picture in self.pictures:
            page.paste(enlarge(picture.image, picture.side), (picture.left, picture.top))
        pen = ImageDraw.Draw(page)
        for text in self.texts:
            font = load_font(text.text, size=text.size * DPI / 72, bold=text.bold)
            pen.text((text.left, text.top), text.text, text.colour, font)
        return page
