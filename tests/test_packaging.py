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
    return done


def test_requirements_txt_agrees_with_pyproject():
    assert (ROOT / "requirements.txt").read_text().split() == PROJECT["dependencies"]


def test_importing_loads_neither_torch_nor_gradio():
    code = "import sys, xaidiff.cli; print({'torch', 'gradio'} & set(sys.modules))"
    assert run(sys.executable, "-c", code, cwd=ROOT).stdout.strip() == "set()"


def install(source, site):
    """Dependencies come from this environment; only xaidiff is installed anew."""
    options = "--no-deps", "--no-build-isolation", "--no-compile"
    run(sys.executable, "-m", "pip", "install", *options, "--target", site, source)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return install(wheel, folder / "site")


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


def test_a_wheel_holds_every_script_template_and_weight(site):
    assert files_in(site / "xaidiff") >= files_in(ROOT / "xaidiff")
    for name in ("checkpoints", "assets"):
        assert files_in(site / "xaidiff" / name) == files_in(ROOT / name)


@pytest.fixture
def clone(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return install(f"git+{ROOT.as_uri()}", tmp_path / "site")


@pytest.mark.parametrize("origin", ["site", "clone"])
def test_an_installed_copy_explains_a_portrait_and_imports_no_gradio(request, origin, tmp_path):
    site = request.getfixturevalue(origin)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}}
    code = "from xaidiff.io.files import shipped; print(shipped('checkpoints'))"
    weights = run(sys.executable, "-c", code, **outside).stdout.strip()
    assert weights == str(site / "xaidiff" / "checkpoints")
    portrait = site / "xaidiff" / "assets" / "faces" / "portrait_01.jpg"
    line = [site / "bin" / "xaidiff", "explain", portrait, "--target=eyeglasses=yes", "--out=out"]
    imports = run(*line, **outside).stderr
    assert json.loads((tmp_path / "out" / "result.json").read_text())["counterfactual"]["valid"]
    assert str(site / "xaidiff" / "_explainer") in imports and "import 'gradio'" not in imports


@pytest.mark.hub
def test_the_readmes_and_the_guides_commands_lead_to_a_repair_from_a_wheel(site, tmp_path):
    readme, guide = (
        shortcut.documented_commands((ROOT / name).read_text("utf-8").split("\n## ")[part])
        for name, part in (("README.md", 2), ("docs/own-models.md", 1))
    )
    assert readme == guide[:2]
    shortcut.lay_out(tmp_path)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    audited, repaired = (run(site / "bin" / "xaidiff", *each, **outside).stdout for each in readme)
    assert re.search(r"1\. .*top left", audited) and "is unverified" in repaired
