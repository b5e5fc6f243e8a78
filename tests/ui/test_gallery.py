import json
import shutil
import zipfile

import numpy as np
import pytest
from browsing import (
    card,
    choose,
    download,
    file_server,
    finished,
    group_photo,
    notice,
    slide,
    status,
)
from known import PORTRAITS, ROOT, WITH_GLASSES, distance
from PIL import Image
from playwright.sync_api import expect

import xaidiff
from xaidiff.cli import main

FOUR = ROOT / "assets" / "digits" / "4.png"
COMMAND = ("gallery", FOUR, "--target=9", "--target=7", "--out")


@pytest.fixture(scope="module")
def site(tmp_path_factory, quick_digits):
    folder = tmp_path_factory.mktemp("site")
    assert main([*map(str, COMMAND), str(folder), f"--model={quick_digits}"]) == 0
    return folder


@pytest.fixture(params=["file", "file server"])
def url(request, site):
    if request.param == "file":
        yield (site / "index.html").as_uri()
        return
    with file_server(site) as address:
        yield address


@pytest.mark.browser
def test_it_shows_the_librarys_results_with_no_app(open_site, url, site, quick_digits):
    page = open_site(url)
    choose(page, "7")
    finished(page)
    slide(page, 0.2)
    status(page).to_contain_text("Target: 7 · λ = 0.2")
    exact = card(page, "counterfactual").locator(".xd-after .xd-exact").get_attribute("src")
    expected = xaidiff.load(quick_digits).explain(FOUR, target="7", lam=0.2).counterfactual.image
    assert distance(Image.open(site / exact), expected) == 0
    expect(page.locator("#xd-maps")).to_contain_text("Grad-CAM")
    expect(page.locator("#xd-photo")).to_be_hidden()
    page.wait_for_function(
        "[...document.querySelectorAll('img[src]')].every((i) => i.naturalWidth)"
    )
    assert page.get_by_role("button", name="Why three criteria?").is_visible()


@pytest.mark.browser
def test_a_stored_results_zip_is_the_librarys_with_its_evidence(
    open_site, site, quick_digits, tmp_path
):
    with file_server(site) as address:
        page = open_site(f"{address}?example=4&target=7")
        zipfile.ZipFile(download(page, "Exact PNGs")).extractall(tmp_path)
    ours = xaidiff.Result.load(tmp_path).counterfactual
    theirs = xaidiff.load(quick_digits).explain(FOUR, target="7").counterfactual
    assert (ours.image.mode, distance(ours.image, theirs.image)) == ("L", 0)
    assert np.allclose(ours.evidence, theirs.evidence, atol=1e-4)


@pytest.mark.browser
@pytest.mark.parametrize("script", ["page.js", "results.js"])
def test_a_missing_script_is_named(browser, site, script):
    with file_server(site) as address, browser.new_page() as page:
        page.route(f"**/{script}", lambda route: route.abort())
        page.goto(address)
        expect(page.get_by_role("alert")).to_contain_text("one of its scripts is missing")


@pytest.mark.browser
def test_it_offers_no_face_that_it_has_no_result_for(open_site, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("xaidiff.app.jobs.LAMS", (0.3,))
    photo = group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[0])
    cli("gallery", photo, "--model=faces", "--target=smiling=yes", "--out", tmp_path / "site")
    page = open_site((tmp_path / "site/index.html").as_uri() + "?example=two&face=2")
    expect(card(page, "counterfactual")).to_contain_text("smiling: yes")
    expect(page.get_by_role("radio", name="Face 2")).to_be_hidden()


def test_it_replaces_only_a_gallery(cli, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "index.html" in cli(*COMMAND, tmp_path, "--model=digits", status=2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


def test_an_unknown_target_is_named(cli, tmp_path):
    assert "'beard'" in cli(*COMMAND, tmp_path, "--model=digits", "--target=beard", status=2)


def test_a_static_space_holds_the_gallery_and_nothing_else(cli, site, tmp_path):
    (site / "private.txt").write_text("mine")
    cli("deploy", "ada/demo", "--hardware=static", "--gallery", site, "--dry-run", tmp_path)
    assert "sdk: static" in (tmp_path / "README.md").read_text("utf-8")
    names = [{path.name for path in folder.rglob("*")} for folder in (site, tmp_path)]
    assert names[0] ^ names[1] == {"private.txt", "README.md", "xaidiff-space.json"}


def test_a_target_may_be_any_other_class(cli, quick_digits, tmp_path):
    cli(
        "gallery",
        shutil.copy(FOUR, tmp_path / "mine.png"),
        f"--model={quick_digits}",
        "--target=4=no",
        "--out",
        tmp_path / "site",
    )
    assert '"target": {"4": false}' in (tmp_path / "site" / "results.js").read_text()


@pytest.mark.browser
def test_a_dropped_picture_is_told_that_a_gallery_takes_none(open_site, url):
    page = open_site(url)
    files = page.evaluate_handle(
        "() => { const d = new DataTransfer(); d.items.add(new File(['x'], 'me.png')); return d; }"
    )
    page.dispatch_event("#xd-page", "drop", {"dataTransfer": files})
    notice(page).to_contain_text("takes no pictures")
    expect(card(page, "counterfactual")).to_contain_text("Target label")


def test_a_picture_that_meets_the_target_is_left_out(cli, quick_digits, tmp_path):
    photos = [FOUR.with_stem(name) for name in "17"]
    cli("gallery", *photos, f"--model={quick_digits}", "--target=7", "--out", tmp_path)
    stored = json.loads((tmp_path / "results.js").read_text().partition("=")[2].rstrip(";\n"))
    assert [name for name, _ in stored["catalogue"]["models"][0]["examples"]] == ["1"]
