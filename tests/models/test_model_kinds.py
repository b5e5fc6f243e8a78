"""Unusual modules give the same answer as a plain one, or an error that names the cause."""

import collections
import types

import pytest
import torch
from known import ROOT, SIZE, distance, gaussian_prior, grey, halves
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace
from torch.utils.checkpoint import checkpoint

import xaidiff
from xaidiff import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
Pair = collections.namedtuple("Pair", "features scores")
EXAMPLE = torch.zeros(2, 3, SIZE, SIZE)


class Via(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.net, self.call = halves(), call

    def forward(self, x):
        return self.call(self.net, x)


def wrapped(module, multilabel=True, labels=("top", "bottom"), **options):
    classifier = xaidiff.Classifier(
        module, labels=labels, multilabel=multilabel, size=SIZE, **options
    )
    return xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")


def explained(explainer):
    return explainer.explain(grey(), target="top", steps=4)


def said(result, words):
    return any(words in note for note in result.notes)


def exported():
    batch = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(halves(), (EXAMPLE,), dynamic_shapes=(batch,)).module()


@pytest.mark.parametrize(
    "make",
    [
        lambda: script(halves()),
        lambda: trace(halves(), EXAMPLE),
        lambda: freeze(script(halves().eval())),
        exported,
        lambda: Via(lambda net, x: Pair(x.flatten(1), net(x))),
        lambda: Via(lambda net, x: (x, net(x))),
        lambda: Via(lambda net, x: {"out": net(x)}),
        lambda: Via(lambda net, x: {"embedding": x.flatten(1), "scores": net(x)}),
        lambda: Via(lambda net, x: types.SimpleNamespace(other=-net(x), logits=net(x))),
        lambda: Via(lambda net, x: checkpoint(net, x, use_reentrant=False)),
    ],
    ids=["script", "trace", "frozen", "exported", "named", "pair", "out", "dict", "object", "ckpt"],
)
def test_it_is_explained_like_the_plain_model(toy, make):
    result, plain = explained(wrapped(make())), explained(toy)
    assert distance(result.counterfactual.image, plain.counterfactual.image) < 0.01
    assert result.notes == plain.notes


def test_the_logits_of_a_pair_are_the_ones_that_are_saved(digits, tmp_path):
    classifier = wrapped(Via(lambda net, x: (x.flatten(1), net(x)))).classifier
    mine = xaidiff.Explainer(classifier=classifier, prior=digits.prior)
    assert xaidiff.load(mine.save(tmp_path)).predict(grey()) == pytest.approx(mine.predict(grey()))


def test_everything_can_be_loaded_and_wrapped_under_inference_mode(toy, digits, tmp_path):
    four, bundle = ROOT / "assets" / "digits" / "4.png", digits.save(tmp_path)
    with torch.inference_mode():
        mine = explained(wrapped(halves()))
        loaded = xaidiff.load(bundle, device="cpu").explain(four, target="9", steps=2)
    assert mine == explained(toy)
    assert loaded.counterfactual == digits.explain(four, target="9", steps=2).counterfactual


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ao.quantization.quantize_dynamic(halves(), {nn.Linear}), "quantised model"),
        (lambda: Via(lambda net, x: net(x).detach()), "gives no gradient"),
        (lambda: Via(lambda net, x: net(torch.from_numpy(x.detach().numpy()))), "NumPy"),
        (lambda: Via(lambda net, x: checkpoint(net, x, use_reentrant=True)), "backward pass fails"),
        (lambda: Via(lambda net, x: net(x.tanh().mul_(1))), "backward pass fails.*in-place"),
        (lambda: Via(lambda net, x: net(x.half())).half(), "float32, so remove casts"),
        (lambda: Via(lambda net, x: (x, x)), r"tuple \(0: \(1, 3, 16, 16\), 1: "),
        (lambda: Via(lambda net, x: "cat"), r"str \(no tensor\)"),
        (lambda: Via(lambda net, x: {}["pixels"]), "failed on a batch.*pixels"),
        (lambda: script(nn.Linear(5, 2)), "shapes cannot be multiplied"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_explained_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        explained(wrapped(make()))


@pytest.mark.parametrize(
    ("squash", "options"),
    [
        (torch.sigmoid, {}),
        (lambda y: y.sigmoid()[:, 0], {"labels": ["top"]}),
        (lambda y: y.sigmoid()[:, :1], {"labels": ["other", "top"], "multilabel": False}),
        (lambda y: (y * torch.tensor([1, 0])).softmax(1), {"multilabel": False}),
        (lambda y: (y * torch.tensor([1, 0])).softmax(1)[:, 0], {"labels": ["top"]}),
    ],
    ids=["sigmoid", "one sigmoid", "two classes", "softmax", "part of a softmax"],
)
def test_probabilities_are_not_squashed_twice(toy, squash, options):
    explainer = wrapped(Via(lambda net, x: squash(net(x))), **options)
    assert explainer.predict(grey())["top"] == pytest.approx(toy.predict(grey())["top"], 1e-4)
    assert explained(explainer).counterfactual.valid


@pytest.mark.parametrize(
    "call",
    [
        lambda y: y.sigmoid(),
        lambda y: torch.cat([y[:, :1].sigmoid(), y[:, 1:].sigmoid()], 1),
        lambda y: (y.sigmoid() + y.sigmoid()) / 2,
        lambda y: {"aux_logits": -y, "probs": y.sigmoid()},
        lambda y: {"features": -y, "out": y.sigmoid()},
    ],
    ids=["plain", "heads", "ensemble", "named", "features"],
)
def test_sigmoids_are_yes_or_no_labels_unasked(toy, call):
    explainer = wrapped(Via(lambda net, x: call(net(x))), multilabel=None)
    assert explainer.predict(grey(20)) == pytest.approx(toy.predict(grey(20)), rel=1e-3)


def test_probabilities_beside_their_logits_are_no_rival(toy):
    explainer = wrapped(Via(lambda net, x: (net(x).sigmoid(), net(x))))
    assert explainer.predict(grey()) == toy.predict(grey())


@pytest.mark.parametrize(
    ("call", "options", "cause"),
    [
        (lambda net, x: 1 / (1 + (-net(x)).exp()), {}, "--outputs probabilities|logits"),
        (lambda net, x: net(x).sigmoid(), {"outputs": "logits"}, "gives no logits"),
        (lambda net, x: net(x).sigmoid(), {"multilabel": False}, "do not sum to 1"),
        (lambda net, x: 100 * net(x).softmax(1), {}, "scales its probabilities"),
        (lambda net, x: (net(x), net(x) / 2), {}, "2 tensors that could be its scores"),
        (lambda net, x: net(torch.dropout(x, 0.1, True)), {}, "vary by chance"),
    ],
)
def test_outputs_that_cannot_be_read_are_refused(call, options, cause):
    with pytest.raises(InputError, match=cause):
        wrapped(Via(call), **options)


def test_a_model_that_mixes_its_batch_gets_one_image_at_a_time(digits, tmp_path):
    module = Via(lambda net, x: net(x - x.mean() + 0.5))
    mine = xaidiff.Explainer(classifier=wrapped(module).classifier, prior=digits.prior)
    x = torch.rand(3, 3, SIZE, SIZE) * torch.tensor([0.1, 0.5, 1]).view(3, 1, 1, 1)
    for explainer in (mine, xaidiff.load(mine.save(tmp_path))):
        found = explainer.classifier.log_odds(2 * x - 1)
        torch.testing.assert_close(found, torch.cat([module(one) for one in x.split(1)]))


@pytest.mark.parametrize(
    ("call", "options", "note"),
    [
        (lambda net, x: net(x).round(), {}, "No usable gradient"),
        (lambda net, x: net(x), {"mean": 128, "std": 128}, "normalisation is probably wrong"),
    ],
)
def test_a_result_says_what_check_would_object_to(toy, call, options, note):
    explainer = wrapped(Via(call), **options)
    result = explainer.explain(grey(), target="bottom", steps=2)
    assert said(result, note) and not said(explained(toy), note)


def test_an_image_far_from_the_prior_gets_a_note(digits):
    result = digits.explain(grey(200), target="1", steps=2, align=False)
    assert said(result, "unlike the prior's data")


def test_an_absurd_size_is_refused():
    with pytest.raises(InputError, match="Give a smaller size"):
        xaidiff.Classifier(halves(), labels=["a", "b"], size=10**6)
