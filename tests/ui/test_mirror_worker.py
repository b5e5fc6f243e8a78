"""The Web Worker's scripts that need no model and have no counterpart in Python.

They download a site's files, and for the live camera view (the mirror) they decide when an edit is
shown and lay it on a frame.
"""

import gzip
import shutil
import threading
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from browsing import file_server

import xaidiff

SCRIPTS = Path(xaidiff.__file__).parent / "web/worker"
CONTENT = np.random.default_rng(0).bytes(20_000)
PACKED = gzip.compress(CONTENT)


@pytest.fixture
def faults():
    """What goes wrong with the next requests for a file whose name starts with "flaky"."""
    return []


@pytest.fixture
def scripts_page(browser, faults, tmp_path):
    shutil.copytree(SCRIPTS, tmp_path / "runtime")
    (tmp_path / "index.html").write_text("")
    (tmp_path / "flaky.bin").write_bytes(PACKED)
    (tmp_path / "flaky.js").write_text("export const answer = 42;")
    has_ended = threading.Event()

    class Flaky(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not (self.path.startswith("/flaky") and faults):
                return super().do_GET()
            fault = faults.pop(0)
            if fault == "refused":
                return self.send_error(503)
            self.send_response(200)
            if fault != "cut with no length":
                self.send_header("Content-Length", str(len(PACKED)))
            self.end_headers()
            self.wfile.write(PACKED[:5000])
            return has_ended.wait() if fault == "stalled" else None

    with file_server(tmp_path, Flaky) as url, browser.new_page() as page:
        page.clock.install()
        page.goto(url)
        yield page
        has_ended.set()


START_DOWNLOAD = """async (size) => {
  const { downloadPacked, listenToDownloads } = await import("./runtime/downloading.js");
  listenToDownloads((progress) => (window.progress = progress));
  window.outcome = downloadPacked("flaky.bin", size).then(
    (bytes) => bytes.length,
    (error) => error.message,
  );
}"""


@pytest.mark.parametrize("fault", ["refused", "cut", "cut with no length", "stalled"])
def test_a_failed_download_names_the_connection_and_can_be_retried(scripts_page, faults, fault):
    faults.append(fault)
    scripts_page.evaluate(START_DOWNLOAD, len(PACKED))
    if fault == "stalled":
        scripts_page.wait_for_function("progress.done > 0")
        scripts_page.clock.fast_forward(31_000)
    message = scripts_page.evaluate("outcome")
    assert "flaky.bin could not be loaded" in message
    assert "Check the connection" in message
    assert scripts_page.evaluate("progress") == {"done": len(PACKED), "total": len(PACKED)}

    scripts_page.evaluate(START_DOWNLOAD, len(PACKED))
    assert scripts_page.evaluate("outcome") == len(CONTENT)


def test_a_script_that_failed_to_load_is_asked_for_again(scripts_page, faults):
    script = """async () => {
      const { importScript } = await import("./runtime/downloading.js");
      return importScript("flaky.js").then(({ answer }) => answer, (error) => error.message);
    }"""
    faults.append("refused")
    assert "Check the connection" in scripts_page.evaluate(script)
    assert scripts_page.evaluate(script) == 42


def test_the_edit_stays_on_at_the_boundary_and_goes_off_once_clearly_met(scripts_page):
    script = """async (allOdds) => {
      const { EditSwitch } = await import("./runtime/mirror_switch.js");
      const editSwitch = new EditSwitch(5);
      return allOdds.map((odds) => {
        editSwitch.update(odds, true);
        return editSwitch.isOn;
      });
    }"""
    half_smile = np.random.default_rng(0).normal(0, 1, 100).tolist()
    is_on = scripts_page.evaluate(script, [-1, *half_smile, *[5] * 60])
    assert all(is_on[:140])
    assert not any(is_on[-5:])


def test_an_overlay_changes_the_frame_only_where_its_tile_has_changed(scripts_page):
    script = """async (levels) => {
      (await import("./runtime/config.js")).useConfig({ pasting: { black_offset: 1.1 } });
      const { overlay } = await import("./runtime/mirror_overlay.js");
      const frame = new ImageData(Uint8ClampedArray.from(levels), 64, 64);
      const region = { corner: [16, 16], right: [32, 0], down: [0, 32] };
      const before = new Float32Array(8 * 8);
      const isInMiddle = (i) => [i % 8, Math.floor(i / 8)].every((at) => at >= 2 && at < 6);
      const after = before.map((_, i) => (isInMiddle(i) ? -1 : 0));
      overlay(frame, { region, size: [8, 8], before, after, isRecolouring: false }, () => 1);
      return [...frame.data];
    }"""
    frame = np.random.default_rng(0).integers(100, 156, (64, 64, 4))
    result = np.reshape(scripts_page.evaluate(script, frame.flatten().tolist()), frame.shape)
    assert result[26:38, 26:38, :3].max() == 0
    result[22:42, 22:42] = frame[22:42, 22:42]
    assert (result == frame).all()
