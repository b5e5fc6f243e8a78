"""What a classifier says about a folder, and drawing pairs of images that it tells apart."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from xaidiff.classifier import Classifier
from xaidiff.errors import InputError
from xaidiff.images.blur import blur
from xaidiff.images.pixels import from_bytes, luma
from xaidiff.images.resizing import stretch

FEWEST = 8  # images with an answer, from which it can be learned
HIGHEST_LEVEL = 2.0
_CANDIDATES, _LAYOUT = 400, 24  # for a partner
_OTHER_LABELS = 0.03  # the weight of their levels in finding a partner, against that of the pixels
_SEVERAL = 0.25  # the share of pairs that swap every label on which they clearly differ
_COMMON_FIRST = 0.4  # the share of pairs that start from the commoner answer


def leads(margins: Tensor, multilabel: bool) -> Tensor:
    """Positive where a label is given. A class is measured against its strongest rival."""
    if multilabel:
        return margins
    first, second = margins.topk(2).values.split(1, dim=1)
    return (margins - torch.where(margins == first, second, first)) / 2


@torch.no_grad()
def ask_classifier(classifier: Classifier, pixels: Tensor) -> Tensor:
    parts = tqdm(pixels.split(32), "Asking the classifier", leave=False, disable=None)
    margins = [classifier.guiding_log_odds(from_bytes(p.to(classifier.device))) for p in parts]
    return leads(torch.cat(margins), classifier.multilabel).cpu()


def learnable(
    classifier: Classifier, said: Tensor, earlier: list[int] | None
) -> tuple[list[int], list[str]]:
    """The labels to learn, and how often each one that is too rare or too common is given.

    An editor that goes on keeps the `earlier` labels, even those that cannot be learned here.
    """
    given, shown, causes = (said > 0).sum(0).tolist(), [], []
    for column, (label, count) in enumerate(zip(classifier.labels, given, strict=True)):
        if min(count, len(said) - count) < FEWEST:
            share = {0: "none", len(said): "all"}.get(count, f"{count:,}")
            causes.append((-count, f"“{label}” to {share} of the {len(said):,} images"))
        elif earlier is None or column in earlier:
            shown.append(column)
        else:
            causes.append((-count, f"“{label}” here, but this editor was begun without it"))
    words = [cause for _, cause in sorted(causes)]
    if len(shown) < (1 if classifier.multilabel else 2):
        raise InputError(
            f"There is nothing to learn an edit from: the classifier gives {listed(words)}. "
            f"Add images, so that at least {FEWEST} get each of two answers."
        )
    return shown, words


def listed(causes: list[str]) -> str:
    more = f", and likewise {len(causes) - 3:,} more labels" * (len(causes) > 3)
    return ", ".join(causes[:3]) + more


class Pairs(NamedTuple):
    """Row i and the row half a batch further on are partners."""

    x: Tensor
    levels: Tensor  # their own
    named: Tensor  # 1 for the labels on which each should take its partner's answer


def partners(rows: Tensor) -> Tensor:
    return rows.roll(len(rows) // 2, 0)


def _layout(x: Tensor) -> Tensor:
    """Unit vectors that are alike where the middles of two images have their edges alike."""
    small, line = stretch(luma(x), (_LAYOUT, _LAYOUT)), torch.linspace(-1, 1, _LAYOUT)
    middle = (-2 * (line**2 + line[:, None] ** 2)).exp()
    edges = small - blur(small, 2)
    edges = edges / (blur(edges.square(), 3) + 1e-3).sqrt()
    return F.normalize((middle * edges).flatten(1))


class Answers:
    """A level is a label's log-odds over those of a typical image with the same answer."""

    def __init__(
        self,
        pixels: Tensor,
        said: Tensor,
        columns: list[int],
        shown: list[int],
        multilabel: bool,
    ) -> None:
        """`columns` are the editor's labels, and `shown` those of them that are drawn."""
        self._shown = torch.tensor([columns.index(column) for column in shown])
        self.pixels, self.columns, self.multilabel = pixels, columns, multilabel
        self._columns, own = torch.tensor(columns), said[:, columns].T
        # For each label: the images that are given it, and then the others.
        self._order, self._given = own.argsort(descending=True), (own > 0).sum(1)
        sides = [own.abs().where(side, torch.nan) for side in (own > 0, own <= 0)]
        medians = torch.stack([side.nanmedian(1).values for side in sides])
        self._typical = medians.nan_to_num(1).clamp(min=1e-3)
        self.levels = self.levels_of(said).clamp(-HIGHEST_LEVEL, HIGHEST_LEVEL)
        self._layouts = torch.cat([_layout(from_bytes(part)) for part in pixels.split(256)])

    @property
    def typical(self) -> float:
        """The median log-odds of the answer that is given least surely."""
        return float(self._typical[: 1 + self.multilabel, self._shown].min())

    @property
    def typicals(self) -> list[list[float]]:
        """The median log-odds of each label's yes, and of its no."""
        return self._typical.tolist()

    def levels_of(self, said: Tensor) -> Tensor:
        own, (given, withheld) = said[:, self._columns], self._typical.to(said.device)
        return own / torch.where(own > 0, given, withheld)

    def _sure(self, answers: Tensor, chances: Tensor) -> Tensor:
        """Of each two images, the one with the surer answer: a doubtful one may not show its cue.

        An answer is a label, and the start and the number of its images in that label's order.
        """
        label, start, count = answers[..., None, None]
        two = self._order[label, start + (chances * count).long().minimum(count - 1)]
        return two.gather(2, self.levels[two, label].abs().argmax(2, keepdim=True))[..., 0]

    def draw(self, count: int, generator: torch.Generator) -> Pairs:
        """The labels take turns. Each pair is an image with that label, and a like one without."""
        pairs, shown = count // 2, len(self._shown)

        def random(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator)

        turns = (shown * random(1)).long() + torch.arange(pairs)
        steps = (1 + ((shown - 1) * random(pairs)).long()) * (not self.multilabel)
        label, rival = self._shown[turns % shown], self._shown[(turns + steps) % shown]
        columns = torch.arange(len(self.columns))
        named = ((columns == label[:, None]) | (columns == rival[:, None])).float()
        given, rivals = self._given[label], self._given[rival]
        rest = (given, len(self.pixels) - given) if self.multilabel else (0 * rivals, rivals)
        yes, no = torch.stack([label, 0 * given, given]), torch.stack([rival, *rest])
        # The rarer answer is mostly drawn first, so that all of its images are seen. Not always,
        # or only those of the commoner answer that resemble them would ever be edited.
        yes_first = (yes[2] <= no[2]) ^ (random(pairs) < _COMMON_FIRST)
        several = random(pairs, 1) < _SEVERAL * self.multilabel
        ones = self._sure(yes.where(yes_first, no), random(pairs, 1, 2))
        others = self._sure(no.where(yes_first, yes), random(pairs, _CANDIDATES, 2))
        apart = (self.levels[others] - self.levels[ones]).abs() @ (1 - named)[..., None]
        alike = self._layouts[others] @ self._layouts[ones].mT
        gaps = _OTHER_LABELS * apart * ~several[..., None] - alike
        chosen = torch.cat([ones, others.gather(1, gaps.argmin(1))])[:, 0]
        levels = self.levels[chosen]
        differ = (levels * partners(levels))[:pairs] < -0.1
        named = named.maximum((differ & several).float())
        return Pairs(from_bytes(self.pixels[chosen]), levels, named.repeat(2, 1))
