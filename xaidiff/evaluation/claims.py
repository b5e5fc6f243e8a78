"""Checking the paper's conclusions against our own measurements, for `xaidiff reproduce`.

The paper (Vaeth et al., 2024, arXiv:2410.20890) explains an image classifier by editing an image
until it gets a chosen *target* label. The command `xaidiff reproduce` repeats its experiments. Our
networks are not the paper's, so our figures cannot equal its tables. But the comparisons between
these kinds of image should come out as in the paper:

- "counterfactual": a realistic edit of the original image that gets the target label.
- "affirmative": a realistic edit of the counterfactual that gets the original label again.
- "adversarial": an unrealistic change of the original that gets the target label.
- "without_closeness": a counterfactual made without the aim of staying near the original.
- "without_validity": a counterfactual made without the aim of getting the target label.

The metrics are "valid" (whether an image has the label that it aims at), "closeness" (its distance
from the original, in grey levels of 255), "closeness_to_counterfactual" (its distance from the
counterfactual), and "fidelity" (its negative ELBO under a diffusion model, in bits per dimension).
For the last three, lower is closer or more realistic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

# For each kind of image, the metrics of each image by name.
Measurements = Mapping[str, Sequence[Mapping[str, float]]]


@dataclass(frozen=True)
class ClaimsConfig:
    """The thresholds that turn the paper's qualitative statements into tests."""

    # The share of the images for which a claim about labels must hold.
    min_share: float = 0.9
    # "Far away" is at least this many times the counterfactuals' mean distance.
    far_factor: float = 1.5


CLAIMS = ClaimsConfig()


@dataclass(frozen=True)
class Claim:
    """One conclusion of the paper, and whether our measurements bear it out.

    Attributes:
        text: The conclusion, as the report shows it.
        holds: Whether it holds.
        evidence: The figures that decide it, such as "15 of 16".
    """

    text: str
    holds: bool
    evidence: str


def _validity_claim(text: str, images: Sequence[Mapping[str, float]], *, valid: bool) -> Claim:
    """Return the claim that most of these images are valid, or that most are not."""
    count = sum(metrics["valid"] == valid for metrics in images)
    holds = count >= CLAIMS.min_share * len(images)
    return Claim(text, holds, evidence=f"{count} of {len(images)}")


def _comparison_claim(text: str, value: float, reference: float, *, holds: bool) -> Claim:
    return Claim(text, holds, evidence=f"{value:.2f} against {reference:.2f}")


def check_claims(measurements: Measurements) -> list[Claim]:
    """Decide each claim whose kinds of image were measured. Counterfactuals must be among those."""

    def mean(kind: str, metric: str) -> float:
        return fmean(metrics[metric] for metrics in measurements[kind])

    counterfactual_distance = mean("counterfactual", "closeness")
    text = "Counterfactuals are valid"
    claims = [_validity_claim(text, measurements["counterfactual"], valid=True)]

    if "affirmative" in measurements:
        text = "Affirmatives are valid"
        claims.append(_validity_claim(text, measurements["affirmative"], valid=True))

        text = "The affirmative is nearer the counterfactual than the original"
        to_counterfactual = mean("affirmative", "closeness_to_counterfactual")
        to_original = mean("affirmative", "closeness")
        holds = to_counterfactual < to_original
        claims.append(_comparison_claim(text, to_counterfactual, to_original, holds=holds))

    if "adversarial" in measurements:
        text = "Adversarial examples are closer"
        distance = mean("adversarial", "closeness")
        holds = distance < counterfactual_distance
        claims.append(_comparison_claim(text, distance, counterfactual_distance, holds=holds))

        text = "Adversarial examples are less realistic"
        adversarial_bits = mean("adversarial", "fidelity")
        counterfactual_bits = mean("counterfactual", "fidelity")
        holds = adversarial_bits > counterfactual_bits
        claims.append(_comparison_claim(text, adversarial_bits, counterfactual_bits, holds=holds))

    if "without_closeness" in measurements:
        text = "Dropping closeness moves far away"
        distance = mean("without_closeness", "closeness")
        holds = distance >= CLAIMS.far_factor * counterfactual_distance
        claims.append(_comparison_claim(text, distance, counterfactual_distance, holds=holds))

    # Without the aim of getting the target label, some algorithms return the original unchanged.
    # The claim below would then be trivially true, so it is skipped if the distance is 0.
    if "without_validity" in measurements and mean("without_validity", "closeness") > 0:
        text = "Dropping validity leaves the label"
        claims.append(_validity_claim(text, measurements["without_validity"], valid=False))
    return claims
