"""Write Python's answer into the `expected` of every case in `cases.json`."""

import json

from golden import CASES_FILE, GROUPS, in_python


def group_text(name, group):
    """Return a group as JSON with one case a line, so that a diff shows which cases changed."""
    lines = []
    for case in group["cases"]:
        expected = in_python.answer(name, case["given"])
        lines.append(json.dumps({"given": case["given"], "expected": expected}, ensure_ascii=False))
    cases = ",\n    ".join(lines)
    return f'  "{name}": {{"tolerance": {group["tolerance"]}, "cases": [\n    {cases}\n  ]}}'


groups = ",\n".join(group_text(name, group) for name, group in GROUPS.items())
CASES_FILE.write_text(f"{{\n{groups}\n}}\n", "utf-8", newline="\n")
