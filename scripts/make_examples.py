"""Remake the example images that come with the models "sportballs" and "digits".

    python scripts/make_examples.py

The app offers these images to a visitor who has none to upload. They overwrite those in
assets/sportballs/ and assets/digits/.

SportBalls is a data set of synthetic scenes with balls, which xaidiff draws itself. Its classifier
says whether a scene has a soccer ball. The digits are not taken from MNIST. They are samples of the
model's *prior*, which is an unconditional diffusion model of handwritten digits.
"""

from pathlib import Path

from xaidiff.data.sportballs import paper_cases, sportballs
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import to_image
from xaidiff.io.files import make_folder, shipped_path
from xaidiff.models.bundle import read_bundle

# The number of the second test scene with no soccer ball and no overlap. The first, which
# `xaidiff reproduce` uses, leaves so little room that a new ball is often clipped.
_SCENE_WITH_ROOM = 12
# The ten example digits are chosen among this many samples.
_DIGIT_SAMPLES = 200


def write_scenes(folder: Path) -> None:
    """Write a scene for each case that the paper behind xaidiff shows, as "1-CASE.png" and on."""
    scenes = paper_cases() | {"none": sportballs(_SCENE_WITH_ROOM)}
    for number, (case, scene) in enumerate(scenes.items(), start=1):
        scene.image.save(folder / f"{number}-{case.replace('_', '-')}.png")


def write_digits(folder: Path) -> None:
    """Write, for each digit, the sample in which the classifier is surest of that digit."""
    explainer = Explainer.from_bundle(read_bundle("digits"), "cpu")
    samples = explainer.samples(_DIGIT_SAMPLES)
    log_odds = explainer.log_odds(samples)  # of shape (samples, digits)
    for digit, best_index in zip(explainer.classifier.labels, log_odds.argmax(0), strict=True):
        to_image(samples[best_index]).save(folder / f"{digit}.png")


def main() -> None:
    assets = shipped_path("assets")
    write_scenes(make_folder(assets / "sportballs"))
    write_digits(make_folder(assets / "digits"))


if __name__ == "__main__":
    main()
