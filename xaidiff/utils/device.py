"""Choosing a device and a precision."""

import contextlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import torch

from xaidiff.errors import InputError, first_line

if TYPE_CHECKING:
    from accelerate import Accelerator

BF16_SWITCH = "XAIDIFF_BF16"  # set this environment variable to 0 to stay in fp32


def is_automatic(name: str | torch.device | None) -> bool:
    return name is None or name == "auto"


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device or the best one, as its tensors name it: "cuda" gives "cuda:0"."""
    name = best_device() if is_automatic(name) else name
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Device {str(name)!r} cannot be used: {first_line(error)}") from error


def fallback_note(device: str | torch.device, error: BaseException) -> str:
    cause = first_line(error.__cause__ or error).rstrip(".")
    return f"The CPU was used, because the device {device} failed: {cause}."


def launched_accelerator() -> "Accelerator":
    """This process's place among those that `accelerate launch` or `torchrun` started."""
    from accelerate import Accelerator

    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    # Unless it is told that they are on CPUs, Accelerate lets each process think it is alone.
    on_cpus = several and not torch.cuda.is_available()
    # `fast_precision` and the training loop see to the rest, whatever its config says.
    return Accelerator(cpu=on_cpus, mixed_precision="no", device_placement=False)


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels last is faster. But on MPS, BatchNorm's backward pass can be wrong with it."""
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def bf16_is_faster(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 natively; emulated, it is slower than fp32.

    This reads capabilities and times nothing: a choice that varied with the machine's load
    would make one seed give two results.
    """
    if os.environ.get(BF16_SWITCH) == "0":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
        return any(getattr(torch.cpu, probe, bool)() for probe in probes)
    return False


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    """Run a block in bf16 where that is faster, and in fp32 elsewhere."""
    return torch.autocast(device.type, torch.bfloat16) if bf16_is_faster(device) else nullcontext()


@contextlib.contextmanager
def fp32_only() -> Iterator[None]:
    """Keep all networks in 32-bit floats within this block, even where bf16 would be faster."""
    previous = os.environ.get(BF16_SWITCH)
    os.environ[BF16_SWITCH] = "0"
    try:
        yield
    finally:
        if previous is None:
            del os.environ[BF16_SWITCH]
        else:
            os.environ[BF16_SWITCH] = previous
