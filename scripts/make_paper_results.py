"""Run the paper's sampler on each example face and label, into assets/paper-sampler/.

It takes about 20 minutes on one core. Run it again when the faces or their models change.
"""

import os

from tqdm.auto import tqdm

from xaidiff.app.paper_results import FOLDER, MODEL, RECORD, picture_paths
from xaidiff.config import Settings
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.io.files import make_folder, shipped, write_json
from xaidiff.models.bundle import read_bundle
from xaidiff.pipeline.enlarging import Enlargements
from xaidiff.results import Result
from xaidiff.utils.memory import keep_freed_memory
from xaidiff.viz.drawing import photo_bytes
from xaidiff.viz.result_folder import result_record


def stored(explainer: Explainer, framed: Framed, example: str, target: str) -> dict[str, object]:
    """Write one counterfactual's pictures, and return its entry in the record."""
    settings = explainer.completed(Settings(explainer.target([target]), method="paper"))
    examples = explainer.examples(framed, settings, ["original", "counterfactual"])
    original, found = examples["original"], examples["counterfactual"]
    exact, sharp = picture_paths(example, target)
    found.image.save(exact, optimize=True)
    enlarged = Enlargements(framed, explainer.placement, None).enlarged(found.image)
    sharp.write_bytes(photo_bytes(enlarged))

    # A result needs four examples. The two that were not computed are left out of the record.
    result = Result(
        original=original,
        counterfactual=found,
        affirmative=original,
        adversarial=original,
        settings=settings,
        model=MODEL,
        multilabel=True,
    )
    whole = result_record(result)
    record = {key: whole[key] for key in ("multilabel", "settings", "counterfactual")}
    return {"example": example, "target": target, "record": record}


def main() -> None:
    os.environ["XAIDIFF_BF16"] = "0"  # as in a browser, which measures the other side
    keep_freed_memory()
    explainer, results = Explainer.from_bundle(read_bundle(MODEL), "cpu"), []
    folder = make_folder(shipped("assets") / FOLDER)
    for path in tqdm(explainer.bundle.examples):
        framed = explainer.frame(path)
        for label, probability in explainer.predict_framed(framed).items():
            target = f"{label}={'no' if probability > 0.5 else 'yes'}"
            results.append(stored(explainer, framed, path.stem, target))
    write_json(folder / RECORD, {"fingerprint": explainer.bundle.fingerprint(), "results": results})


if __name__ == "__main__":
    main()
