"""Reading what people's networks return: logits or probabilities, bare or in a container."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from xaidiff.errors import InputError

OUTPUTS = ("logits", "probabilities")
_SIDE_OUTPUT = re.compile("aux|feat|embed|hidden|box", re.I)
_MAIN_OUTPUT = re.compile("logit|prob|score|pred|class", re.I)
# Operations, by the names that autograd and ONNX give them.
_ENDINGS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "linear"}
_ENDINGS |= dict.fromkeys(("Addmm", "Mm", "Convolution", "Gemm", "MatMul", "Conv"), "linear")
_PASSING = re.compile(
    "(Unsafe)?View|Reshape.*|Flatten|Squeeze|Unsqueeze|Select|Slice|Gather|Index|Permute|Transpose"
    "|Clone|Alias|Identity|ToCopy|Cast|(De)?[qQ]uantizeLinear|Cat|Concat|Stack"
    "|Add|Mul|Div|Sum|Mean|ReduceMean|GlobalAveragePool"
)


def tensors_in(output: Any) -> dict[str, Tensor]:
    """A network's output tensors, by name or by position."""
    if isinstance(output, Tensor):
        return {"0": output}
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif isinstance(output, tuple | list):
        output = dict(enumerate(output))
    elif not isinstance(output, Mapping):
        output = getattr(output, "__dict__", {})
    return {str(key): value for key, value in output.items() if isinstance(value, Tensor)}


def _follows_from(scores: Tensor, other: Tensor) -> bool:
    squashed = other.sigmoid(), other.softmax(-1), other.log_softmax(-1)
    return scores.shape == other.shape and any(scores.allclose(s, atol=1e-3) for s in squashed)


def scores_name(output: Any, labels: int) -> str:
    """Which of a network's outputs holds its scores: told by their widths, and then their names."""
    found = tensors_in(output)
    if len(found) == 1:
        return next(iter(found))
    if "logits" in found:
        return "logits"
    widths = {name: math.prod(t.shape[1:]) for name, t in found.items() if t.ndim}
    names = [name for name, width in widths.items() if labels == width or (labels, width) == (2, 1)]
    if not names:
        shapes = ", ".join(f"{name}: {tuple(t.shape)}" for name, t in found.items())
        raise InputError(
            f"The classifier returned a {type(output).__name__} ({shapes or 'no tensor'}). It must "
            "return a tensor of logits, with one row an image and one column a label."
        )
    names = [name for name in names if not _SIDE_OUTPUT.search(name)] or names
    names = [name for name in names if _MAIN_OUTPUT.search(name)] or names
    names = [name for name in names if widths[name] == labels] or names
    scores = {name: found[name].float() for name in names}
    sources = [
        name
        for name in names
        if not any(_follows_from(scores[name], scores[other]) for other in names if other != name)
    ]
    if len(sources) > 1:
        raise InputError(
            f"The classifier returns {len(sources)} tensors that could be its scores "
            f"({', '.join(sources)}). Return only the right one, or call it 'logits'."
        )
    return (sources or names)[0]


def endings(last: Any, describe: Callable[[Any], tuple[str, Iterable[Any]]]) -> set[str]:
    """What a graph's values come from: "sigmoid", "softmax", "linear" layers or "other" steps.

    `describe` gives a step's operation, and the steps before it that depend on the image.
    """
    operation, before = describe(last)
    if not _PASSING.fullmatch(operation):
        return {_ENDINGS.get(operation, "other")}
    return {ending for step in before for ending in endings(step, describe)}


def autograd_step(step: Any) -> tuple[str, list[Any]]:
    before = [each for each, _ in step.next_functions if each is not None]
    return step.name().partition("Backward")[0], before


def _sum_to_one(scores: Tensor, ends: set[str]) -> bool:
    """A softmax in 8 bits rounds each of its values."""
    if ends == {"softmax"}:
        tolerance = min(0.5, 0.01 + scores.shape[1] / 512)
    else:
        tolerance = 1e-4 if ends & {"sigmoid", "linear"} else 0.01
    return scores.shape[1] > 1 and bool(((scores.sum(1) - 1).abs() < tolerance).all())


def read_scores(
    scores: Tensor, ends: set[str], outputs: str | None, multilabel: bool | None
) -> tuple[str, bool]:
    """Whether the scores of several images are logits or probabilities, and are yes/no labels.

    `ends` are their `endings`, if known. The last two are what the user has said.
    """
    low, high = float(scores.min()), float(scores.max())
    bounded, squashed = low > -1e-3 and high < 1.001, bool(ends) and ends <= {"sigmoid", "softmax"}
    competing = bounded and _sum_to_one(scores, ends)
    found: str | None = None
    if competing or (bounded and squashed):
        found = "probabilities"
    elif not bounded and not squashed:
        found = "logits"
    if outputs == "probabilities" and not bounded:
        raise InputError(
            f"The classifier's outputs run from {low:.3g} to {high:.3g}, so they are not "
            "probabilities."
        )
    if outputs == "logits" and found == "probabilities":
        raise InputError("The classifier ends in a softmax or sigmoid, so it gives no logits.")
    outputs = outputs or found or ("logits" if ends == {"linear"} else None)
    if outputs is None and not bounded:
        raise InputError("The classifier scales its probabilities. Return them in 0-1, or logits.")
    if outputs is None:
        raise InputError(
            "The classifier's outputs lie between 0 and 1, so they could be probabilities or "
            "logits. Say which: --outputs probabilities|logits, or outputs='probabilities'."
        )
    independent = outputs == "probabilities" and scores.shape[1] > 1 and not competing
    if independent and multilabel is False:
        raise InputError(
            "The classifier's probabilities do not sum to 1, so each is a yes/no decision of its "
            "own. Pass multilabel=True."
        )
    return outputs, bool(multilabel or independent)


def class_margins(logits: Tensor) -> Tensor:
    """log(p / (1 - p)) of a softmax, exact even where p rounds to 1."""
    log_p = logits.log_softmax(1)
    top = torch.arange(logits.shape[1], device=logits.device) == logits.argmax(1, keepdim=True)
    rest_of_top = log_p.masked_fill(top, -math.inf).logsumexp(1, keepdim=True)
    rest = torch.log1p(-log_p.masked_fill(top, -1).exp())
    return log_p - torch.where(top, rest_of_top, rest)


def scores_to_log_odds(
    scores: Tensor, labels: Sequence[str], outputs: str, multilabel: bool
) -> Tensor:
    """Of each label. Probabilities are undone as far as float32 has kept them apart."""
    one_for_two = not multilabel and (scores.shape[1], len(labels)) == (1, 2)
    if scores.shape[1] != len(labels) and not one_for_two:
        raise InputError(
            f"The classifier has {scores.shape[1]} outputs but {len(labels)} labels. "
            "List one label for each output, in the model's order."
        )
    logits = scores
    if outputs == "probabilities":
        logits = scores.clamp(min=1e-37).log()
        if multilabel or one_for_two:
            logits = logits - (1 - scores).clamp(min=2**-25).log()
    if one_for_two:
        return torch.cat([-logits, logits], dim=1)
    return logits if multilabel else class_margins(logits)
