"""The tour in a browser. `tests/test_tour.py` holds its texts true."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from browsing import answers, card, finished, headline, paint, pick, status, unfold
from known import PORTRAITS, WITH_GLASSES
from playwright.sync_api import expect

from xaidiff.app.tour import STEPS

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", autouse=True)
def few_lams():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xaidiff.app.jobs.LAMS", (0.1, 0.2, 0.3))
        yield


def tab_to(page, text):
    """Press Tab until a control with this text has the focus."""
    name = """() => {
      const focused = document.activeElement;
      return focused.ariaLabel ?? (focused.labels?.[0] ?? focused).textContent;
    }"""
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate(name).strip().startswith(text):
            return
    pytest.fail(f"The keyboard does not reach {text!r}.")


def press(page, text):
    tab_to(page, text)
    page.keyboard.press("Enter")


def is_at(page, title):
    expect(page.locator("#xd-step-title")).to_have_text(title)


def serious_faults(page):
    found = Axe().run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(each["id"], each["nodes"][0]["html"][:200]) for each in serious]


def test_the_whole_tour_works_by_keyboard(visit):
    page = visit(reduced_motion="reduce")
    press(page, "Take the tour")
    is_at(page, STEPS["shortcut"].guess.title)
    photos = page.locator("#xd-guess figure")
    expect(photos).to_have_count(4)
    for photo in photos.all():
        first, second = photo.locator("b").all_text_contents()
        assert first == second
    expect(page.locator("#xd-comparison")).to_be_hidden()
    assert serious_faults(page) == []

    press(page, "A cheats")
    expect(page.locator("#xd-step-text")).to_contain_text("It is the other one.")
    findings = ["relies on the subject", "relies on the background"]
    expect(page.locator(".xd-finding")).to_contain_text(findings)
    for evidence in page.locator("#xd-comparison .xd-map").all():
        expect(evidence).to_be_in_viewport(ratio=1)

    for name in ("bias", "adversarial", "boundary", "affirmative", "yours"):
        press(page, "Next")
        step = STEPS[name]
        is_at(page, step.title)
        expect(page.locator("#xd-step-title")).to_be_focused()
        status(page).to_contain_text(step.request.target[0].replace("=", ": "))
        assert f"lesson={name}" in page.url
        for kind in set(step.spotlight) - {"lam"}:
            expect(card(page, kind).locator("dl")).to_be_in_viewport(ratio=1)
        if name == "boundary":
            headline(page).to_contain_text("still says")
            tab_to(page, "λ")
            page.keyboard.press("ArrowRight")
            headline(page).to_contain_text("classifier says “smiling: yes”")
            assert serious_faults(page) == []
            for _ in range(4):
                page.keyboard.press("Shift+Tab")

    with page.expect_file_chooser() as chooser:
        press(page, "Upload")
    chooser.value.set_files(WITH_GLASSES)
    answers(page).to_contain_text("eyeglasses: yes")
    is_at(page, STEPS["yours"].title)
    page.locator("#xd-step-title").focus()
    press(page, "Done")
    expect(page.locator("#xd-tour")).to_be_hidden()
    expect(page.locator("#xd-start-tour")).to_be_focused()
    answers(page).to_contain_text("eyeglasses: yes")


@pytest.mark.parametrize(
    ("name", "link"),
    [  # as release 0.7.0 wrote them
        ("shortcut", "faces-128&example=portrait_04&lam=0.3&target=smiling=no&compare=true"),
        ("adversarial", "faces-128&example=portrait_05&lam=0.3&target=eyeglasses=yes"),
        ("boundary", "faces-128&example=portrait_01&lam=0.1&target=bangs=yes"),
        ("criteria", "digits&example=4&lam=0.3&target=9&ablations=true"),
    ],
)
def test_a_link_to_a_lesson_opens_its_step_with_the_steps_own_result(visit, name, link):
    page, step = visit(f"?model={link}&seed=0&lesson={name}"), STEPS[name]
    is_at(page, step.title)
    target = step.request.target[0].replace("=", ": ")
    status(page).to_contain_text(f"Target: {target} · λ = {step.request.lam}")


def test_a_steps_options_end_with_it(visit):
    page = visit("?lesson=boundary")
    page.get_by_role("button", name="Leave the tour").click()
    expect(page.locator("#xd-lam input")).to_have_value("0.3")
    pick(page, PORTRAITS[2])
    paint(page, [(0.2, 0.5), (0.8, 0.5)])
    page.get_by_role("button", name="Why three criteria?").click()
    finished(page)
    status(page).not_to_contain_text("painted")
    original, ablation = card(page, "original"), card(page, "without_validity")
    expect(ablation.locator(".xd-picture")).to_be_in_viewport(ratio=1)
    assert original.bounding_box()["x"] < ablation.bounding_box()["x"]
    page.get_by_role("button", name="Done").click()
    expect(ablation).to_have_count(0)
    assert "ablations" not in page.url and "lesson" not in page.url


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(visit, scheme):
    link = "?model=faces-128&example=portrait_04&target=smiling=no&compare=true"
    page = visit(link, color_scheme=scheme, reduced_motion="reduce")
    finished(page)
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    page.get_by_role("button", name="Show me the smallest change").click()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    expect(unfold(page, "Compare methods").locator(".xd-stripe b")).to_have_count(3)
    assert serious_faults(page) == []
