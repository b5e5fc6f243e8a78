"""Turning a caller's network into the graph that a bundle stores."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.classifier import Classifier, alike
from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import GraphNetwork, describe_program
from xaidiff.loaders.torch_files import Graph, script_graph


class CannotStore(InputError):
    """The classifier works, but no bundle can hold it."""


class _ScoresOnly(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.scores_in = classifier.network, classifier.scores_in

    def forward(self, x: Tensor) -> Any:
        return self.scores_in(self.network(x))


def _trace(classifier: Classifier, sample: Tensor) -> Graph:
    network = classifier.network
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in network.modules()):
        return script_graph("it", network, sample[:1], len(classifier.labels))
    with warnings.catch_warnings(action="ignore"):
        batch = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(_ScoresOnly(classifier), (sample,), dynamic_shapes=(batch,))
    return describe_program(program, "network.")


def export_graph(classifier: Classifier) -> Graph:
    """A recipe and tensors for the classifier's network, checked against the network itself."""
    classifier = classifier.to(torch.device("cpu"))
    shape = (3, classifier.channels, *classifier.size)
    x = 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1
    try:
        recipe, tensors = _trace(classifier, classifier.prepare(x[:2]).contiguous())
        (replay := GraphNetwork(**recipe)).load_state_dict(tensors)
        for batch in (x, x[:1]):
            if not alike(classifier.outputs(batch, replay), classifier.outputs(batch)):
                raise ValueError("its exported graph gives other logits")
    except Exception as error:  # tracing raises whatever the model's code does
        raise CannotStore(
            f"This classifier cannot be saved in a bundle: {first_line(error).rstrip('.')}. "
            "'xaidiff fit --classifier module:function' saves all else, and works beside it."
        ) from error
    return {"architecture": "graph", **recipe}, tensors
