import base64
import json
import re
import threading
import zipfile

import pytest
from browsing import (
    KINDS,
    account,
    answers,
    card,
    choose,
    download,
    explain,
    finished,
    group_photo,
    headline,
    lay,
    notice,
    paint,
    pick,
    picture,
    seen,
    setting,
    shown,
    slide,
    status,
    stroke,
    switch,
    unfold,
    upload,
)
from known import PORTRAITS, ROOT, WITH_GLASSES, distance, grey, pixels
from PIL import Image
from playwright.sync_api import expect

from xaidiff.app.messages import MessageBuilder
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import png_bytes
from xaidiff.pipeline.search import ExampleSearch, SearchConfig

pytestmark = pytest.mark.browser


def test_upload_choose_slide_download(visit, server, all_lams):
    page = visit()
    upload(page, PORTRAITS[0])
    slide(page, 0.5)
    choose(page, "smiling: yes")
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
    unfold(page, "The trade-off").locator('#xd-film [data-lam="0.7"]').click()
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

    lay(page)
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.7")
    slide(page, 0.2)
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.2")
    expect(page.locator("#xd-maps")).to_contain_text(re.compile("Grad-CAM.*Integrated", re.S))


def test_a_link_shows_the_same_pictures_and_never_holds_an_upload(visit, server):
    page = visit()
    switch(page, "Digits")
    pick(page, ROOT / "assets/digits/4.png")
    choose(page, "7")
    setting(page, "Seed").clear()
    page.get_by_label("Seed").press_sequentially("5")
    expect(page.get_by_label("Seed")).to_have_value("5")
    finished(page)
    slide(page, 0.2)
    other = visit(page.url.removeprefix(server.url))
    status(other).to_contain_text("Target: 7 · λ = 0.2 · seed 5")
    assert [distance(shown(page, kind), shown(other, kind)) for kind in KINDS] == [0] * 4
    upload(page, ROOT / "assets/digits/2.png")
    assert "example" not in page.url and "png" not in page.url


def test_a_chosen_alternative_takes_the_counterfactuals_place(visit, monkeypatch, no_replays):
    monkeypatch.setattr("xaidiff.pipeline.search.SEARCH", SearchConfig(min_alternative_distance=0))
    monkeypatch.setattr("xaidiff.app.jobs.LAMS", (0.3, 0.5))
    page = visit("?model=faces&example=portrait_01&target=eyeglasses=yes")
    finished(page)
    first = shown(page, "counterfactual")
    expect(account(page, "counterfactual")).to_contain_text("Found by the face's features")
    lay(page)
    unfold(page, "Other ways to the target")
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
    sharp = card(page, "counterfactual").locator(".xd-after .xd-sharp").get_attribute("src")
    assert page.locator("#xd-film [aria-current=true] img").get_attribute("src") == sharp
    page.reload()
    status(page).to_contain_text("Alternative 1")
    assert distance(shown(page, "counterfactual"), other) == 0
    unfold(page, "Other ways to the target")
    slide(page, 0.5)
    expect(page.locator("#xd-choices")).to_be_empty()
    slide(page, 0.3)
    expect(page.get_by_role("radio", name="The first result")).to_be_checked()


def test_the_preview_follows_a_stop_that_arrives_late(visit, monkeypatch, no_replays):
    monkeypatch.setattr("xaidiff.app.jobs.LAMS", (0.3, 1.0))
    released, apply = threading.Event(), MessageBuilder.apply
    monkeypatch.setattr(
        MessageBuilder,
        "apply",
        lambda self, u: (u.phase == "sweep" and released.wait(60), apply(self, u))[1],
    )
    page = visit("?model=faces&example=portrait_04&target=smiling=no")
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    slide(page, 1)
    page.route("**/run/download", lambda route: route.abort(), times=1)
    unfold(page, "Downloads").get_by_role("button", name="Figure").click()
    expect(page.locator("#xd-failure")).to_contain_text("connection to the server was lost")
    lay(page)
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.3")
    expect(page.locator("#xd-failure")).to_be_empty()
    released.set()
    expect(page.locator("#xd-preview")).to_contain_text("λ = 1.")


def test_a_value_of_lambda_that_changes_nothing_says_why(visit, monkeypatch, no_replays):
    monkeypatch.setattr("xaidiff.app.jobs.LAMS", (0.3, 0.4))
    pictures = ExampleSearch.pictures
    monkeypatch.setattr(
        ExampleSearch, "pictures", lambda self, lam, *a: pictures(self, min(lam, 0.3), *a)
    )
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    status(page).not_to_contain_text("that of a lower λ")
    slide(page, 0.4)
    status(page).to_contain_text("that of a lower λ")


def test_on_a_phone_the_pad_is_on_the_first_screen_above_the_results(visit):
    page = visit("?model=digits", size=(390, 720))
    expect(page.locator("#xd-drawing")).to_be_in_viewport(ratio=1)
    expect(card(page, "counterfactual").locator(".xd-picture")).to_be_in_viewport(ratio=1)


def test_the_filmstrip_keeps_its_size_and_the_focus_while_it_fills(visit, monkeypatch, no_replays):
    released, apply = threading.Event(), MessageBuilder.apply
    monkeypatch.setattr(
        MessageBuilder,
        "apply",
        lambda self, u: (len(self.results) < 2 or released.wait(60)) and apply(self, u),
    )
    page = visit("?model=digits&example=4&target=9")
    film = unfold(page, "The trade-off").locator("#xd-film")
    first = film.locator('[data-lam="0"]')
    first.press("Enter")
    before = [film.bounding_box()["height"], first.bounding_box()["width"]]
    released.set()
    finished(page)
    expect(first).to_be_focused()
    assert [film.bounding_box()["height"], first.bounding_box()["width"]] == before


def test_downloads_show_their_work_and_do_not_cancel_each_other(visit):
    page, held, saved = visit("?model=digits&example=4&target=9"), [], []
    finished(page)
    page.route("**/run/download", lambda route: held.append(route), times=2)
    page.on("download", lambda started: saved.append(started.suggested_filename))
    for name in ("Figure", "Figure", "Exact PNGs"):
        (button := unfold(page, "Downloads").get_by_role("button", name=name)).click()
        expect(button).to_have_attribute("aria-busy", "true")
    while len(held) < 2:
        page.wait_for_timeout(20)
    for route in held:
        route.continue_()
    expect(page.locator("#xd-downloads [aria-busy]")).to_have_count(0)
    while len(saved) < 2:
        page.wait_for_timeout(20)
    assert sorted(saved) == ["explanation.zip", "figure.png"]


def test_set_beside_says_when_it_changes_or_reverses_the_target(visit):
    page = visit("?model=faces&example=portrait_08&target=eyeglasses=yes")
    setting(page, "Set beside").check()
    notice(page).to_contain_text("knows only smiling, so the target is now “smiling: no”")
    ours, theirs = (page.locator(".xd-finding").nth(side) for side in (0, 1))
    expect(theirs).to_contain_text("“smiling: no” already, so it is asked for the opposite")
    expect(ours).not_to_contain_text("opposite")
    choose(page, "blond: yes")
    notice(page).to_contain_text("no longer shown")
    expect(page.locator("#xd-comparison")).to_be_hidden()


def test_the_default_model_has_a_companion_and_no_control_without_effect(visit):
    page = visit("?model=faces-128")
    expect(setting(page, "Set beside")).to_be_visible()
    expect(page.get_by_label("L2")).to_be_hidden()
    page.get_by_label("Guided diffusion").check()
    expect(page.get_by_label("L2")).to_be_visible()


def test_the_validity_of_several_targets_is_called_a_mean(visit):
    page = visit("?model=faces&example=portrait_04&target=eyeglasses=yes")
    setting(page, "Combine several targets").check()
    choose(page, "smiling: no")
    expect(card(page, "counterfactual")).to_contain_text("eyeglasses: yes, smiling: no")
    page.reload()
    expect(page.locator("#xd-target :checked")).to_have_count(2)
    expect(card(page, "counterfactual")).to_contain_text(re.compile(r"Validity.*% mean of 2"))


def test_within_a_painted_region_nothing_is_said_of_what_a_classifier_relies_on(visit):
    page = visit()
    paint(page, [(0.2, 0.8), (0.8, 0.8)])
    setting(page, "Set beside").check()
    expect(page.locator(".xd-finding")).to_have_count(2)
    expect(page.locator("#xd-comparison")).not_to_contain_text("relies on")


def test_a_painted_lock_keeps_its_pixels(visit):
    page = visit("?model=faces&example=portrait_01&target=blond=yes")
    paint(page, [(0.02, 0.25), (0.4, 0.25)])
    page.get_by_label("It is locked").check()
    status(page).to_contain_text("painted region locked")
    change = abs(pixels(shown(page, "counterfactual")) - pixels(shown(page, "original")))
    assert change[13:19, 2:25].max() == 0 < 20 < change[13:19, 38:].max()


def test_bad_input_is_named_and_the_page_goes_on(visit, tmp_path):
    page = visit()
    setting(page, "Combine several targets").check()
    page.locator("#xd-target :checked").click()
    headline(page).to_have_text("Choose what the classifier should say.")
    (tmp_path / "half.jpg").write_bytes(PORTRAITS[0].read_bytes()[:9000])
    (tmp_path / "words.png").write_text("no picture")
    for name, cause in (("half.jpg", "is cut off"), ("words.png", "is not an image")):
        upload(page, tmp_path / name)
        headline(page).to_contain_text(f"{name} {cause}")
        expect(page.locator("#xd-cards img[src], #xd-target input")).to_have_count(0)
    load_image(PORTRAITS[0]).save(tmp_path / "phone.heic")
    upload(page, tmp_path / "phone.heic")
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    assert picture(page.locator(".xd-whole")).format == "WEBP"  # no browser need read HEIC


def test_two_visitors_get_their_own_results(visit):
    first, second = visit(), visit()
    switch(first, "Digits")
    upload(second, WITH_GLASSES)
    finished(first)
    assert distance(shown(first, "original"), seen(first)) == 0
    assert distance(shown(second, "original"), seen(second)) == 0


def test_a_drawn_digit_with_ablations(visit):
    page = visit("?model=digits")
    stroke(page, page.locator("#xd-drawing canvas"), [(0.3, 0.25), (0.7, 0.25), (0.45, 0.8)])
    likeliest = expect(page.locator("#xd-seen .xd-says").first)
    likeliest.to_contain_text(re.compile(r"^\s*7"))
    setting(page, "Align the picture").uncheck()
    likeliest.to_contain_text(re.compile(r"^\s*7"))
    assert pixels(seen(page))[0, 0] == 0
    setting(page, "Align the picture").check()
    setting(page, "Add the two ablations").check()
    finished(page)
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    titles = page.locator("#xd-cards h3").all_text_contents()
    assert titles[4:] == ["Without closeness", "Without validity"]
    expect(unfold(page, "Downloads").locator("#xd-lay")).to_be_hidden()
    page.locator("#xd-drawing").get_by_role("button", name="Clear").click()
    expect(page.locator("#xd-examples :checked")).to_have_count(1)
    headline(page).to_contain_text("the classifier says")


def test_choosing_a_face_keeps_the_target(visit, tmp_path):
    page = visit()
    upload(page, group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[0]))
    expect(page.locator("#xd-notes")).to_contain_text("2 faces were found, and the largest is used")
    choose(page, "blond: yes")
    page.get_by_role("radio", name="Face 2").click()
    answers(page).to_contain_text("eyeglasses: yes")
    expect(page.get_by_role("radio", name="blond: yes")).to_be_checked()
    switch(page, "Faces")
    faces = page.get_by_role("radiogroup", name="Which face?")
    expect(faces.locator("[value='2']")).to_be_checked()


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
    answers(page).to_contain_text("eyeglasses: yes")


KEEP_STREAMS = """const lend = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (wanted) => {
  const stream = await lend(wanted);
  tracks.push(...stream.getTracks());
  return stream;
};"""


def test_the_camera_takes_a_photo_can_be_cancelled_and_says_when_it_ends(visit):
    def all_have_ended(count):
        ended = "tracks.filter((track) => track.readyState === 'ended').length"
        page.wait_for_function(f"tracks.length === {count} && {ended} === {count}")

    page = visit(script=KEEP_STREAMS, permissions=["camera"])
    camera, shutter = page.locator("#xd-camera"), page.get_by_role("button", name="Take it")
    camera.evaluate("(button) => (button.click(), button.click())")
    expect(shutter).to_be_enabled()
    page.get_by_role("button", name="Cancel").click()
    all_have_ended(2)

    camera.click()
    expect(shutter).to_be_enabled()
    page.evaluate("tracks.at(-1).dispatchEvent(new Event('ended'))")
    notice(page).to_contain_text("The camera has stopped")
    expect(shutter).to_be_hidden()

    camera.click()
    shutter.click()
    expect(page.locator("#xd-notes")).to_contain_text("No face was found")  # in the test pattern
    all_have_ended(4)


def test_labels_stay_text(visit, tmp_path):
    page = visit()
    switch(page, "custom")
    headline(page).to_have_text("Upload a picture to begin.")
    grey().save(tmp_path / "grey.png")
    upload(page, tmp_path / "grey.png")
    choose(page, "<b>x</b>: yes")
    expect(card(page, "counterfactual")).to_contain_text("<b>x</b>: yes")
    expect(page.locator("b", has_text=re.compile("^x$"))).to_have_count(0)


def test_a_full_queue_is_called_busy_and_a_picture_can_still_be_chosen(visit, server, monkeypatch):
    page = visit()
    monkeypatch.setattr(server.page._queue, "max_size", 0)
    pick(page, WITH_GLASSES)
    headline(page).to_contain_text("The server is busy")
    answers(page).to_contain_text("eyeglasses: yes")


def test_an_error_is_not_called_busy(visit, monkeypatch, caplog):
    def fail(*_, **__):
        raise NotImplementedError("/a/path/on/the/server")

    page = visit()
    monkeypatch.setattr("xaidiff.explainer.Explainer.explain_framed", fail)
    setting(page, "Seed").fill("77")
    headline(page).to_contain_text("failed on the server (NotImplementedError)")
    assert "/a/path" in caplog.text and "/a/path" not in page.content()
    page.route("**/call/stream", lambda route: route.fulfill(status=400, json={"detail": "no"}))
    explain(page)
    headline(page).to_contain_text("The request failed")
