"""The page keeps its place: on a slow line, on a broken one, and after Back."""

import contextlib
import socket
import socketserver
import threading
import time
import zipfile

import pytest
from browsing import (
    answers,
    card,
    choose,
    download,
    explain,
    finished,
    group_photo,
    headline,
    notice,
    paint,
    pick,
    seen,
    setting,
    shown,
    status,
    switch,
    unfold,
    upload,
)
from known import PORTRAITS, ROOT, WITH_GLASSES, distance, wait_until
from PIL import Image
from playwright.sync_api import expect

from xaidiff.app.actions import Actions

pytestmark = pytest.mark.browser


class Relay(socketserver.BaseRequestHandler):
    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(self.server.delay)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def handle(self):
        if self.server.is_cut:
            return
        with socket.create_connection(self.server.app) as app:
            self.server.open.append(self.request)
            threading.Thread(target=self.pump, args=(self.request, app), daemon=True).start()
            self.pump(app, self.request)


class Line(socketserver.ThreadingTCPServer):
    """Between the browser and the app. It can be slowed down, and cut."""

    daemon_threads, delay, is_cut = True, 0, False

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.app, self.open = ("127.0.0.1", port), []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def cut(self):
        self.is_cut = True
        for each in self.open:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def line(server):
    with Line(server.page.server_port) as started:
        threading.Thread(target=started.serve_forever, daemon=True).start()
        yield started
        started.shutdown()


def is_about(page, faces, photo, face=None):
    """Whether the answers and the result both belong to this picture."""
    framed = faces.frame(photo, face=face).image
    return distance(shown(page, "original"), framed) == distance(seen(page), framed) == 0


def start_a_long_run(page):
    setting(page, "The paper's").check()
    headline(page).to_contain_text("waits until you press Explain")
    explain(page)
    status(page).to_contain_text("Counterfactual…")


@pytest.mark.parametrize("during", [False, True], ids=["before a run", "during a run"])
def test_an_upload_survives_a_dropped_connection(open_site, line, faces, during):
    page = open_site(line.url)
    upload(page, WITH_GLASSES)
    setting(page, "The paper's").check()
    if during:
        explain(page)
        status(page).to_contain_text("Counterfactual…")
    line.cut()
    if not during:
        explain(page)
    headline(page).to_contain_text("connection to the server was lost")
    setting(page, "The best for the model").check()
    headline(page).to_contain_text("connection to the server was lost")
    line.is_cut = False
    page.get_by_role("button", name="Try again").click()
    assert is_about(page, faces, WITH_GLASSES)


@pytest.mark.parametrize("during", [False, True], ids=["after a run", "during a run"])
def test_the_page_works_after_back(visit, server, no_replays, during):
    page = visit("?model=digits")
    finished(page)
    page.evaluate("addEventListener('pageshow', (event) => (window.restored = event.persisted))")
    ask = "document.querySelector('#xd-target [value=\"8\"]').click()"
    if during:
        page.evaluate(ask)
    page.goto(f"{server.url}/robots.txt")
    page.go_back(wait_until="commit")
    assert page.evaluate("window.restored"), "the page did not come from the back/forward cache"
    if not during:
        page.evaluate(ask)
    wait_until(lambda: page.evaluate("document.body.dataset.xdState") == "done")
    assert "Target: 8" in page.evaluate("document.getElementById('xd-status').textContent")


def test_a_reload_keeps_the_upload_and_the_target(visit, faces):
    page = visit()
    upload(page, WITH_GLASSES)
    choose(page, "eyeglasses: no")
    page.reload()
    assert is_about(page, faces, WITH_GLASSES)
    status(page).to_contain_text("eyeglasses: no")


def test_a_new_photo_clears_the_old_answers_at_once(open_site, line, faces):
    page = open_site(line.url)
    finished(page)
    line.delay = 0.3
    pick(page, WITH_GLASSES)
    assert page.locator("#xd-cards img[src], .xd-stripe b, .xd-says").count() == 0
    line.delay = 0
    assert is_about(page, faces, WITH_GLASSES)


def test_a_late_answer_about_a_face_is_dropped(visit, faces, monkeypatch, tmp_path):
    page, look, asked, released, answered = (
        visit(),
        Actions.look,
        *(threading.Event() for _ in "123"),
    )

    def slow_for_a_face(self, request):
        answer = look(self, request)
        if request.face:
            asked.set()
            released.wait(60)
            answered.set()
        return answer

    upload(page, group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[0]))
    monkeypatch.setattr(Actions, "look", slow_for_a_face)
    page.get_by_role("radio", name="Face 2").click()
    assert asked.wait(60)
    pick(page, PORTRAITS[2])
    released.set()
    assert answered.wait(60)
    assert is_about(page, faces, PORTRAITS[2])


def test_a_new_photo_stops_the_old_work(visit, server, faces):
    page, start = visit(), len(server.passes)
    start_a_long_run(page)
    pick(page, WITH_GLASSES)
    headline(page).to_contain_text("waits until you press Explain")
    setting(page, "The best for the model").check()
    assert is_about(page, faces, WITH_GLASSES)
    assert len(server.passes) - start < 800  # the abandoned run alone needed that many


@pytest.mark.parametrize("moment", ["waiting", "sweeping", "done"])
def test_a_new_target_clears_the_old_result(open_site, line, no_replays, moment):
    page = open_site(f"{line.url}?model=digits&example=4&target=9")
    line.delay = 0.05
    choose(page, "8")
    if moment != "waiting":
        status(page).to_contain_text("Target: 8")
    if moment == "done":
        finished(page)
    choose(page, "6")
    assert "Target: 8" not in page.locator("#xd-status").text_content()
    finished(page)
    for stop in unfold(page, "The trade-off").locator("#xd-film button:has(img)").all():
        stop.click()
        status(page).to_contain_text("Target: 6")


def test_an_upload_stays_when_the_model_changes(visit):
    page = visit()
    upload(page, WITH_GLASSES)
    switch(page, "Faces")
    answers(page).to_contain_text("eyeglasses: yes")
    assert seen(page).size == (128, 128)


def test_back_returns_to_the_question_before(visit):
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    pick(page, ROOT / "assets/digits/2.png")
    switch(page, "Faces")
    page.go_back()
    page.go_back()
    status(page).to_contain_text("Target: 9")
    expect(page.locator("#xd-examples :checked")).to_have_value("4")
    page.go_forward()
    expect(page.locator("#xd-examples :checked")).to_have_value("2")


@pytest.mark.parametrize(("target", "cause"), [("hat", "does not know"), ("4", "“4” already")])
def test_a_link_never_runs_another_target(visit, target, cause):
    page = visit(f"?model=digits&example=4&target={target}")
    headline(page).to_contain_text(cause)
    expect(page.locator("#xd-target :checked, .xd-stripe b")).to_have_count(0)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("model=<i>cats</i>&example=4&target=9", "the model “<i>cats</i>”, which is not here"),
        ("model=digits&example=tom&target=9", "the example “tom”, which is not here"),
    ],
)
def test_a_link_to_what_is_not_there_says_so(visit, query, text):
    page = visit(f"?{query}")
    notice(page).to_contain_text(text)
    expect(card(page, "counterfactual")).to_contain_text("label")
    page.get_by_role("button", name="Dismiss").click()
    notice(page).to_be_empty()


def test_a_region_outlives_a_reload_and_a_link_says_that_it_lacks_it(visit, server):
    page, held = visit("?model=digits"), []
    canvas = unfold(page, "What if only here?").locator("canvas")
    page.route("**/run/look", lambda route: held.append(route), times=1)
    pick(page, ROOT / "assets/digits/4.png")
    canvas.click(force=True)  # there is no picture to paint on yet
    held[0].continue_()
    status(page).to_contain_text("Target")
    status(page).not_to_contain_text("painted")
    paint(page, [(0.2, 0.3), (0.8, 0.3)])
    strokes = canvas.evaluate("(canvas) => canvas.toDataURL()")
    page.reload()
    status(page).to_contain_text("only the painted region may change")
    assert canvas.evaluate("(canvas) => canvas.toDataURL()") == strokes
    notice(page).to_be_empty()
    notice(visit(page.url.removeprefix(server.url))).to_contain_text("never hold a painted region")


def test_an_example_is_explained_once_for_all_visitors_and_an_upload_for_each(visit, server):
    def passes_for(action):
        start = len(server.passes)
        finished(action())
        return len(server.passes) - start

    def with_upload():
        upload(page := visit(), WITH_GLASSES)
        return page

    link = "?model=faces&example=portrait_07&target=blond=yes&seed=41"
    assert passes_for(lambda: visit(link)) > 0 == passes_for(lambda: visit(link))
    assert passes_for(with_upload) > 0 < passes_for(with_upload)


def test_a_result_that_the_server_has_dropped_can_still_be_downloaded(visit, server, monkeypatch):
    monkeypatch.setattr(server.actions.downloads._explanations, "_capacity", 1)
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    finished(visit("?model=digits&example=1&target=7"))
    archive = zipfile.ZipFile(download(page, "Exact PNGs"))
    saved = Image.open(archive.open("counterfactual.png"))
    assert distance(saved, shown(page, "counterfactual")) == 0
