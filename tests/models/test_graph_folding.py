"""The quicker copy of a stored graph."""

import pytest
import torch
from torch import nn

from xaidiff._models.freezing import folded
from xaidiff._models.graph import GraphNetwork
from xaidiff._models.torch_files import exported_graph

SHAPE = (2, 3, 8, 8)


class Branching(nn.Module):
    """Its convolution's output is also used without the BatchNorm."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x):
        h = self.convolution(x)
        return h * self.norm(h)


BODIES = {
    "plain": (lambda: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)], 0),
    "no bias or scale": (
        lambda: [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4, eps=0.5, affine=False)],
        0,
    ),
    "pooled": (lambda: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1)], 0),
    "transposed": (lambda: [nn.ConvTranspose2d(3, 3, 2), nn.BatchNorm2d(3)], 1),
    "norm first": (lambda: [nn.BatchNorm2d(3), nn.Conv2d(3, 4, 3)], 1),
    "branching": (lambda: [Branching()], 1),
}


def trained(body):
    model = nn.Sequential(*BODIES[body][0](), nn.Tanh(), nn.Flatten())
    model(3 * torch.randn(SHAPE) + 1)
    return model.eval()


def graph_of(model, x, tmp_path):
    program = torch.export.export(model, (x,))
    arguments, tensors = exported_graph(tmp_path, program, x, True, [])
    (graph := GraphNetwork(**arguments)).load_state_dict(tensors)
    return graph


@pytest.mark.parametrize("body", BODIES)
def test_it_keeps_the_answers_and_their_gradient(body, tmp_path):
    graph = graph_of(model := trained(body), torch.zeros(SHAPE), tmp_path)
    fast, x = folded(graph), torch.randn(3, *SHAPE[1:], requires_grad=True)
    assert sum("batch_norm" in step[1] for step in fast.steps) == BODIES[body][1]
    for network in (fast, graph):
        torch.testing.assert_close(network(x), model(x))
        gradients = (torch.autograd.grad(each(x).square().sum(), x) for each in (network, model))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_model_with_channels_last_is_not_tied_to_the_batch_of_its_export(tmp_path):
    model = trained("pooled").to(memory_format=torch.channels_last)
    assert graph_of(model, torch.zeros(SHAPE), tmp_path).batch is None
