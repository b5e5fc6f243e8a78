"""A passed test becomes a reason: its figures, its pictures and its files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from xaidiff.auditing.reasons.finding import ReasonSearch, Side, Trial
from xaidiff.auditing.reasons.record import Reason, stored_cue
from xaidiff.auditing.reasons.regions import Place, Region
from xaidiff.auditing.reasons.wording import sentence
from xaidiff.auditing.shares import Share
from xaidiff.auditing.store import EXPORTS, name_key
from xaidiff.images.pixels import contained, png_bytes, to_image
from xaidiff.viz.drawing import evidence_map

_LIT, _SWAPS, _SHOWN = 6, 3, 160
_LONGEST_NAME = 250  # bytes that leave room for ".png"


def shown(x: Tensor) -> Image.Image:
    return contained(to_image(x).convert("RGB"), _SHOWN)


def _lit(x: Tensor, mask: Tensor) -> Image.Image:
    """The region in a yellow line, and the rest pale."""
    image, inside = shown(x), shown(2 * mask - 1).convert("L").point(lambda v: 255 * (v > 127))
    pale = ImageOps.grayscale(image).point(lambda level: 170 + level // 3).convert("RGB")
    pale.paste("#ffc400", mask=inside.filter(ImageFilter.MaxFilter(5)))
    return Image.composite(image, pale, inside)


@dataclass(frozen=True)
class Describer:
    search: ReasonSearch
    labels: Sequence[str]
    files: Sequence[str]
    truth: Tensor  # the true signs, one row an image; 0 where they are not known

    def answer(self, side: Side) -> str:
        name = self.labels[side.label]
        return f"{name}: {'yes' if side.sign > 0 else 'no'}" if self.search.multilabel else name

    def _accuracy(self, has: Tensor, label: int) -> dict[str, Share]:
        """By whether an image has the reason, and within that by its true label."""
        true, groups = self.truth[:, label], {}
        for name, rows in (("with", has), ("without", ~has)):
            groups[name] = rows & (true != 0)
            groups[f"{name}, yes"], groups[f"{name}, no"] = rows & (true > 0), rows & (true < 0)
        right = self.search.said[:, label] == true
        return {name: Share.among(right[rows]) for name, rows in groups.items() if rows.any()}

    def reason(self, number: int, trial: Trial) -> tuple[Reason, dict[str, bytes]]:
        search, cue, side = self.search, trial.cue, trial.side
        has, folder = cue.has(search.images), f"{EXPORTS}/{number}"
        sides = search.sides([side.label] if search.multilabel else range(len(self.labels)))
        tested = {self.answer(each): search.half(1, each.of(search.said)) for each in sides}
        accuracy = self._accuracy(has, side.label)
        cells = {name: share for name, share in accuracy.items() if "," in name}
        entry, tensors = stored_cue(cue, f"{folder}/cue.safetensors")
        files = {f"{folder}/{name}": png_bytes(image) for name, image in self._exports(trial, has)}
        reason = Reason(
            number=number,
            words=sentence(trial, search.images, self.answer(side)),
            kind=cue.kind,
            label=self.labels[side.label],
            sign=side.sign,
            flips=trial.flips,
            control=trial.control,
            cue=entry,
            area=trial.area if isinstance(cue, Region) else None,
            where=f"{folder}/mask.png" if isinstance(cue, Region) else None,
            shares={name: Share.among(has[rows]) for name, rows in tested.items() if len(rows)},
            accuracy=accuracy,
            worst_group=min(cells, key=lambda name: cells[name].value, default=None),
        )
        return reason, files | {entry["tensors"]: tensors}

    def _exports(self, trial: Trial, has: Tensor) -> Iterator[tuple[str, Image.Image]]:
        def name(row: Any) -> str:
            file = self.files[row]
            fits = len(os.fsencode(os.path.basename(file))) <= _LONGEST_NAME
            return f"{file if fits else name_key(file)}.png"

        for row, image in zip(trial.rows, self.search.moved(trial, trial.donors), strict=True):
            yield f"edited/{name(row)}", to_image(image)
        if isinstance(cue := trial.cue, Region):
            yield "mask.png", to_image(2 * cue.mask(self.search.images, trial.donors).mean(0) - 1)
            for row in () if isinstance(cue, Place) else has.nonzero():
                yield f"masks/{name(row)}", to_image(2 * cue.mask(self.search.images, row)[0] - 1)

    def pictures(self, trial: Trial) -> dict[str, Any]:
        """The first donors, and the first swaps that flipped. None is picked for its looks."""
        search, cue, images = self.search, trial.cue, self.search.images

        def donor(row: Tensor) -> Image.Image:
            if isinstance(cue, Region):
                return _lit(images[row], cue.mask(images, row[None])[0])
            return shown(images[row])

        after = search.moved(trial, trial.donors)
        swaps = [
            {
                "file": self.files[int(trial.rows[index])],
                "donor": donor(trial.donors[index]),
                "before": shown(images[trial.rows[index]]),
                "after": shown(after[index]),
                "was": self.answer(search.answers(trial.side.label)[int(trial.rows[index])]),
            }
            for index in trial.flipped.nonzero()[:_SWAPS, 0]
        ]
        where = None
        if isinstance(cue, Region):
            often = cue.mask(images, trial.donors).mean((0, 1))
            where = evidence_map(often.numpy(), to_image(images[trial.donors].mean(0)))
        lit = [donor(row) for row in trial.donors.unique()[:_LIT]]
        return {"answer": self.answer(trial.side), "lit": lit, "swaps": swaps, "where": where}
