import base64
import json
import re
import threading
import zipfile

import pytest
from axe_playwright_python.sync_playwright import Axe
from browsing import (
    KINDS,
    card,
    download,
    explain,
    finished,
    group_photo,
    pick,
    picture,
    seen,
    shown,
    slide,
    status,
    stroke,
    switch,
    upload,
)
from known import PORTRAITS, ROOT, WITH_GLASSES, distance, grey, pixels
from PIL import Image
from playwright.sync_api import expect

from xaidiff._engine.search import Search
from xaidiff._images.loading import load_image
from xaidiff._images.pixels import png_bytes
from xaidiff._ui.board import Board

pytestmark = pytest.mark.browser


def test_upload_choose_slide_download(visit, server, all_lams):
    page = visit()
    upload(page, PORTRAITS[1])
    page.get_by_label("eyeglasses: yes").uncheck()
    page.get_by_label("smiling: yes").check()
    slide(page, 0.5)
    explain(page)
    expect(page.locator("#xd-progress")).to_be_visible()
    finished(page)
    status(page).to_contain_text("smiling: yes · λ = 0.5")
    for kind, stripe in zip(KINDS, ("Original", "Target") * 2, strict=True):
        expect(card(page, kind)).to_contain_text(f"{stripe} label")
        expect(card(page, kind)).to_contain_text(
            re.compile(r"Closeness.*\d\.\d.*Validity.*\d%.*Fidelity.*\d\.\d\d", re.S)
        )
        expect(card(page, kind)).to_be_in_viewport(ratio=1)
    for control in ("#xd-photo", "#xd-target", "#xd-lam"):
        expect(page.locator(control)).to_be_in_viewport(ratio=1)

    passes, requests, distances = len(server.passes), [], []
    page.on("request", lambda request: "gradio_api" in request.url and requests.append(request.url))
    for lam in (0, 0.2, 1):
        slide(page, lam)
        status(page).to_contain_text(f"λ = {lam} ")
        distances.append(distance(shown(page, "counterfactual"), shown(page, "original")))
        expect(card(page, "counterfactual")).to_contain_text("Target label" if lam else "Not yet")
    page.locator('.xd-film [data-lam="0.7"]').click()
    expect(page.locator("#xd-lam input")).to_have_value("0.7")
    status(page).to_contain_text("λ = 0.7")
    assert 0 == distances[0] < distances[1] < distances[2]
    assert (len(server.passes), requests) == (passes, [])

    archive = zipfile.ZipFile(download(page, "Exact PNGs"))
    assert json.loads(archive.read("result.json"))["settings"]["lam"] == 0.7
    for kind in KINDS:
        assert distance(Image.open(archive.open(f"{kind}.png")), shown(page, kind)) == 0
    assert download(page, "Figure").read() == archive.read("figure.png")
    assert Image.open(download(page, "Animation")).n_frames > 10

    page.get_by_role("button", name="Lay this edit").click()
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.7")
    slide(page, 0.2)
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.2")
    expect(page.locator("#xd-maps")).to_contain_text(re.compile("Grad-CAM.*Integrated", re.S))


def test_a_link_shows_the_same_pictures_and_never_holds_an_upload(visit, server):
    page = visit()
    switch(page, "Digits")
    pick(page, ROOT / "assets/digits/4.png")
    page.locator("#xd-target").get_by_label("7").check()
    page.get_by_text("Seed, method and more").click()
    page.get_by_label("Seed").clear()
    page.get_by_label("Seed").press_sequentially("5")
    expect(page.get_by_label("Seed")).to_have_value("5")
    explain(page)
    finished(page)
    slide(page, 0.2)
    other = visit(page.url.removeprefix(server.url))
    status(other).to_contain_text("Target: 7 · λ = 0.2 · seed 5")
    assert [distance(shown(page, kind), shown(other, kind)) for kind in KINDS] == [0] * 4
    upload(page, ROOT / "assets/digits/2.png")
    assert "example" not in page.url and "png" not in page.url


def test_the_shortcut_lesson_takes_one_click_and_names_the_background(visit):
    page = visit()
    page.get_by_role("button", name="Catch a shortcut").press("Enter")
    findings = page.locator(".xd-finding")
    expect(page.locator("#xd-comparison figcaption")).to_have_count(4)
    expect(findings).to_contain_text(["relies on the subject", "relies on the background"])
    maps = page.locator("#xd-comparison").get_by_alt_text("The evidence for")
    left, right = (each.bounding_box() for each in maps.all())
    assert left["y"] == right["y"] and right["x"] - left["x"] < 1.1 * left["width"]


def test_the_boundary_lesson_is_true_to_its_text(visit):
    page = visit()
    page.get_by_role("button", name="Cross the boundary").click()
    expect(card(page, "counterfactual")).to_contain_text("Not yet")
    slide(page, 0.2)
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    slide(page, 0.1)
    pick(page, PORTRAITS[2])
    expect(page.locator("#xd-lam input")).to_have_value("0.3")  # its λ ends with it


@pytest.mark.parametrize(
    ("lesson", "point"),
    [
        ("Catch a shortcut", "#xd-comparison img.xd-map"),
        ("Adversarial or counterfactual?", "#xd-cards .xd-verdict b"),
        ("Why three criteria?", "#xd-extra img.xd-sharp"),
    ],
)
def test_a_lessons_point_is_on_the_first_screen_and_clears_a_painted_region(visit, lesson, point):
    page = visit("?model=faces&example=portrait_04")
    page.get_by_text("What if only here?").click()
    stroke(page, canvas := page.locator(".xd-painter-region canvas"), [(0.2, 0.5), (0.8, 0.5)])
    page.get_by_role("button", name=lesson).click()
    page.locator(point).first.wait_for()
    page.evaluate("scrollTo(0, 0)")
    for each in page.locator(point).all():
        expect(each).to_be_in_viewport(ratio=1)
    painted = "(c) => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
    assert not canvas.evaluate(painted)


def test_a_chosen_alternative_takes_the_counterfactuals_place(visit, monkeypatch):
    monkeypatch.setattr("xaidiff._engine.search._UNLIKE", 0)
    monkeypatch.setattr("xaidiff._ui.jobs.LAMS", (0.3, 0.5))
    page = visit("?model=faces&example=portrait_01&target=eyeglasses=yes")
    finished(page)
    first = shown(page, "counterfactual")
    expect(card(page, "counterfactual")).to_contain_text("Found by the face's features")
    page.get_by_role("button", name="Lay this edit").click()
    parts = ("#xd-changes .xd-wipe img", "#xd-evidence img", "#xd-preview .xd-wipe img")
    before = [page.locator(each).first.get_attribute("src") for each in parts]
    page.get_by_role("radio", name="The first result").press("ArrowRight")
    status(page).to_contain_text("Alternative 1")
    expect(page.locator("#xd-preview")).to_contain_text("alternative 1")
    other = picture(page.locator(".xd-choice .xd-exact").nth(1))
    assert distance(shown(page, "counterfactual"), other) == 0 < distance(first, other)
    expect(card(page, "affirmative")).to_contain_text("Original label")
    after = [page.locator(each).first.get_attribute("src") for each in parts]
    assert all(a != b for a, b in zip(before, after, strict=True))
    archive = zipfile.ZipFile(download(page, "Exact PNGs"))
    assert distance(Image.open(archive.open("counterfactual.png")), other) == 0
    assert "alternative_1.png" not in archive.namelist()
    assert "is alternative 1" in json.loads(archive.read("result.json"))["notes"][-1]
    sharp = card(page, "counterfactual").locator(".xd-sharp").get_attribute("src")
    assert page.locator(".xd-film [aria-current=true] img").get_attribute("src") == sharp
    page.reload()
    status(page).to_contain_text("Alternative 1")
    assert distance(shown(page, "counterfactual"), other) == 0
    slide(page, 0.5)
    expect(page.locator("#xd-choices")).to_be_empty()
    slide(page, 0.3)
    expect(page.get_by_role("radio", name="The first result")).to_be_checked()


def test_the_preview_follows_a_stop_that_arrives_late(visit, monkeypatch):
    monkeypatch.setattr("xaidiff._ui.jobs.LAMS", (0.3, 1.0))
    released, apply = threading.Event(), Board.apply
    monkeypatch.setattr(
        Board,
        "apply",
        lambda self, u: (u.phase == "sweep" and released.wait(60), apply(self, u))[1],
    )
    page = visit("?model=faces&example=portrait_04&target=smiling=no")
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    slide(page, 1)
    page.route("**/run/download", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Figure").click()
    expect(page.locator("#xd-failure")).to_contain_text("connection to the server was lost")
    page.get_by_role("button", name="Lay this edit").click()
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.3")
    expect(page.locator("#xd-failure")).to_be_empty()
    released.set()
    expect(page.locator("#xd-preview")).to_contain_text("λ = 1.")


def test_a_value_of_lambda_that_changes_nothing_says_why(visit, monkeypatch):
    monkeypatch.setattr("xaidiff._ui.jobs.LAMS", (0.3, 0.4))
    pictures = Search.pictures
    monkeypatch.setattr(Search, "pictures", lambda self, lam, *a: pictures(self, min(lam, 0.3), *a))
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    status(page).not_to_contain_text("that of a lower λ")
    slide(page, 0.4)
    status(page).to_contain_text("that of a lower λ")


def test_on_a_phone_the_question_fits_the_first_screen(visit):
    page = visit("?model=faces-128", size=(390, 720))
    for control in ("#xd-photo", "#xd-target", "#xd-explain"):
        expect(page.locator(control)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_on_a_phone_the_pad_is_by_the_picture_and_explain_shows_the_results(visit):
    page = visit("?model=digits", size=(390, 720))
    pad, cards = (page.locator(each).bounding_box() for each in ("#xd-drawing", "#xd-cards"))
    assert pad["y"] + pad["height"] < min(cards["y"], 720)
    explain(page)
    expect(card(page, "counterfactual").locator(".xd-sharp")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_faces_to_choose_from_stand_apart_from_the_examples(visit, tmp_path, width):
    page = visit(size=(width, 800))
    upload(page, group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[0]))
    parts = ("#xd-face img", "#xd-examples-title", "#xd-examples img")
    faces, title, examples = (page.locator(each).last.bounding_box() for each in parts)
    assert faces["y"] + faces["height"] <= title["y"] < examples["y"]


def test_the_filmstrip_keeps_the_focus_while_it_grows(visit, monkeypatch):
    released, apply = threading.Event(), Board.apply
    monkeypatch.setattr(
        Board,
        "apply",
        lambda self, u: (len(self.results) < 2 or released.wait(60)) and apply(self, u),
    )
    page = visit("?model=digits&example=4&target=9")
    page.locator('.xd-film [data-lam="0"]').press("Enter")
    released.set()
    finished(page)
    expect(page.locator('.xd-film [data-lam="0"]')).to_be_focused()


def test_the_default_model_has_a_companion_and_no_control_without_effect(visit):
    page = visit("?model=faces-128")
    expect(page.get_by_label("Set beside")).to_be_visible()
    page.get_by_text("Seed, method and more").click()
    expect(page.get_by_label("L2")).to_be_hidden()
    page.get_by_label("Guided diffusion").check()
    expect(page.get_by_label("L2")).to_be_visible()


def test_the_validity_of_several_targets_is_called_a_mean(visit):
    page = visit("?model=faces&example=portrait_04&target=eyeglasses=yes&target=smiling=no")
    expect(card(page, "counterfactual")).to_contain_text(re.compile(r"Validity.*% mean of 2"))


def test_within_a_painted_region_nothing_is_said_of_what_a_classifier_relies_on(visit):
    page = visit()
    page.get_by_label("Set beside").check()
    page.get_by_text("What if only here?").click()
    stroke(page, page.locator(".xd-painter-region canvas"), [(0.2, 0.8), (0.8, 0.8)])
    explain(page)
    expect(page.locator(".xd-finding")).to_have_count(2)
    expect(page.locator("#xd-comparison")).not_to_contain_text("relies on")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(visit, scheme):
    page = visit(color_scheme=scheme)
    page.get_by_role("button", name="Why three criteria?").click()
    finished(page)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    found = Axe().run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"][:200]) for each in serious] == []


def test_a_painted_lock_keeps_its_pixels(visit):
    page = visit()
    page.get_by_text("What if only here?").click()
    page.get_by_label("It is locked").check()
    stroke(page, page.locator(".xd-painter-region canvas"), [(0.02, 0.25), (0.5, 0.25)])
    page.get_by_label("eyeglasses: yes").uncheck()
    page.get_by_label("blond: yes").check()
    explain(page)
    change = abs(pixels(shown(page, "counterfactual")) - pixels(shown(page, "original")))
    assert change[13:19, 2:31].max() == 0 < 20 < change[13:19, 38:].max()
    status(page).to_contain_text("painted region locked")


def test_bad_input_is_named_and_the_page_goes_on(visit, tmp_path):
    page = visit()
    page.get_by_label("eyeglasses: yes").uncheck()
    explain(page)
    status(page).to_contain_text("No target was given")
    (tmp_path / "half.jpg").write_bytes(PORTRAITS[0].read_bytes()[:9000])
    (tmp_path / "words.png").write_text("no picture")
    for name, cause in (("half.jpg", "is cut off"), ("words.png", "is not an image")):
        upload(page, tmp_path / name)
        expect(page.locator(".xd-seen")).to_contain_text(f"{name} {cause}")
        explain(page)
        status(page).to_contain_text(f"{name} {cause}")
    load_image(PORTRAITS[0]).save(tmp_path / "phone.heic")
    upload(page, tmp_path / "phone.heic")
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: no")
    assert picture(page.locator(".xd-frame img")).format == "WEBP"  # no browser need read HEIC


def test_two_visitors_get_their_own_results(visit):
    first, second = visit(), visit()
    switch(first, "Digits")
    explain(first)
    explain(second)
    finished(first)
    assert distance(shown(first, "original"), seen(first)) == 0
    assert distance(shown(second, "original"), seen(second)) == 0
    expect(card(second, "counterfactual")).to_contain_text("eyeglasses: yes")


def test_a_drawn_digit_with_ablations(visit):
    page = visit()
    switch(page, "Digits")
    seven = [(0.3, 0.25), (0.7, 0.25), (0.45, 0.8)]
    stroke(page, page.locator(".xd-painter-digit canvas"), seven)
    expect(page.locator(".xd-says").first).to_contain_text(re.compile(r"^\s*7"))
    page.get_by_text("Seed, method and more").click()
    page.get_by_label("Align the picture").uncheck()
    expect(page.locator(".xd-says").first).to_contain_text(re.compile(r"^\s*7"))
    assert pixels(seen(page))[0, 0] == 0
    page.get_by_label("Align the picture").check()
    page.get_by_label("Add the two ablations").check()
    explain(page)
    finished(page)
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    expect(page.locator("#xd-extra h3")).to_have_text(["Without closeness", "Without validity"])
    expect(page.locator("#xd-lay")).to_be_hidden()
    page.locator(".xd-painter-digit").get_by_role("button", name="Clear").click()
    expect(page.locator("#xd-examples :checked")).to_have_count(1)
    expect(page.locator(".xd-error:not(:empty)")).to_have_count(0)


def test_choosing_a_face_keeps_the_target(visit, tmp_path):
    page = visit()
    upload(page, group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[0]))
    expect(page.locator(".xd-seen")).to_contain_text("2 faces were found, and the largest is used")
    page.get_by_label("blond: yes").check()
    page.get_by_role("radio", name="Face 2").click()
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")
    expect(page.get_by_label("blond: yes")).to_be_checked()
    switch(page, "Faces")
    expect(
        page.get_by_role("radiogroup", name="Which face?").locator("[value='2']")
    ).to_be_checked()


def test_a_photo_can_be_pasted(visit):
    page = visit()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    png = base64.b64encode(png_bytes(load_image(WITH_GLASSES))).decode()
    page.evaluate(
        """async (png) => {
          const blob = await (await fetch(`data:image/png;base64,${png}`)).blob();
          await navigator.clipboard.write([new ClipboardItem({ "image/png": blob })]);
        }""",
        png,
    )
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")


def test_a_photo_can_come_from_the_webcam(visit):
    page = visit()
    page.context.grant_permissions(["camera"])
    page.get_by_role("button", name="Camera").click()
    page.wait_for_function("document.querySelector('#xd-photo video')?.videoWidth > 0")
    page.get_by_role("button", name="Take it").click()
    expect(page.locator(".xd-seen")).to_contain_text("No face was found")  # in the test pattern


def test_labels_stay_text(visit, tmp_path):
    page = visit()
    switch(page, "custom")
    expect(page.locator("#xd-examples-title")).to_be_hidden()
    grey().save(tmp_path / "grey.png")
    upload(page, tmp_path / "grey.png")
    expect(page.locator("#xd-target")).to_contain_text("<b>x</b>: yes")
    explain(page)
    expect(card(page, "counterfactual")).to_contain_text("<b>x</b>: yes")
    expect(page.locator("b", has_text=re.compile("^x$"))).to_have_count(0)


def test_a_full_queue_is_called_busy_and_a_picture_can_still_be_chosen(visit, server, monkeypatch):
    page = visit()
    monkeypatch.setattr(server.page._queue, "max_size", 0)
    explain(page)
    status(page).to_contain_text("The server is busy")
    pick(page, WITH_GLASSES)
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")


def test_an_error_is_not_called_busy(visit, monkeypatch, caplog):
    def fail(*_, **__):
        raise NotImplementedError("/a/path/on/the/server")

    page = visit()
    monkeypatch.setattr("xaidiff._engine.engine.Engine.explain", fail)
    explain(page)
    status(page).to_contain_text("failed on the server (NotImplementedError)")
    assert "/a/path" in caplog.text and "/a/path" not in page.content()
    page.route("**/call/stream", lambda route: route.fulfill(status=400, json={"detail": "no"}))
    explain(page)
    status(page).to_contain_text("The request failed")
