"""A model before and after its repair, on images that the repair did not train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from xaidiff.auditing.reasons.finding import FEWEST
from xaidiff.auditing.shares import Share
from xaidiff.metrics.accuracy import Accuracy, score

_SURE = 1.96  # standard deviations in McNemar's test


def _direction(gains: Tensor) -> int:
    """+1 if the images' gains sum to more than chance gives, -1 if to less, and else 0."""
    total, spread = float(gains.sum()), float(gains.square().sum().sqrt())
    if abs(total) <= _SURE * spread:
        return 0
    return 1 if total > 0 else -1


class Group(NamedTuple):
    """A class's images, or those of them with or without a reason, and which are found."""

    name: str
    before: Tensor
    after: Tensor

    @property
    def shares(self) -> tuple[Share, Share]:
        return Share.among(self.before), Share.among(self.after)

    @property
    def recalls(self) -> tuple[float, float]:
        return float(self.before.mean()), float(self.after.mean())


@dataclass(frozen=True)
class Comparison:
    before: Accuracy
    after: Accuracy
    direction: int  # of the balanced accuracy; 0 if chance could explain the difference
    classes: Sequence[Group]
    subgroups: Sequence[Group]

    @property
    def harmed(self) -> list[Group]:
        """The groups that lost half of their recall, or fell below the worst one before.

        Other losses are expected: a model loses where it could use the shortcut.
        """
        groups = [*self.classes, *self.subgroups]
        worst = min((group.recalls[0] for group in groups), default=0)
        return [group for group in groups if group.recalls[1] < max(worst, group.recalls[0] / 2)]

    @property
    def verdict(self) -> str:
        """For test images."""
        if self.direction > 0:
            if self.harmed:
                return "The repair helped on average on your test images, but harmed some groups"
            return "The model got better on your test images"
        is_surely_harmed = any(_direction(each.after - each.before) < 0 for each in self.harmed)
        if self.direction < 0 or is_surely_harmed:
            return "The repair did harm on your test images"
        return "Your test images cannot tell whether the model got better"

    def figures(self, where: str) -> str:
        """In a sentence or two. `where` names the images."""
        if not self.classes:
            return f"No accuracy is known on {where}: no label has both answers there."
        doubt = "" if self.direction else ", which may be chance"
        change = f"from {self.before.balanced:.0%} to {self.after.balanced:.0%}{doubt}"
        group = min(self.harmed or self.classes, key=lambda group: group.recalls[1])
        before, after = group.recalls
        detail = f"The lowest recall there is {after:.0%}, for {group.name}."
        if self.harmed:
            detail = f"The recall of {group.name} fell from {before:.0%} to {after:.0%}."
        return f"On {where}, balanced accuracy went {change}. {detail}"


def compare(
    said: tuple[Tensor, Tensor],
    truth: Tensor,
    labels: Sequence[str],
    multilabel: bool,
    reasons: Mapping[int, Tensor],
) -> Comparison:
    """`said` are the two models' decisions. `reasons` tells, by number, which images have each."""
    before, after = (score(each, truth, labels, multilabel) for each in said)
    was_right, is_right = ((each == truth).float() for each in said)
    classes, subgroups = [], []
    for recall in before.recalls:
        members, name = recall.members(truth), f"“{recall.name}”"
        was, now = was_right[:, recall.label], is_right[:, recall.label]
        classes.append(Group(name, was[members], now[members]))
        for number, has in reasons.items():
            for word, rows in (("with", members & has), ("without", members & ~has)):
                if FEWEST <= rows.sum() < members.sum():
                    subgroups.append(
                        Group(f"{name} {word} unwanted reason {number}", was[rows], now[rows])
                    )
    gains = (before.weights(truth) * (is_right - was_right)).sum(1)
    return Comparison(before, after, _direction(gains), classes, subgroups)
