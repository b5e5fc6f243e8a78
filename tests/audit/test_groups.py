"""The groups' error rates, the test for a gap and the limit on it, on made-up predictions."""

import numpy as np
import pytest
from scipy.stats import fisher_exact
from sklearn.metrics import confusion_matrix

from xaidiff import InputError
from xaidiff.auditing.answers import Answers, Questions
from xaidiff.auditing.gaps import find_gaps
from xaidiff.auditing.groups import group_answers
from xaidiff.auditing.limits import Limits
from xaidiff.auditing.scores import score_answers
from xaidiff.auditing.sentences import summarise


def grouped(true, predicted, values, classes=2, multilabel=False):
    """Return the answers, and their grouping by `values`."""
    questions = Questions([f"c{number}" for number in range(classes)], multilabel)
    files = [str(row) for row in range(len(true))]
    shape = (len(files), -1)
    answers = Answers(questions, files, np.reshape(predicted, shape), np.reshape(true, shape))
    return answers, group_answers(answers, "site", dict(zip(files, map(str, values), strict=True)))


def from_counts(counts):
    """`counts` has the number of right and of wrong answers, by group and true class."""
    rows = []
    for (value, true), (right, wrong) in counts.items():
        rows += right * [(true, true, value)] + wrong * [(true, 1 - true, value)]
    return grouped(*zip(*rows, strict=True))


def gaps_of(answers, grouping):
    return find_gaps(answers, [grouping])


def sentence_of(answers, grouping):
    return summarise(score_answers(answers), False, [grouping], gaps_of(answers, grouping), "", [])[
        2
    ]


def gap_limit(answers, grouping, allowed):
    return Limits(max_gap=allowed).check(score_answers(answers), [grouping])[0]


def test_each_class_is_positive_in_turn():
    rng = np.random.default_rng(0)
    true, predicted, values = rng.integers(0, 3, (3, 300))
    for group in grouped(true, predicted, values, classes=3)[1].groups:
        rows = values == int(group.value)
        for label in range(3):
            matrix = confusion_matrix(
                true[rows] == label, predicted[rows] == label, normalize="true"
            )
            rates = group.rates_by_answer[f"c{label}"]
            assert rates.false_positive.value == pytest.approx(matrix[0, 1])
            assert rates.false_negative.value == pytest.approx(matrix[1, 0])


def test_one_class_gets_fishers_test():
    (gap,) = gaps_of(*from_counts({("a", 0): (20, 10), ("b", 0): (48, 2)}))
    expected = fisher_exact([[10, 20], [2, 48]], alternative="greater").pvalue
    assert (gap.value, gap.other_value, gap.p_value) == ("a", "b", pytest.approx(2 * expected))


@pytest.mark.parametrize(("groups", "audits"), [(2, 100), (30, 20)])
def test_an_unbiased_classifier_seldom_gets_a_gap(groups, audits):
    """Without the correction, nearly every audit of 30 groups would claim one."""
    rng = np.random.default_rng(0)
    claims = 0
    for _ in range(audits):
        true = rng.integers(0, 2, 900)
        predicted = np.where(rng.random(900) < 0.2, 1 - true, true)
        claims += bool(gaps_of(*grouped(true, predicted, rng.integers(0, groups, 900))))
    assert claims <= 0.01 * audits


def test_more_images_of_a_hard_class_are_no_gap():
    counts = {("a", 0): (99, 1), ("a", 1): (540, 360), ("b", 0): (891, 9), ("b", 1): (60, 40)}
    sentence = sentence_of(*from_counts(counts))
    assert "no clear gap by site: the groups' error rates run from 5% to 36%" in sentence


def test_a_gap_that_is_spread_over_many_classes_is_found():
    rng = np.random.default_rng(0)
    true, values = rng.integers(0, 100, 1000), rng.integers(0, 2, 1000)
    predicted = np.where(rng.random(1000) < 0.1 + 0.15 * values, (true + 1) % 100, true)
    answers, grouping = grouped(true, predicted, values, classes=100)
    (gap,) = gaps_of(answers, grouping)
    assert (gap.value, gap.true_label) == ("1", None)
    assert gap_limit(answers, grouping, 0.05).measured == pytest.approx(0.15, abs=0.05)


def test_one_poor_group_is_found_among_hundreds():
    rng = np.random.default_rng(0)
    true, values = rng.integers(0, 2, 4000), np.arange(4000) % 200
    predicted = np.where(rng.random(4000) < np.where(values == 7, 0.7, 0.05), 1 - true, true)
    answers, grouping = grouped(true, predicted, values)
    assert {gap.value for gap in gaps_of(answers, grouping)} == {"7"}
    assert grouping.groups[0].value == "7"


def test_a_gap_in_one_of_several_labels_names_it():
    values = np.arange(80) % 2
    true = np.tile([1, 3], (80, 1))  # both labels are truly "yes"
    predicted = true - np.outer(values, [0, 1])  # group 1 misses the second
    answers, grouping = grouped(true, predicted, values, multilabel=True)
    assert [(gap.value, gap.true_label) for gap in gaps_of(answers, grouping)] == [("1", "c1: yes")]
    assert (grouping.groups[0].error_rate.value, grouping.groups[0].error_rate.of) == (0.5, 40)
    assert gap_limit(answers, grouping, 0.6).measured == 1


def test_a_tiny_group_and_a_missing_class_are_named_but_not_compared():
    counts = {("a", 0): (70, 30), ("a", 1): (50, 0), ("b", 0): (60, 40), ("c", 1): (0, 2)}
    answers, grouping = from_counts(counts)
    assert gaps_of(answers, grouping) == []
    assert [group.value for group in grouping.groups] == ["b", "a", "c"]
    assert grouping.groups[0].rates.false_negative is None
    check = gap_limit(answers, grouping, 0.1)
    assert check.met and check.measured == 0.1
    assert "Not compared" in check.words and "with site = c" in check.words


@pytest.mark.parametrize(("wrong", "is_named"), [(1, False), (10, True)])
def test_a_weak_class_is_named_unless_it_is_tiny(wrong, is_named):
    true = np.repeat([0, 1, 2], [100, 100, wrong])
    answers, _ = grouped(true, true % 2, true, classes=3)
    sentence = summarise(score_answers(answers), False, [], [], "", [])[0]
    assert ("that are truly “c2”" in sentence) == is_named


def test_a_column_of_identifiers_is_refused():
    with pytest.raises(InputError, match="1001 different values"):
        grouped(np.zeros(1001, int), np.zeros(1001, int), range(1001))
