"""Choosing the device that networks run on, and their floating-point precision.

The devices are CUDA, Apple's MPS and the CPU. xaidiff's own networks run in bfloat16 (bf16) where
the hardware makes that faster, and in 32-bit floats (fp32) elsewhere.
"""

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
    """Tell whether the user has left the choice of device to us."""
    return name is None or name == "auto"


def best_device() -> str:
    """Return the name of the fastest device on this machine."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or else the best one, after testing that it can hold a tensor.

    The result includes the device's index, so "cuda" gives "cuda:0". If the device cannot be used,
    this raises an `InputError`, which is xaidiff's exception for a user's mistake.
    """
    name = best_device() if is_automatic(name) else name
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Device {str(name)!r} cannot be used: {first_line(error)}") from error


def fallback_note(device: str | torch.device, error: BaseException) -> str:
    """Return the sentence that tells the user why the CPU took over from a failed device."""
    cause = first_line(error.__cause__ or error).rstrip(".")
    return f"The CPU was used, because the device {device} failed: {cause}."


def launched_accelerator() -> "Accelerator":
    """Join the other processes that `accelerate launch` or `torchrun` started, if there are any."""
    from accelerate import Accelerator

    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    # Unless it is told that they are on CPUs, Accelerate lets each process think it is alone.
    on_cpus = several and not torch.cuda.is_available()
    # We set the precision and move the tensors ourselves, whatever Accelerate's config says.
    return Accelerator(cpu=on_cpus, mixed_precision="no", device_placement=False)


def memory_format(device: torch.device) -> torch.memory_format:
    """Return the best memory layout for image tensors on this device.

    The channels-last layout is faster. But on MPS, BatchNorm's backward pass can be wrong with that
    layout.
    """
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def bf16_is_faster(device: torch.device) -> bool:
    """Tell whether the hardware multiplies bf16 natively. Emulated, it is slower than fp32.

    This reads capabilities and times nothing: a choice that varied with the machine's load
    would make one seed give two results.
    """
    if os.environ.get(BF16_SWITCH) == "0":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        # These functions are private to torch, so a release may lack them.
        names = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
        return any(hasattr(torch.cpu, name) and getattr(torch.cpu, name)() for name in names)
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
