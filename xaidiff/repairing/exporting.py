"""Export a fine-tuned classifier in two forms that plain PyTorch loads, without xaidiff.

After a repair (which fine-tunes a user's classifier to ignore a shortcut), `repairing.saving`
writes a `torch.export` program, and a state dict for the user's own model class. Both must have the
parameter names that the user knows.

A `Classifier` wraps a `network` with its input's `channels` and `size`. The network is an ordinary
module, or a `GraphNetwork`. That is xaidiff's own form of an exported model: a list of operations,
with all its tensors as buffers under internal names. Its `names` maps the internal names to the
original names. Its `trainable` lists the internal names of the tensors that were parameters. Its
`batch` is the only batch size that it accepts, or None if it accepts any.
"""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.loaders.graph import GraphNetwork
from xaidiff.models.graph_export import export_graph
from xaidiff.models.networks.architectures import build_network


def weights_by_original_name(network: nn.Module) -> dict[str, Tensor]:
    """Return contiguous copies of a network's tensors, under their names in the user's model."""
    tensors = network.state_dict()
    if isinstance(network, GraphNetwork):
        tensors = {original: tensors[internal] for internal, original in network.names.items()}
    return {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


class _WithOriginalParameters(nn.Module):
    """Runs a `GraphNetwork` with its weights as parameters again, under their original names.

    A program that is exported from this module can be trained further.
    """

    def __init__(self, graph: GraphNetwork) -> None:
        super().__init__()
        self._graph = [graph]  # in a list, so that PyTorch does not register it as a submodule
        # For each internal name: the submodule that holds the tensor, and its attribute there.
        self._locations: dict[str, tuple[nn.Module, str]] = {}
        for name, tensor in graph.named_buffers(remove_duplicate=False):
            *path, attribute = graph.names.get(name, name).split(".")
            owner = self._make_submodule(path)
            is_weight = name in graph.trainable and tensor.is_floating_point()
            setattr(owner, attribute, nn.Parameter(tensor) if is_weight else nn.Buffer(tensor))
            self._locations[name] = (owner, attribute)

    def _make_submodule(self, path: list[str]) -> nn.Module:
        """Return the submodule at a path of names, and create empty modules along it as needed."""
        module: nn.Module = self
        for name in path:
            if not hasattr(module, name):
                module.add_module(name, nn.Module())
            module = module.get_submodule(name)
        return module

    def forward(self, x: Tensor) -> Tensor:
        # The tensors are looked up on each call, because the export replaces them while it traces.
        tensors = {
            name: getattr(owner, attribute) for name, (owner, attribute) in self._locations.items()
        }
        return torch.func.functional_call(self._graph[0], tensors, x, tie_weights=False)


def _as_graph(classifier: Classifier) -> Any:
    """Return the classifier's network as a `GraphNetwork`."""
    if isinstance(classifier.network, GraphNetwork):
        return classifier.network
    # Trace the module into a list of operations, and build a `GraphNetwork` from that list.
    network_config, tensors = export_graph(classifier)
    graph = build_network(network_config)
    graph.load_state_dict(tensors)
    return graph


@torch.inference_mode(False)
def export_program(classifier: Classifier) -> bytes:
    """Return the content of a .pt2 file for the classifier's network.

    The file is made in memory, because PyTorch aborts the process if its own write to a file fails.
    """
    graph = _as_graph(classifier)
    example_input = torch.zeros(graph.batch or 2, classifier.channels, *classifier.size)
    dynamic_shapes = None if graph.batch else ({0: torch.export.Dim.AUTO},)
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        module = _WithOriginalParameters(graph)
        program = torch.export.export(module, (example_input,), dynamic_shapes=dynamic_shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds local paths
        torch.export.save(program, buffer)
    return buffer.getvalue()
