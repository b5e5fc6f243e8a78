"""The browser's JavaScript gives the answers in the golden cases, which it shares with Python."""

import json
import shutil

import pytest
from browsing import file_server, quicker_exports
from golden import FOLDER, GROUPS, check_group, tiny_models

from xaidiff.results import CHECKS
from xaidiff.utils.words import WORDS
from xaidiff.web.files import export_for_browser

pytestmark = pytest.mark.browser

START = "async (site) => (window.golden = await import('./in_browser.js')).start(JSON.parse(site))"


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    """One page for all cases, on a site that has only the worker and the tiny models."""
    bundles = [tiny_models.tiny_bundle(name) for name in tiny_models.NAMES]
    with quicker_exports():
        site, files = export_for_browser(bundles)
    folder = shutil.copytree(FOLDER, tmp_path_factory.mktemp("golden") / "site")
    (folder / "index.html").write_text("")
    for name, path in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(path, folder / name)

    lams = sorted({case["given"]["lam"] for case in GROUPS["explanations"]["cases"]})
    with file_server(folder) as url, browser.new_page() as page:
        page.goto(url)
        page.evaluate(START, json.dumps(site | {"words": WORDS | {"checks": CHECKS}, "lams": lams}))
        yield page


@pytest.mark.parametrize("group", GROUPS)
def test_the_javascript_gives_the_golden_answers(page, group):
    check_group(group, lambda given: page.evaluate(f"(given) => golden.{group}(given)", given))
