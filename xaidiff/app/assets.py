"""The page's markup, styles and scripts, as texts. The app and a static site use the same."""

from pathlib import Path
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from xaidiff.app.uploads import KEPT_MINUTES
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.viz.html import render

STATIC = Path(__file__).parents[1] / "web" / "page"


def markup(static: bool = False) -> str:
    """It holds no text of a model's or a user's: the scripts fill that in."""
    methods = {name: method.title for name, method in METHODS.items()}
    return render(
        "page", static=static, methods=methods, kept=KEPT_MINUTES, default_lam=DEFAULT_LAM
    )


def styles() -> str:
    paths = sorted((STATIC / "styles").glob("*.css"))
    return "\n".join(path.read_text("utf-8") for path in paths)


def as_script(name: str, value: Any) -> str:
    """Return a script that sets a global. It is safe inside a `<script>` element."""
    return f"window.{name} = {htmlsafe_json_dumps(value)};\n"


def scripts() -> str:
    """Return one script with all of the page's modules. It defines `xdImport`."""
    paths = sorted((STATIC / "modules").glob("*.js"))
    sources = {path.name: path.read_text("utf-8") for path in paths}
    return as_script("xdSources", sources) + (STATIC / "loader.js").read_text("utf-8")
