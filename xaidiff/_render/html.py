"""HTML from templates. Every value is escaped, so labels and file names stay text."""

import functools
from typing import Any

import jinja2
from PIL import Image

from xaidiff._images.pixels import png_bytes
from xaidiff._render import words
from xaidiff._render.drawing import data_url, difference_map, evidence_map, photo_bytes


@functools.lru_cache(32)  # each frame of a sweep repeats several images
def _encoded(mode: str, size: tuple[int, int], pixels: bytes, lossy: bool) -> bytes:
    return (photo_bytes if lossy else png_bytes)(Image.frombytes(mode, size, pixels))


@jinja2.pass_context
def _src(context: Any, image: Image.Image, lossy: bool = False) -> str:
    """An image's address. A template that is given `store` keeps its images in files."""
    data = _encoded(image.mode, image.size, image.tobytes(), lossy)
    return context.get("store", data_url)(data, "image/webp" if lossy else "image/png")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xaidiff._render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "words": words,
        "difference_map": difference_map,
        "evidence_map": evidence_map,
    }
    environment.filters |= {"data_url": data_url, "percent": words.percent, "src": _src}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)
