"""Set up the virtual environment `.venv` if it is missing or out of date, and run one task in it.

usage: python scripts/run.py TASK [more arguments]

  app     Open the web app. More arguments go to `xaidiff app`.
  test    Run the tests. More arguments go to pytest.
  lint    Check the formatting, the types and the import layers.
  docs    Build the documentation into out/docs. With --serve, preview it in a browser.
"""

# This script runs before anything is installed, so it may import only the standard library.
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
# On Linux, PyPI's torch brings gigabytes of CUDA libraries, so a machine with no GPU first asks
# this index of CPU builds. An empty value skips it.
TORCH_INDEX = os.environ.get("XAIDIFF_TORCH_INDEX", "https://download.pytorch.org/whl/cpu")
# torchvision loads compiled operators into torch, so the two must be builds that match.
TORCH_PACKAGES = ("torch", "torchvision")
SITE_PACKAGES = ("lib/python*/site-packages", "Lib/site-packages")  # on Unix, and on Windows
CHROMIUM_COMMANDS = ("chromium", "chromium-browser", "google-chrome")


def run_command(*command: str) -> int:
    """Run a command in the repository's root, and return its exit status."""
    return subprocess.run(command, cwd=ROOT, check=False).returncode


def run_module(*arguments: str) -> int:
    """Run `python -m` with the environment's Python, and return its exit status."""
    return run_command(PYTHON, "-m", *arguments)


def pip_install(*arguments: str) -> int:
    return run_module("pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def torch_versions() -> dict[str, str]:
    """Return the versions of torch and torchvision in the environment, by package name."""
    versions = {}
    for folder in SITE_PACKAGES:
        for path in VENV.glob(f"{folder}/torch*.dist-info"):
            name, version = path.stem.split("-", 1)
            versions[name] = version
    return {name: versions[name] for name in TORCH_PACKAGES if name in versions}


def torchvision_imports() -> bool:
    """Return whether torchvision can be imported, which fails if it does not match torch."""
    command = [PYTHON, "-c", "import torchvision"]
    return subprocess.run(command, cwd=VENV, capture_output=True, check=False).returncode == 0


def match_torch_and_torchvision() -> None:
    """Reinstall torch and torchvision if they do not work together, or exit if none will.

    They can be mismatched because pip takes the requirement `torch==2.13.0` to admit the build
    2.13.0+cpu, which PyPI's torchvision cannot load. The first attempt upgrades both. The second
    pins them with `===`, which admits no such suffix, and so takes both as PyPI has them.
    """
    if torchvision_imports():
        return
    print("torch and torchvision do not import together. Installing a pair that does.")
    pip_install("--upgrade", *TORCH_PACKAGES)
    if torchvision_imports():
        return
    pins = [f"{name}==={version.partition('+')[0]}" for name, version in torch_versions().items()]
    pip_install("--force-reinstall", *pins)
    if not torchvision_imports():
        sys.exit(
            "None of pip's sources has a torchvision that loads with its torch: "
            f"{torch_versions()}."
        )


def fingerprint() -> str:
    """Return a text that changes whenever the environment needs to be set up again."""
    requirements = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    return requirements + str(torch_versions())


def create_environment() -> None:
    # The interpreter is linked, as `python -m venv` does: a copy may not find its own libraries.
    try:
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
    except subprocess.CalledProcessError:
        sys.exit("This Python cannot set up pip. On Debian or Ubuntu: apt install python3-venv")


def set_up(extras: str) -> None:
    """Install xaidiff into the environment, unless an earlier run has done so.

    Args:
        extras: The optional dependencies as pip writes them, such as "[dev]", or "" for none.
    """
    stamp = VENV / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == fingerprint():
        return
    has_pip = Path(PYTHON).exists() and any(VENV.glob("*/pip*"))
    if not has_pip:
        create_environment()
    print(f"Installing into {VENV}. The first time, this takes a few minutes.", flush=True)
    if TORCH_INDEX and sys.platform == "linux" and not shutil.which("nvidia-smi"):
        # If this index is out of reach, pip's other sources answer, here or in the next step.
        pip_install("--retries=1", "--index-url", TORCH_INDEX, *TORCH_PACKAGES)
    if pip_install("--editable", f".{extras}") != 0:
        sys.exit("The installation failed; pip's message is above.")
    match_torch_and_torchvision()
    stamp.write_text(fingerprint())


def open_app(*arguments: str) -> int:
    return run_module("xaidiff", "app", *arguments)


def run_tests(*arguments: str) -> int:
    """Run pytest in two processes, after installing a browser if there is none."""
    if not any(map(shutil.which, CHROMIUM_COMMANDS)):
        run_module("playwright", "install", "chromium")
    # The tests' models are too small to keep two threads busy, so two processes take one each.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    parallel = "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"
    return run_module("pytest", *parallel, *arguments)


def lint(*_: str) -> int:
    """Run each linter in turn, and return the exit status of the first that fails, or 0."""
    import_linter = shutil.which("lint-imports", path=Path(PYTHON).parent) or "lint-imports"
    return (
        run_module("ruff", "check")
        or run_module("ruff", "format", "--check")
        or run_command(import_linter)
        or run_module("mypy")
        or lint_javascript()
    )


def lint_javascript() -> int:
    """Check the web page's scripts and styles with Prettier and `tsc`, which npm installs."""
    npm = shutil.which("npm")
    if not npm:
        sys.exit("Checking the page's scripts needs Node.js and npm.")
    quietly = "--no-package-lock", "--no-audit", "--no-fund", "--silent"
    return run_command(npm, "install", *quietly) or run_command(npm, "run", "--silent", "lint")


def build_docs(*arguments: str) -> int:
    """Build the documentation, or serve it. In a build, any warning is an error."""
    if "--serve" in arguments:
        others = [argument for argument in arguments if argument != "--serve"]
        return run_module("mkdocs", "serve", "--open", *others)
    return run_module("mkdocs", "build", "--strict", *arguments)


TASKS = {"app": open_app, "test": run_tests, "lint": lint, "docs": build_docs}


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 (this script runs before pip can check)
        sys.exit("xaidiff needs Python 3.11 or newer.")
    set_up("" if task == "app" else "[dev]")
    return TASKS[task](*arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)  # the usual exit status after Ctrl-C
