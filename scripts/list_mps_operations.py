"""List the operations that MPS lacks in a release of torch, for tests/test_devices.py.

    pip download --no-deps torch==2.8.0 --platform macosx_11_0_arm64 --only-binary :all:
    python scripts/list_mps_operations.py torch-2.8.0-*.whl

Use the oldest release that pyproject.toml admits.
"""

import sys
import zipfile
from pathlib import Path

import yaml

LIST = Path(__file__).resolve().parents[1] / "tests" / "files" / "mps-lacks.txt"
TABLE = "torchgen/packaged/ATen/native/native_functions.yaml"


def main(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        entries = {e["func"].partition("(")[0]: e for e in yaml.safe_load(archive.read(TABLE))}

    def runs(name: str) -> bool:
        entry, base = entries[name], f"{name.partition('.')[0]}.out"
        backends = [each.strip() for key in entry.get("dispatch", ()) for each in key.split(",")]
        if "MPS" in backends:
            return True
        if "structured_delegate" in entry:
            return runs(entry["structured_delegate"])
        if backends and not any(each.startswith("Composite") for each in backends):
            return False
        # It is made of other operations, and first of all of its own variant with `out`.
        return "ufunc_inner_loop" not in entry and (
            base not in entries or name == base or runs(base)
        )

    lacking = sorted(name for name in entries if not runs(name))
    LIST.write_text("\n".join([f"# torch {wheel.name.split('-')[1]}", *lacking]) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
