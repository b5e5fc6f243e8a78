"""Draw the example images of the sportballs and digits bundles into assets/."""

from xaidiff.data.sportballs import paper_cases, sportballs
from xaidiff.explainer import Explainer
from xaidiff.images.pixels import to_image
from xaidiff.io.files import make_folder, shipped
from xaidiff.models.bundle import read_bundle

# The second test scene with no soccer ball and no overlap. The first, which `xaidiff reproduce`
# uses, leaves so little room that a new ball is often clipped.
_SCENE_WITH_ROOM = 12


def main() -> None:
    folder = make_folder(shipped("assets") / "sportballs")
    scenes = paper_cases() | {"none": sportballs(_SCENE_WITH_ROOM)}
    for number, (case, scene) in enumerate(scenes.items(), 1):
        scene.image.save(folder / f"{number}-{case.replace('_', '-')}.png")

    # For each digit, the prior's sample that the classifier is surest of. None is from MNIST.
    digits, folder = (
        Explainer.from_bundle(read_bundle("digits"), "cpu"),
        make_folder(shipped("assets") / "digits"),
    )
    samples = digits.samples(200)
    for label, best in zip(
        digits.classifier.labels, digits.log_odds(samples).argmax(0), strict=True
    ):
        to_image(samples[best]).save(folder / f"{label}.png")


if __name__ == "__main__":
    main()
