"""The page keeps its place: on a slow line, on a broken one, and after Back."""

import contextlib
import socket
import socketserver
import threading
import time
import zipfile

import pytest
from browsing import (
    card,
    download,
    explain,
    finished,
    group_photo,
    pick,
    seen,
    shown,
    status,
    stroke,
    switch,
    upload,
)
from known import PORTRAITS, ROOT, WITH_GLASSES, distance, wait_until
from PIL import Image
from playwright.sync_api import expect

from xaidiff._ui.actions import Actions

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


def is_about(page, faces, photo, target, face=None):
    """Whether the panel and the result both belong to this request."""
    expect(card(page, "counterfactual")).to_contain_text(target)
    framed = faces._engine.frame(photo, face=face).image
    return distance(shown(page, "original"), framed) == distance(seen(page), framed) == 0


def start_a_long_run(page):
    page.get_by_text("Seed, method and more").click()
    page.get_by_label("The paper's").check()
    explain(page)
    status(page).to_contain_text("Counterfactual…")


@pytest.mark.parametrize("during", [False, True], ids=["before a run", "during a run"])
def test_an_upload_survives_a_dropped_connection(open_site, line, faces, during):
    page = open_site(line.url)
    upload(page, WITH_GLASSES)
    if during:
        explain(page)
        expect(card(page, "counterfactual")).to_contain_text("eyeglasses: no")
    line.cut()
    if not during:
        explain(page)
    status(page).to_contain_text("connection to the server was lost")
    line.is_cut = False
    explain(page)
    assert is_about(page, faces, WITH_GLASSES, "eyeglasses: no")


@pytest.mark.parametrize("during", [False, True], ids=["before a run", "during a run"])
def test_explain_works_after_back(visit, server, during):
    page = visit()
    switch(page, "Digits")
    page.evaluate("addEventListener('pageshow', (event) => (window.restored = event.persisted))")
    if during:
        explain(page)
    page.goto(f"{server.url}/robots.txt")
    page.go_back(wait_until="commit")
    assert page.evaluate("window.restored"), "the page did not come from the back/forward cache"
    if not during:
        page.evaluate("document.getElementById('xd-explain').click()")
    wait_until(lambda: page.evaluate("document.body.dataset.xdState") == "done")
    assert "Target label" in page.evaluate("document.getElementById('xd-cards').textContent")


def test_a_reload_keeps_the_upload_and_the_target(visit, faces):
    page = visit()
    upload(page, WITH_GLASSES)
    page.reload()
    assert is_about(page, faces, WITH_GLASSES, "eyeglasses: no")


def test_explain_right_after_a_new_photo_asks_about_that_photo(open_site, line, faces):
    page = open_site(line.url)
    line.delay = 0.2
    pick(page, WITH_GLASSES)
    explain(page)
    expect(page.locator(".xd-seen")).to_have_text("Looking…")
    line.delay = 0
    assert is_about(page, faces, WITH_GLASSES, "eyeglasses: no")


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
    explain(page)
    assert is_about(page, faces, PORTRAITS[2], "eyeglasses: yes")


def test_a_new_photo_stops_the_old_work(visit, server, faces):
    page, start = visit(), len(server.passes)
    start_a_long_run(page)
    pick(page, WITH_GLASSES)
    status(page).to_have_text("Press Explain.")
    page.get_by_label("The best for the model").check()
    explain(page)
    assert is_about(page, faces, WITH_GLASSES, "eyeglasses: no")
    assert len(server.passes) - start < 800  # the abandoned run alone needed that many


@pytest.mark.parametrize("moment", ["waiting", "sweeping", "done"])
def test_a_new_target_clears_the_old_result(open_site, line, moment):
    page = open_site(line.url)
    switch(page, "Digits")
    page.locator("#xd-target").get_by_label("8").check()
    line.delay = 0.05
    explain(page)
    if moment != "waiting":
        status(page).to_contain_text("Target: 8")
    if moment == "done":
        finished(page)
    page.locator("#xd-target").get_by_label("6").check()
    status(page).to_have_text("Press Explain.")
    expect(page.locator("#xd-cards img")).to_have_count(0)
    explain(page)
    finished(page)
    for stop in page.locator(".xd-film [data-lam]").all():
        stop.click()
        status(page).to_contain_text("Target: 6")


def test_an_upload_stays_when_the_model_changes(visit):
    page = visit()
    upload(page, WITH_GLASSES)
    switch(page, "Faces")
    expect(page.locator(".xd-seen")).to_contain_text("eyeglasses: yes")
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


@pytest.mark.parametrize(("target", "cause"), [("hat", "does not know"), ("4", "meets already")])
def test_a_link_never_runs_another_target(visit, target, cause):
    page = visit(f"?model=digits&example=4&target={target}")
    expect(page.locator("#xd-linked")).to_contain_text(cause)
    status(page).to_have_text("Press Explain.")
    expect(page.locator("#xd-target :checked")).to_have_count(0)


def test_a_region_is_painted_only_on_a_picture_and_outlives_a_reload(visit):
    page, held = visit("?model=digits"), []
    canvas = page.locator(".xd-painter-region canvas")
    page.get_by_text("What if only here?").click()
    page.route("**/run/look", lambda route: held.append(route), times=1)
    pick(page, ROOT / "assets/digits/4.png")
    canvas.click(force=True)
    held[0].continue_()
    explain(page)
    status(page).to_contain_text("Target")
    status(page).not_to_contain_text("painted")
    stroke(page, canvas, [(0.2, 0.3), (0.8, 0.3)])
    strokes = canvas.evaluate("(canvas) => canvas.toDataURL()")
    page.reload()
    status(page).to_contain_text("only the painted region may change")
    assert canvas.evaluate("(canvas) => canvas.toDataURL()") == strokes


def test_a_result_that_the_server_has_dropped_can_still_be_downloaded(visit, monkeypatch):
    monkeypatch.setattr("xaidiff._ui.downloads._MOST_KEPT", 1)
    page = visit("?model=digits&example=4&target=9")
    finished(page)
    finished(visit("?model=digits&example=1&target=7"))
    archive = zipfile.ZipFile(download(page, "Exact PNGs"))
    saved = Image.open(archive.open("counterfactual.png"))
    assert distance(saved, shown(page, "counterfactual")) == 0
