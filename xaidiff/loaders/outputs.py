"""Reading what a user's network returns, and turning it into log-odds.

A network's *scores* are its output with one row for each image and one column for each label. They
may be logits or probabilities, and may come inside a tuple, a dict or an object. The labels are
competing classes or, for a *multilabel* model, independent yes/no decisions.

`xaidiff.Classifier`, the wrapper around a user's network, runs the network on a few test images.
Where possible, it settles these questions from the results, so that the user need not say:

1. `find_scores_name` picks the scores among the outputs, by their shapes and names.
2. `find_final_layers` walks the computation graph back from the scores, to see whether a sigmoid,
   a softmax or a linear layer produced them.
3. `infer_score_format` decides from that, and from the scores' values, whether they are logits or
   probabilities, and whether the model is multilabel.

From then on, `scores_to_log_odds` gives log(p / (1 - p)) for each label, which is the one form that
the rest of xaidiff works with.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xaidiff.errors import InputError

OUTPUT_KINDS = ("logits", "probabilities")

# An output with one of these words in its name is probably not the scores.
_AUXILIARY_NAME = re.compile("aux|feat|embed|hidden|box", re.I)
# An output with one of these probably is.
_SCORES_NAME = re.compile("logit|prob|score|pred|class", re.I)

# The kind of layer that an operation stands for, by the names that autograd and ONNX give it.
_LAYER_KINDS = {
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
    "LogSoftmax": "linear",  # log-probabilities serve as logits
    "Addmm": "linear",
    "Mm": "linear",
    "Convolution": "linear",
    "Gemm": "linear",
    "MatMul": "linear",
    "Conv": "linear",
}
# Operations that only rearrange, convert, scale or average values. `find_final_layers` skips them.
_PASS_THROUGH = re.compile(
    "(Unsafe)?View|Reshape.*|Flatten|Squeeze|Unsqueeze|Select|Slice|Gather|Index|Permute|Transpose"
    "|Clone|Alias|Identity|ToCopy|Cast|(De)?[qQ]uantizeLinear|Cat|Concat|Stack"
    "|Add|Mul|Div|Sum|Mean|ReduceMean|GlobalAveragePool"
)

# The least p and the least 1 - p whose logarithms are taken: near the limits of float32.
_SMALLEST_PROBABILITY = 1e-37
_SMALLEST_COMPLEMENT = 2**-25


@dataclass(frozen=True)
class ScoreReadingConfig:
    """The tolerances with which probabilities are recognised. All are on the 0..1 scale."""

    # Scores can be probabilities if all lie above this, which allows for rounding...
    lowest_probability: float = -1e-3
    # ...and below this.
    highest_probability: float = 1.001
    # One output counts as the sigmoid or softmax of another if it is this close to that.
    derived_output_tolerance: float = 1e-3
    # How far from 1 the sum of a row of class probabilities may be.
    sum_tolerance: float = 0.01
    # The same limit if a sigmoid or a linear layer produced the scores. It is stricter, since such
    # scores are unlikely to be the probabilities of competing classes.
    strict_sum_tolerance: float = 1e-4
    # After a softmax, `sum_tolerance` grows by this for each class, since a model that is quantised
    # to 8 bits rounds each probability by up to so much.
    softmax_rounding: float = 1 / 512
    # The most that the tolerance after a softmax can grow to.
    largest_sum_tolerance: float = 0.5


SCORE_READING = ScoreReadingConfig()


class ScoreFormat(NamedTuple):
    """How a network's scores are to be read."""

    kind: str  # one of `OUTPUT_KINDS`
    multilabel: bool


class GraphStep(NamedTuple):
    """One operation in a computation graph, be that autograd's or ONNX's."""

    operation: str  # such as "Softmax"
    inputs: Iterable[Any]  # the steps before it that depend on the image


def output_tensors(output: Any) -> dict[str, Tensor]:
    """Return the tensors in a network's output by name. A position, such as "0", is a name too."""
    if isinstance(output, Tensor):
        return {"0": output}
    if hasattr(output, "_asdict"):  # a named tuple
        output = output._asdict()
    elif isinstance(output, tuple | list):
        output = dict(enumerate(output))
    elif not isinstance(output, Mapping):
        output = getattr(output, "__dict__", {})
    return {str(key): value for key, value in output.items() if isinstance(value, Tensor)}


def _is_derived_from(scores: Tensor, other: Tensor) -> bool:
    """Return whether `scores` is the sigmoid, the softmax or the log-softmax of `other`."""
    if scores.shape != other.shape:
        return False
    tolerance = SCORE_READING.derived_output_tolerance
    derived = (other.sigmoid(), other.softmax(-1), other.log_softmax(-1))
    return any(scores.allclose(values, atol=tolerance) for values in derived)


def _prefer(names: list[str], condition: Callable[[str], object]) -> list[str]:
    """Return the names that meet a condition, or all of them if none does."""
    return [name for name in names if condition(name)] or names


def find_scores_name(output: Any, label_count: int) -> str:
    """Return the name, as in `output_tensors`, of the tensor that holds a network's scores.

    The candidates are the tensors with one value for each label, or with one value for two classes.
    If there are several candidates, their names decide. If the network returns both logits and the
    probabilities that are computed from them, the logits are taken.

    Raises:
        InputError: If no tensor can be the scores, or if several can.
    """
    tensors = output_tensors(output)
    if len(tensors) == 1:
        return next(iter(tensors))
    if "logits" in tensors:
        return "logits"

    widths = {name: math.prod(tensor.shape[1:]) for name, tensor in tensors.items() if tensor.ndim}
    possible_widths = (1, 2) if label_count == 2 else (label_count,)
    candidates = [name for name, width in widths.items() if width in possible_widths]
    if not candidates:
        shapes = ", ".join(f"{name}: {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise InputError(
            f"The classifier returned a {type(output).__name__} ({shapes or 'no tensor'}). It must "
            "return a tensor of logits, with one row an image and one column a label."
        )
    candidates = _prefer(candidates, lambda name: not _AUXILIARY_NAME.search(name))
    candidates = _prefer(candidates, _SCORES_NAME.search)
    candidates = _prefer(candidates, lambda name: widths[name] == label_count)

    underived = []
    for name in candidates:
        others = [tensors[other].float() for other in candidates if other != name]
        if not any(_is_derived_from(tensors[name].float(), other) for other in others):
            underived.append(name)
    if len(underived) > 1:
        raise InputError(
            f"The classifier returns {len(underived)} tensors that could be its scores "
            f"({', '.join(underived)}). Return only the right one, or call it 'logits'."
        )
    return underived[0] if underived else candidates[0]


def find_final_layers(last_step: Any, describe: Callable[[Any], GraphStep]) -> set[str]:
    """Return the kinds of layer that produce a graph's result: sigmoid, softmax, linear or other.

    There can be several, as when the outputs of two heads are concatenated.

    Args:
        last_step: The step that gives the result, in whatever form `describe` takes.
        describe: A function that returns a step's operation and inputs.
    """
    step = describe(last_step)
    if not _PASS_THROUGH.fullmatch(step.operation):
        return {_LAYER_KINDS.get(step.operation, "other")}
    kinds = set()
    for earlier_step in step.inputs:
        kinds |= find_final_layers(earlier_step, describe)
    return kinds


def describe_autograd_step(grad_fn: Any) -> GraphStep:
    """Describe a node of autograd's graph, whose name is such as "SoftmaxBackward0"."""
    operation = grad_fn.name().partition("Backward")[0]
    inputs = [node for node, _ in grad_fn.next_functions if node is not None]
    return GraphStep(operation, inputs)


def _rows_sum_to_one(scores: Tensor, final_layers: set[str]) -> bool:
    """Return whether there are several scores for each image, and they sum to 1."""
    config = SCORE_READING
    columns = scores.shape[1]
    if final_layers == {"softmax"}:
        tolerance = config.sum_tolerance + columns * config.softmax_rounding
        tolerance = min(config.largest_sum_tolerance, tolerance)
    elif final_layers & {"sigmoid", "linear"}:
        tolerance = config.strict_sum_tolerance
    else:
        tolerance = config.sum_tolerance
    return columns > 1 and bool(((scores.sum(1) - 1).abs() < tolerance).all())


def infer_score_format(
    scores: Tensor, final_layers: set[str], kind: str | None, multilabel: bool | None
) -> ScoreFormat:
    """Decide whether scores are logits or probabilities, and whether the model is multilabel.

    Args:
        scores: The network's scores for several test images.
        final_layers: The result of `find_final_layers`, or an empty set if that is not known.
        kind: "logits" or "probabilities", if the user has said which.
        multilabel: Whether the model is multilabel, if the user has said.

    Raises:
        InputError: If the scores contradict the user, or if they could be of either kind.
    """
    low = float(scores.min())
    high = float(scores.max())
    in_range = low > SCORE_READING.lowest_probability and high < SCORE_READING.highest_probability
    ends_in_activation = bool(final_layers) and final_layers <= {"sigmoid", "softmax"}
    sum_to_one = in_range and _rows_sum_to_one(scores, final_layers)
    are_probabilities = sum_to_one or (in_range and ends_in_activation)

    if kind == "probabilities" and not in_range:
        raise InputError(
            f"The classifier's outputs run from {low:.3g} to {high:.3g}, so they are not "
            "probabilities."
        )
    if kind == "logits" and are_probabilities:
        raise InputError("The classifier ends in a softmax or sigmoid, so it gives no logits.")

    if kind is None:
        if are_probabilities:
            kind = "probabilities"
        elif final_layers == {"linear"} or not (in_range or ends_in_activation):
            kind = "logits"
        elif not in_range:
            raise InputError(
                "The classifier scales its probabilities. Return them in 0-1, or logits."
            )
        else:
            raise InputError(
                "The classifier's outputs lie between 0 and 1, so they could be probabilities or "
                "logits. Say which: --outputs probabilities|logits, or outputs='probabilities'."
            )

    are_independent = kind == "probabilities" and scores.shape[1] > 1 and not sum_to_one
    if are_independent and multilabel is False:
        raise InputError(
            "The classifier's probabilities do not sum to 1, so each is a yes/no decision of its "
            "own. Pass multilabel=True."
        )
    return ScoreFormat(kind, multilabel=bool(multilabel or are_independent))


def softmax_log_odds(logits: Tensor) -> Tensor:
    """Return log(p / (1 - p)) for p = softmax(logits), exactly even where p rounds to 1."""
    log_p = logits.log_softmax(1)
    is_top = torch.arange(logits.shape[1], device=logits.device) == logits.argmax(1, keepdim=True)
    # For the top class, log(1 - p) is the logarithm of the other classes' sum.
    log_complement_of_top = log_p.masked_fill(is_top, -math.inf).logsumexp(1, keepdim=True)
    # Any other class has p <= 1/2, where log1p is exact. The -1 keeps the unused entry finite.
    log_complement = torch.log1p(-log_p.masked_fill(is_top, -1).exp())
    return log_p - torch.where(is_top, log_complement_of_top, log_complement)


def scores_to_logits(scores: Tensor, labels: Sequence[str], kind: str, multilabel: bool) -> Tensor:
    """Return a logit for each image and label.

    Their softmax is the probabilities of classes, and their sigmoid those of yes/no labels. A
    probability that float32 has rounded to 0 or 1 is clamped, so its logit stays finite.

    Args:
        scores: One column for each label. Two classes may share a single column, which then is the
            score of the second.
        labels: The labels' names.
        kind: "logits" or "probabilities".
        multilabel: Whether each label is a yes/no decision of its own.

    Raises:
        InputError: If the number of columns does not fit the labels.
    """
    columns = scores.shape[1]
    one_score_for_two_classes = not multilabel and columns == 1 and len(labels) == 2
    if columns != len(labels) and not one_score_for_two_classes:
        raise InputError(
            f"The classifier has {columns} outputs but {len(labels)} labels. "
            "List one label for each output, in the model's order."
        )
    logits = scores
    if kind == "probabilities":
        # log p inverts a softmax, up to a constant. log p - log(1 - p) inverts a sigmoid.
        logits = scores.clamp(min=_SMALLEST_PROBABILITY).log()
        if multilabel or one_score_for_two_classes:
            logits = logits - (1 - scores).clamp(min=_SMALLEST_COMPLEMENT).log()
    if one_score_for_two_classes:
        return torch.cat([-logits, logits], dim=1) / 2  # softmax(-z/2, z/2)[1] = sigmoid(z)
    return logits


def scores_to_log_odds(
    scores: Tensor, labels: Sequence[str], kind: str, multilabel: bool
) -> Tensor:
    """Return log(p / (1 - p)) for each image and label, from `scores_to_logits`' arguments."""
    logits = scores_to_logits(scores, labels, kind, multilabel)
    if scores.shape[1] < len(labels):  # two classes share one score, which is their log-odds
        return 2 * logits
    return logits if multilabel else softmax_log_odds(logits)
