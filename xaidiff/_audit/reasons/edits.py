"""Edits that change one label, both ways, and where each has its evidence."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from xaidiff._audit.store import AuditStore, Item, name_key
from xaidiff._engine.engine import Engine
from xaidiff._images.blur import blur
from xaidiff._images.pixels import to_tensor
from xaidiff._methods.goal import decide

_MOST, _MOST_PIXELS, _ALWAYS = 240, 240 * 96**2, 80  # edits that are looked at
_FEWEST, _LABELS = 8, 7
_SPREAD = 1 / 36  # of the side
_HOT = 0.2  # of an image's strongest evidence
COMPACT = 0.3  # the largest share of an image that a place or a thing covers


@dataclass(frozen=True)
class Edits:
    label: int
    files: Sequence[str]
    x: Tensor
    change: Tensor
    evidence: Tensor  # (edits, 1, height, width)
    signs: Tensor  # +1 where the edit is toward the label, and -1 where it is away from it

    def __len__(self) -> int:
        return len(self.x)

    def rows(self, chosen: slice | Tensor) -> "Edits":
        files = [self.files[row] for row in torch.arange(len(self))[chosen].tolist()]
        parts = self.x, self.change, self.evidence, self.signs
        return Edits(self.label, files, *(part[chosen] for part in parts))

    @property
    def tested(self) -> "Edits":
        """The half in which no reason was looked for."""
        return self.rows(slice(1, None, 2))

    @property
    def side(self) -> int:
        return max(self.x.shape[2:])

    @functools.cached_property
    def hot(self) -> Tensor:
        """1 where an edit has its evidence, if that is in a small part of the image."""
        smooth = blur(self.evidence, _SPREAD * self.side)
        hot = (smooth > _HOT * smooth.amax((2, 3), keepdim=True).clamp(min=1e-12)).float()
        return hot * (hot.mean((2, 3), keepdim=True) <= COMPACT)


def widened(mask: Tensor) -> Tensor:
    """With a soft rim."""
    return mask.maximum((3 * blur(mask, _SPREAD * max(mask.shape[2:])) - 0.3).clamp(0, 1))


def margins(engine: Engine, x: Tensor) -> Tensor:
    """In batches. A last digit does not matter to a share of many images."""
    parts = x.split(4 * engine.batch_size)
    return engine.placement.run(
        lambda on: torch.cat([on.classifier.margins(part.to(on.device)).cpu() for part in parts])
    )


def decisions(engine: Engine, x: Tensor) -> Tensor:
    return decide(margins(engine, x), engine.classifier.multilabel)


def sample(engine: Engine, items: Sequence[Item], times: int = 1) -> list[Item]:
    """So many at most, whatever the folder's size."""
    height, width = engine.bundle.size
    most = min(_MOST, max(_ALWAYS, _MOST_PIXELS // (height * width)))
    return sorted(items, key=lambda item: name_key(item.file))[: times * most]


def by_label(engine: Engine, store: AuditStore, items: Sequence[Item]) -> Iterator[Edits]:
    """For each label that enough edits are about. Of two classes, the second stands for both."""
    if len(items) < _FEWEST:
        return
    classifier, pairs = engine.classifier, [store.images(item.file) for item in items]
    x, z = (torch.stack([to_tensor(p[k]) for p in pairs]) for k in ("original", "counterfactual"))
    evidence = torch.stack([torch.tensor(store.evidence(item.file))[None] for item in items])
    before, after = decisions(engine, x), decisions(engine, z)
    about = torch.cat([engine.goal(item.target).signs for item in items]) * before < 0
    about |= (before != after) & (not classifier.multilabel)
    counts = about.sum(0)
    if not classifier.multilabel and len(classifier.labels) == 2:
        counts[0] = 0
    for label in counts.argsort(descending=True, stable=True)[:_LABELS].tolist():
        if counts[label] >= _FEWEST:
            rows = about[:, label].nonzero()[:, 0]
            files = [items[row].file for row in rows.tolist()]
            yield Edits(label, files, x[rows], (z - x)[rows], evidence[rows], -before[rows, label])
