import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xaidiff import InputError
from xaidiff.target import parse_target

LABELS = ("eyeglasses", "smiling", "=1+1", "tabby, tabby cat")
names = st.text(min_size=1).filter(str.strip)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"smiling": np.True_, "eyeglasses": 0}, {"smiling": True, "eyeglasses": False}),
        ({"smiling": "no"}, {"smiling": False}),
        (" Smiling = NO", {"smiling": False}),
        (["smiling", "eyeglasses=off"], {"smiling": True, "eyeglasses": False}),
        ("=1+1", {"=1+1": True}),
        ("=1+1=no", {"=1+1": False}),
        ("tabby cat", {"tabby, tabby cat": True}),
    ],
)
def test_targets_as_people_write_them(target, expected):
    assert parse_target(target, LABELS, True) == expected


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({}, "No target"),
        (None, "No target"),
        ("beard=yes", "Unknown label 'beard'. The labels are: eyeglasses, smiling"),
        ("smiling=maybe", "yes or no, not 'maybe'"),
        ({"smiling": 0.5}, "yes or no"),
        (["smiling=yes", "smiling=no"], "both yes and no"),
        (1.5, "maps labels"),
    ],
)
def test_bad_targets_name_their_cause(target, cause):
    with pytest.raises(InputError, match=cause):
        parse_target(target, LABELS, True)


def test_classes_come_one_at_a_time():
    assert parse_target(9, "0123456789", False) == {"9": True}
    with pytest.raises(InputError, match="single class"):
        parse_target(["4", "9"], "0123456789", False)


@given(st.dictionaries(names, st.booleans(), min_size=1, max_size=4))
def test_any_label_survives_being_written_out(target):
    texts = [f"{label}={'yes' if on else 'no'}" for label, on in target.items()]
    assert parse_target(texts, list(target), True) == target


@given(st.lists(st.text() | st.sampled_from(LABELS), max_size=3))
def test_any_text_gives_known_labels_or_a_message(texts):
    try:
        assert set(parse_target(texts, LABELS, True)) <= set(LABELS)
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("persian", "Persian cat"),
        ("golden retreiver", "golden retriever"),
        ("tabbi", "tabby, tabby cat"),
    ],
)
def test_the_likeliest_label_is_suggested_first(typed, meant):
    others = [
        "pelican",
        "peacock",
        "table",
        "Labrador retriever",
        *(f"thing {n}" for n in range(9)),
    ]
    labels = [*others, "Persian cat", "golden retriever", "tabby, tabby cat"]
    with pytest.raises(InputError, match=f"labels are: {meant};"):
        parse_target(typed, labels, multilabel=False)
