"""Remake the documentation's screenshots, and its sheet of results for the example portraits.

    python -m scripts.make_doc_pictures

It writes four files to docs/images/, and needs Chromium:

- app.png is the web app, as it opens.
- slider.webp is an animation of its slider λ, which sets the strength of the edit.
- mirror.webp is an animation of the *mirror*, the page's live camera view.
- portraits.webp shows a *counterfactual* for each example portrait and label: a realistic edit
  that gets the opposite answer from the classifier. Failures are included.
"""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.local_app import local_app
from benchmarks.measure_site import visiting
from xaidiff.app.gallery import write_site
from xaidiff.config import Settings
from xaidiff.explainer import Explainer
from xaidiff.models.bundle import read_bundle
from xaidiff.viz import words
from xaidiff.viz.drawing import draw_text, enlarge

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "images"
# The layout of the portraits' sheet, in pixels. A stripe's colour tells whether an edit succeeded.
SIDE = 128
STRIPE_HEIGHT = 6
TITLE_WIDTH = 130
# The parts of a screenshot that are kept, as (left, top, right, bottom).
RESULTS_BOX = (12, 158, 1268, 770)
MIRROR_BOX = (12, 108, 1268, 800)


def screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def record_app() -> None:
    """Photograph the app, while its slider moves from the default to both ends and back."""
    with local_app() as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        frames = []
        page.goto(url)
        page.wait_for_selector("body[data-xd-state=done]", timeout=120_000)
        for tenths in (3, 4, 6, 8, 10, 6, 3, 2, 1, 0, 1, 2):
            page.locator("#xd-lam input").fill(f"{tenths / 10:g}")
            page.locator("#xd-lam input").blur()
            page.wait_for_timeout(700)  # until the metrics' bars have stopped moving
            frames.append(screenshot(page))
    frames[0].save(FOLDER / "app.png", optimize=True)
    first, *rest = (frame.crop(RESULTS_BOX) for frame in frames)
    first.save(FOLDER / "slider.webp", save_all=True, append_images=rest, duration=600, quality=85)


def record_mirror(site: Path) -> None:
    """Film the mirror of a static site, with a simulated camera that shows a swaying portrait."""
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
                frames.append(screenshot(page))
    first, *rest = (frame.crop(MIRROR_BOX).resize((880, 485)) for frame in frames)
    first.save(FOLDER / "mirror.webp", save_all=True, append_images=rest, duration=350, quality=80)


def draw_portraits() -> None:
    """Draw a column for each portrait, and a row for each label that is turned to its opposite."""
    explainer = Explainer.from_bundle(read_bundle("faces-128"))
    portraits = [explainer.frame(path) for path in explainer.bundle.examples]
    row_height = SIDE + STRIPE_HEIGHT
    size = (TITLE_WIDTH + SIDE * len(portraits), row_height * (len(explainer.labels) + 1))
    sheet = Image.new("RGB", size, "white")
    draw_text(sheet, (4, SIDE // 2), "original", TITLE_WIDTH, 12)
    for column, portrait in enumerate(portraits):
        sheet.paste(enlarge(portrait.image, SIDE), (TITLE_WIDTH + column * SIDE, STRIPE_HEIGHT))
    for row, label in enumerate(explainer.labels, start=1):
        top = row * row_height
        draw_text(sheet, (4, top + SIDE // 2), f"{label} flipped", TITLE_WIDTH, 12)
        for column, portrait in enumerate(portraits):
            opposite = {label: explainer.predict_framed(portrait)[label] <= 0.5}
            examples = explainer.examples(portrait, Settings(opposite), ["counterfactual"])
            counterfactual = examples["counterfactual"]
            left = TITLE_WIDTH + column * SIDE
            stripe = (left, top, left + SIDE, top + STRIPE_HEIGHT)
            sheet.paste(words.STRIPES[counterfactual.labelled_as], stripe)
            sheet.paste(enlarge(counterfactual.image, SIDE), (left, top + STRIPE_HEIGHT))
    sheet.save(FOLDER / "portraits.webp", quality=92)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    draw_portraits()
    record_app()
    with tempfile.TemporaryDirectory() as folder:
        record_mirror(write_site(["faces-128"], Path(folder)).parent)
