"""Rendering the Jinja templates in `templates/`: the reports, the web page, and notebook output.

Every value is escaped, so a user's labels and file names stay text. Images are embedded as data
URLs, so a report is a single file. Besides the values that it is given, a template can use:

- `words`: the module that writes short texts about an explanation, which is a set of edits of an
  image that change a classifier's answer;
- `difference_map(image, reference)`: the amplified difference of two images, and the factor by
  which it was amplified;
- `evidence_map(values, image)`: a heat map of how much each edited pixel changed the classifier's
  log-odds;
- the filter `percent` for a probability, and the filters `data_url` and `src` for an image.
"""

import functools
from typing import Any

import jinja2
from PIL import Image

from xaidiff.viz import words
from xaidiff.viz.drawing import data_url, difference_map, evidence_map, webp_bytes


def _image_source(image: Image.Image, lossy: bool = False) -> str:
    """Return an image as a data URL: a PNG, or with `lossy` a smaller WebP."""
    return data_url(webp_bytes(image), "image/webp") if lossy else data_url(image)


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
    environment.filters |= {"data_url": data_url, "percent": words.percent, "src": _image_source}
    return environment


def render(template: str, **values: Any) -> str:
    """Return the HTML of `templates/<template>.html`. A value that is missing raises an error."""
    return _environment().get_template(f"{template}.html").render(values)
