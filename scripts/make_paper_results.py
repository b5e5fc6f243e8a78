"""Run the paper's sampler on each example face and label, into assets/paper-sampler/.

It takes about 20 minutes on one core. Run it again when the faces or their models change.
"""

import os

from tqdm.auto import tqdm

from xaidiff._engine.engine import Engine
from xaidiff._engine.enlarging import Enlargements
from xaidiff._files import make_folder, shipped, write_json
from xaidiff._images.framing import Framed
from xaidiff._memory import keep_freed_memory
from xaidiff._models.bundles.bundle import read_bundle
from xaidiff._render.drawing import photo_bytes
from xaidiff._render.folder import result_record
from xaidiff._results import Explanation
from xaidiff._settings import Settings
from xaidiff._ui.paper_results import FOLDER, MODEL, RECORD, picture_paths


def stored(engine: Engine, framed: Framed, example: str, target: str) -> dict[str, object]:
    """Write one counterfactual's pictures, and return its entry in the record."""
    settings = engine.completed(Settings(engine.target([target]), method="paper"))
    examples = engine.examples(framed, settings, ["original", "counterfactual"])
    original, found = examples["original"], examples["counterfactual"]
    exact, sharp = picture_paths(example, target)
    found.image.save(exact, optimize=True)
    enlarged = Enlargements(framed, engine.bundle, engine.placement, None).of(found.image)
    sharp.write_bytes(photo_bytes(enlarged))

    # A result needs four examples. The two that were not computed are left out of the record.
    result = Explanation(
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
    engine, results = Engine(read_bundle(MODEL), "cpu"), []
    folder = make_folder(shipped("assets") / FOLDER)
    for path in tqdm(engine.bundle.examples):
        framed = engine.frame(path)
        for label, probability in engine.predict(framed).items():
            target = f"{label}={'no' if probability > 0.5 else 'yes'}"
            results.append(stored(engine, framed, path.stem, target))
    write_json(folder / RECORD, {"fingerprint": engine.bundle.fingerprint(), "results": results})


if __name__ == "__main__":
    main()
