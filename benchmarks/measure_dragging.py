"""Time a drag in "Try it yourself", in the app and in a site, against the library.

    xaidiff site --model faces-128 --out site && python -m benchmarks.measure_dragging site

A step's time runs from the slider's event until the new picture and the answers are in the
page. The library's is that of drawing the same picture, and classifying it, on a face that it
has read already. The library draws in full, where a page leaves two steps out until the slider
rests. It exits with 1 if the median ratio is over 3.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch
from playwright.sync_api import Page

from benchmarks.local_app import local_app
from benchmarks.measure_site import MODEL, visiting
from xaidiff.explainer import Explainer
from xaidiff.faces.features import Edit
from xaidiff.models.bundle import read_bundle
from xaidiff.pipeline.placement import plain_torch
from xaidiff.utils.memory import keep_freed_memory

TARGET = 3
STEPS = [round(0.05 * step, 2) for step in range(4, 16)]
# An example, a feature, and the direction of its drag.
DRAGS = [
    ("portrait_02", "smile", 1),
    ("portrait_03", "eyeglasses", 1),
    ("portrait_04", "smile", -1),
    ("portrait_05", "age", 1),
    ("portrait_06", "eyeglasses", -1),
    ("portrait_08", "lipstick", 1),
    ("portrait_10", "blond_hair", 1),
    ("portrait_11", "beard", 1),
]
# The page paints the picture and writes the answers in one go.
DRAG = """async ([feature, amounts]) => {
  const slider = document.querySelector(`[data-feature=${feature}] input`), times = [];
  const answers = document.getElementById("xd-sketch-answers");
  for (const amount of amounts) {
    const start = performance.now();
    await new Promise((resolve) => {
      new MutationObserver(resolve).observe(answers, { childList: true });
      slider.value = amount;
      slider.dispatchEvent(new Event("input"));
    });
    times.push(performance.now() - start);
  }
  return times;
}"""


def in_library(explainer: Explainer, example: str, feature: str, sign: int) -> float:
    """Return a step's median time, in milliseconds."""
    (path,) = (path for path in explainer.bundle.examples if path.stem == example)
    view, times = explainer.face_view(explainer.frame(path), "features"), []
    assert view
    with plain_torch(torch.device("cpu")):
        for amount in STEPS:
            start = time.perf_counter()
            _, picture = view.render(Edit.of({feature: sign * amount}, 0))
            explainer.log_odds(picture)
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def in_page(page: Page, example: str, feature: str, sign: int) -> float:
    """Return a step's median time, in milliseconds."""
    page.check(f'#xd-examples [value="{example}"]')
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    page.wait_for_selector("body[data-xd-state=done] #xd-playground[data-measured=true]")
    return statistics.median(page.evaluate(DRAG, [feature, [sign * step for step in STEPS]]))


def median_ratio(name: str, page: Page, explainer: Explainer) -> float:
    ratios = []
    for example, feature, sign in DRAGS:
        dragged = in_page(page, example, feature, sign)
        page.wait_for_timeout(500)  # or the browser's last work would slow Python down
        drawn = in_library(explainer, example, feature, sign)
        ratios.append(dragged / drawn)
        print(f"{name}, {example}, {feature}: {dragged:.0f} ms and {drawn:.0f} ms", flush=True)
    ratio = statistics.median(ratios)
    print(f"{name}: {ratio:.1f} times the library, from {min(ratios):.1f} to {max(ratios):.1f}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    site = parser.parse_args().site
    keep_freed_memory()
    explainer = Explainer.from_bundle(read_bundle(MODEL), "cpu")
    with visiting(site, explainer.bundle.examples[0]) as page:
        ratios = [median_ratio("The site", page, explainer)]
        with local_app() as (url, _):
            page.goto(url)
            ratios.append(median_ratio("The app", page, explainer))
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
