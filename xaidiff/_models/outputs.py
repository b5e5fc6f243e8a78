"""Reading what people's networks return: logits or probabilities, bare or in a container."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from xaidiff._errors import InputError

_SQUASHES = ("SigmoidBackward", "SoftmaxBackward")
_RESHAPES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy")


def tensors_in(output: Any) -> dict[str | int, Tensor]:
    """A network's output tensors, by name or by position."""
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif isinstance(output, tuple | list):
        output = dict(enumerate(output))
    elif not isinstance(output, Mapping):
        output = getattr(output, "__dict__", {}) if not isinstance(output, Tensor) else {0: output}
    return {key: value for key, value in output.items() if isinstance(value, Tensor)}


def candidates(output: Any, widths: Collection[int]) -> dict[str | int, Tensor]:
    """The tensors that could be the logits: by their name, or else by their values an image."""
    tensors = tensors_in(output)
    if "logits" in tensors:
        return {"logits": tensors["logits"]}
    if len(tensors) == 1:
        return tensors
    return {key: t for key, t in tensors.items() if t.ndim and math.prod(t.shape[1:]) in widths}


def logits_in(output: Any, widths: Collection[int]) -> Tensor:
    """Of several candidates, the first: an auxiliary head comes after the main one."""
    if found := candidates(output, widths):
        return next(iter(found.values()))
    shapes = ", ".join(f"{key}: {tuple(t.shape)}" for key, t in tensors_in(output).items())
    raise InputError(
        f"The classifier returned a {type(output).__name__} ({shapes or 'no tensor'}). It must "
        "return a tensor of logits, with one row an image and one column a label."
    )


def is_bounded(outputs: Tensor) -> bool:
    """Whether outputs for several images vary, and yet all lie where probabilities do."""
    return bool(outputs.min() >= 0 and outputs.max() <= 1 and (outputs != outputs[0]).any())


def find_squash(outputs: Tensor) -> str | None:
    """ "softmax" or "sigmoid" if the outputs are surely probabilities. They need their history."""
    if not is_bounded(outputs.detach()):
        return None
    if outputs.shape[1] > 1 and ((outputs.sum(1) - 1).abs() < 1e-4).all():
        return "softmax"
    step: Any = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return "sigmoid" if step is not None and step.name().startswith(_SQUASHES) else None


def unsquash(probabilities: Tensor, competing: bool) -> Tensor:
    """Logits that give these probabilities again, as far as float32 has kept them apart."""
    log_p = probabilities.clamp(min=1e-37).log()
    return log_p if competing else log_p - (1 - probabilities).clamp(min=2**-25).log()


def class_margins(logits: Tensor) -> Tensor:
    """log(p / (1 - p)) of a softmax, exact even where p rounds to 1."""
    log_p = logits.log_softmax(1)
    top = F.one_hot(logits.argmax(1), logits.shape[1]).bool()
    rest_of_top = log_p.masked_fill(top, -math.inf).logsumexp(1, keepdim=True)
    rest = torch.log1p(-log_p.masked_fill(top, -1).exp())
    return log_p - torch.where(top, rest_of_top, rest)
