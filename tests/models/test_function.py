"""`Classifier.from_function` reads the many forms in which a function can return its scores."""

import numpy as np
import pytest
import torch

import xaidiff

LEVELS = torch.tensor([-0.6, 0.5]).view(2, 1, 1, 1).expand(2, 3, 16, 16)
EXPECTED = torch.tensor([[-3.0, -1.5], [2.5, 1.25]])


def logits(images):
    level = images.mean((1, 2, 3)) / 127.5 - 1
    return np.stack([5 * level, 2.5 * level], axis=1)


def sigmoid(images):
    return 1 / (1 + np.exp(-logits(images)))


def margins(function, labels=("a", "b"), multilabel=True, **options):
    wrapped = xaidiff.Classifier.from_function(
        function, labels=labels, size=16, multilabel=multilabel, **options
    )
    return wrapped.log_odds(LEVELS)


@pytest.mark.parametrize(
    "function",
    [
        logits,
        lambda a: list(logits(a)),
        lambda a: logits(a).tolist(),
        lambda a: [logits(a)],
        lambda a: list(logits(a).T),
        lambda a: [logits(a)[:, :1], logits(a)[:, 1:]],
        lambda a: {"logits": logits(a), "features": np.zeros((len(a), 2))},
        lambda a: [logits(a).argmax(1), logits(a)],
        lambda a: (np.array(["cat"] * len(a)), torch.tensor(logits(a))),
    ],
    ids=["array", "rows", "lists", "onnx", "heads", "columns", "dict", "ids", "names"],
)
def test_two_images_and_two_outputs_are_not_confused(function):
    torch.testing.assert_close(margins(function), EXPECTED, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "function",
    [sigmoid, lambda a: sigmoid(a).astype("f2"), lambda a: sigmoid(a).round(2)],
    ids=["sigmoid", "float16", "two decimals"],
)
def test_probabilities_must_be_stated_and_are_then_read_as_such(function):
    with pytest.raises(xaidiff.InputError, match="outputs='probabilities'"):
        margins(function)
    found = margins(function, outputs="probabilities")
    torch.testing.assert_close(found.sigmoid(), EXPECTED.sigmoid(), atol=0.006, rtol=0)
    assert margins(function, outputs="logits").min() > 0


def test_the_positive_classs_probability_stands_for_two_classes():
    found = margins(lambda a: sigmoid(a)[:, 0], multilabel=False, outputs="probabilities")
    torch.testing.assert_close(found[:, 1], EXPECTED[:, 0], atol=0.02, rtol=0)


def fixed_batch(images):
    raise ValueError("Got invalid dimensions\n index: 0 Got: 2 Expected: 1")


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (fixed_batch, {}, r"shape \(1, 16, 16, 3\).*Expected: 1.*channels=1"),
        (lambda a: logits(a).argmax(1), {"labels": list("abc")}, "one class id an image"),
        (lambda a: "cat", {}, "no array of numbers"),
        (logits, {"outputs": "probabilities"}, "run from -5 to 5"),
        (logits, {"outputs": "scores"}, "outputs must be"),
    ],
)
def test_a_refusal_names_the_cause(function, options, cause):
    with pytest.raises(xaidiff.InputError, match=cause):
        margins(function, **options)


def test_an_infinite_answer_is_not_blamed_on_mean_and_std():
    with pytest.raises(xaidiff.InputError, match=r"NaN or infinity\.$"):
        margins(lambda a: logits(a) - np.inf)
