"""Converting a user's PyTorch classifier into a form that can be saved without its code.

A *bundle*, the folder in which xaidiff saves a classifier, holds neither code nor pickles. So a
module from the user is traced into a *graph*: the JSON list of tensor operations that
`loaders.graph` defines and replays. Tracing can go wrong silently, as when the module branches on
its input, so the graph's scores (its logits or probabilities) are checked against the module's.

Saving a bundle calls this, and so does exporting a fine-tuned copy of a classifier.

`Classifier` is xaidiff's wrapper around the user's module, which is its `network`. Its `prepare`
normalises images from the -1..1 scale for the network, and its `select_scores` picks the scores out
of whatever the network returns. `outputs(images, other)` does both around a run of the network, or
of `other` in its place.
"""

import warnings

import torch
from torch import Tensor, nn

from xaidiff.classifier import Classifier, scores_agree
from xaidiff.errors import InputError, first_line
from xaidiff.loaders.graph import StoredNetwork, build_graph_network, program_to_graph
from xaidiff.loaders.torch_files import script_to_graph


class CannotStore(InputError):
    """The classifier works, but cannot be saved in a bundle."""


class _ScoresOnly(nn.Module):
    """A classifier's network, with every output but the scores left out."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network = classifier.network
        self.select_scores = classifier.select_scores

    def forward(self, x: Tensor) -> Tensor:
        return self.select_scores(self.network(x))


def _trace(classifier: Classifier, example: Tensor) -> StoredNetwork:
    """Trace the classifier's network on a batch that is normalised for it."""
    network = classifier.network
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in network.modules()):
        # `torch.export` takes no TorchScript, so that has its own converter. The first argument is
        # what its errors call the model: `export_graph` quotes them after "This classifier".
        return script_to_graph("it", network, example[:1], len(classifier.labels))
    any_batch_size = {0: torch.export.Dim.DYNAMIC}
    with warnings.catch_warnings(action="ignore"):
        # The wrapper puts "network." before each weight's name, and `prefix` below removes that.
        program = torch.export.export(
            _ScoresOnly(classifier), (example,), dynamic_shapes=(any_batch_size,)
        )
    return program_to_graph(program, prefix="network.")


def export_graph(classifier: Classifier) -> StoredNetwork:
    """Return the classifier's network as a graph: its JSON (`config`) and weights (`tensors`).

    Raises:
        CannotStore: If the network cannot be traced, or if its graph gives other scores.
    """
    classifier = classifier.to(torch.device("cpu"))
    shape = (3, classifier.channels, *classifier.size)
    images = 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1
    try:
        # It is traced on two images, and checked on three and on one.
        graph = _trace(classifier, classifier.prepare(images[:2]).contiguous())
        replay = build_graph_network(graph)
        for batch in (images, images[:1]):
            # The scores may differ by rounding only.
            if not scores_agree(classifier.outputs(batch, replay), classifier.outputs(batch)):
                raise ValueError("its exported graph gives other logits")
    except Exception as error:  # tracing raises whatever the model's code does
        raise CannotStore(
            f"This classifier cannot be saved in a bundle: {first_line(error).rstrip('.')}. "
            "'xaidiff fit --classifier module:function' saves all else, and works beside it."
        ) from error
    return StoredNetwork({"architecture": "graph", **graph.config}, graph.tensors)
