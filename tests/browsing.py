"""What a visitor does on the page, and sees there."""

import base64
import io

from PIL import Image
from playwright.sync_api import expect

KINDS = ("original", "counterfactual", "affirmative", "adversarial")


def picture(locator):
    return Image.open(io.BytesIO(base64.b64decode(locator.get_attribute("src").split(",")[1])))


def card(page, kind):
    return page.locator(f'#xd-cards [data-kind="{kind}"]')


def shown(page, kind):
    """The exact pixels, which lie behind the enlarged picture."""
    return picture(card(page, kind).locator("img").last)


def seen(page):
    return picture(page.locator(".xd-seen > img"))


def looked(page):
    page.locator(".xd-says, .xd-seen .xd-error").first.wait_for()


def upload(page, path):
    page.locator("#xd-photo input[type=file]").set_input_files(path)
    looked(page)


def pick(page, path):
    page.locator("#xd-examples").get_by_role("radio", name=path.stem, exact=True).check()


def switch(page, title):
    page.locator("#xd-model").get_by_label(title, exact=True).check()
    looked(page)


def explain(page):
    page.get_by_role("button", name="Explain", exact=True).click()


def finished(page):
    expect(page.locator("body")).to_have_attribute("data-xd-state", "done")


def slide(page, lam):
    page.locator("#xd-lam input").fill(str(lam))


def status(page):
    return expect(page.locator("#xd-status"))


def stroke(page, canvas, points):
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def group_photo(path, small, large):
    scene = Image.new("RGB", (800, 500), "grey")
    scene.paste(Image.open(small).resize((260, 260)), (20, 100))
    scene.paste(Image.open(large).resize((438, 438)), (340, 30))
    scene.save(path)
    return path
