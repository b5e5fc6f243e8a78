"""Teaching an editor from a classifier's answers: equation 11, solved once for all photos."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from xaidiff._data.dataset import Dataset
from xaidiff._device import fast_precision
from xaidiff._images.pixels import GREY_LEVEL, from_bytes, quantise
from xaidiff._methods.batches import per_image
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.critic import Backbone, Critic, imitated
from xaidiff._models.editor import LOWEST_LEVEL, STYLES, Ask
from xaidiff._models.fitted import signature
from xaidiff._training import terms
from xaidiff._training.answers import (
    HIGHEST_LEVEL,
    Answers,
    ask_classifier,
    leads,
    learnable,
    partners,
)
from xaidiff._training.loop import Task
from xaidiff._training.places import Window, core, pasted, shared_change
from xaidiff._training.stages import Stage, stage_at

# The weights of the loss's terms, beside the critic's 1. Those that change are a `Stage`'s.
_PARTNER_PIXELS, _PARTNER_FEATURES = 32.0, 8.0
_BACK_PIXELS, _BACK_FEATURES, _BACK_PAINT = 24.0, 5.0, 12.0
_PIXEL_HEAD = 2.0
_PARTWAY = 0.2  # the share of edits that stop short of their partner's answer, for the lower λs
_FIRM, _SURE = 0.5, 0.8  # the levels up to which the classifier's gradient pushes hard, and at all
_ALL_ASKED = 128  # pixels a side; above, the classifier would take most of a step, and sees a share
_VIEW_NOISE, _BACK_NOISE = 0.05, 0.01
_SHOWN_LABELS, _SHOWN = 8, 6


class _Seen(NamedTuple):
    """What the critic is shown."""

    features: Sequence[Tensor]
    images: Tensor
    answers: Tensor


def _joined(real: _Seen, edited: _Seen) -> _Seen:
    """One batch, through which no gradient reaches the editor."""
    pairs = zip(real.features, edited.features, strict=True)
    features = [torch.cat([ours, theirs.detach()]) for ours, theirs in pairs]
    images = torch.cat([real.images, edited.images.detach()])
    return _Seen(features, images, torch.cat([real.answers, edited.answers]))


def _frozen(network: nn.Module) -> Callable[..., Any]:
    """The network as a function through which a gradient passes without training it."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return lambda *arguments: functional_call(network, weights, arguments)


class EditorTask(Task):
    momentum = 0.7  # more would keep pushing after the critic has moved on
    _stage = Stage()

    def __init__(
        self, classifier: TorchClassifier, data: Dataset, val: Dataset, columns: list[int] | None
    ) -> None:
        """`columns` are the labels of an editor that goes on from an earlier run."""
        self.data, self._val = data, val.pixels
        self._classifier, self._backbone = classifier, Backbone()
        said = ask_classifier(classifier, data.pixels)
        shown, self.left_out = learnable(classifier, said, columns)
        columns = columns or shown
        self._answers = Answers(data.pixels, said, columns, shown, classifier.multilabel)
        self._val_levels = self._answers.levels_of(ask_classifier(classifier, self._val))
        _, channels, *size = data.pixels.shape
        self._shape: dict[str, Any] = {"size": size, "channels": channels, "labels": len(columns)}
        self._every = math.ceil(math.prod(size) / _ALL_ASKED**2)
        self._signature = signature(classifier, channels, (size[0], size[1]))

    @property
    def header(self) -> dict[str, Any]:
        return {
            "network": {"architecture": "editor", **self._shape},
            "columns": self._answers.columns,
        }

    @property
    def notes(self) -> dict[str, Any]:
        typical, typicals = self._answers.typical, self._answers.typicals
        return {"fitted_to": self._signature, "typical": typical, "typicals": typicals}

    def reach(self, images: int) -> float:
        self._stage = stage_at(images, self._every > 1)
        return self._stage.pace

    def adversary(self, device: torch.device) -> nn.Module:
        self._classifier, self._backbone = self._classifier.to(device), self._backbone.to(device)
        critic: Any = Critic(**self._shape, student=not self._classifier.differentiable)
        self._critic = critic.to(device, memory_format=torch.channels_last)
        return self._critic

    def _levels(self, x: Tensor) -> Tensor:
        said = leads(self._classifier.guiding_margins(x), self._classifier.multilabel)
        return self._answers.levels_of(said)

    def _ask(self, x: Tensor, signs: Tensor, levels: Tensor, generator: torch.Generator) -> Ask:
        shapes = (len(x), STYLES), (len(x), 1, *x.shape[2:])
        noise = (torch.randn(shape, generator=generator).to(x.device) for shape in shapes)
        # Among classes, asking for one says it all.
        return Ask(signs if self._classifier.multilabel else signs.clamp(min=0), levels, *noise)

    def _judged(self, z: Tensor, others: Tensor) -> tuple[Tensor, Tensor | float]:
        """The edits' levels, with a gradient. And the loss of the student that may lend it."""
        if (student := self._critic.student) is None:
            return self._levels(z), 0.0
        seen = torch.cat([z.detach(), others]).clamp(-1, 1)
        truth, guess = self._levels(seen), imitated(_frozen(student), z)
        error = F.smooth_l1_loss(imitated(student, seen), truth.clamp(-2, 2), beta=0.5)
        return guess + (truth[: len(z)] - guess).detach(), error

    def _validity(self, got: Tensor, own: Tensor, signs: Tensor, levels: Tensor) -> Tensor:
        """An edit may go further than a sure level, but should stop at a lower one."""
        short = levels.clamp(max=_SURE) - signs * got
        short = short.where(levels < -LOWEST_LEVEL, short.relu())
        missed = self._stage.valid * F.smooth_l1_loss(short, 0 * short, reduction="none")
        missed = (
            missed + self._stage.short * (levels >= -LOWEST_LEVEL) * (_FIRM - signs * got).relu()
        )
        moved = F.smooth_l1_loss(
            got.clamp(-HIGHEST_LEVEL, HIGHEST_LEVEL), own, reduction="none", beta=0.3
        )
        doubted = (own.abs().clamp(max=_FIRM) - own.sign() * got).relu()
        held = (
            self._stage.held * moved + self._stage.margin * doubted
        ) * self._classifier.multilabel
        return torch.where(signs != 0, missed, held).sum(1).mean()

    def _contest(self, real: _Seen, edited: _Seen, places: Sequence[Tensor]) -> Tensor:
        """The editor's loss for being found out, and the critic's for being wrong."""
        with fast_precision(real.images.device):
            fooling = _frozen(self._critic)(*edited)
            scores = self._critic(*_joined(real, edited))
        wrong = terms.mistaken(scores, places)
        heads = wrong.new_tensor((1, self._stage.whole) * 3 + (_PIXEL_HEAD,) * 2)[:, None]
        told, blind = (heads * terms.adversarial(fooling, places, True) + wrong).mean(0)
        return told + self._stage.blind * blind

    def _deep_contest(self, real: _Seen, edited: _Seen, named: Tensor, place: Tensor) -> Tensor:
        """The same for the deep head, which is told only the answers for the `named` labels."""
        both = _joined(real, edited)
        with fast_precision(named.device):
            fooling = _frozen(self._critic.deep)(edited.features, named, named * edited.answers)
            named = named.repeat(2, 1)
            scores = self._critic.deep(both.features, named, named * both.answers)
        places = [place] * len(scores)
        found_out = terms.adversarial(fooling, places, True).mean(0)
        weights = found_out.new_tensor([self._stage.deep, self._stage.deep_blind])
        return weights @ found_out + terms.mistaken(scores, places).sum(1).mean()

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """The editor's loss and the critic's, each of which reaches only its own weights."""

        def random() -> Tensor:
            return torch.rand(batch, 1, generator=generator).to(device)

        stage = self._stage
        pairs = self._answers.draw(batch, generator, stage.common_first)
        x, own, named = (each.to(device) for each in pairs)
        noise = torch.randn(x.shape, generator=generator).to(device)
        signs, partway = partners(own).sign() * named, random() < _PARTWAY
        levels = torch.where(partway, LOWEST_LEVEL * (2 * random() - 1), partners(own).abs())
        levels = levels.maximum(signs * own)

        # The way there: close, and given the label.
        with fast_precision(device):
            layers = network(x, self._ask(x, signs, levels, generator))
        z = layers.over(x)
        detail = terms.detail_of(change := z - x)
        with torch.no_grad():
            painted = shared_change(layers.opacity * (layers.paint - x))
        painted = painted + stage.drawn * shared_change(detail)
        mixed, compact = pasted(x, painted)
        asked = slice(None, None, self._every)
        seen = z[asked] + _VIEW_NOISE * noise[asked]
        got, total = self._judged(seen, torch.cat([x[asked], mixed[asked]]))
        opacity = (1 - stage.layers / 2) * layers.opacity
        total = total + stage.close * terms.closeness(z, change, detail, opacity)
        total = total + self._validity(got, own[asked], signs[asked], levels[asked])
        if self._every > 1:  # in a small image, true detail is often that fine
            total = total + terms.grid(x, z)

        # The way back has a real photo for its answer, which teaches true shapes.
        is_pasted = compact & (per_image(random()) < stage.pasted)
        far = mixed.where(is_pasted, z.detach() + _BACK_NOISE * noise).clamp(-1, 1)
        some = torch.linspace(0, batch - 1, round(stage.back * batch)).round().long().to(device)
        ask = Ask(*(each[some] for each in self._ask(x, -signs, own.abs(), generator)))
        with fast_precision(device):
            back = network(far[some], ask, x[some])
        home, gone = back.over(far[some]), core((far - x)[some].abs().mean(1, keepdim=True))
        own_paint = _BACK_PAINT * terms.distance([back.paint], [x[some]], gone)
        total = total + stage.layers * (terms.misuse(layers) + terms.misuse(back) + own_paint)
        window = Window.around(changed := shared_change(change), generator)
        with fast_precision(device):
            views = window(x), window(z), Window(*(each[some] for each in window))(home)
            of_x, of_z, of_home = map(self._backbone, views)
        total = total + _BACK_PIXELS * F.l1_loss(home, x[some])
        total = total + _BACK_FEATURES * terms.distance(of_home, [each[some] for each in of_x])

        # Paint should be like the partner's real pixels. That is steady, but gives a soft mean.
        place = core(painted) * compact * ~per_image(partway)
        total = total + _PARTNER_PIXELS * terms.distance([z], [mixed], place)
        if stage.hidden:  # or paint that is hidden stays too bad to be shown
            total = total + stage.hidden * terms.distance([layers.paint], [mixed], place)
        theirs = [partners(each) for each in of_x]
        total = total + _PARTNER_FEATURES * terms.distance(of_z, theirs, window(place))

        # The critic adds the detail.
        told = stage.unnamed + (1 - stage.unnamed) * named
        wanted = torch.where(named > 0, signs * levels, own)
        real = _Seen(of_x, x, told * own.clamp(-1, 1))
        edited = _Seen(of_z, z, told * wanted.clamp(-1, 1))
        if stage.deep:
            total = total + self._deep_contest(real, edited, named, window(changed))
        return total + self._contest(real, edited, [window(changed)] * 6 + [changed] * 2)

    @torch.no_grad()
    def changes(self, network: nn.Module, count: int, device: torch.device) -> Tensor:
        """What a trained editor adds to about so many of the images."""
        generator, found = torch.Generator().manual_seed(0), []
        for _ in range(-(-count // 16)):
            x, own, named = (each.to(device) for each in self._answers.draw(16, generator))
            ask = self._ask(x, partners(own).sign() * named, named, generator)
            found.append((network(x, ask).over(x).clamp(-1, 1) - x).cpu())
        return torch.cat(found)

    def _trials(self, network: nn.Module, device: torch.device) -> list[tuple[Tensor, ...]]:
        """For a few labels: held-out images that have it and lack it, their edits, and flips."""
        trials: list[tuple[Tensor, ...]] = []
        generator = torch.Generator().manual_seed(0)
        for label, levels in enumerate(self._val_levels.T[:_SHOWN_LABELS]):
            sides = (levels <= 0, levels > 0)[: 1 + self._classifier.multilabel]
            chosen = torch.cat(
                [side.nonzero()[:, 0].roll(-_SHOWN * label)[:_SHOWN] for side in sides]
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

    def sheet(self, network: nn.Module, device: torch.device) -> Tensor:
        rows = [row for x, z, _ in self._trials(network, device) for row in (x, z)]
        strips = [torch.cat(list(row), dim=2) for row in rows]
        width = max(strip.shape[2] for strip in strips)
        return torch.cat([F.pad(each, (0, width - each.shape[2])) for each in strips], dim=1)
