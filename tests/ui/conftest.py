import math
import shutil
from dataclasses import dataclass, replace
from unittest import mock

import pytest
from browsing import finished, looked
from known import SIZE, free_port, gaussian_prior, halves

import xaidiff
from xaidiff.app.actions import Actions
from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.jobs import LAMS
from xaidiff.app.on_demand import OnDemandConfig
from xaidiff.app.page import build_page, serve

BUSY = 503
CHROMIUMS = ("chromium", "chromium-browser", "google-chrome")
# Each new visitor's window would start processes for these, which take longer than the page.
UNSEEN = (
    "--disable-features=SpareRendererForSitePerProcess,PreloadTopChromeWebUI,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup"
)


@dataclass
class Server:
    url: str
    page: object
    actions: Actions
    passes: list  # one entry for each pass through the face prior


@pytest.fixture(scope="session")
def server(faces, quick_digits):
    """Only `faces-128` has its enlarger, which takes a quarter of an explanation's time."""
    classifier = xaidiff.Classifier(
        halves(), labels=["<b>x</b>", "=1+1"], multilabel=True, size=SIZE
    )
    toy = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")
    models = "faces-shortcut", "faces-128", quick_digits
    shortcut, *others = (xaidiff.load(name, device="cpu") for name in models)
    small = [e.with_bundle(replace(e.bundle, enlarger=None)) for e in (faces, shortcut)]
    port, passes = free_port(), []
    hook = faces.bundle.denoiser.network.register_forward_hook(lambda *_: passes.append(1))
    with mock.patch("xaidiff.app.page.build_page", wraps=build_page) as built:
        page = serve([*small, *others, toy], port=port, block=False)
    yield Server(f"http://127.0.0.1:{port}", page, *built.call_args.args, passes)
    page.close()
    hook.remove()


@pytest.fixture(autouse=True)
def no_server_errors(capfd):
    yield
    out, err = capfd.readouterr()
    assert "Traceback" not in out + err, out + err


@pytest.fixture(scope="module", autouse=True)
def few_lams():
    """A sweep of all eleven values would take most of each browser test's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xaidiff.app.jobs.LAMS", (0.0, 0.2, 0.3, 1.0))
        yield


@pytest.fixture(scope="module", autouse=True)
def no_slow_classifiers():
    """A busy machine must not make a test's tiny classifier count as slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xaidiff.app.on_demand.ON_DEMAND", OnDemandConfig(slow_seconds=math.inf))
        yield


@pytest.fixture
def all_lams(monkeypatch):
    monkeypatch.setattr("xaidiff.app.jobs.LAMS", LAMS)


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    with playwright.chromium.launch(
        executable_path=next(filter(None, map(shutil.which, CHROMIUMS)), None),
        args=["--disable-gpu", "--use-fake-device-for-media-stream", UNSEEN],
        ignore_default_args=["--disable-back-forward-cache"],
    ) as chromium:
        yield chromium


@pytest.fixture
def open_site(browser):
    """Open a page as a new visitor. Script errors, server errors and outside requests fail."""
    contexts, problems = [], []

    def open_page(url, size=(1280, 800), also="data:", script="", **options):
        own = (url.partition("?")[0].removesuffix("index.html"), "data:", "blob:", also)
        viewport = dict(zip(("width", "height"), size, strict=True))
        contexts.append(browser.new_context(viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", problems.append)
        page.on(
            "response", lambda r: r.status >= 500 and r.status != BUSY and problems.append(r.url)
        )
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        if script:
            page.add_init_script(script)
        page.goto(url)
        looked(page)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def visit(open_site, server):
    """The opening example is left to finish, so that the server can replay it to later visits."""

    def open_app(query="", **options):
        page = open_site(server.url + query, **options)
        if not query:
            finished(page)
        return page

    return open_app


@pytest.fixture
def no_replays(server, monkeypatch):
    """For a test that changes how results are made, or counts the work."""
    monkeypatch.setattr(server.actions, "replays", ExpiringCache(1))
    monkeypatch.setattr("xaidiff.app.actions._is_shareable", lambda *_: False)
