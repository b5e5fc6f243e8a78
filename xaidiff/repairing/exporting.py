"""A repaired network in files that need nothing of xaidiff's."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.models.graph_export import export_graph
from xaidiff.models.networks.architectures import build_network


def own_weights(network: nn.Module) -> dict[str, Tensor]:
    """By the names that they have in the user's model."""
    tensors = network.state_dict()
    names = network.names if isinstance(network, GraphNetwork) else {n: n for n in tensors}
    return {
        own: tensors[name].clone(memory_format=torch.contiguous_format)
        for name, own in names.items()
    }


class _Named(nn.Module):
    """A graph whose weights are parameters again, under their own names: it can be trained on."""

    def __init__(self, graph: GraphNetwork) -> None:
        super().__init__()
        self._homes, self._graph = {}, [graph]  # in a list, its buffers are not registered twice
        for name, tensor in graph.named_buffers(remove_duplicate=False):
            *path, last = graph.names.get(name, name).split(".")
            home: nn.Module = self
            for part in path:
                if not hasattr(home, part):
                    home.add_module(part, nn.Module())
                home = home.get_submodule(part)
            is_weight = name in graph.trainable and tensor.is_floating_point()
            setattr(home, last, nn.Parameter(tensor) if is_weight else nn.Buffer(tensor))
            self._homes[name] = home, last

    def forward(self, x: Tensor) -> Tensor:
        tensors = {name: getattr(*home) for name, home in self._homes.items()}
        return torch.func.functional_call(self._graph[0], tensors, x, tie_weights=False)


@torch.inference_mode(False)
def export(classifier: Classifier) -> bytes:
    """A .pt2 file. It is made in memory, since PyTorch aborts the process if a write fails."""
    graph: Any = classifier.network
    if not isinstance(graph, GraphNetwork):
        recipe, tensors = export_graph(classifier)
        (graph := build_network(recipe)).load_state_dict(tensors)
    x = torch.zeros(graph.batch or 2, classifier.channels, *classifier.size)
    shapes = None if graph.batch else ({0: torch.export.Dim.AUTO},)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(_Named(graph), (x,), dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds local paths
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
