"""The fitted editor's proposal: one pass, less what the classifier does not care about."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from xaidiff._methods.batches import per_image
from xaidiff._methods.fast.pruning import earning_mask, idle_cores, idle_rest
from xaidiff._methods.fast.scene import Candidate, Scene
from xaidiff._methods.fast.walk import Walk
from xaidiff._methods.noise import Noise
from xaidiff._models.editor import LOWEST_LEVEL, STYLES, Ask

NAME = "editor"
_UNREALISM = -0.25  # the critic has vouched for it: it beats a diffused edit of half its size
_FADE = 0.2  # the strength under which its faintest edit fades into the photo
_ATTEMPTS = 3
_HALVINGS = (2,) * 5  # each point of its path costs a pass


def _signs(scene: Scene) -> Tensor | None:
    """What to ask the editor for, by label. None if it has not learned that well."""
    if (editor := scene.context.editor) is None:
        return None
    goal, margins = scene.problem.goal, scene.margins
    known = torch.zeros(margins.shape).index_fill(1, torch.tensor(editor.columns), 1)
    known = known.to(margins.device) > 0
    if goal.multilabel or (goal.signs > 0).any():
        signs = goal.signs * (goal.signs * margins <= 0 if goal.multilabel else goal.signs > 0)
        # Undoing a counterfactual is easier than the same target on a real photo.
        declined = () if scene.problem.is_way_back else editor.declined
        is_declined = any(signs[0, column] == sign for column, sign in declined)
        return signs if (known | (signs == 0)).all() and not is_declined else None
    allowed = known & ~goal.named  # any other class will do, so the likeliest is asked for
    best = margins.masked_fill(~allowed, -torch.inf).argmax(1, keepdim=True)
    return torch.zeros_like(margins).scatter(1, best, 1) if allowed.any() else None


def _ask(scene: Scene, signs: Tensor, attempt: int) -> Ask:
    editor = scene.context.editor
    assert editor is not None
    noise, signs = (
        Noise(scene.problem.reseeded(attempt).seeds, signs.device),
        signs[:, editor.columns],
    )
    return Ask(signs, signs.abs(), noise.normal(STYLES), noise.normal(1, *editor.size))


def _unmet(scene: Scene) -> int:
    return int((scene.problem.goal.signs * scene.margins < 0).sum())


def _edited(scenes: Sequence[Scene], photos: Tensor, ask: Ask, again: Sequence[int] = ()) -> Tensor:
    """A target of several labels gets a pass for each: together they are too rare to learn.

    One pass can weaken another's label, so those in `again` get one more.
    """
    editor = scenes[0].context.editor
    assert editor is not None
    if not (scenes[0].problem.goal.multilabel and max(map(_unmet, scenes)) > 1):
        return editor.edited(photos, ask)
    for column in [*ask.signs.any(0).nonzero()[:, 0].tolist(), *again]:
        signs = ask.signs * (torch.arange(len(editor.columns), device=photos.device) == column)
        edited = editor.edited(photos, ask._replace(signs=signs))
        photos = edited.where(per_image(signs.any(1)), photos)
    return photos


def drafts(scenes: Sequence[Scene]) -> list[Tensor | None]:
    """The first pass for each scene that the editor can serve, in one batch."""
    asks = {i: _ask(s, signs, 0) for i, s in enumerate(scenes) if (signs := _signs(s)) is not None}
    if not asks:
        return [None] * len(scenes)
    photos = torch.cat([scenes[index].photo for index in asks])
    edited = _edited(scenes, photos, Ask(*map(torch.cat, zip(*asks.values(), strict=True))))
    found = dict(zip(asks, edited.split(1), strict=True))
    return [found.get(index) for index in range(len(scenes))]


def _walk(scene: Scene, ask: Ask, draft: Tensor, again: Sequence[int]) -> Walk:
    """Every point of the path is an edit of its own: a blend would show two mouths.

    At strength 1, the editor is asked for a typical image with the target's labels.
    """
    photo, confine = scene.photo, scene.zoom.confine
    kept = 1 - idle_cores(scene, confine(draft))
    kept = kept * (1 - idle_rest(scene, confine(photo.lerp(draft, kept))))
    kept = kept * earning_mask(scene, confine(photo.lerp(draft, kept)))

    def path(strengths: Tensor) -> Tensor:
        if strengths.tolist() == [1]:
            return confine(photo.lerp(draft, kept))
        many = Ask(*(each.expand(len(strengths), *each.shape[1:]) for each in ask))
        levels = (1 - (1 - strengths) * (1 - LOWEST_LEVEL))[:, None].expand_as(many.levels)
        edited = _edited(
            [scene], photo.expand(len(levels), -1, -1, -1), many._replace(levels=levels), again
        )
        return confine(photo.lerp(edited, kept * per_image(strengths / _FADE).clamp(max=1)))

    return Walk(scene, Candidate(NAME, path, unrealism=_UNREALISM, splits=_HALVINGS))


def attempts(scene: Scene, draft: Tensor) -> Iterator[Walk]:
    """The draft, and then other styles, each told to bring back the labels that the last moved."""
    signs, problem, editor = _signs(scene), scene.problem, scene.context.editor
    assert signs is not None and editor is not None
    wanted = problem.held + problem.goal.signs * problem.goal.multilabel
    to_beat, again = None, list[int]()
    for attempt in range(_ATTEMPTS):
        ask = _ask(scene, signs, attempt)
        edited = _edited([scene], scene.photo, ask, again) if attempt else draft
        if to_beat is not None and scene.log_odds(scene.zoom.confine(edited)) <= to_beat:
            continue
        yield (walk := _walk(scene, ask, edited, again))
        to_beat = walk.log_odds if walk.holds else None
        signs = wanted.where(wanted * walk.margins < 0, signs)
        short = problem.goal.named & (wanted * walk.margins < scene.firm)
        again = again + short[0, editor.columns].nonzero()[:, 0].tolist()
