"""The web page's HTML, CSS and JavaScript, each as one text.

The page explains an image classifier by editing a photo until it gets a label that the visitor has
chosen. The Gradio server (`page.py`) puts these texts into its own page, and `static_page.py`
writes them to files for hosting without a server. So both show the same page, with no build step.
The CSS and JavaScript come from `xaidiff/web/page`, and the HTML from the Jinja template "page".
"""

from pathlib import Path
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from xaidiff.app.uploads import UPLOAD_LIFETIME_MINUTES
from xaidiff.registry import DEFAULT_LAM, METHODS
from xaidiff.viz.html import render

PAGE_FOLDER = Path(__file__).parents[1] / "web" / "page"


def page_html(static: bool = False) -> str:
    """Return the page's body. The scripts fill in the classifiers' names and labels later.

    Args:
        static: Whether the page will have no server behind it.
    """
    return render(
        "page",
        static=static,
        # For the menu of the algorithms that can explain a classifier.
        methods={name: method.title for name, method in METHODS.items()},
        # For the sentence that says when uploaded photos are deleted.
        kept=UPLOAD_LIFETIME_MINUTES,
        # Where the slider for λ starts. λ sets how strong the edit is, from 0 (stay close to the
        # photo) to 1 (convince the classifier).
        default_lam=DEFAULT_LAM,
    )


def page_css() -> str:
    """Return all style sheets, joined in the order of their file names."""
    paths = sorted((PAGE_FOLDER / "styles").glob("*.css"))
    return "\n".join(path.read_text("utf-8") for path in paths)


def page_javascript() -> str:
    """Return one script that holds the source of every module, and a loader for them.

    The loader defines `xdImport(file_name)`, which imports a module from those sources.
    """
    paths = sorted((PAGE_FOLDER / "modules").glob("*.js"))
    sources = {path.name: path.read_text("utf-8") for path in paths}
    loader = (PAGE_FOLDER / "loader.js").read_text("utf-8")
    return global_variable_script("xdSources", sources) + loader


def global_variable_script(name: str, value: Any) -> str:
    """Return JavaScript that sets a global to a JSON value. It is safe inside `<script>`."""
    return f"window.{name} = {htmlsafe_json_dumps(value)};\n"
