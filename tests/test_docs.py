"""The documentation's links lead somewhere, and its code runs.

The Python of the README, the tutorial and the class notebook is run here. The README's `xaidiff`
commands are run from an installed wheel in `test_packaging.py`, and its two set-up commands by
`.ci/run`.
"""

import ast
import importlib.metadata
import json
import re
import shutil
import subprocess
from unittest import mock

import pytest
from known import ROOT

import xaidiff

DOCS = ROOT / "docs"
README, TUTORIAL = ROOT / "README.md", DOCS / "tutorial.md"
PAGES = [README, *DOCS.rglob("*.md"), *ROOT.glob("checkpoints/*/*.md")]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def code_blocks(page, language):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    return [code for block_language, code in blocks if block_language == language]


def anchors_in(page):
    """Return the names by which a link can point at the page's headings."""
    prose = CODE_BLOCK.sub("", page.read_text("utf-8"))
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def notebook_cells():
    cells = json.loads((DOCS / "class.ipynb").read_text("utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def run_cell(code, variables):
    """Run code as Jupyter does, and return the value of its last line if that is an expression."""
    module = ast.parse(code)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<cell>", "exec"), variables)
    return last and eval(compile(ast.Expression(last.value), "<cell>", "eval"), variables)


@pytest.fixture
def source_folder(tmp_path, monkeypatch):
    """Work in a folder that has the repository's example portraits at their usual paths."""
    shutil.copytree(ROOT / "assets" / "faces", tmp_path / "assets" / "faces")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_links_lead_somewhere():
    for page in PAGES:
        prose = CODE_BLOCK.sub("", page.read_text("utf-8"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / file if file else page
            assert linked.exists(), (page, file)
            assert not anchor or anchor in anchors_in(linked), (page, file, anchor)


def test_the_api_reference_has_every_public_name():
    page = (DOCS / "reference" / "api.md").read_text("utf-8")
    assert set(re.findall(r"^::: xaidiff\.(\w+)", page, re.MULTILINE)) >= set(xaidiff.__all__)


def test_the_citation_names_this_release():
    assert f"\nversion: {xaidiff.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_the_readme_and_the_tutorial_have_no_code_that_nothing_runs():
    for page, languages in ((README, {"python", "sh"}), (TUTORIAL, {"python"})):
        blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
        assert {language for language, _ in blocks} == languages
    lines = "".join(code_blocks(README, "sh")).splitlines()
    app, test, *commands = (line.partition("#")[0].strip() for line in lines)
    continuous_integration = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()
    assert f"{app} &" in continuous_integration and test in continuous_integration
    assert [command.split()[1] for command in commands] == ["explain", "audit", "repair"]


def test_the_readmes_python_runs(source_folder, capsys):
    (code,) = code_blocks(README, "python")
    exec(code, {})
    assert f"# {capsys.readouterr().out}" in code  # it prints what its comment says
    assert (source_folder / "smiling.png").exists()


def test_the_tutorial_runs_and_shows_what_it_says(source_folder):
    variables = {}
    for code in code_blocks(TUTORIAL, "python"):
        exec(code, variables)
    result = variables["result"]
    counterfactual, adversarial = result.counterfactual, result.adversarial
    assert counterfactual.summary == variables["again"].counterfactual.summary == "A wider smile."
    assert (counterfactual.verdict.kind, adversarial.verdict.kind) == ("genuine", "fools")
    assert adversarial.closeness < counterfactual.closeness
    assert adversarial.fidelity > counterfactual.fidelity
    assert variables["suspicious"].counterfactual.valid
    assert (source_folder / "explanation.png").exists()


def test_the_notebook_runs_from_any_folder_and_its_values_draw_themselves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    values = [run_cell(code, variables) for code in notebook_cells()]
    _, result, example, sweep, figure, *_ = (value for value in values if value is not None)
    assert result._repr_html_().count('class="xd-card"') >= 6
    assert "Its evidence" in example._repr_html_()
    assert sweep._repr_html_().count("<img") == len(sweep) == 5
    assert figure._repr_png_().startswith(b"\x89PNG")

    # The notes on the exercises' answers are true.
    assert [step.counterfactual.valid for step in sweep] == [False, False, True, True, True]
    bright = xaidiff.edit_face(variables["photo"], {"background": 1.0})
    honest, suspect = variables["explainer"], variables["suspect"]
    assert honest.predict(bright)["smiling"] < 0.5 < suspect.predict(bright)["smiling"]
    assert "masculine" in [change.feature for change in variables["biased"].changes]
    assert not variables["mine"].valid  # so the student has something to do


def test_the_notebook_installs_xaidiff_only_from_the_teachers_address(monkeypatch):
    missing = mock.Mock(side_effect=importlib.metadata.PackageNotFoundError)
    monkeypatch.setattr(importlib.metadata, "version", missing)
    monkeypatch.setattr(subprocess, "run", pip := mock.Mock())
    set_up = notebook_cells()[0]
    with pytest.raises(RuntimeError, match="Ask your teacher"):
        run_cell(set_up, {})
    pip.assert_not_called()
    run_cell(set_up.replace('XAIDIFF_SOURCE = ""', 'XAIDIFF_SOURCE = "class.whl"'), {})
    assert pip.call_args.args[0][-3:] == ["pip", "install", "class.whl"]
