"""The app's sections "Try it yourself" and "Compare methods", in a browser."""

import pytest
from browsing import choose, finished, pick, picture, shown, tries_features, unfold, upload
from known import PORTRAITS, WITH_GLASSES, distance, grey
from PIL import Image
from playwright.sync_api import expect

from xaidiff.app.paper_results import picture_paths

pytestmark = pytest.mark.browser
SMILE = "?model=faces-128&example=portrait_02&target=smiling=yes"


def test_the_picture_the_answers_and_the_chart_follow_the_features(visit):
    tries_features(visit(SMILE))


def test_a_drag_draws_only_the_latest_amount_and_a_new_face_starts_afresh(visit):
    page, held, drawn = visit(), [], []
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    expect(page.locator("#xd-playground")).to_have_attribute("data-measured", "true")
    page.on(
        "request",
        lambda r: r.url.endswith("/draw") and drawn.append(tuple(r.post_data_json["data"][1::2])),
    )
    page.route("**/run/draw", lambda route: held.append(route), times=1)
    slider = page.get_by_role("slider", name="Smile")
    for amount in ("0.2", "0.5", "0.8", "1.2"):
        slider.fill(amount)
    held[0].continue_()
    expect(page.locator("#xd-sketch-answers")).to_contain_text("smiling: yes")
    while len(drawn) < 3:
        page.wait_for_timeout(20)
    assert [edits for edits, _ in drawn] == [[{"smile": amount}] for amount in (0.2, 1.2, 1.2)]
    assert [is_quick for _, is_quick in drawn] == [True, True, False]

    pick(page, WITH_GLASSES)
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    expect(page.locator("#xd-sketch-answers")).to_contain_text("eyeglasses: yes")
    expect(page.locator(".xd-moved")).to_have_count(0)


def test_with_no_face_there_is_nothing_to_drag(visit, tmp_path):
    grey().resize((64, 64)).save(tmp_path / "wall.png")
    upload(page := visit(), tmp_path / "wall.png")
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    expect(page.locator("#xd-sketch-status")).to_contain_text("No face was found")
    expect(visit("?model=digits").locator("#xd-playground")).to_be_hidden()


def test_an_example_has_the_papers_result_ready_beside_ours(visit):
    page = visit(SMILE)
    finished(page)
    _, ours, theirs = (unfold(page, "Compare methods").locator(".xd-card").nth(n) for n in range(3))
    expect(theirs).to_contain_text("The paper's sampler, λ = 0.3")
    expect(ours).to_contain_text("The face's features, λ = 0.3")
    expect(page.locator("#xd-method-cards .xd-value b:not(:empty)")).to_have_count(9)
    assert (
        distance(picture(ours.locator(".xd-after .xd-exact")), shown(page, "counterfactual")) == 0
    )
    for target in ("smiling=yes", "blond=yes"):
        choose(page, text := target.replace("=", ": "))
        expect(theirs).to_contain_text(text)
        stored = Image.open(picture_paths(PORTRAITS[1].stem, target)[0])
        assert distance(picture(theirs.locator(".xd-after .xd-exact")), stored) == 0


def test_for_another_picture_the_papers_sampler_waits_for_its_button(visit):
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    fold = unfold(page, "Compare methods")
    expect(fold).to_contain_text("not computed beforehand")
    fold.get_by_role("button", name="Run the paper").click()
    expect(fold.locator(".xd-card").last).to_contain_text("The paper's sampler, λ = 0.3")
    expect(fold.get_by_role("button", name="Run the paper")).to_be_hidden()
