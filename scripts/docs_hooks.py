"""The parts of the documentation site that are made while it is built.

MkDocs calls the functions whose names begin with `on_`, because mkdocs.yml lists this file under
`hooks`. They do three things:

1. They fill in reference tables from the code, so that those cannot go out of date. A page asks
   for one with a line such as `<!-- generated from the code: commands -->`.
2. They add the model cards, checkpoints/*/README.md, to the site. A page links to a card by its
   path in the repository, so the link also works where the Markdown is read as it is.
3. They turn the pages' LaTeX into MathML, which browsers draw themselves. So neither the build
   nor the site needs a script from the network.

The class `ExamplesAsCode` is for mkdocstrings, which builds the API reference from the docstrings.
"""

import argparse
import html
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import griffe
from latex2mathml.converter import convert as latex_to_mathml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel

import xaidiff
from xaidiff.cli import build_parser
from xaidiff.faces.features import FEATURES
from xaidiff.io.manifest import BUILT_IN
from xaidiff.registry import METHODS

CHECKPOINTS = Path(__file__).resolve().parents[1] / "checkpoints"
REQUEST_FOR_A_TABLE = re.compile(r"<!-- generated from the code: ([\w-]+) -->")
# On the site, checkpoints/ lies inside the docs' folder, and so one level nearer to every page.
LINK_TO_A_CARD = re.compile(r"\]\(\.\./((?:\.\./)*checkpoints/)")
# What pymdownx.arithmatex leaves for an equation: \( \) in a span, or \[ \] in a div.
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def face_features_table() -> str:
    """Return a table of the named things about a face that xaidiff can change."""
    rows = []
    for name, feature in FEATURES.items():
        amounts = f"{feature.lowest:g} to {feature.highest:g}"
        negative = feature.less if feature.lowest < 0 else "(not allowed)"
        rows.append([f"`{name}`", amounts, feature.more, negative, f"{feature.price:g}"])
    header = ["Feature", "Amounts", "A positive amount gives", "A negative amount gives", "Price"]
    return markdown_table(header, rows)


def methods_table() -> str:
    """Return a table of the values that the option `method` takes."""
    rows = []
    for name, method in METHODS.items():
        rows.append([f"`{name}`", method.title, "Yes" if method.quick else "No"])
    return markdown_table(["`method`", "Its name in the app", "One search serves every λ"], rows)


def models_table() -> str:
    """Return a table of the built-in classifiers, read from their weights."""
    rows = []
    for name in BUILT_IN:
        classifier = xaidiff.load(name, device="cpu").classifier
        height, width = classifier.size
        answer = "Yes or no for each label" if classifier.multilabel else "One of the labels"
        stored = {path.stem for path in (CHECKPOINTS / name).glob("*.safetensors")}
        networks = code_list(sorted(stored - {"classifier"}))
        labels = code_list(classifier.labels)
        rows.append([f"`{name}`", f"{height} by {width}", labels, answer, networks])
    return markdown_table(["Name", "Input, in pixels", "Labels", "Answer", "Other networks"], rows)


def command_reference() -> str:
    """Return a section with the help text of the program, and one for each of its commands."""
    program = build_parser()
    parsers = [program]
    # argparse has no public way to list a parser's commands.
    for action in program._actions:  # noqa: SLF001
        if isinstance(action, argparse._SubParsersAction):  # noqa: SLF001
            parsers += action.choices.values()
    sections = [f"## {parser.prog}\n\n```text\n{parser.format_help()}```" for parser in parsers]
    return "\n\n".join(sections)


GENERATORS: dict[str, Callable[[], str]] = {
    "commands": command_reference,
    "face-features": face_features_table,
    "methods": methods_table,
    "models": models_table,
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the model cards as pages that are linked to, but are not in the navigation."""
    for card in sorted(CHECKPOINTS.glob("*/README.md")):
        page = File.generated(
            config,
            card.relative_to(CHECKPOINTS.parent).as_posix(),
            abs_src_path=str(card),
            inclusion=InclusionLevel.NOT_IN_NAV,
        )
        files.append(page)
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Fill in a page's generated tables, and point its links at the site's model cards."""
    markdown = REQUEST_FOR_A_TABLE.sub(lambda request: GENERATORS[request[1]](), markdown)
    return LINK_TO_A_CARD.sub(r"](\1", markdown)


def on_page_content(content: str, **_: Any) -> str:
    """Replace a page's LaTeX with MathML."""

    def to_mathml(equation: re.Match[str]) -> str:
        display = "block" if equation[1] == "div" else "inline"
        mathml = latex_to_mathml(html.unescape(equation[2]), display=display)
        if "\\" in mathml:  # the converter passes a command that it does not know through as text
            raise PluginError(f"An equation has an unknown LaTeX command: {equation[2]}")
        return mathml

    return EQUATION.sub(to_mathml, content)


class ExamplesAsCode(griffe.Extension):
    """Retitles a docstring's section "Example:" as "Examples:".

    Only under the second title does mkdocstrings show lines that begin with `>>>` as code.
    """

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
