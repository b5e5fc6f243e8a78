"""The page behind a proxy, inside another page, and in a link."""

import asyncio
import functools
import shutil
import ssl
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from browsing import card, choose, explain, headline, notice, setting, switch, unfold, upload
from gradio.utils import get_upload_folder
from known import ROOT, WITH_GLASSES, free_port
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
TWO = ROOT / "assets" / "digits" / "2.png"


@pytest.fixture
def secure_url(server):
    """A proxy that ends TLS, and tells the app nothing of it."""
    context, port = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), free_port()
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def pump(source, sink):
        try:
            while data := await source.read(1 << 20):
                sink.write(data)
        except OSError:
            pass
        sink.close()

    async def relay(reader, writer):
        from_app, to_app = await asyncio.open_connection("127.0.0.1", server.page.server_port)
        await asyncio.gather(pump(reader, to_app), pump(from_app, writer))

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    start = asyncio.start_server(relay, "127.0.0.1", port, ssl=context)
    proxy = asyncio.run_coroutine_threadsafe(start, loop).result()
    yield f"https://127.0.0.1:{port}"
    loop.call_soon_threadsafe(proxy.close)


@pytest.fixture
def host(tmp_path):
    """Serves a page with the given body from another port."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()

        def serve(body):
            (tmp_path / "index.html").write_text(f"<!doctype html><body>{body}</body>")
            return f"http://127.0.0.1:{other.server_port}/"

        yield serve
        other.shutdown()


def explains_an_upload(page):
    switch(page, "Digits")
    upload(page, TWO)
    expect(card(page, "counterfactual")).to_contain_text("Target label")


def test_it_works_behind_a_tls_proxy(open_site, secure_url):
    explains_an_upload(open_site(secure_url, ignore_https_errors=True))


def test_it_works_embedded_and_leaves_the_hosts_address_alone(open_site, server, host, visit):
    script = visit().locator("script[type=module][src*='assets/index']").evaluate("(s) => s.src")
    url = host(f'<script type="module" src="{script}"></script><gradio-app src="{server.url}">')
    page = open_site(url, also=server.url)
    explains_an_upload(page)
    assert page.url == url
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    unfold(page, "Downloads").get_by_role("button", name="Copy link").click()
    notice(page).to_contain_text("is copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith(f"{server.url}/?model=digits")


def test_neither_a_link_nor_the_page_around_gets_a_spaces_token(visit):
    page = visit("/?model=digits&__sign=SECRET")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("window.parent = { postMessage: (message) => (window.posted = message) }")
    upload(page, TWO)
    unfold(page, "Downloads").get_by_role("button", name="Copy link").click()
    notice(page).to_have_text("The link is copied. It does not hold your picture.")
    link, posted = (
        page.evaluate("navigator.clipboard.readText()"),
        page.evaluate("posted.queryString"),
    )
    assert "SECRET" in page.url and "SECRET" not in link + posted and "model=digits" in posted
    other = visit(link[link.index("/?") :])
    notice(other).to_contain_text("made for an uploaded picture")


def test_an_expired_upload_is_sent_again_or_named(visit):
    def expire():
        for path in Path(get_upload_folder()).glob(f"*/{WITH_GLASSES.name}"):
            shutil.rmtree(path.parent)

    page = visit()
    upload(page, WITH_GLASSES)
    expire()
    page.evaluate("const now = Date.now; Date.now = () => now() + 31 * 60_000")
    setting(page, "Seed").fill("1")
    choose(page, "eyeglasses: no")
    expect(card(page, "counterfactual")).to_contain_text("eyeglasses: no")
    expire()
    page.reload()  # now the browser has lost the file too
    headline(page).to_contain_text("The picture is gone")


def test_a_request_that_is_cancelled_before_its_stream_opens_stops(visit, server):
    page, held = visit(), []
    setting(page, "The paper's").check()
    page.route("**/call/stream", lambda route: held.append((route, route.fetch())))
    start = len(server.passes)
    explain(page)
    while not held:
        page.wait_for_timeout(20)
    page.get_by_label("The best for the model").check()
    with page.expect_response("**/call/stream/*"):
        held[0][0].fulfill(response=held[0][1])
    counts = [-1, len(server.passes)]
    while counts[-1] != counts[-2]:
        page.wait_for_timeout(1500)
        counts.append(len(server.passes))
    assert counts[-1] - start < 400  # its counterfactual alone needs that many
