"""Golden cases for the logic that is written both in Python and in the browser's JavaScript.

`cases.json` has one group of cases for each such piece of logic. A case holds the inputs (`given`)
and Python's answer (`expected`). A group's `tolerance` is the most by which a number may differ.

- `in_python.py` and `in_browser.js` each have one function for each group, under the group's name.
- `tests/test_golden.py` checks Python against the cases, and `tests/ui/test_golden_worker.py`
  checks the JavaScript.
- `tiny_models.py` has the classifiers that the cases name, and `pictures/` has their pictures.

To add a case, add its `given` to the file. Then, or after a deliberate change of behaviour, run
`python -m golden` in the folder `tests`, which writes every `expected` anew.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).parent
CASES_FILE = FOLDER / "cases.json"
GROUPS = json.loads(CASES_FILE.read_text("utf-8"))


def differences(actual, expected, tolerance, path):
    """Yield a line for each place at which two JSON values differ."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        for key in expected:
            yield from differences(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{index}]")
    else:
        are_numbers = {type(actual), type(expected)} <= {int, float}
        is_equal = abs(actual - expected) <= tolerance if are_numbers else actual == expected
        if not is_equal:
            yield f"{path} is {actual!r}, not {expected!r}"


def check_group(name, answer):
    """Assert that `answer(given)` returns what each case of a group expects."""
    group = GROUPS[name]
    lines = []
    for index, case in enumerate(group["cases"]):
        actual = answer(case["given"])
        lines += differences(actual, case["expected"], group["tolerance"], f"{name}[{index}]")
    assert not lines, "\n".join([f"{len(lines)} differences:", *lines[:20]])
