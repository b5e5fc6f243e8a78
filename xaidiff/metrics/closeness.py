"""Closeness: the distance between two images, in grey levels."""

from torch import Tensor

from xaidiff.images.pixels import to_bytes


def closeness(a: Tensor, b: Tensor, distance: str = "l1") -> float:
    difference = to_bytes(a).cpu().double() - to_bytes(b).cpu().double()
    return float(difference.abs().mean() if distance == "l1" else difference.square().mean().sqrt())
