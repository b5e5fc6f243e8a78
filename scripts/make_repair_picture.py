"""Remake docs/images/repair.png, which shows a flawed classifier before and after its repair.

    python -m scripts.make_repair_picture OUT/watermark

The classifier detects smiles, but has learned to rely on a watermark. An *audit* finds that
*reason* for its answers, and a *repair* fine-tunes a copy to ignore it. The argument is the folder
in which `python -m benchmarks.measure_repair` has trained, audited and repaired that classifier.
"""

import json
import sys
from pathlib import Path

from PIL import Image

import xaidiff
from benchmarks.measure_repair import PLANTED
from xaidiff.images.pixels import quantise, to_image, to_tensor
from xaidiff.viz.drawing import draw_text, enlarge

OUT = Path(__file__).resolve().parents[1] / "docs" / "images" / "repair.png"
FACE_COUNT = 6
# The layout, in pixels.
SIDE = 192
GAP = 6
TITLE_HEIGHT = 34
CAPTION_HEIGHT = 28


def faces_without_a_smile() -> list[Image.Image]:
    """Return the first example portraits that a sound classifier finds not smiling, at 64x64."""
    explainer = xaidiff.load("faces-128")
    portraits = explainer.prior.examples
    neutral = [path for path in portraits if explainer.predict(path)["smiling"] < 0.5]
    return [explainer.frame(path).image.resize((64, 64)) for path in neutral[:FACE_COUNT]]


def add_watermark(face: Image.Image) -> Image.Image:
    batch = to_tensor(face)[None]
    return to_image(quantise(PLANTED["watermark"](batch))[0])


def main(folder: Path) -> None:
    flawed = xaidiff.load(folder / "bundle")
    repaired = xaidiff.load(folder / "repaired-0")
    faces = faces_without_a_smile()
    marked = [add_watermark(face) for face in faces]
    reasons = json.loads((folder / "audit" / "reasons.json").read_text("utf-8"))["reasons"]
    rows = {
        "The model, on faces that do not smile": (flawed, faces),
        f"With its first reason: {reasons[0]['words']}": (flawed, marked),
        "The repaired model, with that reason as unwanted": (repaired, marked),
    }
    width = len(faces) * (SIDE + GAP) + GAP
    row_height = TITLE_HEIGHT + SIDE + CAPTION_HEIGHT
    sheet = Image.new("RGB", (width, len(rows) * row_height), "white")
    for row, (title, (explainer, images)) in enumerate(rows.items()):
        draw_text(sheet, (GAP, row * row_height + 8), title, width, 16, bold=True)
        top = row * row_height + TITLE_HEIGHT
        for column, image in enumerate(images):
            left = GAP + column * (SIDE + GAP)
            sheet.paste(enlarge(image, SIDE), (left, top))
            probabilities = explainer.predict(image, align=False)
            answer = max(probabilities, key=probabilities.__getitem__)
            draw_text(
                sheet, (left, top + SIDE + 3), f"{answer}, {probabilities[answer]:.0%}", SIDE, 15
            )
    sheet.save(OUT, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
