"""What an example should be labelled as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.classifier import Classifier


def decide(margins: Tensor, multilabel: bool) -> Tensor:
    """+1 for each label that the classifier gives, and -1 for the others."""
    given = margins > 0 if multilabel else F.one_hot(margins.argmax(1), margins.shape[1]).bool()
    return torch.where(given, 1.0, -1.0)


@dataclass(frozen=True)
class Goal:
    """One row an image, one column a label.

    `signs` is +1 where a label is wanted, -1 where it is unwanted and 0 where it is free.
    """

    signs: Tensor
    multilabel: bool

    @classmethod
    def of(cls, targets: Sequence[Mapping[str, bool]], classifier: Classifier) -> "Goal":
        labels = classifier.labels
        signs = [[2.0 * t[name] - 1 if name in t else 0.0 for name in labels] for t in targets]
        return cls(torch.tensor(signs), classifier.multilabel)

    def to(self, device: torch.device) -> "Goal":
        return Goal(self.signs.to(device), self.multilabel)

    @property
    def named(self) -> Tensor:
        return self.signs != 0

    def mean(self, values: Tensor) -> Tensor:
        """Each row's mean over the labels that the goal names."""
        return (values * self.named).sum(1) / self.named.sum(1)

    def validity(self, margins: Tensor) -> Tensor:
        return self.mean((self.signs * margins).sigmoid())

    def log_probability(self, margins: Tensor) -> Tensor:
        return self.mean(F.logsigmoid(self.signs * margins))

    def weakest(self, margins: Tensor) -> Tensor:
        """The log-odds of the named label that is furthest from being met."""
        return (self.signs * margins).masked_fill(~self.named, torch.inf).amin(-1)

    def met(self, margins: Tensor) -> Tensor:
        """Equations 3, 6 and 9."""
        return ((decide(margins, self.multilabel) == self.signs) | ~self.named).all(1)

    def from_prediction(self, margins: Tensor) -> "Goal":
        """The goal of keeping what the classifier says now about the same question."""
        given = decide(margins, self.multilabel)
        return Goal(given * self.named if self.multilabel else given.clamp(min=0), self.multilabel)

    def others(self, margins: Tensor) -> Tensor:
        """The present side of every yes/no label that the goal leaves free."""
        return decide(margins, self.multilabel) * ~self.named * self.multilabel
