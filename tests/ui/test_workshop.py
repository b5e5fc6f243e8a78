"""The app's "Your model" tab: who may reach it, and the commands that it runs."""

import contextlib
import os
import zipfile

import httpx
import psutil
import pytest
import shortcut
from known import free_port, wait_until
from playwright.sync_api import expect

import xaidiff
from xaidiff.app.page import serve
from xaidiff.app.workshop.routes import Workshop, is_private
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.models.networks.weights import read_tensors


@contextlib.contextmanager
def app(digits, work):
    workshop, port = Workshop(work), free_port()
    page = serve([digits], port=port, block=False, workshop=workshop)
    try:
        yield f"http://127.0.0.1:{port}", workshop
    finally:
        page.close()  # first, or an open tab might still hear of the cancellation
        workshop._work.cancel()


def ask(url, route, token):
    method = "POST" if "POST" in route.methods else "GET"
    return httpx.request(method, url + route.path, params={"token": token}, json={})


def test_every_route_needs_the_token(digits, tmp_path, capfd):
    with app(digits, tmp_path) as (url, workshop):
        assert capfd.readouterr().out.split("http")[1].startswith(f"{url[4:]}/?token=")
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
        serve([digits], host, block=False, workshop=Workshop(tmp_path))
        return launched["app_kwargs"]["routes"]

    assert routes()
    if setting != "host":
        monkeypatch.setenv(
            *{"space": ("SPACE_ID", "a/b"), "share": ("GRADIO_SHARE", "True")}[setting]
        )
    assert routes("0.0.0.0" if setting == "host" else None) == []


def test_only_loopback_is_private(monkeypatch):
    assert all(map(is_private, [None, "localhost", "127.0.0.1", "[::1]"]))
    assert not any(map(is_private, ["0.0.0.0", "::", "192.168.1.4", "my-laptop"]))
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    assert not is_private(None)


def test_errors_name_fields_and_a_run_that_ends_after_a_restart_is_known(tmp_path):
    model, work = shortcut.write_model(tmp_path / "model.pt2"), WorkFolder(tmp_path / "work")
    form = {"model": f'"{model}"', "folder": shortcut.write_folder(tmp_path / "photos", 4)}
    with pytest.raises(xaidiff.InputError, match=r"“Model file”: there is no file .*modle"):
        work.start("check", form | {"model": tmp_path / "modle.pt2"})
    with pytest.raises(xaidiff.InputError, match="Fill in “Folder of images”"):
        work.start("check", form | {"folder": ""})
    work.start("audit", form | {"size": "big"})
    restarted = WorkFolder(tmp_path / "work")
    wait_until(lambda: restarted.state()["runs"][0]["state"] != "running")
    (run,) = restarted.state()["runs"]
    assert run["state"] == "failed" and "“Size”: expected" in run["log"] and "--" not in run["log"]


@pytest.mark.hub
def test_cancel_lets_a_fit_save_and_needs_no_signal(tmp_path, monkeypatch):
    """On Windows, a signal would end the process at once."""
    monkeypatch.setattr("psutil.Process.terminate", pytest.fail)
    model, work = shortcut.write_model(tmp_path / "model.pt2"), WorkFolder(tmp_path / "work")
    photos = shortcut.write_folder(tmp_path / "photos", 40)
    work.start("fit", {"model": model, "folder": photos, "classes": "dark,light", "minutes": 50})
    (run,) = work.runs().values()
    wait_until(lambda: (work.path(run) / "bundle.json").exists())
    process = psutil.Process(run["pid"])
    trained_until = process.cpu_times().user + 4
    wait_until(lambda: process.cpu_times().user > trained_until)
    work.cancel()
    wait_until(lambda: work.state()["runs"][0]["state"] == "stopped")
    assert read_tensors(work.path(run) / "prior.safetensors")[1]["images"] > 0


@pytest.mark.browser
@pytest.mark.hub
def test_from_a_model_file_to_a_downloaded_repair_and_a_fit(digits, open_site, tmp_path):
    photos = shortcut.write_folder(tmp_path / "my <b>photos", 48)
    (photos / "dark" / "2.png").rename(photos / "dark" / os.fsdecode(b"caf\xe9.png"))
    model = shortcut.write_model(tmp_path / "model.pt2")

    def open_tab(url, workshop):
        page = open_site(f"{url}/?token={workshop.token}", size=(390, 800))
        page.get_by_role("link", name="Your model").click()
        page.locator("body[data-ready]").wait_for()
        return page

    def run(step, until="done"):
        page.locator(f'[data-step="{step}"] .start').click()
        card = page.locator(f'[data-step="{step}"] .run').first
        expect(card).to_have_attribute("data-state", "running")
        expect(card).to_have_attribute("data-state", until, timeout=180_000)
        return card

    with app(digits, tmp_path / "work") as started:
        page = open_tab(*started)
        page.get_by_label("Model file").fill(str(model))
        page.locator('[data-browse="folder"]').click()
        page.get_by_role("button", name="my <b>photos/").click()
        expect(page.locator("#here")).to_have_text(str(photos))
        page.get_by_role("button", name="Use this folder").click()
        page.get_by_label("Classes").fill("dark,light")
        expect(run("check").locator(".log")).to_contain_text("ok  ")
        expect(run("audit").locator(".command")).to_contain_text(f"xaidiff audit '{photos}'")
        page.get_by_label("top left").check()
        repair = run("repair", "running")
    expect(repair).to_have_attribute("data-state", "unknown")  # and it is cancelled
    page.close()
    os.utime(model, (0, 0))
    with app(digits, tmp_path / "work") as started:
        page = open_tab(*started)
        repairs = page.locator('[data-step="repair"] .run')
        expect(repairs).to_have_attribute("data-state", "stopped")
        # A real dialog is sometimes closed before Playwright's handler can accept it.
        page.evaluate("() => { window.confirm = (question) => (window.asked = question); }")
        repairs.get_by_role("button", name="Delete").click()
        expect(repairs).to_have_count(0)
        assert page.evaluate("window.asked") == "Delete this repair and its files for good?"
        page.get_by_label("top left").check()
        expect(run("repair").locator(".log")).to_contain_text("This repair is unverified")
        page.get_by_label("Mean").fill("0")
        page.get_by_label("Minutes").fill("0.1")
        expect(run("fit").locator("img")).to_be_visible()
        for count in (32, 48):
            page.get_by_role("button", name="More pictures").click()
            expect(page.locator("#pictures img")).to_have_count(count)
        page.locator('#pictures input[value*="caf"]').check()
        expect(page.locator('#cards [data-kind="counterfactual"]')).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        expect(page.locator('.run[data-state="done"]')).to_have_count(4)
        with page.expect_download() as download:
            repairs.get_by_role("link", name="Download").click()
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "downloaded")
        page.close()
    (file,) = (tmp_path / "downloaded").glob("*/model.pt2")
    repaired = xaidiff.Classifier.from_file(file, labels=shortcut.CLASSES)
    odd = shortcut.picture(500, True, False)
    assert xaidiff.Explainer(classifier=repaired).predict(odd)["light"] > 0.5
