"""Measure xaidiff's static site in Chromium: whether it agrees with Python, and how fast it is.

    xaidiff site --model faces-128 --out site && python -m benchmarks.measure_site site

The *site* is a web page that runs the models in the visitor's browser. It is served here from a
plain file server, and put to two tests.

1. Explanations. The site and the Python library explain the same portraits, each with a *target*
   such as "smiling=yes". An explanation has four images. The main one is the *counterfactual*, an
   edit that gives the photo the target. Each image has the classifier's label and a *fidelity*,
   which rates its realism in bits per dimension. The three edited ones also have a *verdict* on
   whether their label survives small perturbations. The two sides must agree on all of these.
2. The *mirror*, which is the page's live camera view with the edit drawn on every frame. It runs
   on a simulated camera, and must keep its frame rate, answer clicks, and leak no memory.

Speeds are judged as ratios within this run, since the times themselves depend on the machine. It
exits with 1 if any check is missed. The results are in docs/benchmarks/.
"""

import argparse
import base64
import functools
import io
import json
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import xaidiff
from xaidiff.models.bundle import read_bundle
from xaidiff.results import MAIN_KINDS, Result

MODEL = "faces-128"
FLIPPED_LABELS = ("eyeglasses", "smiling")
_VIDEO_SIZE = (640, 480)
_VIDEO_FRAMES = 60  # two seconds
_VIDEO_BACKGROUND = "#8a8580"


@dataclass(frozen=True)
class SiteTestConfig:
    """The limits that the site must keep, and the waits of the test."""

    # The mean absolute difference between the two sides' counterfactuals, in grey levels of 255.
    max_grey_difference: float = 0.5
    # The difference between their fidelities, in bits per dimension.
    max_fidelity_difference: float = 0.02
    # An explanation may take this many times as long as in Python.
    max_time_ratio: float = 4
    # A frame of the mirror may take this many times as long as one pass of the editor network.
    max_frame_ratio: float = 3
    # Milliseconds from a click to the next paint, while the mirror runs.
    max_click_ms: float = 200
    # The browser's memory at the end of the mirror's run stays under this many times the first.
    max_memory_growth: float = 1.1
    # The pause before Python is timed, without which the browser's last work would slow it.
    pause_ms: int = 1000
    # The mirror's target is chosen after this many frames.
    frames_before_target: int = 30
    # The mirror's timing starts after this many frames.
    warm_up_frames: int = 150
    # The time between two samples of the click's delay and of memory.
    sample_interval_ms: int = 3000
    # The longest wait for anything in the page.
    timeout_ms: int = 120_000


SITE_TEST = SiteTestConfig()

# The next three functions run in the page. The site defines `xdImport`, which imports one of its
# modules, and `xdStored`, which describes its models.

# Starts an explanation in a worker of its own, and returns the first complete result as JSON.
_EXPLAIN_JS = """async (request) => {
  const { localModels } = await xdImport("local.js");
  const { catalogue } = xdStored;
  window.local ??= localModels(location.href, catalogue);
  const fullRequest = { ...catalogue.defaults, ...request };
  if (fullRequest.photo) {
    const { path } = catalogue.site.models[fullRequest.model].examples[fullRequest.example];
    const response = await fetch(path);
    fullRequest.file = await response.blob();
  }
  await window.local.call("prepare", fullRequest.model);

  const stop = new AbortController();
  const dropArrays = (key, value) => (key === "values" ? undefined : value);
  return new Promise((resolve, reject) => {
    const onMessage = ({ frame }) => {
      if (!frame) return;
      stop.abort();
      resolve(JSON.stringify(frame, dropArrays));
    };
    window.local.call("explain", fullRequest, stop.signal, onMessage).catch(reject);
  });
}"""
# Returns the mean milliseconds of a bare pass: the editor network alone, on a constant input. The
# editor edits a face in one pass, so this is a yardstick for what a frame could cost here.
_TIME_EDITOR_JS = """async (model) => {
  const warmUpPasses = 10;
  const timedPasses = 100;
  const { configure, load, run, startRuntime } = await import("./runtime/runtime.js");
  const { runtime, models } = xdStored.catalogue.site;
  const graph = models[model].graphs.edit;
  configure({}, () => {});
  startRuntime(runtime);
  const { session } = await load(graph);
  const inputs = session.inputMetadata.map(({ shape }) => {
    const length = shape.reduce((a, b) => a * b);
    return new Float32Array(length).fill(0.5);
  });
  for (let pass = 0; pass < warmUpPasses; pass++) await run(graph, ...inputs);
  const start = performance.now();
  for (let pass = 0; pass < timedPasses; pass++) await run(graph, ...inputs);
  return (performance.now() - start) / timedPasses;
}"""
# Clicks a harmless button, and returns the milliseconds until the page next paints.
_TIME_CLICK_JS = """() => new Promise((resolve) => {
  const start = performance.now();
  document.getElementById("xd-dismiss").click();
  requestAnimationFrame(() => resolve(performance.now() - start));
})"""


class Check(NamedTuple):
    """A line of the report, and whether its figure is within the limit."""

    text: str
    passed: bool


class Comparison(NamedTuple):
    """How the site's explanation of one portrait compares with the library's."""

    # The mean absolute difference between the counterfactuals, in grey levels.
    grey_difference: float
    # The largest difference in fidelity among the four images.
    fidelity_difference: float
    same_labels: bool
    same_verdicts: bool
    site_seconds: float
    library_seconds: float


class _QuietHandler(SimpleHTTPRequestHandler):
    """Serves files without logging each request."""

    def log_message(self, *_: Any) -> None:
        pass


def write_camera_video(portrait: Path, path: Path) -> None:
    """Write a loop of a swaying face as MJPEG, which Chromium can play as its camera."""
    face = Image.open(portrait).resize((400, 400))
    with path.open("wb") as file:
        for phase in np.linspace(0, 2 * np.pi, _VIDEO_FRAMES, endpoint=False):
            degrees = 5 * np.cos(phase)
            left = 120 + round(30 * np.sin(phase))
            tilted = face.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=_VIDEO_BACKGROUND)
            frame = Image.new("RGB", _VIDEO_SIZE, _VIDEO_BACKGROUND)
            frame.paste(tilted, (left, 40))
            frame.save(file, "JPEG", quality=90)


@contextmanager
def visiting(site: Path, portrait: Path) -> Iterator[Page]:
    """Serve a site's folder locally, and yield it open in Chromium, with a portrait on camera."""
    handler = functools.partial(_QuietHandler, directory=site)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        video = Path(scratch, "camera.mjpeg")
        write_camera_video(portrait, video)
        flags = [
            "--disable-gpu",
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-video-capture={video}",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, permissions=["camera"])
        page.set_default_timeout(SITE_TEST.timeout_ms)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page


def _opposite_target(label: str, probability: float) -> str:
    """Return the target that flips a label which now has this probability."""
    return f"{label}={'no' if probability > 0.5 else 'yes'}"


def _explain_in_library(library: xaidiff.Explainer, portrait: Path, target: str) -> Result:
    """Explain a portrait in Python, including the parts that are computed only when read.

    The site always makes the enlarged pictures and the evidence maps, which show the pixels that
    mattered. So a fair timing must make them here too.
    """
    result = library.explain(portrait, target=target)
    for kind in MAIN_KINDS:
        _ = getattr(result, kind).enlarged
    _ = result.counterfactual.evidence
    _ = result.affirmative.evidence
    return result


def _explain_in_site(page: Page, portrait: Path, target: str, upload: bool) -> dict[str, Any]:
    """Explain an example portrait in the browser, and return its "record" and its "pictures".

    With `upload`, the browser finds the face itself. Otherwise it uses Python's stored crop.
    """
    request = {
        "model": MODEL,
        "example": portrait.stem,
        "target": [target],
        "photo": portrait.name if upload else "",
    }
    return json.loads(page.evaluate(_EXPLAIN_JS, request))


def _decode_image(data_url: str) -> np.ndarray:
    """Return the RGB pixels in a data URL, as floats from 0 to 255."""
    content = base64.b64decode(data_url.split(",")[1])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), float)


def compare_explanation(
    page: Page, library: xaidiff.Explainer, portrait: Path, target: str, upload: bool
) -> Comparison:
    """Explain one portrait on both sides, and print and return how they differ."""
    page.wait_for_timeout(SITE_TEST.pause_ms)
    start = time.perf_counter()
    library_result = _explain_in_library(library, portrait, target)
    library_seconds = time.perf_counter() - start
    start = time.perf_counter()
    site_result = _explain_in_site(page, portrait, target, upload)
    site_seconds = time.perf_counter() - start

    site_image = _decode_image(site_result["pictures"]["counterfactual"]["image"])
    grey = abs(site_image - np.asarray(library_result.counterfactual.image)).mean()
    same_labels = []
    same_verdicts = []
    fidelity_differences = []
    for kind in MAIN_KINDS:
        in_library = getattr(library_result, kind)
        in_site = site_result["record"][kind]
        same_labels.append(in_library.labelled_as == in_site["labelled_as"])
        fidelity_differences.append(abs(in_library.fidelity - in_site["fidelity"]))
        if kind != "original":
            same_verdicts.append(in_library.verdict.kind == in_site["verdict"]["kind"])
    bits = max(fidelity_differences)
    print(portrait.stem, target, f"{grey:.3f} {bits:.4f}", same_labels, same_verdicts, flush=True)
    return Comparison(
        grey_difference=grey,
        fidelity_difference=bits,
        same_labels=all(same_labels),
        same_verdicts=all(same_verdicts),
        site_seconds=site_seconds,
        library_seconds=library_seconds,
    )


def _summarise(comparisons: list[Comparison]) -> list[Check]:
    """Return the checks of agreement and of speed, over all the explanations."""
    count = len(comparisons)
    greys = [row.grey_difference for row in comparisons]
    bits = max(row.fidelity_difference for row in comparisons)
    same_labels = sum(row.same_labels for row in comparisons)
    same_verdicts = sum(row.same_verdicts for row in comparisons)
    ratio = statistics.median(row.site_seconds / row.library_seconds for row in comparisons)
    site_seconds = statistics.median(row.site_seconds for row in comparisons)
    library_seconds = statistics.median(row.library_seconds for row in comparisons)
    return [
        Check(
            f"Counterfactuals differ by {np.mean(greys):.3f} grey levels, at most {max(greys):.3f}",
            passed=max(greys) <= SITE_TEST.max_grey_difference,
        ),
        Check(
            f"Fidelities differ by at most {bits:.4f}",
            passed=bits <= SITE_TEST.max_fidelity_difference,
        ),
        Check(f"The same four labels in {same_labels} of {count}", same_labels == count),
        Check(f"The same three verdicts in {same_verdicts} of {count}", same_verdicts == count),
        Check(
            f"An explanation takes {ratio:.1f} times Python's "
            f"({site_seconds:.2f} s and {library_seconds:.2f} s)",
            passed=ratio <= SITE_TEST.max_time_ratio,
        ),
    ]


def check_explanations(page: Page, portraits: Sequence[Path], upload: bool) -> list[Check]:
    """Flip two labels of each portrait, in the site and in the library, and compare them."""
    library = xaidiff.load(MODEL, device="cpu")
    # An untimed explanation makes both sides load their models.
    warm_up_portrait = portraits[-1]
    warm_up_target = _opposite_target("bangs", library.predict(warm_up_portrait)["bangs"])
    _explain_in_site(page, warm_up_portrait, warm_up_target, upload=False)
    library.explain(warm_up_portrait, target=warm_up_target)

    comparisons = []
    for portrait in portraits:
        probabilities = library.predict(portrait)
        for label in FLIPPED_LABELS:
            target = _opposite_target(label, probabilities[label])
            comparisons.append(compare_explanation(page, library, portrait, target, upload))
    return _summarise(comparisons)


def _mirror_frame_count(page: Page) -> int:
    return int(page.get_attribute("#xd-mirror", "data-frames") or 0)


def _wait_for_mirror_frames(page: Page, count: int) -> None:
    page.wait_for_function(f"document.getElementById('xd-mirror').dataset.frames > {count}")


def _browser_megabytes() -> float:
    """Return the private memory of all child processes, which are the browser and its driver."""
    processes = psutil.Process().children(recursive=True)
    return sum(process.memory_full_info().uss for process in processes) / 1e6


def check_mirror(page: Page, minutes: float, target: str) -> list[Check]:
    """Run the mirror with a target for some minutes, and check its speed and its memory."""
    page.reload()
    editor_ms_before = page.evaluate(_TIME_EDITOR_JS, MODEL)
    page.click("#xd-reflect")  # opens the mirror
    _wait_for_mirror_frames(page, SITE_TEST.frames_before_target)
    page.check(f'#xd-target [value="{target}"]')
    _wait_for_mirror_frames(page, SITE_TEST.warm_up_frames)

    first_frame = _mirror_frame_count(page)
    start = time.perf_counter()
    click_ms = []
    megabytes = []
    while time.perf_counter() - start < 60 * minutes:
        page.wait_for_timeout(SITE_TEST.sample_interval_ms)
        click_ms.append(page.evaluate(_TIME_CLICK_JS))
        megabytes.append(_browser_megabytes())
    answers_for_edit = page.locator("#xd-mirror figure").last.inner_text()
    elapsed_ms = 1000 * (time.perf_counter() - start)
    frame_ms = elapsed_ms / (_mirror_frame_count(page) - first_frame)

    page.click("#xd-unmirror")  # closes it
    editor_ms_after = page.evaluate(_TIME_EDITOR_JS, MODEL)
    editor_ms = statistics.mean([editor_ms_before, editor_ms_after])
    fifths = np.array_split(megabytes, 5)
    early_memory = np.median(fifths[0])
    late_memory = np.median(fifths[-1])
    return [
        Check(
            f"A mirror frame takes {frame_ms / editor_ms:.1f} times a bare pass "
            f"({frame_ms:.0f} ms and {editor_ms:.0f} ms)",
            passed=frame_ms <= SITE_TEST.max_frame_ratio * editor_ms,
        ),
        Check(f"The mirror shows {target}", passed=target.replace("=", ": ") in answers_for_edit),
        Check(
            f"A click is answered within {max(click_ms):.0f} ms",
            passed=max(click_ms) <= SITE_TEST.max_click_ms,
        ),
        Check(
            f"Memory: {early_memory:.0f} MB in the first fifth, {late_memory:.0f} MB in the last",
            passed=late_memory < SITE_TEST.max_memory_growth * early_memory,
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("site", type=Path)
    parser.add_argument("--portraits", type=int, default=12)
    parser.add_argument("--upload", action="store_true", help="the browser finds the faces")
    parser.add_argument("--minutes", type=float, default=5, help="of the mirror")
    parser.add_argument("--target", default="eyeglasses=yes", help="of the mirror")
    args = parser.parse_args()

    os.environ["XAIDIFF_BF16"] = "0"  # a browser has no bfloat16, so Python must not use it either
    portraits = read_bundle(MODEL).examples
    checks = []
    with visiting(args.site, portraits[0]) as page:
        if args.portraits:
            checks += check_explanations(page, portraits[: args.portraits], args.upload)
        if args.minutes:
            checks += check_mirror(page, args.minutes, args.target)
    for check in checks:
        print(check.text if check.passed else f"{check.text}  MISSED")
    if not all(check.passed for check in checks):
        sys.exit(1)


if __name__ == "__main__":
    main()
