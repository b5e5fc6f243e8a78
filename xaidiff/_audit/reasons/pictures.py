"""What a report shows of a reason."""

from typing import Any

import torch
from PIL import Image

from xaidiff._audit.reasons.record import Reason
from xaidiff._images.pixels import to_image
from xaidiff._render.drawing import evidence_map

_PAIRS = 3  # each way


def pictures(reason: Reason) -> dict[str, Any]:
    """The pairs are the first that it changes noticeably, and are not picked for their looks."""
    edits, pattern = reason.edits, reason.cause.pattern()[0]
    part = reason.cause.part(edits)
    sizes = part.abs().sum((1, 2, 3))
    changed = sizes > sizes.mean() / 4
    rows = torch.cat([(changed & (edits.signs == s)).nonzero()[:_PAIRS, 0] for s in (-1, 1)])
    pairs: list[tuple[Image.Image, Image.Image]] = [
        (to_image(edits.x[row]), to_image((edits.x + part)[row].clamp(-1, 1))) for row in rows
    ]
    where = (reason.cause.mask(edits) * edits.evidence).mean((0, 1))
    return {
        "where": evidence_map(where.numpy(), to_image(edits.x.mean(0))),
        "pattern": to_image(pattern / pattern.abs().max().clamp(min=1e-6)),
        "pairs": pairs,
    }
