"""The paper's claims, each decided by measured figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

Measured = Mapping[str, Sequence[Mapping[str, float]]]  # kind -> one set of metrics an image

MOST = 0.9  # the share of images for which a claim about labels must hold
FAR = 1.5  # "far away" is at least this many times the counterfactual's distance


@dataclass(frozen=True)
class Claim:
    text: str
    holds: bool
    evidence: str


def check_claims(measured: Measured) -> list[Claim]:
    """The claims that the measured kinds can decide."""

    def mean(kind: str, metric: str) -> float:
        return fmean(metrics[metric] for metrics in measured[kind])

    def labelled(text: str, kind: str, valid: bool) -> Claim:
        count, total = sum(m["valid"] == valid for m in measured[kind]), len(measured[kind])
        return Claim(text, count >= MOST * total, f"{count} of {total}")

    def below(text: str, low: float, high: float) -> Claim:
        return Claim(text, low < high, f"{low:.2f} against {high:.2f}")

    near = mean("counterfactual", "closeness")
    claims = [labelled("Counterfactuals are valid", "counterfactual", True)]
    if "affirmative" in measured:
        text = "The affirmative is nearer the counterfactual than the original"
        apart = mean("affirmative", "closeness_to_counterfactual"), mean("affirmative", "closeness")
        claims += [labelled("Affirmatives are valid", "affirmative", True), below(text, *apart)]
    if "adversarial" in measured:
        real, unreal = mean("counterfactual", "fidelity"), mean("adversarial", "fidelity")
        claims += [
            below("Adversarial examples are closer", mean("adversarial", "closeness"), near),
            Claim(
                "Adversarial examples are less realistic",
                unreal > real,
                f"{unreal:.2f} against {real:.2f}",
            ),
        ]
    if "without_closeness" in measured:
        far = mean("without_closeness", "closeness")
        evidence = f"{far:.2f} against {near:.2f}"
        claims.append(Claim("Dropping closeness moves far away", far >= FAR * near, evidence))
    if "without_validity" in measured and mean("without_validity", "closeness") > 0:
        # A sampler that returns the photo itself would meet this by construction.
        claims.append(labelled("Dropping validity leaves the label", "without_validity", False))
    return claims
