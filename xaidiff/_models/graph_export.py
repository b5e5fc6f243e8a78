"""Turning a caller's network into the graph that a bundle stores."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff._errors import InputError, first_line
from xaidiff._models.classifier import TorchClassifier
from xaidiff._models.graph import GraphNetwork, describe_program
from xaidiff._models.outputs import logits_in

_TOLERANCE = 1e-3


def _trace(network: nn.Module, sample: Tensor) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        batch = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(network, (sample,), dynamic_shapes=(batch,))
    return describe_program(program, "network.")


class _LogitsOnly(nn.Module):
    def __init__(self, network: nn.Module, widths: Sequence[int]) -> None:
        super().__init__()
        self.network, self.widths = network, widths

    def forward(self, x: Tensor) -> Any:
        return logits_in(self.network(x), self.widths)


def export_graph(classifier: TorchClassifier) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A recipe and tensors for the classifier's network, checked against the network itself."""
    classifier = classifier.to(torch.device("cpu"))
    shape = (3, classifier.channels, *classifier.size)
    x = 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1
    try:
        arguments, tensors = _trace(
            _LogitsOnly(classifier.network, classifier.widths),
            classifier.prepare(x[:2]).contiguous(),
        )
        replay = GraphNetwork(**arguments)
        replay.load_state_dict(tensors)
        for batch in (x, x[:1]):
            expected = classifier.outputs(batch)
            if not classifier.outputs(batch, replay).allclose(expected, _TOLERANCE, _TOLERANCE):
                raise ValueError("its exported graph gives other logits")
    except Exception as error:  # tracing raises whatever the model's code does
        raise InputError(
            f"This classifier cannot be saved in a bundle: {first_line(error)}. "
            "Use it through --classifier module:function instead."
        ) from error
    return {"architecture": "graph", **arguments}, tensors
