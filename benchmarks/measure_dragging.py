"""Time how fast xaidiff's web page follows a slider, against the same work in Python.

    xaidiff site --model faces-128 --out site && python -m benchmarks.measure_dragging site

The page's section "Try it yourself" has a slider for each *face feature*: a named edit, such as a
smile or a beard, that is drawn by warping and recolouring the photo. At every step of a slider, the
face is drawn and classified anew. This script drags sliders in Chromium, on both kinds of page:
the *site*, a static page that runs the models in the browser, and the *app*, which asks a server.

In the page, a step lasts from the slider's event until the new picture and the classifier's answers
are shown. In the Python library, it is the time to draw and classify the same picture, on a face
that has been analysed already. The library draws in full, while a page leaves out the two slowest
stages until the slider rests.

It exits with 1 if either page's median ratio to the library is over 3.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from playwright.sync_api import Page

from benchmarks.local_app import local_app
from benchmarks.measure_site import MODEL, visiting
from xaidiff.explainer import Explainer
from xaidiff.faces.features import Edit
from xaidiff.models.bundle import read_bundle
from xaidiff.pipeline.placement import plain_torch
from xaidiff.utils.memory import keep_freed_memory


@dataclass(frozen=True)
class DragTestConfig:
    """The steps of a drag, and the speed that it must reach."""

    # The slider's positions, as distances from 0, where the face is unchanged.
    positions: tuple[float, ...] = tuple(round(0.05 * step, 2) for step in range(4, 16))
    # A step in the page may take this many times as long as in the library.
    max_ratio: float = 3
    # The pause after a drag in the page, without which the browser's last work would slow Python.
    pause_ms: int = 500


DRAG_TEST = DragTestConfig()


class Drag(NamedTuple):
    """A drag of one feature's slider, on one of the model's example portraits."""

    portrait: str
    feature: str
    # 1 adds the feature, and -1 takes it away.
    sign: int

    @property
    def amounts(self) -> list[float]:
        """The slider's value at each step."""
        return [self.sign * position for position in DRAG_TEST.positions]


DRAGS = [
    Drag("portrait_02", "smile", 1),
    Drag("portrait_03", "eyeglasses", 1),
    Drag("portrait_04", "smile", -1),
    Drag("portrait_05", "age", 1),
    Drag("portrait_06", "eyeglasses", -1),
    Drag("portrait_08", "lipstick", 1),
    Drag("portrait_10", "blond_hair", 1),
    Drag("portrait_11", "beard", 1),
]

# Runs in the page, and returns the milliseconds of each step. The page paints the picture and
# writes the answers in one go, so a change of the answers marks the end of a step.
_TIME_STEPS_JS = """async ([feature, amounts]) => {
  const slider = document.querySelector(`[data-feature=${feature}] input`);
  const answers = document.getElementById("xd-sketch-answers");
  const times = [];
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


def time_in_library(explainer: Explainer, drag: Drag) -> float:
    """Return the median time of a step in Python, in milliseconds."""
    paths = {path.stem: path for path in explainer.bundle.examples}
    face = explainer.face_view(explainer.frame(paths[drag.portrait]), "features")
    assert face, "every example portrait has a face"
    times = []
    with plain_torch(torch.device("cpu")):  # the state of torch in which xaidiff runs its models
        for amount in drag.amounts:
            start = time.perf_counter()
            edit = Edit.from_amounts({drag.feature: amount}, style=0)
            _, classifier_input = face.render(edit)
            explainer.log_odds(classifier_input)
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def time_in_page(page: Page, drag: Drag) -> float:
    """Return the median time of a step in the page, in milliseconds."""
    page.check(f'#xd-examples [value="{drag.portrait}"]')
    # The section starts its work when it comes into view. The drag waits until the page is idle.
    page.locator("#xd-sketch-box").scroll_into_view_if_needed()
    page.wait_for_selector("body[data-xd-state=done] #xd-playground[data-measured=true]")
    return statistics.median(page.evaluate(_TIME_STEPS_JS, [drag.feature, drag.amounts]))


def compare_drags(title: str, page: Page, explainer: Explainer) -> float:
    """Print both times of every drag, and return the median ratio of the page's to Python's."""
    ratios = []
    for drag in DRAGS:
        page_ms = time_in_page(page, drag)
        page.wait_for_timeout(DRAG_TEST.pause_ms)
        library_ms = time_in_library(explainer, drag)
        ratios.append(page_ms / library_ms)
        times = f"{page_ms:.0f} ms and {library_ms:.0f} ms"
        print(f"{title}, {drag.portrait}, {drag.feature}: {times}", flush=True)
    ratio = statistics.median(ratios)
    print(f"{title}: {ratio:.1f} times the library, from {min(ratios):.1f} to {max(ratios):.1f}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("site", type=Path)
    args = parser.parse_args()

    keep_freed_memory()  # the allocator's setting that the command `xaidiff` uses too
    explainer = Explainer.from_bundle(read_bundle(MODEL), "cpu")
    with visiting(args.site, explainer.bundle.examples[0]) as page:
        site_ratio = compare_drags("The site", page, explainer)
        with local_app() as (url, _):
            page.goto(url)
            app_ratio = compare_drags("The app", page, explainer)
    if max(site_ratio, app_ratio) > DRAG_TEST.max_ratio:
        sys.exit(1)


if __name__ == "__main__":
    main()
