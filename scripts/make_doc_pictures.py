"""Remake docs/images/: the app and the mirror in Chromium, and the portraits' results, unpicked."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from benchmarks.local_app import local_app
from benchmarks.measure_site import visiting
from xaidiff.app.gallery import write_site
from xaidiff.config import Settings
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle
from xaidiff.viz import words
from xaidiff.viz.drawing import enlarge, write

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "images"
SIDE, STRIPE, MARGIN = 128, 6, 130
RESULTS = (12, 158, 1268, 770)  # the part of the page that the slider changes


def record_app() -> None:
    with local_app() as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        frames: list[Image.Image] = []

        def capture() -> None:
            page.wait_for_timeout(700)  # the bars glide
            frames.append(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))

        page.goto(url)
        page.wait_for_selector("body[data-xd-state=done]", timeout=120_000)
        for tenths in (3, 4, 6, 8, 10, 6, 3, 2, 1, 0, 1, 2):
            page.locator("#xd-lam input").fill(f"{tenths / 10:g}")
            page.locator("#xd-lam input").blur()
            capture()
    frames[0].save(FOLDER / "app.png", optimize=True)
    first, *rest = (frame.crop(RESULTS) for frame in frames)
    first.save(FOLDER / "slider.webp", save_all=True, append_images=rest, duration=600, quality=85)


def record_mirror(site: Path) -> None:
    """A simulated camera shows an example portrait, which sways."""
    with visiting(site, read_bundle("faces-128").examples[0]) as page:
        frames: list[Image.Image] = []
        page.click("#xd-reflect")
        for target in ("eyeglasses: yes", "blond: yes", "bangs: yes"):
            page.locator("#xd-target").get_by_label(target).check()
            expect(page.locator("#xd-mirror figure").last).to_contain_text(target, timeout=60_000)
            for _ in range(5):
                later = int(page.get_attribute("#xd-mirror", "data-frames") or 0) + 3
                page.wait_for_function(
                    f"document.getElementById('xd-mirror').dataset.frames > {later}"
                )
                frames.append(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    first, *rest = (frame.crop((12, 108, 1268, 800)).resize((880, 485)) for frame in frames)
    first.save(FOLDER / "mirror.webp", save_all=True, append_images=rest, duration=350, quality=80)


def draw_portraits() -> None:
    """Each label turned to its opposite."""
    explainer = Explainer.from_bundle(read_bundle("faces-128"))
    framed = [explainer.frame(path) for path in explainer.bundle.examples]
    images, now = (
        [each.image for each in framed],
        [explainer.predict_framed(each) for each in framed],
    )
    labels = explainer.classifier.labels
    rows = {f"{label} flipped": [{label: p[label] <= 0.5} for p in now] for label in labels}
    sheet = Image.new(
        "RGB", (MARGIN + SIDE * len(images), (SIDE + STRIPE) * (len(rows) + 1)), "white"
    )
    write(sheet, (4, SIDE // 2), "original", MARGIN, 12)
    for column, image in enumerate(images):
        sheet.paste(enlarge(image, SIDE), (MARGIN + column * SIDE, STRIPE))
    for row, (title, targets) in enumerate(rows.items(), 1):
        top = row * (SIDE + STRIPE)
        write(sheet, (4, top + SIDE // 2), title, MARGIN, 12)
        for column, (photo, target) in enumerate(zip(framed, targets, strict=True)):
            examples = explainer.examples(photo, Settings(target), ["counterfactual"])
            found, left = examples["counterfactual"], MARGIN + column * SIDE
            sheet.paste(words.STRIPES[found.labelled_as], (left, top, left + SIDE, top + STRIPE))
            sheet.paste(enlarge(found.image, SIDE), (left, top + STRIPE))
    sheet.save(FOLDER / "portraits.webp", quality=92)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    draw_portraits()
    record_app()
    with tempfile.TemporaryDirectory() as folder:
        record_mirror(write_site(["faces-128"], Path(folder)).parent)
