"""Helpers for the browser tests: what a visitor does on the page, and what they see there.

`page` is a Playwright page. A card is the page's panel for one kind of example, such as the
counterfactual. `file_server` and `firefox` start the programs that a test needs.
"""

import base64
import contextlib
import functools
import io
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from known import distance, free_port
from PIL import Image
from playwright.sync_api import expect

KINDS = ("original", "counterfactual", "affirmative", "adversarial")


@contextlib.contextmanager
def file_server(folder, kind=SimpleHTTPRequestHandler):
    handler = functools.partial(kind, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # a page may be closed while it loads
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextlib.contextmanager
def quicker_exports():
    """Let PyTorch's ONNX exporter build its table of operators once, and not for every graph.

    That takes about 0.3 seconds each time, and a site has dozens of graphs.
    """
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        build_once = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        patch.setattr(ONNXRegistry, "from_torchlib", build_once)
        yield


@contextlib.contextmanager
def firefox(folder, **prefs):
    """Through Mozilla's own driver: Playwright's needs a patched Firefox."""
    from marionette_driver import Wait
    from marionette_driver.errors import NoSuchElementException
    from marionette_driver.marionette import Marionette

    def find(selector):
        waiting = Wait(driver, timeout=90, ignored_exceptions=NoSuchElementException)
        return waiting.until(lambda _: driver.find_element("css selector", selector))

    if not (program := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox is not installed")
    options = {"headless": True, "port": free_port(), "workspace": folder, "gecko_log": "-"}
    driver = Marionette(bin=program, app="fxdesktop", prefs=prefs, **options)
    try:
        driver.start_session()
        yield driver, find
    finally:
        driver.cleanup()


def picture(locator):
    return picture_at(locator.get_attribute("src"))


def drawn_on(canvas):
    return picture_at(canvas.evaluate("(canvas) => canvas.toDataURL()"))


def picture_at(data_url):
    data = base64.b64decode(data_url.split(",")[1])
    image = Image.open(io.BytesIO(data))
    return image.convert("RGB") if image.mode == "RGBA" else image


def unfold(page, title):
    fold = page.locator("details", has=page.get_by_text(title, exact=True))
    if fold.get_attribute("open") is None:
        fold.locator("summary").click()
    return fold


def download(page, name):
    with page.expect_download() as started:
        unfold(page, "Downloads").get_by_role("button", name=name).click()
    return io.BytesIO(started.value.path().read_bytes())


def lay(page):
    unfold(page, "Downloads").get_by_role("button", name="Lay this edit").click()


def setting(page, label):
    return unfold(page, "Settings").get_by_label(label)


def card(page, kind):
    return page.locator(f'#xd-cards [data-kind="{kind}"]')


def account(page, kind):
    """The card's verdict in full, with how the example was found."""
    return page.locator(f'#xd-accounts [data-kind="{kind}"]')


def shown(page, kind):
    """The exact pixels, which lie behind the enlarged picture."""
    card(page, kind).locator(".xd-stripe b").wait_for()
    return picture(card(page, kind).locator(".xd-after .xd-exact"))


def seen(page):
    return picture(page.locator("#xd-seen .xd-input"))


def answers(page):
    return expect(page.locator("#xd-seen"))


def looked(page):
    found = page.locator("#xd-seen .xd-says, #xd-headline[data-tone=error]")
    found.or_(page.get_by_text("Upload a picture to begin")).first.wait_for(state="attached")


def upload(page, path):
    page.locator("#xd-photo input[type=file]").set_input_files(path)
    looked(page)


def pick(page, path):
    page.locator("#xd-examples").get_by_role("radio", name=path.stem, exact=True).check()


def choose(page, target):
    expect(page.locator("#xd-target")).not_to_have_attribute("inert", "")
    page.locator("#xd-target").get_by_label(target, exact=True).check()


def switch(page, title):
    page.get_by_label("Model", exact=True).select_option(label=title)
    looked(page)


def explain(page):
    """Press the button of a slow method, or of a failed request."""
    page.locator("#xd-explain").click()


def finished(page):
    expect(page.locator("body")).to_have_attribute("data-xd-state", "done")


def headline(page):
    return expect(page.locator("#xd-headline"))


def notice(page):
    return expect(page.locator("#xd-notice"))


def paint(page, points):
    stroke(page, unfold(page, "What if only here?").locator("canvas"), points)


def slide(page, lam):
    page.locator("#xd-lam input").fill(str(lam))


def status(page):
    return expect(page.locator("#xd-status"))


def stroke(page, canvas, points):
    canvas.hover()  # which waits until it can be painted
    box = canvas.bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def tries_features(page):
    """Use "Try it yourself" on a face that does not smile, with the target "smiling: yes"."""
    finished(page)
    sketch, says = page.locator("#xd-sketch"), page.locator("#xd-sketch-answers [data-label]")
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    expect(page.locator("#xd-playground")).to_have_attribute("data-measured", "true")
    strongest = page.locator("#xd-features .xd-feature").first
    expect(strongest).to_contain_text(re.compile(r"Smile\+\d+\.\d with a wider smile"))
    expect(says).to_contain_text("smiling: no")
    before = drawn_on(sketch)

    page.get_by_role("slider", name="Smile").fill("1.2")
    expect(says).to_contain_text("smiling: yes")
    assert distance(drawn_on(sketch), before) > 1
    page.get_by_role("button", name="Reset").click()
    is_near(says, validity_of(page, "original"))

    page.get_by_role("button", name="Show me the smallest change").click()
    is_near(says, validity_of(page, "counterfactual"))
    expect(page.locator(".xd-moved")).to_have_attribute("data-feature", "smile")


def validity_of(page, kind):
    return card(page, kind).locator("[data-metric=validity] b").text_content()


def is_near(answer, percentage):
    """A site's stored result is Python's, and its sliders' answer is the browser's."""
    near = (f"{float(percentage[:-1]) + step / 10:.1f}%" for step in range(-3, 4))
    expect(answer).to_contain_text(re.compile("|".join(near)))


def group_photo(path, small, large):
    scene = Image.new("RGB", (800, 500), "grey")
    scene.paste(Image.open(small).resize((260, 260)), (20, 100))
    scene.paste(Image.open(large).resize((438, 438)), (340, 30))
    scene.save(path)
    return path
