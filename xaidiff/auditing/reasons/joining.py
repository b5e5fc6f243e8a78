"""Join the pieces of a cue that occur in the same images, so that they are tested as one.

An *audit* finds what a classifier relies on, by moving *cues* between real images. One cause, such
as a camera's display, can leave several separate pieces that look nothing alike. Each may flip few
predictions alone, and a classifier that is trained to ignore one goes on using the rest.

A piece that neither flips predictions alone nor helps the others to is left out. The classifier
does not use it, and it may be the very thing that the classifier should use.

A `Trial` is an experiment with one cue and one *answer* (a class, or a label's yes or no). Here all
trials are in the discovery half of the images, the half that suggests candidates.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from xaidiff.auditing.reasons.config import REASON_SEARCH
from xaidiff.auditing.reasons.regions import Part, Place
from xaidiff.auditing.reasons.trials import Half, Trial, TrialRunner


def join_pieces(
    runner: TrialRunner, trials: Sequence[Trial], known: Sequence[Trial]
) -> list[Trial]:
    """Return the trials, with one trial of the whole in place of those of its pieces.

    `known` holds the reasons that were accepted already, which each trial leaves as they are.
    """
    remaining = list(trials)
    wholes = []
    for group in _co_occurring(runner, trials):
        pieces = _needed_pieces(runner, group, known)
        whole = _try_together(runner, pieces, known) if len(pieces) > 1 else None
        if whole:
            wholes.append(whole)
            remaining = [each for each in remaining if all(each is not old for old in pieces)]
    return wholes + remaining


def _co_occurring(runner: TrialRunner, trials: Sequence[Trial]) -> list[list[Trial]]:
    """Return the groups of two or more small pieces of one class that occur in the same images."""
    groups: list[tuple[torch.Tensor, list[Trial]]] = []
    for trial in trials:
        cue = trial.cue
        # A part that is a union of clusters overlaps other parts, so it is no piece.
        is_piece = isinstance(cue, Place) or (isinstance(cue, Part) and len(cue.members) == 1)
        if not is_piece or not trial.is_small:
            continue
        has_cue = cue.is_present(runner.images)
        if runner.is_ubiquitous(has_cue, trial.answer):
            continue
        for has_group, members in groups:
            is_alike = type(members[0].cue) is type(cue) and members[0].answer == trial.answer
            if is_alike and (has_group == has_cue).float().mean() >= REASON_SEARCH.min_agreement:
                members.append(trial)
                break
        else:
            groups.append((has_cue, [trial]))
    return [members for _, members in groups if len(members) > 1]


def _needed_pieces(runner: TrialRunner, group: list[Trial], known: Sequence[Trial]) -> list[Trial]:
    """Return the pieces that flip predictions alone, or without which the whole flips fewer.

    If there are none, the pieces can stand in for each other, and all are returned.
    """

    def flip_rate(pieces: Sequence[Trial]) -> float:
        trial = _try_together(runner, pieces, known)
        return trial.flip_rate.value if trial else 0

    whole_rate = flip_rate(group)
    needed = []
    for piece in group:
        others = [other for other in group if other is not piece]
        flips_alone = piece.flip_rate.value >= REASON_SEARCH.min_flip_rate
        if flips_alone or whole_rate - flip_rate(others) >= REASON_SEARCH.min_flip_rate:
            needed.append(piece)
    return needed or group


def _try_together(
    runner: TrialRunner, pieces: Sequence[Trial], known: Sequence[Trial]
) -> Trial | None:
    """Try the union of the pieces, which are all parts or all places."""
    parts = [piece.cue for piece in pieces if isinstance(piece.cue, Part)]
    places = [piece.cue for piece in pieces if isinstance(piece.cue, Place)]
    union: Part | Place
    if parts:
        members = [member for part in parts for member in part.members]
        union = replace(parts[0], members=members, least=sum(part.least for part in parts))
    else:  # they occur in the same images, so the first one's detector serves for all
        union = replace(places[0], where=torch.stack([place.where for place in places]).amax(0))
    return runner.run_trial(union, pieces[0].answer, Half.DISCOVERY, known)
