"""The "Your model" tab."""

import contextlib
import zipfile

import httpx
import pytest
import shortcut
from known import free_port
from playwright.sync_api import expect

import xaidiff
from xaidiff._ui.page import serve
from xaidiff._ui.workshop.routes import Workshop, is_private


@contextlib.contextmanager
def app(digits, work):
    workshop, port = Workshop(work), free_port()
    page = serve([digits._engine], port=port, block=False, workshop=workshop)
    try:
        yield f"http://127.0.0.1:{port}", workshop
    finally:
        workshop._work.cancel()
        page.close()


def ask(url, route, token):
    method = "POST" if "POST" in route.methods else "GET"
    return httpx.request(method, url + route.path, params={"token": token}, json={})


def test_every_route_needs_the_token(digits, tmp_path):
    with app(digits, tmp_path) as (url, workshop):
        for route in workshop.routes():
            assert {ask(url, route, token).status_code for token in ("", "wrong", "é")} == {403}
            assert ask(url, route, workshop.token).status_code in (200, 400)
        assert workshop.token not in httpx.get(url).text + httpx.get(f"{url}/config").text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("setting", ["space", "share", "host"])
def test_the_routes_are_absent_where_others_can_reach_the_app(
    digits, tmp_path, monkeypatch, setting
):
    launched = {}
    monkeypatch.setattr("gradio.Blocks.launch", lambda page, **options: launched.update(options))

    def routes(host=None):
        serve([digits._engine], host, block=False, workshop=Workshop(tmp_path))
        return launched["app_kwargs"]

    assert routes()["routes"]
    if setting != "host":
        monkeypatch.setenv(
            *{"space": ("SPACE_ID", "a/b"), "share": ("GRADIO_SHARE", "True")}[setting]
        )
    assert routes("0.0.0.0" if setting == "host" else None) is None


def test_only_loopback_is_private(monkeypatch):
    assert all(map(is_private, [None, "localhost", "127.0.0.1", "[::1]"]))
    assert not any(map(is_private, ["0.0.0.0", "::", "192.168.1.4", "my-laptop"]))
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    assert not is_private(None)


@pytest.mark.browser
@pytest.mark.hub
def test_from_a_model_file_to_a_downloaded_repair(digits, open_site, tmp_path):
    photos = shortcut.write_folder(tmp_path / "my <b>photos")
    model = shortcut.write_model(tmp_path / "model.pt2")

    def open_tab(url, workshop):
        page = open_site(f"{url}/?token={workshop.token}")
        page.get_by_role("link", name="Your model").click()
        page.locator("body[data-ready]").wait_for()
        return page

    def run(step, until="done"):
        box = page.locator(f'[data-step="{step}"]')
        box.locator(".start").click()
        expect(box).to_have_attribute("data-state", "running")
        expect(box).to_have_attribute("data-state", until, timeout=120_000)
        return box

    with app(digits, tmp_path / "work") as started:
        page = open_tab(*started)
        for label, value in (("Model file", model), ("Folder of images", photos)):
            page.get_by_label(label).fill(str(value))
        page.get_by_label("Classes").fill("dark,light")
        expect(run("check").locator(".log")).to_contain_text("ok    gradient")
        page.get_by_label("Minutes").fill("0.3")
        run("fit", "running").get_by_role("button", name="Cancel").click()
        expect(page.locator('[data-step="fit"]')).to_have_attribute("data-state", "stopped")
        expect(run("fit", "running").locator(".command")).to_contain_text(f"xaidiff fit '{photos}'")
        page.reload()
        expect(page.locator('[data-step="fit"]')).to_have_attribute("data-state", "done")
        expect(page.locator('[data-file="edits"]')).to_be_visible()
        page.locator("#pictures input").first.check()
        expect(page.locator('#cards [data-kind="counterfactual"]')).to_contain_text("Target label")
        expect(page.locator("#cards")).to_contain_text("prior was trained too briefly")
        page.locator("#lam").fill("0")
        expect(page.locator('#cards [data-kind="counterfactual"]')).to_contain_text("Not yet")
        run("audit")
        page.close()
    with app(digits, tmp_path / "work") as started:
        page = open_tab(*started)
        page.get_by_label("top left").check()
        expect(run("repair").locator(".log")).to_contain_text("The model got better")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the repair").click()
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "downloaded")
        page.close()
    repaired = xaidiff.load(next((tmp_path / "downloaded").iterdir()))
    assert repaired.predict(shortcut.picture(500, True, False))["light"] > 0.5
