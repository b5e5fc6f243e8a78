"""Measure what the app's page waits for when its classifier is slow.

    python -m benchmarks.measure_on_demand

The classifier is SigLIP with two labels in words, and the photo is the page's first example. The
server explains such a classifier *on demand*: it stops after the first result, and computes each
further part when the page asks for it. This script asks for every part in turn. For each, it prints
the processor time, and the images that went through the classifier. The results are in
docs/benchmarks/labels.md.
"""

import time
from dataclasses import replace

from xaidiff import Classifier, Explainer
from xaidiff.app.actions import Actions
from xaidiff.app.offered_models import OfferedModels, offered_examples
from xaidiff.app.request import Request
from xaidiff.utils.memory import keep_freed_memory

LABELS = ("a happy face", "a serious face")
OTHER_LAM = 0.6


def main() -> None:
    keep_freed_memory()  # as the command line does
    classifier = Classifier.from_text(LABELS, align=True)
    explainer = Explainer(classifier=classifier, device="cpu")
    actions = Actions(OfferedModels([explainer]))
    request = Request(explainer.bundle.name, offered_examples(explainer.bundle)[0].stem)
    probabilities = actions.look(request)["probabilities"]
    request = replace(request, target=(min(LABELS, key=probabilities.get),))

    for part in ("", "result", "evidence", "maps", "alternatives", "sweep"):
        asked = replace(request, lam=OTHER_LAM) if part == "result" else request
        start = time.process_time()
        status = ""
        for message in actions.explain(asked, part):
            status = message.get("status", status)  # it counts the images
            if "error" in message:
                raise SystemExit(message["error"])
            if "early" in message or "done" in message:
                print(f"{time.process_time() - start:5.1f} s  {status}", flush=True)


if __name__ == "__main__":
    main()
