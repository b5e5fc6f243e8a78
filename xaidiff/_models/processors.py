"""Learning a library's own preprocessing by running it, since gradients cannot pass through it."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from xaidiff._errors import InputError

_TEST_COLOUR = (200, 30, 120)


class _Reordered(nn.Module):
    """A network that takes its channels in another order than red, green, blue."""

    def __init__(self, network: nn.Module, order: list[int]) -> None:
        super().__init__()
        self.network, self.order = network, order

    def forward(self, x: Tensor) -> Any:
        return self.network(torch.stack([x[:, channel] for channel in self.order], dim=1))


def _rounded(values: Tensor) -> list[float]:
    """Without the processor's float32 noise."""
    return [float(f"{value:.6g}") + 0.0 for value in values.tolist()]


def follow_processor(
    network: nn.Module, process: Callable[[Image.Image], Tensor], channels: int, side: int
) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and the arguments with which `Classifier` feeds it as `process` would.

    Processors resize, reorder the channels, and scale and shift each. Black and the primary
    colours show all of that. `side` counts only if the processor does not resize.
    """

    def run(colour: tuple[int, ...]) -> Tensor:
        return process(Image.new("L" if channels == 1 else "RGB", (side, side), colour))

    def centre(colour: tuple[int, ...]) -> Tensor:
        pixels = run(colour).double()
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    black, size = centre((0,) * channels), list(run((0,) * channels).shape[1:])
    primaries = (255 * torch.eye(channels, dtype=torch.int)).tolist()
    gains = torch.stack([centre(tuple(colour)) - black for colour in primaries], dim=1)
    gain, order = gains.max(1)
    colour = _TEST_COLOUR[:channels]
    expected = black + gain * torch.tensor(colour)[order] / 255
    unchanged = list(range(channels))
    if sorted(order.tolist()) != unchanged or (centre(colour) - expected).norm() > gain.min() / 500:
        raise InputError(
            "Its processor does more than resize and normalise. Put the rest into the module's "
            "forward pass, and wrap that in xaidiff.Classifier."
        )
    settings = {
        "size": size,
        "channels": channels,
        "mean": _rounded((-black / gain)[order.argsort()]),
        "std": _rounded((1 / gain)[order.argsort()]),
    }
    return network if order.tolist() == unchanged else _Reordered(network, order.tolist()), settings
