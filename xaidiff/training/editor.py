"""Teaching an editor from a classifier's answers: equation 11, solved once for all photos."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset
from xaidiff.images.batches import per_image
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, from_bytes, quantise, to_image
from xaidiff.models.fitted import signature
from xaidiff.models.networks.discriminator import (
    WINDOW,
    Backbone,
    Discriminator,
    Surrogate,
    frozen,
    iterate_norms,
)
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLES, EditRequest, Layers
from xaidiff.training import terms
from xaidiff.training.answers import Answers, ask_classifier, leads, learnable, partners
from xaidiff.training.loop import TrainingTask
from xaidiff.training.places import Window, core, pasted, shared_change
from xaidiff.training.preview import write_preview
from xaidiff.training.validity import Validity
from xaidiff.utils.device import fast_precision

# The weights of the loss's terms, beside the critic's 1.
_PARTNER_PIXELS, _PARTNER_FEATURES, _PARTNER_PAINT = 32.0, 8.0, 16.0
_CYCLE_PIXELS, _CYCLE_FEATURES, _CYCLE_PAINT = 24.0, 5.0, 12.0
_HEADS = (1.0, 0.25) * 3 + (2.0, 2.0)  # each head's patches and whole; the pixels' come last
_BLIND = 0.3  # of the critic's scores without the answers, which ask only for realism
_HALVED_AT, _LEAST_SUPERVISED = 100_000, 0.1  # images; and a share of the partner's and the cycle's
_MATURE_AT = 60_000  # images, by which the terms for long runs have faded in
_PARTWAY = 0.2  # the share of edits that stop short of their partner's answer, for the lower λs
_PASTED = 0.7  # the share of cycles that start from a partner's pixels
_ALL_ASKED = 128  # pixels a side; above, the classifier would take most of a step, and sees a share
_VIEW_NOISE, _CYCLE_NOISE = 0.05, 0.01
_GRADIENT_BLUR, _CRITIC_SHIFT = 1 / 160, 1 / 32  # of the image's side
_SHOWN_LABELS, _SHOWN, _TRIED = 8, 12, 48  # held-out images: shown for a label, and tried in all


class _Seen(NamedTuple):
    """What the critic is shown."""

    features: Sequence[Tensor]
    images: Tensor
    levels: Tensor


def _joined(real: _Seen, edited: _Seen) -> _Seen:
    """One batch, through which no gradient reaches the editor."""
    pairs = zip([*real.features, *real[1:]], [*edited.features, *edited[1:]], strict=True)
    *features, images, levels = (torch.cat([a, b.detach()]) for a, b in pairs)
    return _Seen(features, images, levels)


class EditorTask(TrainingTask):
    momentum = 0.7  # more would keep pushing after the critic has moved on

    def __init__(
        self,
        classifier: Classifier,
        data: Dataset,
        val: Dataset,
        earlier: Mapping[str, Any] | None,
        width: int,
        preview_path: Path | None = None,
    ) -> None:
        """`earlier` is the header of an editor that goes on. It keeps its labels and its width."""
        self.data, self._val, self._preview_path = data, val.pixels, preview_path
        self._classifier, self._backbone = classifier, Backbone()
        said = ask_classifier(classifier, data.pixels)
        columns = earlier["columns"] if earlier else None
        shown, self.left_out = learnable(classifier, said, columns)
        columns = columns or shown
        self._answers = Answers(data.pixels, said, columns, shown, classifier.multilabel)
        self._val_levels = self._answers.levels_of(ask_classifier(classifier, self._val))
        _, channels, *size = data.pixels.shape
        new = {"size": size, "channels": channels, "labels": len(columns), "width": width}
        self._recipe: Mapping[str, Any] = (
            earlier["network"] if earlier else {"architecture": "editor", **new}
        )
        self.width: int = self._recipe.get("width", 1)
        self._shape: dict[str, Any] = new | {"width": self.width}
        self._every = math.ceil(math.prod(size) / _ALL_ASKED**2)
        self._signature = signature(
            classifier.to(torch.device("cpu")), channels, (size[0], size[1])
        )

    @property
    def header(self) -> dict[str, Any]:
        return {"network": self._recipe, "columns": self._answers.columns}

    @property
    def notes(self) -> dict[str, Any]:
        typical, typicals = self._answers.typical, self._answers.typicals
        return {"fitted_to": self._signature, "typical": typical, "typicals": typicals}

    def reach(self, images: int) -> None:
        """Real pixels teach true shapes at once, but soft ones. In time, the critic does better.

        A long run must also be kept from drawing ghosts. The terms that do so, by asking for
        true paint, would slow a short one down on a simple cue.
        """
        self._mature.fill_(min(1, images / _MATURE_AT) ** 2)
        self._supervised.fill_(max(_LEAST_SUPERVISED, 1 / (1 + images / _HALVED_AT)))

    def adversary(self, device: torch.device) -> nn.Module:
        self._classifier, self._backbone = self._classifier.to(device), self._backbone.to(device)
        self._supervised, self._mature = torch.ones(2, device=device)
        self._critic = Discriminator(**self._shape)
        self._student = None if self._classifier.differentiable else Surrogate(**self._shape)
        self._validity = Validity(self._shape["labels"], self._classifier.multilabel)
        parts = filter(None, [self._critic, self._student, self._validity])
        together: Any = nn.ModuleList(parts)
        self._adversary = together.to(device, memory_format=torch.channels_last)
        return self._adversary

    def _levels(self, x: Tensor) -> Tensor:
        said = leads(self._classifier.guiding_log_odds(x), self._classifier.multilabel)
        return self._answers.levels_of(said)

    def _ask(
        self, x: Tensor, signs: Tensor, levels: Tensor, generator: torch.Generator
    ) -> EditRequest:
        shapes = (len(x), STYLES), (len(x), 1, *x.shape[2:])
        noise = (torch.randn(s, generator=generator) for s in shapes)
        # Among classes, asking for one says it all.
        signs = signs if self._classifier.multilabel else signs.clamp(min=0)
        return EditRequest(signs, levels, *(each.to(x.device) for each in noise))

    def _judged(self, z: Tensor, others: Sequence[Tensor]) -> tuple[Tensor, Tensor | float]:
        """The edits' levels, with a gradient. And the loss of the student that may lend it."""
        if self._student is None:
            return self._levels(z), 0.0
        seen = torch.cat([z.detach(), *others]).clamp(-1, 1)
        truth, guess = self._levels(seen), frozen(self._student, z)
        error = F.smooth_l1_loss(self._student(seen), truth.clamp(-2, 2), beta=0.5)
        return guess + (truth[: len(z)] - guess).detach(), error

    def _contest(self, real: _Seen, edited: _Seen, places: Sequence[Tensor]) -> Tensor:
        """The editor's loss for being found out, and the critic's for being wrong."""
        with fast_precision(real.images.device):
            fooling = frozen(self._critic, *edited)
            scores = self._critic(*_joined(real, edited))
        total: Any = 0
        for weight, place, ours, both in zip(_HEADS, places, fooling, scores, strict=True):
            found_out, wrong = terms.adversarial(ours, both, place)
            total = total + weight * found_out + wrong
        return (total[0] + _BLIND * self._mature * total[1]) / len(_HEADS)

    def _cycle(self, x: Tensor, far: Tensor, back: Layers, home: Tensor) -> Tensor:
        """Undoing an edit has a real photo for its answer, which teaches true shapes."""
        gone = core((far - x).abs().mean(1, keepdim=True))
        paint = terms.distance([back.paint], [x], gone)
        return _CYCLE_PIXELS * F.l1_loss(home, x) + _CYCLE_PAINT * self._mature * paint

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """The editor's loss and the critic's, each of which reaches only its own weights."""

        def random() -> Tensor:
            return torch.rand(batch, 1, generator=generator).to(device)

        iterate_norms(self._adversary)
        x, own, named = (each.to(device) for each in self._answers.draw(batch, generator))
        noise = torch.randn(x.shape, generator=generator).to(device)
        signs, partway = partners(own).sign() * named, random() < _PARTWAY
        levels = torch.where(partway, LOWEST_LEVEL * (2 * random() - 1), partners(own).abs())
        levels = levels.maximum(signs * own)

        # Close.
        with fast_precision(device):
            layers = network(x, self._ask(x, signs, levels, generator))
        z = layers.over(x)
        detail = terms.detail_of(change := z - x)
        total = terms.closeness(z, change, detail, (1 - self._mature / 2) * layers.opacity)

        # Valid. Strided networks have a grid in their gradient, which a blur takes out.
        painted = shared_change(layers.opacity * (layers.paint - x))
        painted = painted + self._mature * shared_change(detail)
        mixed, compact = pasted(x, painted)
        asked = slice(None, None, self._every)
        soft = blur(z[asked], _GRADIENT_BLUR * max(x.shape[2:]))
        seen = soft + (z[asked] - soft).detach() + _VIEW_NOISE * noise[asked]
        got, imitation = self._judged(seen, [x[asked], mixed[asked]])
        total = total + imitation + self._validity(got, own[asked], signs[asked], levels[asked])

        # Reversible.
        is_pasted = compact & (per_image(random()) < _PASTED)
        far = mixed.where(is_pasted, z.detach() + _CYCLE_NOISE * noise).clamp(-1, 1)
        with fast_precision(device):
            back = network(far, self._ask(x, -signs, own.abs(), generator), x)
        home = back.over(far)
        total = total + self._mature * (terms.misuse(layers) + terms.misuse(back))
        window = Window.around(changed := shared_change(change), WINDOW * self.width, generator)
        with fast_precision(device):
            of_x, of_z, of_home = (self._backbone(window(each)) for each in (x, z, home))
        cycle = self._cycle(x, far, back, home) + _CYCLE_FEATURES * terms.distance(of_home, of_x)

        # Like the partner's real pixels, even where the paint is hidden.
        place = core(painted) * compact * ~per_image(partway)
        theirs = [partners(each) for each in of_x]
        alike = _PARTNER_PIXELS * terms.distance([z], [mixed], place)
        hidden = terms.distance([layers.paint], [mixed], place)
        alike = alike + _PARTNER_PAINT * self._mature * hidden
        alike = alike + _PARTNER_FEATURES * terms.distance(of_z, theirs, window(place))
        total = total + self._supervised * (cycle + alike)

        # Real, to the critic. A wide one would learn the images by heart, were they not shifted.
        shift = Window.shifted(x, _CRITIC_SHIFT * (self.width - 1), generator)
        real = _Seen(of_x, shift(x), own)
        edited = _Seen(of_z, shift(z), torch.where(named > 0, signs * levels, own))
        return total + self._contest(real, edited, [window(changed)] * 6 + [shift(changed)] * 2)

    def _trials(self, network: nn.Module, device: torch.device) -> list[tuple[Tensor, ...]]:
        """For a few labels: held-out images that have it and lack it, their edits, and flips."""
        trials: list[tuple[Tensor, ...]] = []
        generator = torch.Generator().manual_seed(0)
        tried = self._val_levels.T[:_SHOWN_LABELS]
        for label, levels in enumerate(tried):
            sides = (levels <= 0, levels > 0)[: 1 + self._classifier.multilabel]
            count = max(_SHOWN, _TRIED // len(tried)) // len(sides)
            chosen = torch.cat(
                [side.nonzero()[:, 0].roll(-count * label)[:count] for side in sides]
            )
            if not len(chosen):
                continue
            x = from_bytes(self._val[chosen]).to(device)
            signs = x.new_zeros(len(x), self._shape["labels"])
            signs[:, label] = torch.where(levels[chosen] > 0, -1.0, 1.0).to(device)
            z = quantise(network(x, self._ask(x, signs, signs.abs(), generator)).over(x))
            trials.append((x.cpu(), z.cpu(), (signs * self._levels(z)).sum(1).cpu() > 0))
        return trials

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """The share of bare edits that flip, and their mean size in grey levels."""
        x, z, flipped = map(torch.cat, zip(*self._trials(network, device), strict=True))
        closeness = float((z - x).abs().mean()) / GREY_LEVEL
        return {"flipped": float(flipped.float().mean()), "closeness": closeness}

    def preview(self, network: nn.Module, device: torch.device) -> Path | None:
        if self._preview_path is None:
            return None
        rows = [row for x, z, _ in self._trials(network, device) for row in (x, z)]
        strips = [torch.cat(list(row[:: -(-len(row) // _SHOWN)]), dim=2) for row in rows]
        width = max(strip.shape[2] for strip in strips)
        sheet = torch.cat([F.pad(each, (0, width - each.shape[2])) for each in strips], dim=1)
        return write_preview(self._preview_path, to_image(sheet))
