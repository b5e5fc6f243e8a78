import torch
from known import problem_for

from xaidiff._images.pixels import quantise
from xaidiff._methods.adversarial import attack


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
