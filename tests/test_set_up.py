"""The set-up in `scripts/run.py` ends with a torch and a torchvision that work together.

pip is replaced by a stand-in, and each test says which versions that stand-in can find.
"""

import runpy
import subprocess
import venv
from unittest import mock

import pytest
from known import ROOT

MISMATCHED = {"torch": "2.13.0+cpu", "torchvision": "0.28.0"}


@pytest.fixture
def set_up(tmp_path):
    """Return a function that runs the set-up, and gives the final versions and pip's calls."""
    script = runpy.run_path(str(ROOT / "scripts" / "run.py"))["set_up"].__globals__
    site = tmp_path / "lib" / "python3.11" / "site-packages"
    site.mkdir(parents=True)
    (tmp_path / "bin" / "pip").mkdir(parents=True)

    def install(versions):
        for old in site.iterdir():
            old.rmdir()
        for name, version in versions.items():
            (site / f"{name}-{version}.dist-info").mkdir()

    def run(installed, newest, exact=True):
        calls = []

        def pip(*arguments):
            calls.append(arguments)
            if "--upgrade" in arguments:
                install(newest)
            if exact and (pins := [each.split("===") for each in arguments if "===" in each]):
                install(dict(pins))
            return 0

        def imports():
            return len({"+" in version for version in script["torch_versions"]().values()}) == 1

        install(installed)
        script.update(
            VENV=tmp_path, PYTHON=str(tmp_path), run_module=pip, torchvision_imports=imports
        )
        script["set_up"]("")
        return script["torch_versions"](), calls

    return run


def test_a_mismatched_pair_is_replaced_by_the_newest(set_up):
    newest = {"torch": "2.14.1", "torchvision": "0.29.1"}
    assert set_up(MISMATCHED, newest)[0] == newest
    assert set_up(newest, newest)[1] == []
    assert set_up(MISMATCHED, newest)[0] == newest  # broken after it was set up


def test_if_the_newest_is_mismatched_too_both_come_without_a_suffix(set_up):
    assert set_up(MISMATCHED, MISMATCHED)[0] == {"torch": "2.13.0", "torchvision": "0.28.0"}


def test_a_working_cpu_pair_stays(set_up):
    pair = {"torch": "2.13.0+cpu", "torchvision": "0.28.0+cpu"}
    assert set_up(pair, MISMATCHED)[0] == pair


def test_without_any_pair_it_says_so_each_time(set_up):
    for _ in range(2):
        with pytest.raises(SystemExit, match="torchvision that loads with its torch"):
            set_up(MISMATCHED, MISMATCHED, exact=False)


def test_a_half_made_environment_is_made_again_with_a_linked_interpreter(tmp_path, monkeypatch):
    script = runpy.run_path(str(ROOT / "scripts" / "run.py"))["set_up"].__globals__
    python = tmp_path / "bin" / "python"
    script.update(
        VENV=tmp_path,
        PYTHON=str(python),
        run_module=lambda *_: 0,
        match_torch_and_torchvision=lambda: None,
    )
    set_up_pip = mock.Mock(side_effect=[subprocess.CalledProcessError(1, "ensurepip"), None])
    monkeypatch.setattr(venv.EnvBuilder, "_setup_pip", set_up_pip)
    with pytest.raises(SystemExit, match="python3-venv"):
        script["set_up"]("")
    script["set_up"]("")
    assert set_up_pip.call_count == 2 and python.is_symlink()
