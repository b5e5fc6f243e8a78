"""How much of an aligned face was redrawn or blurred.

A smeared face is easy to denoise, so the prior does not object to it. But clean edits leave most of
the eyes, nose and mouth alone, and wrecked ones do not.
"""

from torch import Tensor

from xaidiff._images.blur import blur
from xaidiff._images.pixels import GREY_LEVEL

_ROWS, _COLUMNS = (5 / 16, 7 / 8), (1 / 4, 3 / 4)  # from the brows to the chin, in sides


def face_change(x: Tensor, original: Tensor) -> float:
    """In grey levels. A mean of roots, so that a wide change counts for more than a bold one."""
    side = x.shape[-1]
    change = blur((x - original).abs().mean(1, keepdim=True), side / 64) / GREY_LEVEL
    rows, columns = (
        slice(round(low * side), round(high * side)) for low, high in (_ROWS, _COLUMNS)
    )
    return float(change[..., rows, columns].clamp(min=0).sqrt().mean() ** 2)


def detail_kept(x: Tensor, original: Tensor) -> float:
    """The image's fine detail, as a share of the original's."""
    now, before = ((each - blur(each, x.shape[-1] / 64)).abs().mean() for each in (x, original))
    return float(now / before) if before else 1.0
