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
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def module(*arguments: str) -> int:
    return subprocess.run([PYTHON, "-m", *arguments], cwd=ROOT, check=False).returncode


def set_up(extras: str) -> None:
    stamp = VENV / f"installed{extras}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not Path(PYTHON).exists():
        venv.create(VENV, with_pip=True)
    if TORCH_INDEX and sys.platform == "linux" and not shutil.which("nvidia-smi"):
        # If this index is out of reach, the next step takes torch from PyPI.
        module("pip", "install", "--retries=1", "--index-url", TORCH_INDEX, "torch", "torchvision")
    if module("pip", "install", "--editable", f".{extras}"):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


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
        )
    if not any(map(shutil.which, BROWSERS)):
        module("playwright", "install", "chromium")
    # The tests' models are too small to keep two threads busy, so two processes take one each.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    return module("pytest", "--numprocesses=2", "--dist=loadfile", *arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
