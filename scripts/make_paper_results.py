"""Compute the stored results of the paper's sampler, into assets/paper-sampler/.

    python scripts/make_paper_results.py

xaidiff explains a classifier with a *counterfactual*: an edit of a photo that gives it a *target*,
such as "smiling=yes". The web page can set the default method's counterfactual beside that of the
diffusion sampler in the paper that xaidiff builds on. That sampler is too slow to run while a
visitor waits. So this script runs it beforehand, to flip each label of each example face.

It writes two pictures for each result, and one JSON file with the measurements of all. That file
holds a fingerprint of the models, by which stale results are recognised. Run the script again when
the example faces or their models change. It takes about 20 minutes on one core.
"""

import os

from tqdm.auto import tqdm

from xaidiff.app.paper_results import FOLDER, MODEL, RECORD, picture_paths
from xaidiff.config import Settings
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.io.files import make_folder, shipped_path, write_json
from xaidiff.models.bundle import read_bundle
from xaidiff.pipeline.enlarging import Enlargements
from xaidiff.results import Result
from xaidiff.utils.memory import keep_freed_memory
from xaidiff.viz.drawing import webp_bytes
from xaidiff.viz.result_folder import result_record


def compute_result(
    explainer: Explainer, face: Framed, example_name: str, target: str
) -> dict[str, object]:
    """Write one counterfactual's pictures, and return its entry for the JSON file.

    Args:
        explainer: Holds the classifier and the diffusion model.
        face: The example's photo, together with the crop of it that the classifier gets.
        example_name: The photo's file name, without its suffix.
        target: The wanted answer, such as "smiling=yes".
    """
    settings = explainer.with_defaults(Settings(explainer.target([target]), method="paper"))
    examples = explainer.examples(face, settings, ["original", "counterfactual"])
    original = examples["original"]
    counterfactual = examples["counterfactual"]

    # One picture has the exact pixels that the classifier got. The other is enlarged for display.
    exact_path, enlarged_path = picture_paths(example_name, target)
    counterfactual.image.save(exact_path, optimize=True)
    enlargements = Enlargements(face, explainer.placement, face=None)
    enlarged_path.write_bytes(webp_bytes(enlargements.enlarged(counterfactual.image)))

    # A `Result` needs four images. The original stands in for the two that were not computed, and
    # they are left out of the stored record.
    result = Result(
        original=original,
        counterfactual=counterfactual,
        affirmative=original,
        adversarial=original,
        settings=settings,
        model=MODEL,
        multilabel=True,
    )
    full_record = result_record(result)
    record = {key: full_record[key] for key in ("multilabel", "settings", "counterfactual")}
    return {"example": example_name, "target": target, "record": record}


def main() -> None:
    # These results are compared with a browser's, and a browser has no bfloat16.
    os.environ["XAIDIFF_BF16"] = "0"
    keep_freed_memory()  # an allocator setting, for speed
    explainer = Explainer.from_bundle(read_bundle(MODEL), "cpu")
    folder = make_folder(shipped_path("assets") / FOLDER)
    results = []
    for path in tqdm(explainer.bundle.examples):
        face = explainer.frame(path)
        for label, probability in explainer.predict_framed(face).items():
            opposite = "no" if probability > 0.5 else "yes"
            results.append(compute_result(explainer, face, path.stem, f"{label}={opposite}"))
    write_json(folder / RECORD, {"fingerprint": explainer.bundle.fingerprint(), "results": results})


if __name__ == "__main__":
    main()
