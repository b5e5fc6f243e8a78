import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
import shortcut
from known import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_requirements_txt_agrees_with_pyproject():
    assert (ROOT / "requirements.txt").read_text().split() == PROJECT["dependencies"]


def test_importing_loads_neither_torch_nor_gradio():
    code = "import sys, xaidiff._cli; print({'torch', 'gradio'} & set(sys.modules))"
    assert run(sys.executable, "-c", code, cwd=ROOT).strip() == "set()"


def test_the_library_works_without_gradio():
    code = "import sys, xaidiff; xaidiff.load('digits'); print('gradio' in sys.modules)"
    assert run(sys.executable, "-c", code, cwd=ROOT).strip() == "False"


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    """Dependencies come from this environment; only xaidiff is installed anew."""
    tmp_path, origin = tmp_path_factory.mktemp("installed"), request.param
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
    )
    return site


@pytest.mark.parametrize("site", ["wheel", "git"], indirect=True)
def test_an_installed_copy_explains_a_portrait(tmp_path, site):
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = run(
        sys.executable,
        "-c",
        "from xaidiff._files import shipped; print(shipped('checkpoints'))",
        **outside,
    )
    assert where.strip() == str(site / "xaidiff" / "checkpoints")
    portrait = site / "xaidiff" / "assets" / "faces" / "portrait_01.jpg"
    run(
        site / "bin" / "xaidiff",
        "explain",
        portrait,
        "--target=eyeglasses=yes",
        "--model=faces-128",
        "--out=out",
        **outside,
    )
    assert json.loads((tmp_path / "out" / "result.json").read_text())["counterfactual"]["valid"]


@pytest.mark.hub
@pytest.mark.parametrize("site", ["wheel"], indirect=True)
def test_the_readmes_and_the_guides_commands_lead_to_a_repair_from_a_wheel(tmp_path, site):
    readme, guide = (
        shortcut.documented_commands((ROOT / name).read_text("utf-8").split("\n## ")[1])
        for name in ("README.md", "docs/own-models.md")
    )
    assert readme == guide[:2]
    shortcut.lay_out(tmp_path)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    _, audited, repaired = (run(site / "bin" / "xaidiff", *each, **outside) for each in guide)
    assert re.search(r"1\. .*top left", audited) and "The model got better" in repaired
