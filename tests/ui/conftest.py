import shutil
from dataclasses import dataclass

import pytest
from known import SIZE, free_port, gaussian_prior, halves

import xaidiff
from xaidiff._ui.page import serve

BUSY = 503
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@dataclass
class Server:
    url: str
    page: object
    passes: list  # one entry for each pass through the face prior


@pytest.fixture(scope="session")
def server(faces, digits):
    classifier = xaidiff.Classifier(
        halves(), labels=["<b>x</b>", "=1+1"], multilabel=True, size=SIZE
    )
    toy = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")
    others = [xaidiff.load(name, device="cpu") for name in ("faces-shortcut", "sportballs")]
    port, passes = free_port(), []
    hook = faces._engine.prior.network.register_forward_hook(lambda *_: passes.append(1))
    page = serve([each._engine for each in (faces, *others, digits, toy)], port=port, block=False)
    yield Server(f"http://127.0.0.1:{port}", page, passes)
    page.close()
    hook.remove()


@pytest.fixture(autouse=True)
def no_server_errors(capfd):
    yield
    out, err = capfd.readouterr()
    assert "Traceback" not in out + err, out + err


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, BROWSERS)), None)
        arguments = ["--disable-gpu", "--use-fake-device-for-media-stream"]
        chromium = playwright.chromium.launch(executable_path=path, args=arguments)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, server):
    """Open the page as a new visitor. Script errors, server errors and outside requests fail."""
    contexts, problems = [], []

    def leaves(request):
        return not request.url.startswith((server.url, "data:", "blob:"))

    def open_page():
        contexts.append(browser.new_context(viewport={"width": 1280, "height": 800}))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", problems.append)
        page.on(
            "response", lambda r: r.status >= 500 and r.status != BUSY and problems.append(r.url)
        )
        page.on("request", lambda r: leaves(r) and problems.append(r.url))
        page.goto(server.url)
        page.locator(".xd-seen > img").wait_for()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
