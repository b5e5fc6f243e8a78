"""The app's "Your model" tab: who may reach it, and a newcomer's way through it."""

import contextlib
import os
import re
import shutil
import zipfile
from pathlib import Path

import httpx
import pytest
import shortcut
from known import ROOT, free_port
from playwright.sync_api import expect

import xaidiff
from xaidiff.app.page import serve
from xaidiff.app.workshop.routes import Workshop, is_private
from xaidiff.models.networks.weights import read_tensors

OLD_WORK = ROOT / "tests" / "files" / "0.5.0" / "work"
OLD_AUDIT = "audit-55dc49f8"


@contextlib.contextmanager
def app(digits, work, port=None):
    workshop, port = Workshop(work), port or free_port()
    page = serve([digits], port=port, block=False, workshop=workshop)
    try:
        yield f"http://127.0.0.1:{port}", workshop
    finally:
        page.close()
        workshop._work.stop()


def test_every_route_needs_the_token(digits, tmp_path, capfd):
    work = shutil.copytree(OLD_WORK, tmp_path / "work")
    with app(digits, work) as (url, workshop), httpx.Client(base_url=url) as client:
        assert capfd.readouterr().out.split("http")[1].startswith(f"{url[4:]}/?token=")
        tab = f"/your-model/{workshop.token}"
        config = client.get(f"{tab}/config").json()
        (load,) = (event for event in config["dependencies"] if "load" in event["targets"][0])
        call = {"fn_index": load["id"], "data": [], "session_hash": "a"}
        answering = {
            "/": "GET",
            "/config": "GET",
            "/gradio_api/info": "GET",
            "/gradio_api/run/predict": "POST",
            "/gradio_api/queue/join": "POST",
            "/gradio_api/upload": "POST",
            f"/runs/{OLD_AUDIT}/report": "GET",
            f"/runs/{OLD_AUDIT}/download": "GET",
        }
        others = {"/gradio_api/queue/data": "GET", f"/gradio_api/file={work}/work.json": "GET"}
        for path, method in (answering | others).items():
            for token in ("wrong", "é", workshop.token[:-1]):
                refusal = client.request(method, f"/your-model/{token}{path}", json=call)
                assert refusal.status_code == 403 and "This address has expired" in refusal.text
            unmarked = client.request(
                method, f"/your-model{path}", json=call, follow_redirects=True
            )
            assert unmarked.status_code == 403
        for path, method in answering.items():
            answer = client.request(method, tab + path, json=call)
            assert answer.status_code not in (403, 404)
            assert answer.headers["cache-control"] == "no-store"
            assert answer.headers["referrer-policy"] == "no-referrer"
        for token in ("", "wrong", "é"):
            assert client.get("/your-model", params={"token": token}).status_code == 403

        # Nothing that the tab has just shown is to be had from the main page.
        assert str(work) in client.post(f"{tab}/gradio_api/run/predict", json=call).text
        for path in ("/", "/config", "/gradio_api/info", "/openapi.json"):
            text = client.get(path).text
            assert not any(secret in text for secret in (workshop.token, str(work), "Browse…"))
        main_ids = {part["id"] for part in client.get("/config").json()["components"]}
        assert main_ids.isdisjoint(part["id"] for part in config["components"])
        for prefix in ("", tab):
            assert client.get(f"{prefix}/gradio_api/file={work}/work.json").status_code == 403
        upload = client.post(f"{tab}/gradio_api/upload", files={"files": b"a model"})
        assert upload.status_code == 413

        report = client.get(f"{tab}/runs/{OLD_AUDIT}/report")
        assert report.headers["content-security-policy"] == "sandbox"
        assert "“Repair”" in report.text and "--unwanted" not in report.text
        assert client.get(f"{tab}/runs/nothing/report").status_code == 404


@pytest.mark.parametrize("setting", ["space", "share", "host"])
def test_the_routes_are_absent_where_others_can_reach_the_app(
    digits, tmp_path, monkeypatch, setting
):
    launched = {}
    monkeypatch.setattr("gradio.Blocks.launch", lambda page, **options: launched.update(options))
    monkeypatch.setattr("xaidiff.app.workshop.routes.build_tab", pytest.fail)  # not at the start

    def routes(host=None):
        serve([digits], host, block=False, workshop=Workshop(tmp_path))
        return launched["app_kwargs"]["routes"]

    assert routes()
    if setting != "host":
        monkeypatch.setenv(
            *{"space": ("SPACE_ID", "a/b"), "share": ("GRADIO_SHARE", "True")}[setting]
        )
    assert routes("0.0.0.0" if setting == "host" else None) == []
    assert list(tmp_path.iterdir()) == []


def test_only_loopback_is_private(monkeypatch):
    assert all(map(is_private, [None, "localhost", "127.0.0.1", "[::1]"]))
    assert not any(map(is_private, ["0.0.0.0", "::", "192.168.1.4", "my-laptop"]))
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    assert not is_private(None)


@pytest.mark.browser
@pytest.mark.hub
def test_from_a_model_file_to_a_downloaded_repair_and_a_fit(
    digits, open_site, tmp_path, monkeypatch
):
    # On Windows, a signal would end a fit at once, with no save.
    monkeypatch.setattr("psutil.Process.send_signal", pytest.fail)
    monkeypatch.setattr("psutil.Process.kill", pytest.fail)
    shortcut.write_folder(tmp_path / os.fsdecode(b"<b>${1+1}{{x}}\xe9"), 48)
    shown_name = r"<b>${1+1}{{x}}\xe9"
    model = shortcut.write_model(tmp_path / "model.pt2")
    rows = (f"{index}.png,{'north' if index % 3 else 'south'}\n" for index in range(48))
    (tmp_path / "sites.csv").write_text("file,site\n" + "".join(rows))
    port = free_port()
    gradio_files = set(Path(os.environ["GRADIO_TEMP_DIR"]).rglob("*"))

    def open_tab(url, workshop):
        page = open_site(f"{url}/?token={workshop.token}", size=(390, 800))
        page.get_by_role("link", name="Your model").click()
        expect(page.get_by_text("Results are kept in")).to_contain_text(str(tmp_path / "work"))
        return page

    def press(label):
        page.get_by_role("button", name=label, exact=True).click()

    def outcome(verdict):
        box = page.locator(f'[data-verdict="{verdict}"]')
        expect(box).to_be_visible(timeout=180_000)
        return box

    with app(digits, tmp_path / "work", port) as started:
        page = open_tab(*started)
        page.locator("#xd-model input").fill(str(model))
        page.locator("#xd-folder").get_by_role("button", name="Browse…").click()
        page.get_by_label(f"{shown_name}/").click()
        page.get_by_label("dark/").wait_for()
        press("Use this folder")
        expect(page.locator("#xd-folder input")).to_have_value(f"{tmp_path}/{shown_name}")
        page.get_by_placeholder("ill, well").fill("dark,light")
        press("Check")
        expect(page.get_by_role("alert")).to_contain_text("Choose the “Normalisation”")
        page.get_by_label("0 to 1", exact=True).check()
        expect(page.get_by_role("textbox", name="Standard deviation")).to_have_value("1")

        page.get_by_label("Images to audit").fill("many")
        press("Audit")
        expect(outcome("failed")).to_contain_text("“Images to audit”: expected a whole number")
        expect(outcome("failed")).to_have_class(re.compile("xd-bad"))
        assert "--" not in page.locator("body").inner_text()  # the command is folded away
        press("Delete")
        press("Delete for good")
        expect(page.get_by_text("There are none yet")).to_be_visible()

        page.get_by_label("Images to audit").fill("44")
        page.locator("#xd-labels input").fill(str(tmp_path / "sites.csv"))
        page.get_by_label("Column of groups").fill("site")
        press("Check")
        expect(outcome("passed")).to_contain_text(f"{tmp_path.name}/model.pt2 on {shown_name}")
        press("Audit")
        press("Stop")
        outcome("stopped")
    expect(page.get_by_text("Connection to the server was lost")).to_be_visible()

    with app(digits, tmp_path / "work", port) as started:
        expect(page.get_by_role("heading", name="This address has expired")).to_be_visible()
        page.close()
        page = open_tab(*started)
        expect(page.get_by_label("0 to 1", exact=True)).to_be_checked()
        press("Continue")
        page.get_by_label("Check of").check()
        audit = page.get_by_label(re.compile("Audit of.*1 reason"))
        audit.wait_for()
        expect(page.get_by_label("Check of")).to_be_checked()  # the list has not jumped
        audit.check()
        expect(outcome("1 reason")).to_contain_text(re.compile("44 .*site", re.DOTALL))
        expect(page.frame_locator("iframe").locator("body")).to_contain_text("north")
        page.get_by_role("checkbox", name="top left").check()
        press("Repair")
        outcome("unverified")
        expect(page.get_by_label(re.compile("Repair of.*top left.*unverified"))).to_be_checked()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "downloaded")

        page.get_by_label("Minutes").fill("50")
        press("Fit an editor")
        expect(outcome("working")).to_contain_text(re.compile(r"Training: 49:\d\d left"))
        press("Stop")
        outcome("stopped")
        (prior,) = tmp_path.glob("work/runs/fit-*/prior.safetensors")
        assert read_tensors(prior)[1]["images"] > 0  # it has saved first
        page.get_by_label("Minutes").fill("0.05")
        press("Fit further")
        page.get_by_role("radio", name=re.compile("Fit of.*ready")).wait_for()
        page.reload()
        pictures = page.locator("#xd-pictures img")
        expect(pictures).to_have_count(16)
        first = pictures.first.get_attribute("src")
        press("Other images")
        expect(pictures.first).not_to_have_attribute("src", first)
        pictures.first.click()
        expect(page.locator('#xd-cards [data-kind="counterfactual"]')).to_be_visible()
        expect(page.get_by_alt_text("Rows of images")).not_to_have_js_property("naturalWidth", 0)
        expect(page.get_by_role("radio", name="model.pt2 on")).to_have_count(4)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        # The main page would serve any file in Gradio's folder, with no token.
        assert set(Path(os.environ["GRADIO_TEMP_DIR"]).rglob("*")) <= gradio_files

        page.get_by_role("link", name="Examples").click()
        expect(page.get_by_role("link", name="Your model")).to_be_visible()
        page.goto(started[0])  # the page drops the token from its address
        expect(page.get_by_role("link", name="Your model")).to_be_visible()
        page.close()
    (file,) = (tmp_path / "downloaded").glob("*/model.pt2")
    repaired = xaidiff.Classifier.from_file(file, labels=shortcut.CLASSES)
    odd = shortcut.picture(500, True, False)
    assert xaidiff.Explainer(classifier=repaired).predict(odd)["light"] > 0.5
