"""The fast sampler with an editor whose edits are known."""

import pickle

import pytest
import torch
from known import SIZE, GaussianDenoiser, distance, grey, ignore_steps, problem_for

from xaidiff._images.pixels import quantise
from xaidiff._methods.fast import editing, search
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Context
from xaidiff._methods.samplers import find_sampler
from xaidiff._models.editor import FittedEditor

X = quantise(torch.zeros(1, 3, 32, 32))
CUE, MARK, OTHER = (
    (..., slice(top, top + 6), slice(left, left + 6)) for top, left in ((4, 4), (22, 22), (4, 22))
)


def margins(x):
    return torch.stack([12 * x[place].mean((1, 2, 3)) - 3 for place in (CUE, OTHER)], dim=1)


class Editor:
    """It draws the cue by its level, and beside it a mark that goes with the label."""

    size, typical = (32, 32), 8

    def __init__(self, columns=(0, 1), strength=0.7, also=MARK, declined=()):
        self.declined = declined
        self.columns, self.strength, self.also, self.batches = list(columns), strength, also, []

    def typical_for(self, signs, multilabel):
        return self.typical

    def edited(self, x, ask):
        self.batches.append(len(x))
        edited, signs = x.clone(), ask.signs[..., None, None]
        amounts = signs[:, :1] * self.strength * (0.4 + 0.6 * ask.levels[:, :1, None, None])
        edited[CUE] += amounts * (1 + 0.05 * ask.style[:, :1, None, None].tanh())
        edited[self.also] += 0.9 * (signs[:, -1:] >= 0)
        return edited


def sample(editor, problem, method="fast"):
    context = Context(GaussianDenoiser().denoise, margins, editor=editor)
    return find_sampler(method).sample(context, problem, 6, ignore_steps)


@pytest.fixture
def no_diffusion(monkeypatch):
    monkeypatch.setattr(search, "diffuse", lambda *_: pytest.fail("a diffusion ran"))


def test_what_merely_goes_with_the_label_is_undone(no_diffusion):
    (found,) = sample(Editor(), problem_for(X, [1, 0]))
    assert found.found_by == "editor" and found.image[CUE].min() > 0.6
    assert torch.equal(found.image[MARK], X[MARK])


def test_a_faint_change_between_them_does_not_save_it(no_diffusion):
    class Tinting(Editor):
        def edited(self, x, ask):
            return super().edited(x, ask) + 0.07

    (found,) = sample(Tinting(), problem_for(X, [1, 0]))
    assert found.image[CUE].min() > 0.6 and torch.equal(found.image[MARK], X[MARK])


@pytest.mark.parametrize("weight", [0, 30])
def test_a_faint_change_all_around_the_cue_stays_only_if_the_classifier_reads_it(weight):
    class Tinting(Editor):
        def edited(self, x, ask):
            return super().edited(x, ask) + 0.07

    def reading(x):
        return margins(x) + weight * x[..., 16:, :].mean((1, 2, 3))[:, None]

    context = Context(GaussianDenoiser().denoise, reading, editor=Tinting(also=slice(0)))
    (found,) = find_sampler("fast").sample(context, problem_for(X, [1, 0]), 6, ignore_steps)
    assert found.found_by == "editor" and found.image[CUE].min() > 0.5
    assert torch.equal(found.image[MARK], X[MARK]) == (weight == 0)


def test_each_lambda_is_an_edit_of_its_own_level_and_seeds_differ(no_diffusion):
    lams = [0.1, 0.2, 0.3, 1]
    found = sample(Editor(), problem_for(X.expand(4, -1, -1, -1), [1, 0], lams))
    odds = [float(margins(each.image)[0, 0]) for each in found]
    assert odds == sorted(set(odds)) and odds[0] < 0 < odds[1]
    (other,) = sample(Editor(), problem_for(X, [1, 0], seeds=[1]))
    assert not torch.equal(other.image, found[2].image)


def test_the_photos_of_a_batch_share_one_pass(no_diffusion):
    photos = X + torch.tensor([0, 0.02, 0.04]).view(-1, 1, 1, 1)
    sample(editor := Editor(), problem_for(photos, [1, 0]))
    assert editor.batches == [3]


def test_a_held_label_that_moves_is_asked_back(no_diffusion):
    def linked(x):
        return margins(x) + torch.stack([margins(x)[:, 1] + 3, 0 * x[:, 0, 0, 0]], dim=1) / 4

    problem = problem_for(X, [1, 0])
    context = Context(GaussianDenoiser().denoise, linked, editor=Editor(also=OTHER))
    for held, side in ((0.0, 1), (-1.0, -1)):
        problem.held[0, 1] = held
        (found,) = find_sampler("fast").sample(context, problem, 6, ignore_steps)
        assert found.found_by == "editor" and side * linked(found.image)[0, 1] > 0


def test_a_label_that_a_later_pass_weakens_gets_one_more(no_diffusion):
    class Overlapping(Editor):
        def edited(self, x, ask):
            edited, (first, second) = x.clone(), (ask.signs * ask.levels).T[..., None, None, None]
            edited[CUE] += 0.6 * first - 0.5 * second
            edited[OTHER] += 0.7 * second
            return edited

    (found,) = sample(Overlapping(), problem_for(X, [1, 1]))
    assert found.found_by == "editor" and margins(found.image).min() > 1.5


def test_a_locked_region_keeps_its_pixels():
    mask = torch.ones(1, 1, 32, 32)
    mask[..., :5, :] = 0
    (found,) = sample(Editor(), problem_for(X, [1, 0], mask=mask))
    assert (found.image - X)[..., :5, :].abs().max() == 0 < margins(found.image)[0, 0]


@pytest.mark.parametrize(
    ("editor", "method", "found_by"),
    [
        (Editor(strength=0), "fast", "gradient"),
        (Editor(columns=[1]), "fast", "gradient"),
        (Editor(declined=[[0, 1]]), "fast", "gradient"),
        (Editor(), "diffusion", "gradient"),
    ],
    ids=["fails", "never learned the label", "declines", "left out"],
)
def test_guided_diffusion_replaces_it(editor, method, found_by):
    (found,) = sample(editor, problem_for(X, [1, 0]), method)
    assert found.found_by == found_by and margins(found.image)[0, 0] > 0


def test_guided_diffusion_finishes_an_edit_that_falls_short():
    context = Context(GaussianDenoiser().denoise, margins, editor=Editor(strength=0.17))
    find_sampler("fast").sample(context, problem_for(X, [1, 0]), 6, ignore_steps)
    walks = next(iter(reversed(context.searches.values())))
    assert [walk.candidate.name for walk in walks if walk.robust] == ["editor and gradient"]


def test_a_wide_edit_that_is_valid_stands_though_its_label_is_fragile(no_diffusion):
    class Brightening(Editor):
        def edited(self, x, ask):
            return x + 0.3

    (found,) = sample(Brightening(), problem_for(X, [1, 0]))
    assert found.found_by == "editor" and 0 < margins(found.image)[0, 0] < 1


def test_another_style_that_does_no_better_is_not_walked(monkeypatch):
    class Monotonous(Editor):
        def edited(self, x, ask):
            return super().edited(x, ask._replace(style=0 * ask.style, levels=ask.levels * 0 + 1))

    pruned, earning_mask = [], editing.earning_mask
    monkeypatch.setattr(editing, "earning_mask", lambda *a: pruned.append(1) or earning_mask(*a))
    sample(Monotonous(strength=0.17), problem_for(X, [1, 0]))
    assert len(pruned) == 1


def test_each_yes_and_no_has_its_own_typical_log_odds():
    header = {"columns": [0, 2], "typical": 1.0, "typicals": [[5.0, 1.0], [6.0, 3.0]]}
    context = Context(None, None, editor=FittedEditor.of(None, header))
    signs = torch.tensor([[1, 0, 0], [-1, 0, 0], [1, 0, -1], [0, 1, 0]])
    assert context.typical(Goal(signs, multilabel=True)) == [5, 6, 3, torch.inf]
    assert context.typical(Goal(signs[:1], multilabel=False)) == [1]


@pytest.mark.parametrize(("typical", "enough"), [(2, True), (8, False)])
def test_a_hesitant_classifier_need_not_be_sure_of_an_edit(typical, enough):
    context = Context(GaussianDenoiser().denoise, margins, editor=Editor(strength=0.27))
    context.editor.typical = typical
    find_sampler("fast").sample(context, problem_for(X, [1, 0]), 6, ignore_steps)
    walks = next(iter(reversed(context.searches.values())))
    assert ([walk.candidate.name for walk in walks] == ["editor"]) == enough


def test_guided_diffusion_gives_the_alternative():
    (found,) = sample(Editor(), problem_for(X, [1, 0], alternatives=True))
    (alone,) = sample(Editor(), problem_for(X, [1, 0]), "diffusion")
    assert found.found_by == "editor"
    assert any(torch.equal(other.image, alone.image) for other in found.alternatives)


def test_for_any_other_class_it_is_asked_for_the_likeliest_that_it_knows(no_diffusion):
    def classes(x):
        cue = margins(x)[:, 0]
        return torch.stack([cue, 0 * cue - 1, -cue], dim=1)

    problem = problem_for(X, [0, 0, -1])
    problem = type(problem)(**vars(problem) | {"goal": Goal(problem.goal.signs, False)})
    context = Context(GaussianDenoiser().denoise, classes, editor=Editor(columns=[0, 2]))
    (found,) = find_sampler("fast").sample(context, problem, 6, ignore_steps)
    assert found.found_by == "editor" and classes(found.image).argmax() == 0


def test_evidence_enlarging_and_alternatives_wait_until_they_are_read(toy, monkeypatch):
    done = []
    for name in (
        "_engine.engine.evidence",
        "_engine.enlarging._zoom",
        "_methods.fast.sampler.alternatives",
    ):
        module, _, function = f"xaidiff.{name}".rpartition(".")
        real = getattr(__import__(module, fromlist=[function]), function)
        monkeypatch.setattr(
            f"xaidiff.{name}", lambda *a, real=real: done.append(real.__name__) or real(*a)
        )
    result = toy.explain(grey(), target="top")
    found = result.counterfactual
    assert done == []
    assert found.evidence is found.evidence and found.evidence.shape == (SIZE, SIZE)
    assert found.enlarged.size == (256, 256) and result.alternatives is found.alternatives
    assert done == ["evidence", "_zoom", "alternatives"]
    fresh = pickle.loads(pickle.dumps(toy.explain(grey(), target="top")))
    assert fresh == result and distance(fresh.counterfactual.enlarged, found.enlarged) == 0


def test_a_steep_path_stops_short_of_the_boundary_at_the_lowest_lambda(no_diffusion):
    class Steep(Editor):
        def edited(self, x, ask):
            edited = x.clone()
            edited[CUE] += (15 * (ask.levels[:, :1, None, None] - 0.2)).clamp(0, 0.9)
            return edited

    (found,) = sample(Steep(), problem_for(X, [1, 0], lam=0.1))
    assert -1.5 <= margins(found.image)[0, 0] < 0
