"""The method `editor` and pruning, with a stand-in editor whose edits are known."""

import pytest
import torch
from known import ignore_steps, models_for, problem_for

from xaidiff.config import Settings
from xaidiff.images.pixels import quantise
from xaidiff.methods.editor import editor_path, editor_request_signs
from xaidiff.models.networks.editor import FittedEditor
from xaidiff.pipeline.search import ExampleSearch

X = quantise(torch.zeros(1, 3, 32, 32))
CUE, MARK, OTHER = (
    (..., slice(top, top + 6), slice(left, left + 6)) for top, left in ((4, 4), (22, 22), (4, 22))
)


def margins(x):
    return torch.stack([12 * x[place].mean((1, 2, 3)) - 3 for place in (CUE, OTHER)], dim=1)


class Editor:
    """It draws the cue by its level, and beside it a mark that goes with the label."""

    size, typical = (32, 32), 8

    def __init__(self, columns=(0, 1), strength=0.5, also=MARK, variety=0.05):
        self.columns, self.strength, self.also = list(columns), strength, also
        self.variety, self.levels = variety, []

    def typical_for(self, signs, multilabel):
        return self.typical

    def edit(self, x, ask):
        self.levels.append(float(ask.levels.max()))
        edited, signs = x.clone(), ask.signs[0]
        amount = signs[0] * self.strength * (0.4 + 0.6 * ask.levels[0, 0])
        edited[CUE] += amount * (1 + self.variety * ask.grain[CUE].sign())
        edited[self.also] += 0.9 * (signs[-1].sign() if signs[-1] else 1)
        return edited


class Tinting(Editor):
    def edit(self, x, ask):
        return super().edit(x, ask) + 0.04


def path(editor, signs=(1, 0), classifier=margins, **more):
    return editor_path(models_for(classifier, editor), problem_for(X, signs, **more), ignore_steps)


@pytest.mark.parametrize("editor", [Editor(), Tinting()], ids=["apart", "joined by a tint"])
def test_what_merely_goes_with_the_label_is_undone(editor):
    image = path(editor).at(0.3)
    assert image[CUE].min() > 0.4 and torch.equal(image[MARK], X[MARK])


@pytest.mark.parametrize("weight", [0, 100])
def test_a_faint_change_all_around_the_cue_stays_only_if_the_classifier_reads_it(weight):
    def reading(x):
        return margins(x) + weight * x[..., 16:, :].mean((1, 2, 3))[:, None]

    image = path(Tinting(strength=0.8, also=slice(0)), classifier=reading).at(0.3)
    assert image[CUE].min() > 0.5 and torch.equal(image[MARK], X[MARK]) == (weight == 0)


def test_a_small_part_stays_if_it_earns_its_share():
    small = (..., slice(24, 27), slice(24, 27))

    def reading(x):
        return margins(x) + 1.3 * x[small].mean((1, 2, 3))[:, None]

    image = path(Editor(strength=0.9, also=small), classifier=reading).at(0.3)
    assert image[CUE].min() > 0.7 and image[small].min() > 0.7


def test_lambda_is_the_level_and_an_edit_that_convinces_takes_one_pass():
    found = path(editor := Editor())
    odds = [float(margins(found.at(lam))[0, 0]) for lam in (0.3, 0.65, 1, 0.2, 0.1, 0)]
    assert editor.levels[:3] == pytest.approx([1, 1.5, 2])
    assert odds[5] < odds[4] < 0 < odds[3] < odds[0] < odds[1] < odds[2]


@pytest.mark.parametrize(("typical", "levels"), [(2, [1]), (8, [1, 1.5])])
def test_the_level_rises_until_the_classifier_is_about_as_sure_as_it_gets(typical, levels):
    editor = Editor(strength=0.32)
    editor.typical = typical
    assert path(editor).found_by == "editor" and editor.levels == levels


def test_an_edit_that_falls_short_at_the_top_level_gets_another_pass():
    found = path(editor := Editor(strength=0.14))
    assert editor.levels == [1, 1.5, 2, 2, 1] and margins(found.at(0.3))[0, 0] > 0


def test_an_editor_that_fails_leaves_the_photo():
    found = path(Editor(strength=0))
    assert found.found_by is None and torch.equal(found.at(1), X)


@pytest.mark.parametrize(("held", "side"), [(0, 1), (-1, -1)])
def test_a_label_that_moves_is_asked_back_if_it_is_held(held, side):
    def linked(x):
        return margins(x) + torch.stack([margins(x)[:, 1] + 3, 0 * x[:, 0, 0, 0]], dim=1) / 4

    image = path(Editor(also=OTHER), classifier=linked, held=[0, held]).at(0.3)
    assert linked(image)[0, 0] > 0 < side * linked(image)[0, 1]


def test_a_label_that_another_weakens_gets_a_higher_level():
    class Overlapping(Editor):
        def edit(self, x, ask):
            edited, (first, second) = x.clone(), (ask.signs * ask.levels)[0]
            edited[CUE] += 0.6 * first - 0.4 * second
            edited[OTHER] += 0.7 * second
            return edited

    assert margins(path(Overlapping(), [1, 1]).at(0.3)).min() > 1.5


def test_a_locked_region_keeps_its_pixels():
    mask = torch.ones(1, 1, 32, 32)
    mask[..., :5, :] = 0
    image = path(Editor(), mask=mask).at(0.3)
    assert (image - X)[..., :5, :].abs().max() == 0 < margins(image)[0, 0]


def test_an_edit_fades_out_towards_a_locked_region():
    class Brightening(Editor):
        def edit(self, x, ask):
            return x + 0.6

    mask = torch.ones(1, 1, 32, 32)
    mask[..., 20:] = 0
    across = (path(Brightening(), mask=mask).at(0.3) - X)[0, 0, 6]
    assert across[10] > 0.5 and not across[20:].any() and across.diff().abs().max() < 0.35


def test_a_steep_path_stops_short_of_the_boundary_at_the_lowest_lambda():
    class Steep(Editor):
        def edit(self, x, ask):
            edited = x.clone()
            edited[CUE] += (15 * (ask.levels[0, 0] - 0.2)).clamp(0, 0.9)
            return edited

    found = path(Steep())
    assert margins(found.at(0.1))[0, 0] < 0 < margins(found.at(0.2))[0, 0]


def test_for_any_other_class_it_is_asked_for_the_likeliest_that_it_knows():
    models = models_for(lambda x: torch.tensor([[-3.0, -1, 2]]), Editor(columns=[0, 2]))
    goal = problem_for(X, [0, 0, -1], multilabel=False).goal
    assert editor_request_signs(models, goal, X).tolist() == [[1, 0, 0]]


def test_each_yes_and_no_has_its_own_typical_log_odds():
    header = {"columns": [0, 2], "typical": 1.0, "typicals": [[5.0, 1.0], [6.0, 3.0]]}
    editor = FittedEditor.from_header(None, header)
    signs = torch.tensor([[1, 0, 0], [-1, 0, 0], [1, 0, -1], [0, 1, 0]])
    assert [editor.typical_for(row, True) for row in signs] == [5, 6, 3, torch.inf]
    assert editor.typical_for(signs[0], False) == 1


def search(editor, method="fast"):
    models = models_for(margins, editor)
    vars(models.classifier).update(labels=("cue", "other"), probabilities=lambda _: {})
    return ExampleSearch(models, X[0], Settings({"cue": True}, method=method, steps=9))


@pytest.mark.parametrize(
    ("editor", "method", "found_by"),
    [
        (Editor(), "fast", "editor"),
        (Editor(strength=0), "fast", None),
        (Editor(columns=[1]), "fast", "gradient"),
        (None, "fast", "gradient"),
        (Editor(), "diffusion", "gradient"),
    ],
)
def test_diffusion_serves_only_without_an_editor_or_when_asked(editor, method, found_by):
    found = search(editor, method).pictures(0.3, ["counterfactual"])["counterfactual"]
    assert found.found_by == found_by


@pytest.mark.parametrize(("variety", "count"), [(0, 0), (0.8, 2)])
def test_alternatives_are_the_styles_that_differ(variety, count):
    others = search(Editor(strength=0.55, variety=variety)).alternatives(0.3)
    assert [(other.valid, other.found_by) for other in others] == [(True, "editor")] * count
