"""The adversarial attack, on linear classifiers whose shortest way to the target is known."""

from types import SimpleNamespace

import torch
from known import ignore_steps, models_for, problem_for

from xaidiff.images.pixels import quantise
from xaidiff.methods.adversarial import attack_path


def attack(margins, problem, typical=None):
    editor = typical and SimpleNamespace(typical_for=lambda *_: typical)
    return attack_path(models_for(margins, editor), problem, ignore_steps).at(0.3)


def test_on_a_linear_classifier_it_takes_the_shortest_way():
    weight = torch.randn(3, 16, 16)
    weight *= 5 / weight.norm()
    x = quantise(torch.zeros(1, 3, 16, 16))

    def margins(images):
        return ((images - x) * weight).sum((1, 2, 3))[:, None] - 12

    found = attack(margins, problem_for(x, [1]))
    change = (found - x).flatten()
    assert torch.equal(found, quantise(found))
    assert margins(found) >= 3
    assert torch.cosine_similarity(change, weight.flatten(), dim=0) > 0.99
    assert 3 <= change.norm() <= 3.25  # 15 logits at 5 a unit, in steps of 0.2


def test_a_classifier_without_a_slope_leaves_the_image_alone():
    x = quantise(torch.rand(1, 3, 8, 8))
    assert torch.equal(attack(lambda i: 0 * i.mean((2, 3))[:, :1] - 1, problem_for(x, [1])), x)


def attack_on_brightness(side, **options):
    """The image, and the passes that it took to raise its mean by 0.05."""
    passes = []

    def margins(images):
        passes.append(len(images))
        return 100 * images.mean((1, 2, 3))[:, None] - 2

    x = quantise(torch.zeros(1, 3, side, side))
    return attack(margins, problem_for(x, [1]), **options), len(passes)


def test_a_larger_image_takes_no_more_steps():
    (small, few), (large, many) = map(attack_on_brightness, (64, 192))
    assert many <= few and large.mean() >= 0.05 and large.mean() < small.mean() + 0.01


def test_a_hesitant_classifier_is_pushed_to_half_of_its_typical_log_odds():
    found, _ = attack_on_brightness(16, typical=2.0)
    assert 1 <= 100 * found.mean() - 2 < 2
