"""Closeness: the distance between two images, in grey levels (of 255).

An edited photo explains a classifier's decision only if it stays close to the original. So every
explanation reports this distance, and lower is closer.
"""

from torch import Tensor

from xaidiff.images.pixels import to_uint8


def closeness(a: Tensor, b: Tensor, distance: str = "l1") -> float:
    """Return the distance between two images in grey levels, after rounding both to 8 bits.

    Args:
        a: An image on the -1..1 scale.
        b: Another image of the same shape.
        distance: "l1" for the mean absolute difference, or "l2" for the root mean square. Both
            average over all pixels and channels.
    """
    difference = to_uint8(a).cpu().double() - to_uint8(b).cpu().double()
    if distance == "l1":
        return float(difference.abs().mean())
    return float(difference.square().mean().sqrt())
