"""The labels that an image should get, as a tensor, and how well a classifier's output meets them.

xaidiff explains a classifier by editing an image until it gets other labels. The user names those
labels in a *target*: a dict such as `{"smiling": True}`. A `Goal` holds the same information as a
tensor of signs. The algorithms that edit images optimise the goal's functions, such as
`log_probability`, and the measurements of a result report them.

A classifier's output is always given as log-odds, of shape (images, labels): the sigmoid of an
entry is that label's probability. This holds for both kinds of classifier. A multilabel one
answers an independent yes/no question for each label. Otherwise the labels are competing classes,
and each entry is log(p / (1 - p)) of that class's softmax probability.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff.classifier import Classifier


def predict_signs(log_odds: Tensor, multilabel: bool) -> Tensor:
    """Return the classifier's predictions: +1 for each label that it gives, and -1 for the rest.

    A yes/no label is given if its log-odds are positive. Of competing classes, the likeliest is.
    """
    if multilabel:
        is_predicted = log_odds > 0
    else:
        is_predicted = F.one_hot(log_odds.argmax(1), log_odds.shape[1]).bool()
    return torch.where(is_predicted, 1.0, -1.0)


@dataclass(frozen=True)
class Goal:
    """The labels that the classifier should give an image, and those that it should not.

    The methods of this class take the classifier's log-odds, of shape (images, labels), such as
    `Classifier.log_odds` returns. A goal with one row applies to every image of a batch.

    Attributes:
        signs: A float tensor of shape (rows, labels), in the order of the classifier's labels. It
            is +1 where a label is wanted, -1 where it is unwanted, and 0 where either will do.
            The labels with a sign other than 0 are the goal's named labels.
        multilabel: True if the labels are independent yes/no questions, and False if they are
            competing classes. Among classes, -1 asks for any class but that one.

    Example:
        >>> import torch
        >>> goal = Goal(torch.tensor([[1.0, -1.0, 0.0]]), multilabel=True)
        >>> log_odds = torch.tensor([[2.0, 0.5, -3.0]])
        >>> goal.is_met(log_odds)  # the second label is unwanted, and still given
        tensor([False])
        >>> goal.weakest(log_odds)
        tensor([-0.5000])
    """

    signs: Tensor
    multilabel: bool

    @classmethod
    def from_targets(cls, targets: Sequence[Mapping[str, bool]], classifier: Classifier) -> "Goal":
        """Build a goal on the CPU, with one row for each target.

        Args:
            targets: Dicts from a label's name to whether it is wanted. A name that is not one of
                the classifier's labels is ignored.
            classifier: The classifier, which gives the labels' order and whether it is multilabel.

        Returns:
            The goal, with the sign 0 for each label that a target leaves out.
        """
        rows = []
        for target in targets:
            sign_of = {label: 1.0 if wanted else -1.0 for label, wanted in target.items()}
            rows.append([sign_of.get(label, 0.0) for label in classifier.labels])
        return cls(torch.tensor(rows), classifier.multilabel)

    def to(self, device: torch.device) -> "Goal":
        """Return the same goal with its signs on `device`."""
        return Goal(self.signs.to(device), self.multilabel)

    @property
    def named(self) -> Tensor:
        """A boolean tensor like `signs`, which is true for each wanted or unwanted label."""
        return self.signs != 0

    def _mean_over_named(self, values: Tensor) -> Tensor:
        return (values * self.named).sum(1) / self.named.sum(1)

    def validity(self, log_odds: Tensor) -> Tensor:
        """Return the probability of the wanted answer, averaged over the named labels.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            `mean(sigmoid(sign * log_odds))` for each image, from 0 to 1.
        """
        return self._mean_over_named((self.signs * log_odds).sigmoid())

    def log_probability(self, log_odds: Tensor) -> Tensor:
        """Return the log-probability of the wanted answer, averaged over the named labels.

        This is the function to climb with a gradient. The gradient of `validity` vanishes where the
        classifier is sure of the unwanted answer, but the gradient of the log-probability does not.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            `mean(log(sigmoid(sign * log_odds)))` for each image, which is at most 0.
        """
        return self._mean_over_named(F.logsigmoid(self.signs * log_odds))

    def weakest(self, log_odds: Tensor) -> Tensor:
        """Return the log-odds of the wanted answer, for the named label that has the lowest.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            `min(sign * log_odds)` for each image. It is positive if every wanted answer has a
            probability above one half.
        """
        return (self.signs * log_odds).masked_fill(~self.named, torch.inf).amin(-1)

    def is_met(self, log_odds: Tensor) -> Tensor:
        """Tell whether the classifier gives the wanted answer for every named label.

        This is the validity criterion in equations 3, 6 and 9 of Vaeth et al., 2024
        (arXiv:2410.20890). A wanted class need only be the likeliest, even if its probability is
        under one half.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            A boolean tensor with one value for each image.
        """
        agrees = predict_signs(log_odds, self.multilabel) == self.signs
        return (agrees | ~self.named).all(1)

    def from_prediction(self, log_odds: Tensor) -> "Goal":
        """Return the goal that asks for the classifier's own prediction, on this goal's labels.

        Given the log-odds of the unedited image, the returned goal asks for the original labels
        again.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            A goal with one row for each image. With yes/no labels, it names the same labels as
            this goal, each with its predicted sign. With classes, it wants the predicted class.
        """
        predicted = predict_signs(log_odds, self.multilabel)
        signs = predicted * self.named if self.multilabel else predicted.clamp(min=0)
        return Goal(signs, self.multilabel)

    def other_labels(self, log_odds: Tensor) -> Tensor:
        """Return the classifier's predictions for the yes/no labels that this goal does not name.

        Args:
            log_odds: The classifier's log-odds, of shape (images, labels).

        Returns:
            A tensor of that shape, with +1 or -1 for those labels and 0 for the named ones. It is
            all 0 for competing classes, since one class cannot change while the others stay.
        """
        predicted = predict_signs(log_odds, self.multilabel) * ~self.named
        return predicted if self.multilabel else torch.zeros_like(predicted)
