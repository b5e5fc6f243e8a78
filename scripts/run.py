"""Set up `.venv` if it is missing or out of date, then run the app, the tests or the linters.

python scripts/run.py app|test|lint [more arguments]
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
# On Linux, PyPI's torch brings gigabytes of CUDA. An empty value takes that one anyway.
TORCH_INDEX = os.environ.get("XAIDIFF_TORCH_INDEX", "https://download.pytorch.org/whl/cpu")
PAIR = ("torch", "torchvision")
SITES = ("lib/python*/site-packages", "Lib/site-packages")
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def module(*arguments: str) -> int:
    return subprocess.run([PYTHON, "-m", *arguments], cwd=ROOT, check=False).returncode


def install(*arguments: str) -> int:
    return module("pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def pair() -> dict[str, str]:
    """The installed versions of torch and torchvision."""
    found = (path for folder in SITES for path in VENV.glob(f"{folder}/torch*.dist-info"))
    versions = dict(path.stem.split("-", 1) for path in found)
    return {name: versions[name] for name in PAIR if name in versions}


def pair_imports() -> bool:
    line = [PYTHON, "-c", "import torchvision"]  # it loads its operators into torch
    return subprocess.run(line, cwd=VENV, capture_output=True, check=False).returncode == 0


def mend_pair() -> None:
    """pip takes `torch==2.13.0` to admit 2.13.0+cpu, which PyPI's torchvision cannot load.

    `===` admits no such suffix, so the second attempt takes both as PyPI has them.
    """
    if pair_imports():
        return
    print("torch and torchvision do not import together. Installing a pair that does.")
    install("--upgrade", *PAIR)
    if pair_imports():
        return
    plain = (f"{name}==={version.partition('+')[0]}" for name, version in pair().items())
    install("--force-reinstall", *plain)
    if not pair_imports():
        sys.exit(f"None of pip's sources has a torchvision that loads with its torch: {pair()}.")


def fingerprint() -> str:
    return hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest() + str(pair())


def create() -> None:
    """As `python -m venv` does: a copied interpreter may not find its own libraries."""
    try:
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
    except subprocess.CalledProcessError:
        sys.exit("This Python cannot set up pip. On Debian or Ubuntu: apt install python3-venv")


def set_up(extras: str) -> None:
    stamp = VENV / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == fingerprint():
        return
    if not (Path(PYTHON).exists() and any(VENV.glob("*/pip*"))):
        create()
    print(f"Installing into {VENV}. The first time, this takes a few minutes.", flush=True)
    if TORCH_INDEX and sys.platform == "linux" and not shutil.which("nvidia-smi"):
        # If this index is out of reach, pip's other sources answer, here or in the next step.
        install("--retries=1", "--index-url", TORCH_INDEX, *PAIR)
    if install("--editable", f".{extras}"):
        sys.exit("The installation failed; pip's message is above.")
    mend_pair()
    stamp.write_text(fingerprint())


def lint_scripts() -> int:
    """Check the page's scripts and styles with Prettier and `tsc`, which npm installs."""
    if not (npm := shutil.which("npm")):
        sys.exit("Checking the page's scripts needs Node.js and npm.")
    installing = [npm, "install", "--no-package-lock", "--no-audit", "--no-fund", "--silent"]
    return (
        subprocess.run(installing, cwd=ROOT, check=False).returncode
        or subprocess.run([npm, "run", "--silent", "lint"], cwd=ROOT, check=False).returncode
    )


def main(task: str = "", *arguments: str) -> int:
    if task not in ("app", "test", "lint"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 (this script runs before pip can check)
        sys.exit("xaidiff needs Python 3.11 or newer.")
    set_up("" if task == "app" else "[dev]")
    if task == "app":
        return module("xaidiff", "app", *arguments)
    if task == "lint":
        layers = [shutil.which("lint-imports", path=Path(PYTHON).parent) or "lint-imports"]
        return (
            module("ruff", "check")
            or module("ruff", "format", "--check")
            or subprocess.run(layers, cwd=ROOT, check=False).returncode
            or module("mypy")
            or lint_scripts()
        )
    if not any(map(shutil.which, BROWSERS)):
        module("playwright", "install", "chromium")
    # The tests' models are too small to keep two threads busy, so two processes take one each.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    shared = "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"
    return module("pytest", *shared, *arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
