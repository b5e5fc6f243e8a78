"""Measure a written site in Chromium, from a plain file server, against the library.

    xaidiff site --model faces-128 --out site && python -m benchmarks.measure_site site

Times are ratios within this run. It exits with 1 if a target is missed.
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
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import xaidiff
from xaidiff.models.bundle import read_bundle
from xaidiff.results import MAIN_KINDS

MODEL, LABELS = "faces-128", ("eyeglasses", "smiling")
FIRST_FRAME = """(request) => new Promise(async (resolve, reject) => {
  const { localModels } = await xdImport("local.js");
  const local = (window.local ??= localModels(location.href, xdStored.catalogue)).call;
  const stop = new AbortController(), asked = { ...xdStored.catalogue.defaults, ...request };
  const take = ({ frame }) => frame && (stop.abort(), resolve(JSON.stringify(frame, without)));
  const without = (key, value) => (key === "values" ? undefined : value);
  const { path } = xdStored.catalogue.site.models[asked.model].examples[asked.example];
  if (asked.photo) asked.file = await (await fetch(path)).blob();
  const explain = () => local("explain", asked, stop.signal, take);
  local("prepare", asked.model).then(explain).catch(reject);
})"""
BARE_PASS = """async (name) => {
  const { configure, load, run, startRuntime } = await import("./runtime/runtime.js");
  const { runtime, models } = xdStored.catalogue.site, graph = models[name].graphs.edit;
  configure({}, () => {}), startRuntime(runtime);
  const shapes = (await load(graph)).session.inputMetadata.map(({ shape }) => shape);
  const inputs = shapes.map((shape) => new Float32Array(shape.reduce((a, b) => a * b)).fill(0.5));
  let start;
  for (let pass = -10; pass < 100; pass++) {
    if (!pass) start = performance.now();
    await run(graph, ...inputs);
  }
  return (performance.now() - start) / 100;
}"""
CLICK = """() => new Promise((resolve) => {
  const start = performance.now();
  document.getElementById("xd-dismiss").click();
  requestAnimationFrame(() => resolve(performance.now() - start));
})"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def film(portrait: Path, path: Path) -> Path:
    """Two seconds of a swaying face, as Chromium's simulated camera reads them."""
    face = Image.open(portrait).resize((400, 400))
    with path.open("wb") as file:
        for turn in np.linspace(0, 2 * np.pi, 60, endpoint=False):
            scene = Image.new("RGB", (640, 480), ground := "#8a8580")
            tilted = face.rotate(5 * np.cos(turn), Image.Resampling.BICUBIC, fillcolor=ground)
            scene.paste(tilted, (120 + round(30 * np.sin(turn)), 40))
            scene.save(file, "JPEG", quality=90)
    return path


@contextmanager
def visiting(site: Path, portrait: Path) -> Iterator[Page]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        camera = f"--use-file-for-fake-video-capture={film(portrait, Path(scratch, 'c.mjpeg'))}"
        flags = ["--disable-gpu", "--use-fake-device-for-media-stream", camera]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, permissions=["camera"])
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page


def explanations(page: Page, portraits: tuple[Path, ...], upload: bool) -> dict[str, bool]:
    library, rows = xaidiff.load(MODEL, device="cpu"), []
    first = f"bangs={'no' if library.predict(portraits[-1])['bangs'] > 0.5 else 'yes'}"
    warming = {"model": MODEL, "example": portraits[-1].stem, "target": [first]}
    page.evaluate(FIRST_FRAME, warming)
    library.explain(portraits[-1], target=first)
    for portrait in portraits:
        now = library.predict(portrait)
        for label in LABELS:
            page.wait_for_timeout(1000)  # or the browser's last work would slow Python down
            target, start = f"{label}={'no' if now[label] > 0.5 else 'yes'}", time.perf_counter()
            result = library.explain(portrait, target=target)
            examples = [getattr(result, kind) for kind in MAIN_KINDS]
            _ = [each.enlarged for each in examples], [each.evidence for each in examples[1:3]]
            asked = {"model": MODEL, "example": portrait.stem, "target": [target]}
            asked["photo"] = portrait.name if upload else ""
            middle, frame = time.perf_counter(), json.loads(page.evaluate(FIRST_FRAME, asked))
            seconds = time.perf_counter() - middle, middle - start
            data = base64.b64decode(frame["pictures"]["counterfactual"]["image"].split(",")[1])
            image = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), float)
            pairs = list(zip(examples, map(frame["record"].get, MAIN_KINDS), strict=True))
            grey = abs(image - np.asarray(result.counterfactual.image)).mean()
            labels = [ours.labelled_as == theirs["labelled_as"] for ours, theirs in pairs]
            verdicts = [
                ours.verdict.kind == theirs["verdict"]["kind"] for ours, theirs in pairs[1:]
            ]
            bits = max(abs(ours.fidelity - theirs["fidelity"]) for ours, theirs in pairs)
            rows.append((grey, bits, all(labels), all(verdicts), seconds[0] / seconds[1], *seconds))
            print(portrait.stem, target, f"{grey:.3f} {bits:.4f}", labels, verdicts, flush=True)
    greys, bits, labelled, judged, ratios, theirs, ours = zip(*rows, strict=True)
    median = statistics.median
    return {
        f"Counterfactuals differ by {np.mean(greys):.3f} grey levels, at most {max(greys):.3f}": (
            max(greys) <= 0.5
        ),
        f"Fidelities differ by at most {max(bits):.4f}": max(bits) <= 0.02,
        f"The same four labels in {sum(labelled)} of {len(rows)}": all(labelled),
        f"The same three verdicts in {sum(judged)} of {len(rows)}": all(judged),
        f"An explanation takes {median(ratios):.1f} times Python's "
        f"({median(theirs):.2f} s and {median(ours):.2f} s)": median(ratios) <= 4,
    }


def mirror(page: Page, minutes: float, target: str) -> dict[str, bool]:
    def frames() -> int:
        return int(page.get_attribute("#xd-mirror", "data-frames") or 0)

    def memory() -> float:
        browser = psutil.Process().children(recursive=True)
        return sum(each.memory_full_info().uss for each in browser) / 1e6

    page.reload()
    bare = [page.evaluate(BARE_PASS, MODEL)]
    page.click("#xd-reflect")
    page.wait_for_function("document.getElementById('xd-mirror').dataset.frames > 30")
    page.check(f'#xd-target [value="{target}"]')
    page.wait_for_function("document.getElementById('xd-mirror').dataset.frames > 150")
    first, start, clicks, sizes = frames(), time.perf_counter(), [], []
    while time.perf_counter() - start < 60 * minutes:
        page.wait_for_timeout(3000)
        clicks.append(page.evaluate(CLICK))
        sizes.append(memory())
    is_edited = target.replace("=", ": ") in page.locator("#xd-mirror figure").last.inner_text()
    frame = 1000 * (time.perf_counter() - start) / (frames() - first)
    page.click("#xd-unmirror")
    editor = statistics.mean([*bare, page.evaluate(BARE_PASS, MODEL)])
    early, *_, late = (np.median(part) for part in np.array_split(sizes, 5))
    return {
        f"A mirror frame takes {frame / editor:.1f} times a bare pass "
        f"({frame:.0f} ms and {editor:.0f} ms)": frame <= 3 * editor,
        f"The mirror shows {target}": is_edited,
        f"A click is answered within {max(clicks):.0f} ms": max(clicks) <= 200,
        f"Memory: {early:.0f} MB in the first fifth, {late:.0f} MB in the last": late < 1.1 * early,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("--portraits", type=int, default=12)
    parser.add_argument("--upload", action="store_true", help="the browser finds the faces")
    parser.add_argument("--minutes", type=float, default=5, help="of the mirror")
    parser.add_argument("--target", default="eyeglasses=yes", help="of the mirror")
    args = parser.parse_args()
    os.environ["XAIDIFF_BF16"] = "0"  # a browser has none
    portraits = read_bundle(MODEL).examples
    with visiting(args.site, portraits[0]) as page:
        found = (
            explanations(page, portraits[: args.portraits], args.upload) if args.portraits else {}
        )
        found |= mirror(page, args.minutes, args.target) if args.minutes else {}
    for text, passed in found.items():
        print(text + ("" if passed else "  MISSED"))
    sys.exit(not all(found.values()))
