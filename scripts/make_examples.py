"""Draw the example images of the sportballs and digits bundles into assets/."""

import torch

import xaidiff
from xaidiff._data.sportballs import paper_cases
from xaidiff._evaluation.prior_checks import sample_prior
from xaidiff._files import make_folder, shipped
from xaidiff._images.pixels import to_image


def main() -> None:
    folder = make_folder(shipped("assets") / "sportballs")
    for number, (case, scene) in enumerate(paper_cases().items(), 1):
        scene.image.save(folder / f"{number}-{case.replace('_', '-')}.png")

    # For each digit, the prior's sample that the classifier is surest of. None is from MNIST.
    digits, folder = xaidiff.load("digits", device="cpu"), make_folder(shipped("assets") / "digits")
    samples = sample_prior(digits.prior, 200, torch.device("cpu"))
    for label, best in zip(digits.labels, digits._engine.margins(samples).argmax(0), strict=True):
        to_image(samples[best]).save(folder / f"{label}.png")


if __name__ == "__main__":
    main()
