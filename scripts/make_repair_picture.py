"""Remake docs/images/repair.png: a watermark model and its repair, on the example portraits.

python -m scripts.make_repair_picture OUT/watermark    # once measure_repair.py has run there
"""

import json
import sys
from pathlib import Path

from PIL import Image

import xaidiff
from benchmarks.measure_repair import PLANTED
from xaidiff.images.pixels import quantise, to_image, to_tensor
from xaidiff.models.bundle import read_bundle
from xaidiff.viz.drawing import enlarge, write

OUT = Path(__file__).resolve().parents[1] / "docs" / "images" / "repair.png"
SIDE, GAP, TITLE, CAPTION, SHOWN = 192, 6, 34, 28, 6


def main(folder: Path) -> None:
    """It shows the first portraits that the built-in model finds not smiling."""
    before, after = (xaidiff.load(folder / name) for name in ("bundle", "repaired-0"))
    honest = xaidiff.load("faces-128")
    paths = [p for p in read_bundle("faces").examples if honest.predict(p)["smiling"] < 0.5]
    faces = [honest.frame(path).image.resize((64, 64)) for path in paths[:SHOWN]]
    marked = [to_image(quantise(PLANTED["watermark"](to_tensor(face)[None]))[0]) for face in faces]
    reason = json.loads((folder / "audit" / "reasons.json").read_text("utf-8"))["reasons"][0]
    rows = {
        "The model, on faces that do not smile": (before, faces),
        f"With its first reason: {reason['words']}": (before, marked),
        "The repaired model, with that reason as unwanted": (after, marked),
    }
    width, height = len(marked) * (SIDE + GAP) + GAP, TITLE + SIDE + CAPTION
    sheet = Image.new("RGB", (width, len(rows) * height), "white")
    for row, (title, (explainer, images)) in enumerate(rows.items()):
        write(sheet, (GAP, row * height + 8), title, width, 16, bold=True)
        for column, image in enumerate(images):
            left, top = GAP + column * (SIDE + GAP), row * height + TITLE
            sheet.paste(enlarge(image, SIDE), (left, top))
            says = explainer.predict(image, align=False)
            label = max(says, key=says.__getitem__)
            write(sheet, (left, top + SIDE + 3), f"{label}, {says[label]:.0%}", SIDE, 15)
    sheet.save(OUT, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
