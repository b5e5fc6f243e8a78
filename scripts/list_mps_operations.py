"""List the operations that a release of torch cannot run on MPS, its backend for Apple's GPUs.

    pip download --no-deps torch==2.8.0 --platform macosx_11_0_arm64 --only-binary :all:
    python scripts/list_mps_operations.py torch-2.8.0-*.whl

The list goes to tests/files/mps-lacks.txt. With it, the tests can check without a Mac that xaidiff
uses none of those operations. Give the oldest release that pyproject.toml admits.

The facts come from native_functions.yaml in the wheel, which is torch's own table of every
operation and of the backends that implement it. An operation's name is "base" or "base.overload".
"""

import sys
import zipfile
from pathlib import Path
from typing import Any

import yaml

OUTPUT_FILE = Path(__file__).resolve().parents[1] / "tests" / "files" / "mps-lacks.txt"
TABLE_IN_WHEEL = "torchgen/packaged/ATen/native/native_functions.yaml"

# Each operation's entry in torch's table, by the operation's name.
OperationTable = dict[str, dict[str, Any]]


def read_table(wheel: Path) -> OperationTable:
    with zipfile.ZipFile(wheel) as archive:
        entries = yaml.safe_load(archive.read(TABLE_IN_WHEEL))
    # "func" is a signature, such as "add.Tensor(Tensor self, ...) -> Tensor".
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def list_backends(entry: dict[str, Any]) -> list[str]:
    """Return the backends that an entry names. One key may name several, as in "CPU, CUDA"."""
    backends = []
    for key in entry.get("dispatch", ()):
        backends += [backend.strip() for backend in key.split(",")]
    return backends


def runs_on_mps(name: str, table: OperationTable) -> bool:
    """Return whether an operation has an MPS kernel, or is built on one that has."""
    entry = table[name]
    backends = list_backends(entry)
    if "MPS" in backends:
        return True
    if "structured_delegate" in entry:  # it only calls the operation that is named there
        return runs_on_mps(entry["structured_delegate"], table)
    is_composite = not backends or any(backend.startswith("Composite") for backend in backends)
    if not is_composite:
        return False
    if "ufunc_inner_loop" in entry:  # its kernels are generated, and only for CPU and CUDA
        return False
    # A composite is made of other operations, and first of all of its own overload "out".
    out_overload = f"{name.partition('.')[0]}.out"
    if out_overload in table and out_overload != name:
        return runs_on_mps(out_overload, table)
    return True


def main(wheel: Path) -> None:
    table = read_table(wheel)
    unsupported = sorted(name for name in table if not runs_on_mps(name, table))
    version = wheel.name.split("-")[1]
    lines = [f"# torch {version}", *unsupported]
    OUTPUT_FILE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
