"""Reading and writing checkpoints: safetensors files that also say what their tensors are.

Beside its tensors, a checkpoint has two entries in safetensors' own metadata:

- `xaidiff` is the *header*, a JSON object. For a network it holds the architecture's name and
  arguments under `network`, and the record of its training.
- `sha256` is a checksum of the tensors. It shows damage, and it identifies the weights.

Everything is in one file, so one atomic rename saves the weights, their architecture and their
training record together. `architectures.read_network` builds the network from such a file.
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

# A safetensors file has the length of its JSON index in 8 bytes, then that index, then the tensors.
_LENGTH_BYTES = 8


def tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' bytes, taken in the order of their names."""
    checksum = hashlib.sha256()
    for name in sorted(tensors):
        as_bytes = tensors[name].cpu().reshape(-1).view(torch.uint8)
        checksum.update(as_bytes.numpy().tobytes())
    return checksum.hexdigest()


def to_half_precision(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Round matrices and kernels to fp16. Vectors keep their precision.

    Vectors take little room, and may hold batch norm variances, which fp16 could not represent.
    """
    return {
        name: tensor.half() if tensor.is_floating_point() and tensor.ndim > 1 else tensor
        for name, tensor in tensors.items()
    }


def encode_checkpoint(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> bytes:
    """Return the content of a checkpoint with these tensors and this header."""
    # safetensors takes only contiguous tensors that share no memory.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return save(
        copies, metadata={"xaidiff": json.dumps(header), "sha256": tensors_checksum(copies)}
    )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a checkpoint, atomically."""
    write_bytes(path, encode_checkpoint(tensors, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a checkpoint's tensors and its header.

    Raises:
        InputError: If the file is missing, damaged, too large for the memory, or not xaidiff's.
    """
    if not path.is_file():
        raise InputError(f"The checkpoint {path} is missing.")
    require_room_for(path)  # it fails if the file would not fit in memory
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        header = json.loads(metadata["xaidiff"])
    except KeyError as error:
        raise InputError(f"The checkpoint {path} was not written by xaidiff.") from error
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(f"The checkpoint {path} is damaged: {first_line(error)}.") from error
    if metadata.get("sha256") != tensors_checksum(tensors):
        raise InputError(f"The checkpoint {path} is damaged: its checksum does not match.")
    return tensors, header


def read_checksum(path: Path) -> str | None:
    """Return the checksum that a checkpoint states, or None. No tensor is read, so it is quick."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError):
        return None
    return metadata.get("sha256")


def tensor_data_offset(content: bytes) -> int:
    """Return where the index ends and the tensors begin, in the content of a safetensors file."""
    return _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")


def parse_header(content: bytes) -> dict[str, Any]:
    """Return the header in an intact safetensors file's content, or {} if it is not xaidiff's."""
    index = json.loads(content[_LENGTH_BYTES : tensor_data_offset(content)])
    metadata = index.get("__metadata__", {})
    return json.loads(metadata.get("xaidiff", "{}"))


def load_weights(network: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load the tensors that were read from `path` into a network, or fail if they do not fit."""
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"The checkpoint {path} is damaged: its weights do not fit its network."
        ) from error
