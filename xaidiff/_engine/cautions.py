"""What a result says in its notes: all that `xaidiff check` would object to."""

from collections.abc import Mapping

import torch
from torch import Tensor

from xaidiff._engine.checks import check_domain, check_gradient, check_logits, check_variation
from xaidiff._engine.placement import Models
from xaidiff._images.framing import Framed
from xaidiff._images.pixels import to_tensor
from xaidiff._images.region import cut
from xaidiff._methods.goal import Goal, decide
from xaidiff._methods.problem import Cache
from xaidiff._models.classifier import probes


def first_use(models: Models, cache: Cache) -> tuple[list[str], list[list[float]]]:
    """Once for the models: what the checks object to, and the margins of the probes."""
    if "checks" not in cache:
        x = probes(models.prior.channels, (models.prior.size,) * 2).to(models.device)
        margins = models.classifier.margins(x).tolist()
        findings = check_logits(models.classifier), check_gradient(models.classifier, x)
        cache["checks"] = [finding.detail for finding in findings if not finding.passed], margins
    return cache["checks"]


def objections(models: Models, cache: Cache, x: Tensor, examples: Tensor) -> list[str]:
    """For one image and its counterfactuals."""
    general, probed = first_use(models, cache)
    seen = models.margins(torch.cat([x[None], examples])).cpu()
    margins = torch.cat([torch.tensor(probed), seen])
    findings = (
        check_variation(margins, models.classifier.multilabel, realistic=False),
        check_domain(models.prior, x[None].to(models.device)),
    )
    return general + [finding.detail for finding in findings if not finding.passed]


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
