"""A network on disk: one safetensors file that also says how to build it.

The recipe sits in the file's header, so one atomic rename saves the weights, their shape and
their training record together.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import write_bytes
from xaidiff.utils.memory import require_room_for


def digest(tensors: Mapping[str, Tensor]) -> str:
    summary = hashlib.sha256()
    for name in sorted(tensors):
        summary.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return summary.hexdigest()


def encode(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> bytes:
    stored = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return save(stored, {"xaidiff": json.dumps(header), "sha256": digest(stored)})


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    write_bytes(path, encode(tensors, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} is missing.")
    require_room_for(path)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        header = json.loads(metadata["xaidiff"])
    except KeyError as error:
        raise InputError(f"The checkpoint {path} was not written by xaidiff.") from error
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(f"The checkpoint {path} is damaged: {first_line(error)}.") from error
    if metadata.get("sha256") != digest(tensors):
        raise InputError(f"The checkpoint {path} is damaged: its checksum does not match.")
    return tensors, header


def header_in(data: bytes) -> dict[str, Any]:
    """Of an intact file's content. It is empty if another program wrote that."""
    entries = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(entries.get("__metadata__", {}).get("xaidiff", "{}"))


def stated_checksum(path: Path) -> str | None:
    """From the header alone, so it is quick."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("sha256")
    except (SafetensorError, OSError):
        return None


def halved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Round matrices to fp16. Vectors are small and may hold variances, so they stay exact."""
    return {
        name: tensor.half() if tensor.is_floating_point() and tensor.ndim > 1 else tensor
        for name, tensor in tensors.items()
    }


def fill(network: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"The checkpoint {path} is damaged: its weights do not fit its network."
        ) from error
