"""HTML from templates. Every value is escaped, so labels and file names stay text."""

import functools
from typing import Any

import jinja2
from PIL import Image

from xaidiff.viz import words
from xaidiff.viz.drawing import data_url, difference_map, evidence_map, photo_bytes


def _src(image: Image.Image, lossy: bool = False) -> str:
    return data_url(photo_bytes(image), "image/webp") if lossy else data_url(image)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xaidiff.viz"),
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
