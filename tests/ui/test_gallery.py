import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsing import card, finished, slide, status
from known import ROOT, distance
from PIL import Image
from playwright.sync_api import expect

from xaidiff._cli import main

FOUR = ROOT / "assets" / "digits" / "4.png"
COMMAND = ("gallery", FOUR, "--model=digits", "--target=9", "--target=7", "--out")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main([*map(str, COMMAND), str(folder)]) == 0
    return folder


@pytest.fixture(params=["file", "file server"])
def url(request, site):
    if request.param == "file":
        yield (site / "index.html").as_uri()
        return
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.browser
def test_it_shows_the_librarys_results_with_no_app(open_site, url, site, digits):
    page = open_site(url)
    page.locator("#xd-target").get_by_label("7").check()
    finished(page)
    slide(page, 0.2)
    status(page).to_contain_text("Target: 7 · λ = 0.2")
    exact = card(page, "counterfactual").locator("img").last.get_attribute("src")
    expected = digits.explain(FOUR, target="7", lam=0.2).counterfactual.image
    assert distance(Image.open(site / exact), expected) == 0
    expect(page.locator("#xd-maps")).to_contain_text("Grad-CAM")
    expect(page.locator("#xd-explain")).to_be_hidden()
    page.wait_for_function(
        "[...document.querySelectorAll('img[src]')].every((i) => i.naturalWidth)"
    )
    assert page.get_by_role("button", name="Why three criteria?").is_visible()


def test_it_replaces_only_a_gallery(cli, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "index.html" in cli(*COMMAND, tmp_path, status=2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


def test_an_unknown_target_is_named(cli, tmp_path):
    assert "'beard'" in cli(*COMMAND, tmp_path, "--target=beard", status=2)


def test_a_static_space_holds_the_gallery_and_nothing_else(cli, site, tmp_path):
    (site / "private.txt").write_text("mine")
    cli("deploy", "ada/demo", "--hardware=static", "--gallery", site, "--dry-run", tmp_path)
    assert "sdk: static" in (tmp_path / "README.md").read_text("utf-8")
    names = [{path.name for path in folder.rglob("*")} for folder in (site, tmp_path)]
    assert names[0] ^ names[1] == {"private.txt", "README.md"}


def test_a_target_may_be_any_other_class(cli, tmp_path):
    cli(
        "gallery",
        shutil.copy(FOUR, tmp_path / "mine.png"),
        "--model=digits",
        "--target=4=no",
        "--out",
        tmp_path / "site",
    )
    assert "Target: not 4" in (tmp_path / "site" / "results.js").read_text()
