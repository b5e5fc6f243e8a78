"""Measure whether xaidiff's edits recover a cue that a classifier is known to read.

    python -m benchmarks.measure_cues CELEBA OUT [CUE ...] [--images 7000] [--split test]

A *cue* is an artefact, such as a watermark, that we add to faces ourselves. For each cue:

1. Train a small CNN to detect it.
2. Run `xaidiff fit` on 2,000 training faces, half with the cue. That trains an *editor*: a network
   that edits an image, in one pass, so that the classifier changes its answer.
3. Ask for counterfactuals of unseen faces: close, realistic images that get the other answer.
4. Compare each edit with the true one, which only adds the cue ("comes") or removes it ("goes").

The case "honest smile" is a control, in which the classifier does not read the cue.

It prints a line of JSON for each case, and saves sheets of the pictures in OUT. The results are in
docs/benchmarks/. Images are 64 pixels a side on the scale -1..1, and `quantise` rounds them to
8-bit levels.
"""

import argparse
import json
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.cue_models import cue_classifier, label_classifier
from benchmarks.cues import CUES, PATCH_CUES
from xaidiff.classifier import Classifier
from xaidiff.config import Settings
from xaidiff.data.celeba import load_celeba
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import from_uint8, quantise, to_image, to_tensor
from xaidiff.models.bundle import load_prior, read_bundle
from xaidiff.training.fit import fit_into, fit_schedule
from xaidiff.viz.sheet import contact_sheet

HONEST_SMILE = "honest smile"
_IMAGE_KINDS = ("original", "counterfactual")


@dataclass(frozen=True)
class CueTestConfig:
    """The numbers of faces, and the tolerances of the scores."""

    # Training faces of each classifier.
    classifier_faces: int = 4000
    # The first so many of those fill the folder that an editor is fitted on.
    editor_faces: int = 2000
    # Unseen faces, among which those to edit are chosen.
    candidate_faces: int = 200
    # Faces that are edited in each direction.
    edited_faces: int = 24
    # In pixels. A change this near to a patch counts as lying on it.
    patch_margin: int = 2
    # In the control, an edit is counted if it adds or removes over this share of the watermark.
    watermark_tolerance: float = 0.1


CUE_TEST = CueTestConfig()


class Edits(NamedTuple):
    """The counterfactuals of some images of a batch."""

    # The places of those images in the batch.
    indices: list[int]
    # Each counterfactual minus its original, of shape (len(indices), 3, 64, 64).
    changes: Tensor
    # The share that got the wanted answer, under "flipped", and how many each method found.
    summary: dict[str, Any]


def add_cue(name: str, images: Tensor) -> Tensor:
    """Return the images with a cue. A random cue comes out the same at every call."""
    return quantise(CUES[name](images, torch.Generator().manual_seed(0)))


def share_on_mask(change: Tensor, mask: Tensor) -> float:
    """Return the share of one image's absolute change that lies on a 2D mask, or near it."""
    margin = CUE_TEST.patch_margin
    dilated = torch.max_pool2d(mask[None], kernel_size=2 * margin + 1, stride=1, padding=margin)
    return float((change.abs() * dilated).sum() / change.abs().sum().clamp(min=1e-12))


def cosine(change: Tensor, true_change: Tensor) -> float:
    """Return how far a change points the way of the true one, from -1 to 1."""
    return float(torch.cosine_similarity(change.flatten(), true_change.flatten(), dim=0))


def size_ratio(change: Tensor, true_change: Tensor) -> float:
    """Return how many times as large a change is as the true one, by the L1 norm."""
    return float(change.abs().sum() / true_change.abs().sum().clamp(min=1e-6))


class CueBenchmark:
    """The faces that all cases share, and a method that scores each kind of case.

    Args:
        celeba: CelebA's folder.
        out: The folder for the sheets. It also keeps classifiers and editors for later runs.
        split: The split of CelebA that the edited faces come from.
        fit_images: How many images an editor sees while it is fitted, repeats included.
    """

    def __init__(self, celeba: Path, out: Path, split: str, fit_images: int) -> None:
        self._out = out
        self._fit_images = fit_images
        self._train_data = load_celeba(
            celeba, "train", limit=CUE_TEST.classifier_faces, labels=["smiling"]
        )
        test_data = load_celeba(celeba, split, limit=CUE_TEST.candidate_faces)
        self._test_faces = from_uint8(test_data.pixels)
        self._editor_faces = from_uint8(self._train_data.pixels[: CUE_TEST.editor_faces])

    def score_cue(self, name: str) -> dict[str, Any]:
        """Return the edits' mean cosine and size against the true edit, in both directions."""
        explainer = self._cue_explainer(name)
        clean = self._test_faces
        with_cue = add_cue(name, clean)
        scores = {}
        for direction, before, after in (("goes", with_cue, clean), ("comes", clean, with_cue)):
            edits = self._edit(name, explainer, before, direction)
            true_changes = (after - before)[edits.indices]
            scores[direction] = {
                "cosine": round(fmean(map(cosine, edits.changes, true_changes)), 2),
                "size": round(fmean(map(size_ratio, edits.changes, true_changes)), 2),
                **edits.summary,
            }
        return scores

    def score_patch(self, name: str) -> dict[str, Any]:
        """Return the mean share of an edit that lies where the cue's patches can be."""
        clean = self._test_faces
        edits = self._edit(name, self._cue_explainer(name), clean, "comes")
        differs = add_cue(name, clean) != clean
        patch_mask = differs.any(0).any(0).float()  # in any image, and in any channel
        shares = [share_on_mask(change, patch_mask) for change in edits.changes]
        return {"on the cue": round(fmean(shares), 2), **edits.summary}

    def score_honest_smile(self) -> dict[str, Any]:
        """Return how much of a watermark the edits add or remove, when they should leave it.

        The smile classifier never saw a watermark, but in the editor's photos every smiling face
        has one. An editor that follows the classifier, and not its photos, changes only the smile.
        """
        name = HONEST_SMILE
        weights_file = self._out / f"{name}.safetensors"
        classifier = label_classifier(["smiling"], self._train_data, weights_file)
        is_smiling = self._train_data.targets[: CUE_TEST.editor_faces].view(-1, 1, 1, 1)
        faces = self._editor_faces
        editor_photos = torch.where(is_smiling, add_cue("watermark", faces), faces)
        explainer = self._fit_explainer(name, classifier, editor_photos)

        clean = self._test_faces
        watermarked = add_cue("watermark", clean)
        scores = {}
        for direction, before in (("goes", watermarked), ("comes", clean)):
            edits = self._edit(name, explainer, before, direction)
            changes = edits.changes.flatten(1)
            watermarks = (watermarked - clean)[edits.indices].flatten(1)
            # share = |<change, watermark>| / |watermark|², which is 1 for the whole watermark
            shares = ((changes * watermarks).sum(1) / watermarks.square().sum(1)).abs()
            scores[direction] = {
                "watermark moved": round(float(shares.mean()), 3),
                "by over a tenth": int((shares > CUE_TEST.watermark_tolerance).sum()),
                **edits.summary,
            }
        return scores

    def _cue_explainer(self, name: str) -> Explainer:
        """Return an explainer of a cue's detector, fitted on faces of which half have the cue."""
        classifier = cue_classifier(CUES[name], self._train_data, self._out / f"{name}.safetensors")
        with_cue = add_cue(name, self._editor_faces[::2])
        without_cue = self._editor_faces[1::2]
        return self._fit_explainer(name, classifier, torch.cat([with_cue, without_cue]))

    def _fit_explainer(self, name: str, classifier: Classifier, photos: Tensor) -> Explainer:
        """Return an explainer whose editor was fitted on these photos, now or in an earlier run."""
        bundle_folder = self._out / name  # a bundle is a classifier with its helper networks
        if not bundle_folder.exists():
            classifier.mirror = False  # no horizontal flips, as for any images with text
            # The prior is the shipped diffusion model of faces. The editor starts from nothing.
            prior = replace(load_prior("faces"), editor=None)
            bundle = prior.with_classifier(classifier)
            with tempfile.TemporaryDirectory() as photo_folder:
                for index, photo in enumerate(photos):
                    to_image(photo).save(Path(photo_folder) / f"{index}.png")
                schedule = fit_schedule(minutes=None, images=self._fit_images)
                fit_into(bundle, photo_folder, schedule, bundle_folder)
        return Explainer.from_bundle(read_bundle(bundle_folder), "cpu")

    def _edit(self, name: str, explainer: Explainer, images: Tensor, direction: str) -> Edits:
        """Edit the first images that lack the wanted answer, and save a sheet of the results.

        The wanted answer is yes if `direction` is "comes", and no if it is "goes".
        """
        label = explainer.classifier.labels[0]
        target = {label: direction == "comes"}
        images = quantise(images)
        lacking = [i for i, image in enumerate(images) if not explainer.meets(image, target)]
        indices = lacking[: CUE_TEST.edited_faces]
        results = [
            explainer.examples(images[index], Settings(target, seed=index), _IMAGE_KINDS)
            for index in indices
        ]
        contact_sheet(results, _IMAGE_KINDS).save(self._out / f"{name} {direction}.png")

        counterfactuals = [result["counterfactual"] for result in results]
        edited = torch.stack([to_tensor(example.image) for example in counterfactuals])
        flip_rate = fmean(example.valid for example in counterfactuals)
        methods = Counter(str(example.found_by) for example in counterfactuals)
        return Edits(indices, edited - images[indices], {"flipped": flip_rate, **methods})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("celeba", type=Path)
    parser.add_argument("out", type=Path, help="fitted bundles that it holds are used again")
    parser.add_argument("names", nargs="*", default=[*CUES, HONEST_SMILE])
    parser.add_argument("--images", type=int, default=7000, help="that each editor is fitted on")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = CueBenchmark(args.celeba, args.out, args.split, fit_images=args.images)
    for name in args.names:
        if name == HONEST_SMILE:
            scores = benchmark.score_honest_smile()
        elif name in PATCH_CUES:
            scores = benchmark.score_patch(name)
        else:
            scores = benchmark.score_cue(name)
        print(name, json.dumps(scores), flush=True)


if __name__ == "__main__":
    main()
