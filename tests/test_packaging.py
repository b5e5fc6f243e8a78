"""An installed copy of xaidiff is complete, and the README's commands work from it."""

import json
import os
import re
import shutil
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


def commands_in(page, *names):
    """Return the arguments of each of a page's `xaidiff` commands that has one of these names."""
    commands = shortcut.documented_commands((ROOT / page).read_text("utf-8"))
    return [arguments for arguments in commands if arguments[0] in names]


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
def test_an_installed_copy_runs_the_readmes_explain_and_imports_no_gradio(
    request, origin, tmp_path
):
    site = request.getfixturevalue(origin)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "PYTHONVERBOSE": "1"}}
    code = "from xaidiff.io.files import shipped_path; print(shipped_path('checkpoints'))"
    weights = run(sys.executable, "-c", code, **outside).stdout.strip()
    assert weights == str(site / "xaidiff" / "checkpoints")
    shutil.copytree(site / "xaidiff" / "assets" / "faces", tmp_path / "assets" / "faces")
    (explain,) = commands_in("README.md", "explain")
    imports = run(site / "bin" / "xaidiff", *explain, **outside).stderr
    assert json.loads((tmp_path / "result" / "result.json").read_text())["counterfactual"]["valid"]
    assert str(site / "xaidiff" / "explainer") in imports and "import 'gradio'" not in imports


def test_the_readmes_and_the_guides_commands_lead_to_a_repair_from_a_wheel(site, tmp_path):
    audit, repair = commands_in("README.md", "audit", "repair")
    assert audit == commands_in("docs/how-to/audit.md", "audit")[0]
    assert repair == commands_in("docs/how-to/repair.md", "repair")[0]
    shortcut.lay_out(tmp_path)
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    outside = {"cwd": tmp_path, "env": environment}
    audited = run(site / "bin" / "xaidiff", *audit, **outside).stdout
    repaired = run(site / "bin" / "xaidiff", *repair, **outside).stdout
    assert re.search(r"1\. .*top left", audited) and "is unverified" in repaired
