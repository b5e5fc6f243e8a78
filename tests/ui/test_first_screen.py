"""What a newcomer gets with no click, and what the cards tell without a number."""

import io

import pytest
from browsing import KINDS, card, choose, finished, headline, pick, slide, status
from known import PORTRAITS, distance
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
DEFAULT = "?model=faces-128"
# A browser leaves out shifts that follow an input. Here they count too.
RECORD_SHIFTS = """window.shifts = [];
new PerformanceObserver((list) => {
  const moved = list.getEntries().flatMap(({ sources }) => sources.map(({ node }) => node));
  const elements = moved.map((node) => node?.closest ? node : node?.parentElement);
  // Text in a box of a fixed size may change its length.
  const boxes = "#xd-target, #xd-headline, .xd-value, .xd-stripe, .xd-conclusion, #xd-remarks p";
  const ours = elements.filter((each) => each?.closest("#xd-page") && !each.closest(boxes));
  shifts.push(...ours.map((each) => each.outerHTML.slice(0, 80)));
}).observe({ type: "layout-shift", buffered: true });"""
CONTROLS = """() => [...document.querySelectorAll("a, button, input, select, summary, canvas")]
  .filter((each) => each.checkVisibility() && each.getBoundingClientRect().top < innerHeight)
  .filter(({ id }) => id !== "xd-reflect").length"""

FILLED = """(bar) =>
  bar.firstChild.getBoundingClientRect().right - bar.getBoundingClientRect().left"""


def pictures(page):
    return [card(page, kind).locator(".xd-picture") for kind in KINDS]


def test_it_opens_on_a_finished_explanation(visit, no_replays):
    page = visit(DEFAULT, script=RECORD_SHIFTS)
    finished(page)
    headline(page).to_have_text("With a wider smile, the classifier says “smiling: yes”.")
    for kind, picture in zip(KINDS, pictures(page), strict=True):
        expect(card(page, kind)).to_be_in_viewport(ratio=1)
        assert min(picture.bounding_box()[side] for side in ("width", "height")) >= 280
        assert picture.locator(".xd-after .xd-sharp").evaluate("image => image.naturalWidth") >= 256
    expect(page.locator("#xd-lam")).to_be_in_viewport(ratio=1)
    assert page.evaluate(CONTROLS) <= 28  # a local app adds the mirror and "Your model"
    assert "realistic" not in page.locator("#xd-results").inner_text()

    pick(page, PORTRAITS[4])
    choose(page, "lipstick: yes")
    status(page).to_contain_text("Target: lipstick: yes")
    finished(page)
    slide(page, 0)
    headline(page).to_have_text("With no change, the classifier still says “lipstick: no”.")
    assert page.evaluate("shifts") == []
    page.locator("#xd-question").evaluate("(box) => (box.style.paddingTop = '20px')")
    page.wait_for_function("shifts.length")  # so the record does work


def test_on_a_phone_it_opens_on_the_original_and_the_counterfactual(visit):
    page = visit(DEFAULT, size=(390, 720), script=RECORD_SHIFTS, is_mobile=True, has_touch=True)
    finished(page)
    for part in (*pictures(page)[:2], page.locator("#xd-lam"), page.locator("#xd-target :checked")):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("shifts") == []
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_bars_show_the_adversarial_example_as_closest_and_least_natural(visit):
    def lengths(metric):
        bars = page.locator(f'#xd-cards [data-metric="{metric}"] .xd-bar')
        assert len({round(bar.bounding_box()["width"]) for bar in bars.all()}) == 1
        return dict(zip(KINDS, (bar.evaluate(FILLED) for bar in bars.all()), strict=True))

    page = visit(DEFAULT, reduced_motion="reduce")
    finished(page)
    closeness, fidelity = lengths("closeness"), lengths("fidelity")
    for kind in ("counterfactual", "affirmative"):
        assert closeness["adversarial"] > closeness[kind] + 30
        assert fidelity["adversarial"] < fidelity[kind] - 100


def test_hovering_or_holding_a_result_shows_the_original(visit):
    def looks_like_the_original():
        box = result.bounding_box()
        lower_half = box | {"y": box["y"] + box["height"] / 2, "height": 100}
        return distance(Image.open(io.BytesIO(page.screenshot(clip=lower_half))), before) < 0.5

    page = visit(DEFAULT, reduced_motion="reduce")
    finished(page)
    original, result, *_ = pictures(page)
    box = original.bounding_box()
    lower_half = box | {"y": box["y"] + box["height"] / 2, "height": 100}
    before = Image.open(io.BytesIO(page.screenshot(clip=lower_half)))
    assert not looks_like_the_original()
    result.hover()
    assert looks_like_the_original()
    page.mouse.move(0, 0)
    result.focus()
    page.keyboard.down("Space")
    assert looks_like_the_original()
    page.keyboard.up("Space")
    assert not looks_like_the_original()
