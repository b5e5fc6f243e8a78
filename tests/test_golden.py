"""Python gives the answers in the golden cases, which it shares with the browser's JavaScript."""

import pytest
from golden import GROUPS, check_group, in_python


@pytest.mark.parametrize("group", GROUPS)
def test_python_gives_the_golden_answers(group):
    check_group(group, lambda given: in_python.answer(group, given))
