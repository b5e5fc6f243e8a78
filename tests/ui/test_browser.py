import base64
import io
import json
import re
import zipfile

import pytest
from known import PORTRAITS, WITH_GLASSES, distance, grey, pixels
from PIL import Image
from playwright.sync_api import expect

from xaidiff._images.loading import load_image
from xaidiff._images.pixels import png_bytes

pytestmark = pytest.mark.browser
KINDS = ("original", "counterfactual", "affirmative", "adversarial")


def picture(locator):
    return Image.open(io.BytesIO(base64.b64decode(locator.get_attribute("src").split(",")[1])))


def card(page, kind):
    return page.locator(f'#xd-cards [data-kind="{kind}"]')


def shown(page, kind):
    return picture(card(page, kind).locator("img"))


def changing_the_picture(page, action):
    before = page.locator(".xd-seen").inner_html()
    action()
    page.wait_for_function(
        "old => document.querySelector('.xd-seen').innerHTML !== old", arg=before
    )


def upload(page, path):
    if (remove := page.locator("#xd-photo").get_by_label("Remove Image")).count():
        changing_the_picture(page, remove.click)
    changing_the_picture(
        page, lambda: page.locator("#xd-photo input[type=file]").set_input_files(path)
    )


def switch(page, title):
    changing_the_picture(page, page.locator("#xd-model").get_by_label(title).check)


def explain(page):
    page.get_by_role("button", name="Explain", exact=True).click()


def finished(page):
    expect(page.locator("body")).to_have_attribute("data-xd-state", "done")


def slide(page, lam):
    page.locator("#xd-lam input[type=range]").fill(str(lam))


def stroke(page, canvas, points):
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return io.BytesIO(started.value.path().read_bytes())


def test_upload_choose_slide_download(visit, server):
    page = visit()
    upload(page, PORTRAITS[1])
    page.get_by_label("eyeglasses: yes").uncheck()
    page.get_by_label("smiling: yes").check()
    slide(page, 0.5)
    explain(page)
    expect(page.locator("#xd-progress")).to_be_visible()
    finished(page)
    expect(page.locator("#xd-status")).to_contain_text("smiling: yes · λ = 0.5")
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
        expect(page.locator("#xd-status")).to_contain_text(f"λ = {lam} ")
        distances.append(distance(shown(page, "counterfactual"), shown(page, "original")))
        expect(card(page, "counterfactual")).to_contain_text(
            "Target label" if lam else "search failed"
        )
    page.locator('.xd-film [data-lam="0.7"]').click()
    expect(page.locator("#xd-lam input[type=range]")).to_have_value("0.7")
    expect(page.locator("#xd-status")).to_contain_text("λ = 0.7")
    assert 0 == distances[0] < distances[1] < distances[2]
    assert (len(server.passes), requests) == (passes, [])

    archive = zipfile.ZipFile(download(page, "Exact PNGs"))
    assert json.loads(archive.read("result.json"))["settings"]["lam"] == 0.7
    for kind in KINDS:
        assert distance(Image.open(archive.open(f"{kind}.png")), shown(page, kind)) == 0
    assert download(page, "Figure").read() == archive.read("figure.png")
    assert Image.open(download(page, "Animation")).n_frames == 20

    page.get_by_role("button", name="Lay this edit").click()
    expect(page.get_by_text("Preview at λ = 0.7. The metrics do not describe")).to_be_visible()


def test_a_first_visitor_needs_one_key_press_and_can_compare(visit):
    page = visit()
    page.get_by_label("Set beside").check()
    page.get_by_role("button", name="Explain", exact=True).press("Enter")
    expect(card(page, "counterfactual")).to_contain_text("eyeglasses: yes")
    expect(page.locator("#xd-comparison")).to_contain_text("Target: smiling")


def test_a_painted_lock_keeps_its_pixels(visit):
    page = visit()
    page.get_by_role("button", name="What if only here?").click()
    page.get_by_label("It is locked").check()
    stroke(page, page.locator(".xd-painter-region canvas"), [(0.02, 0.5), (0.5, 0.5)])
    explain(page)
    change = abs(pixels(shown(page, "counterfactual")) - pixels(shown(page, "original")))
    assert change[29:35, 2:31].max() == 0 < 20 < change[29:35, 38:].max()


def test_bad_input_is_named_and_the_page_goes_on(visit, tmp_path):
    page, status = visit(), "#xd-status"
    page.get_by_label("eyeglasses: yes").uncheck()
    explain(page)
    expect(page.locator(status)).to_contain_text("No target was given")
    (tmp_path / "half.jpg").write_bytes(PORTRAITS[0].read_bytes()[:9000])
    (tmp_path / "words.png").write_text("no picture")
    for name, cause in (("half.jpg", "is cut off"), ("words.png", "is not an image")):
        upload(page, tmp_path / name)
        expect(page.locator(".xd-seen")).to_contain_text(f"{name} {cause}")
        explain(page)
        expect(page.locator(status)).to_contain_text(f"{name} {cause}")
    changing_the_picture(page, page.locator("#xd-photo").get_by_label("Remove Image").click)
    explain(page)
    expect(page.locator(status)).to_contain_text("No image was given")
    load_image(PORTRAITS[0]).save(tmp_path / "phone.heic")
    upload(page, tmp_path / "phone.heic")
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: no")


def test_a_new_photo_stops_the_old_work_and_gets_no_stale_result(visit, server, faces):
    page = visit()
    page.get_by_role("button", name="Seed, method and more").click()
    page.get_by_label("The paper's").check()
    start = len(server.passes)
    explain(page)
    expect(page.locator("#xd-status")).to_contain_text("Counterfactual…")
    changing_the_picture(page, page.get_by_role("button", name=WITH_GLASSES.stem).click)
    expect(page.locator("#xd-status")).to_have_text("Press Explain.")
    page.get_by_label("Fast", exact=True).check()
    expect(page.get_by_label("eyeglasses: no")).to_be_checked()
    explain(page)
    assert distance(shown(page, "original"), faces._engine.frame(WITH_GLASSES).image) == 0
    assert len(server.passes) - start < 800  # the abandoned run alone needed that many


def test_two_visitors_get_their_own_results(visit):
    first, second = visit(), visit()
    switch(first, "Digits")
    switch(second, "SportBalls")
    explain(first)
    explain(second)
    finished(first)
    assert distance(shown(first, "original"), picture(first.locator(".xd-seen > img"))) == 0
    assert distance(shown(second, "original"), picture(second.locator(".xd-seen > img"))) == 0
    expect(card(second, "counterfactual")).to_contain_text("soccerball: no")


def test_a_drawn_digit_with_ablations(visit):
    page = visit()
    switch(page, "Digits")
    seven = [(0.3, 0.25), (0.7, 0.25), (0.45, 0.8)]
    changing_the_picture(
        page, lambda: stroke(page, page.locator(".xd-painter-digit canvas"), seven)
    )
    expect(page.locator(".xd-says").first).to_contain_text(re.compile(r"^\s*7"))
    page.get_by_role("button", name="Seed, method and more").click()
    page.get_by_label("Add the two ablations").check()
    explain(page)
    finished(page)
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    expect(page.locator("#xd-extra h3")).to_have_text(["Without closeness", "Without validity"])


def test_one_of_several_faces_can_be_chosen(visit, tmp_path):
    scene = Image.new("RGB", (800, 500), "grey")
    scene.paste(Image.open(WITH_GLASSES).resize((260, 260)), (20, 100))
    scene.paste(Image.open(PORTRAITS[0]).resize((438, 438)), (340, 30))
    scene.save(tmp_path / "two.png")
    page = visit()
    upload(page, tmp_path / "two.png")
    expect(page.locator(".xd-seen")).to_contain_text("2 faces were found, and the largest is used")
    page.locator("#xd-face").get_by_label("2").check()
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")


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
    page.get_by_label("Paste from clipboard").click()
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")


def test_a_photo_can_come_from_the_webcam(visit):
    page = visit()
    page.context.grant_permissions(["camera"])
    page.get_by_label("Capture from camera").click()
    page.get_by_text("Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('#xd-photo video')?.videoWidth > 0")
    page.get_by_label("capture photo").click()
    expect(page.locator(".xd-seen")).to_contain_text("No face was found")  # in the test pattern


def test_labels_stay_text(visit, tmp_path):
    page = visit()
    switch(page, "custom")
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
    expect(page.locator("#xd-status")).to_contain_text("The server is busy")
    page.get_by_role("button", name=WITH_GLASSES.stem).click()
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")


def test_an_error_is_not_called_busy(visit, monkeypatch, caplog):
    def fail(*_, **__):
        raise NotImplementedError("/a/path/on/the/server")

    page = visit()
    monkeypatch.setattr("xaidiff._engine.engine.Engine.explain", fail)
    explain(page)
    status = page.locator("#xd-status")
    expect(status).to_contain_text("failed on the server (NotImplementedError)")
    assert "/a/path" in caplog.text and "/a/path" not in page.content()
    page.route("**/queue/join*", lambda route: route.fulfill(status=400, json={"detail": "no"}))
    explain(page)
    expect(status).to_contain_text("The request failed")
