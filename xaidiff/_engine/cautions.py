"""What a result says in its notes: all that `xaidiff check` would object to."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

from xaidiff._engine.checks import (
    Finding,
    check_domain,
    check_gradient,
    check_logits,
    check_variation,
)
from xaidiff._engine.placement import Models
from xaidiff._images.framing import Framed
from xaidiff._images.pixels import to_tensor
from xaidiff._images.region import cut
from xaidiff._methods.goal import Goal, decide
from xaidiff._methods.problem import Cache
from xaidiff._models.classifier import probes

_REMEMBERED = 64
_BRIEF = (
    "The prior was trained too briefly to trust, so read fidelity as a rough guide. Each further "
    "'xaidiff fit' trains it on."
)


def first_use(models: Models, cache: Cache) -> tuple[list[str], list[list[float]]]:
    """Once for the models: what the checks object to, and the margins of the probes."""
    if "checks" not in cache:
        x = probes(models.prior.channels, (models.prior.size,) * 2).to(models.device)
        margins = models.classifier.margins(x).tolist()
        gradient = check_gradient(models.classifier, x[-1:])  # one image with a gradient will do
        gradient = gradient if gradient.passed else check_gradient(models.classifier, x)
        findings = check_logits(models.classifier), gradient
        cache["checks"] = [finding.detail for finding in findings if not finding.passed], margins
    return cache["checks"]


def domain(models: Models, cache: Cache, x: Tensor) -> Finding:
    """Whether one image suits the prior. The latest answers are kept, since several ask."""
    if models.prior.is_brief:
        return Finding("images suit the prior", True, "It was fitted to such images.")
    known, key = cache.setdefault("domain", {}), hashlib.sha256(x.cpu().numpy().tobytes()).digest()
    if (finding := known.get(key)) is None:
        if len(known) >= _REMEMBERED:
            known.clear()
        known[key] = finding = check_domain(models.prior, x[None].to(models.device))
    return finding


def objections(
    models: Models, cache: Cache, x: Tensor, examples: Tensor, ask_prior: bool
) -> list[str]:
    """For one image and its counterfactuals."""
    general, probed = first_use(models, cache)
    seen = models.margins(torch.cat([x[None], examples])).cpu()
    margins = torch.cat([torch.tensor(probed), seen])
    findings = (
        check_variation(margins, models.classifier.multilabel, realistic=False),
        *([domain(models, cache, x)] if ask_prior else []),
    )
    return (
        general
        + [_BRIEF] * models.prior.is_brief
        + [finding.detail for finding in findings if not finding.passed]
    )


def changes_with_size(models: Models, framed: Framed, target: Mapping[str, bool] | None) -> bool:
    """Whether the classifier decides otherwise on the file's own pixels than on the framed ones.

    With a target, only the labels that it names count.
    """
    classifier = models.classifier
    sharper = (
        max(classifier.size) > max(framed.image.size) and framed.photo.size != framed.image.size
    )
    if framed.region is None or not (sharper or classifier.channels > models.prior.channels):
        return False
    full = cut(framed.photo, framed.region, max(classifier.size))
    small, native = (
        decide(models.margins(to_tensor(image)[None]).cpu(), classifier.multilabel)
        for image in (framed.image, full)
    )
    counted = Goal.of([target], classifier).named if target and classifier.multilabel else True
    return bool(((small != native) & counted).any())
