import json
import shutil

import pytest
from browsing import card, file_server, finished, slide, status
from known import ROOT, distance
from PIL import Image
from playwright.sync_api import expect

import xaidiff
from xaidiff._cli import main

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
    page.locator("#xd-target").get_by_label("7").check()
    finished(page)
    slide(page, 0.2)
    status(page).to_contain_text("Target: 7 · λ = 0.2")
    exact = card(page, "counterfactual").locator("img").last.get_attribute("src")
    expected = xaidiff.load(quick_digits).explain(FOUR, target="7", lam=0.2).counterfactual.image
    assert distance(Image.open(site / exact), expected) == 0
    expect(page.locator("#xd-maps")).to_contain_text("Grad-CAM")
    expect(page.locator("#xd-explain")).to_be_hidden()
    page.wait_for_function(
        "[...document.querySelectorAll('img[src]')].every((i) => i.naturalWidth)"
    )
    assert page.get_by_role("button", name="Why three criteria?").is_visible()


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
    expect(page.locator("#xd-linked")).to_contain_text("takes no pictures")
    expect(card(page, "counterfactual")).to_contain_text("Target label")


def test_a_picture_that_meets_the_target_is_left_out(cli, quick_digits, tmp_path):
    photos = [FOUR.with_stem(name) for name in "17"]
    cli("gallery", *photos, f"--model={quick_digits}", "--target=7", "--out", tmp_path)
    stored = json.loads((tmp_path / "results.js").read_text().partition("=")[2].rstrip(";\n"))
    assert [name for name, _ in stored["catalogue"]["models"][0]["examples"]] == ["1"]
