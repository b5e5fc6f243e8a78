"""The training loop that every network shares."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.loaders.freezing import moved
from xaidiff.models.networks.architectures import build_network
from xaidiff.training.muon import MOMENTUM
from xaidiff.training.revival import revive
from xaidiff.training.state import TrainingState
from xaidiff.utils.device import fallback_note
from xaidiff.utils.memory import is_out_of_memory, require_memory

_REVIVAL_STEPS = 500


@dataclass(frozen=True)
class Schedule:
    """A run ends at `images` (earlier runs count) or after `minutes`, whichever comes first."""

    images: int | None = None
    minutes: float | None = None
    batch: int = 48
    lr: float = 3e-3
    decay: float = 0.3  # the last share of the budget, over which the rate falls to 0
    save_every: float = 300  # seconds
    seed: int = 0
    warm_up: int = 100  # steps

    def spent(self, images: int, seconds: float) -> float:
        by_images = images / self.images if self.images else 0.0
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return max(by_images, by_time)

    def rate(self, steps: int, spent: float) -> float:
        falling = min(1.0, (1 - spent) / self.decay) if self.decay else 1.0
        return self.lr * min(1.0, (steps + 1) / self.warm_up) * falling


class TrainingTask(Protocol):
    """What one kind of network learns."""

    data: Dataset
    momentum: float = MOMENTUM

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's header; its `network` entry is the recipe."""

    @property
    def notes(self) -> Mapping[str, Any]:
        """More for the header, which a resumed run need not repeat exactly."""
        return {}

    def initialise(self, network: nn.Module) -> None:
        """Give a new run other weights than random ones."""
        return

    def reach(self, images: int) -> None:
        """Learn how far the run has come."""
        return

    def adversary(self, device: torch.device) -> nn.Module | None:
        """A new network that `loss` trains too, and that is of no use afterwards."""
        return None

    def preview(self, network: nn.Module, device: torch.device) -> Path | None:
        """Draw what the network does by now, and return the picture's path."""
        return None

    def loss(
        self, network: nn.Module, batch: int, generator: torch.Generator, device: torch.device
    ) -> Tensor: ...

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]: ...


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and a scheduler's SIGTERM into a request to save and stop."""
    requested = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    before = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _seed(*key: int) -> int:
    """Randomness that depends only on the position in the run, so resuming repeats nothing."""
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def _average_gradients(network: nn.Module, accelerator: Accelerator) -> None:
    """Over all processes, in one exchange."""
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    means = accelerator.reduce(torch.cat([each.flatten() for each in gradients]), "mean")
    for each, mean in zip(gradients, means.split([g.numel() for g in gradients]), strict=True):
        each.copy_(mean.view(each.shape))


def _save(state: TrainingState, task: TrainingTask, device: torch.device) -> None:
    with torch.no_grad():
        scores, picture = task.validate(state.average, device), task.preview(state.average, device)
    state.save(scores)
    summary = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
    if picture:
        summary += f"; see {picture}"
    tqdm.write(f"{state.path.stem}: {state.images:,} images; val {summary}", file=sys.stderr)


def check_memory(task: TrainingTask, batch: int, device: torch.device) -> None:
    """Count the weights, and what two images leave for the backward pass, with no real tensors."""
    kept: dict[int, Tensor] = {}
    with torch.device("meta"):
        network = build_network(task.header["network"])
    task.adversary(torch.device("meta"))
    weights = sum(weight.nbytes for weight in network.parameters())
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(id(t), t), lambda t: t):
        task.loss(network, 2, torch.Generator(), torch.device("meta"))
    # Of a weight, it is a transposed view that is kept. Meta tensors have storages, if no data.
    shared = {id(weight.untyped_storage()) for weight in network.parameters()}
    activations = sum(t.nbytes for t in kept.values() if id(t.untyped_storage()) not in shared)
    require_memory(4 * weights, "This network", "Lower --widths, --blocks or --size.")
    # Half of the count is sure to be needed, in bf16 too. A GPU reports its own lack of memory.
    each = activations / 4 if device.type != "cuda" else 4 * task.data.pixels[0].numel()
    require_memory(batch * each, f"A batch of {batch:,}", "Lower --batch or --size.")


def train(
    task: TrainingTask,
    path: Path,
    schedule: Schedule,
    accelerator: Accelerator,
    device: torch.device,
    on_start: Callable[[], None],
) -> None:
    """Train the checkpoint at `path`, from where it stands if it exists.

    `on_start` is called once nothing speaks against that.
    """
    main = accelerator.is_main_process
    torch.manual_seed(schedule.seed)
    network = moved(build_network(task.header["network"]), device)
    if not path.exists():
        task.initialise(network)
    adversary = task.adversary(device)
    state = TrainingState(network, task.header, path, task.notes, task.momentum, adversary)
    state.resume()
    on_start()
    parallel = accelerator.prepare_model(network).train()
    batch = schedule.batch * accelerator.num_processes
    generator = torch.Generator()

    def step() -> Tensor:
        """Returns the loss, and the length of its gradient."""
        loss = task.loss(parallel, schedule.batch, generator, device)
        loss.backward()
        if adversary and accelerator.num_processes > 1:
            _average_gradients(adversary, accelerator)
        length = nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser in state.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return torch.stack([loss.detach(), length])

    start = saved_at = time.monotonic()
    saved_images = state.images
    bar = tqdm(
        desc=path.stem,
        total=schedule.images,
        initial=state.images,
        unit="img",
        disable=None if main else True,
    )
    with bar, _stop_requests() as stop:
        while True:
            # Clocks and signals differ between processes, yet all must stop on the same step.
            mine = [schedule.spent(state.images, time.monotonic() - start), float(stop.is_set())]
            everyone = accelerator.gather(torch.tensor([mine], device=device))
            spent, stopping = everyone.amax(0).tolist()
            if spent >= 1 or stopping:
                break
            if state.images and state.steps % _REVIVAL_STEPS == 0:
                revive(network, state.average, lambda: task.validate(network, device))
            generator.manual_seed(_seed(schedule.seed, state.images, accelerator.process_index))
            task.reach(state.images)
            for optimiser in state.optimisers:
                optimiser.param_groups[0]["lr"] = schedule.rate(state.steps, spent)
            loss, length = step().tolist()
            if not math.isfinite(length):
                raise InputError("Training diverged. The last save is intact; lower --lr.")
            state.advance(batch)
            bar.set_postfix_str(f"loss {loss:.3f}, {spent:.0%} of budget", refresh=False)
            bar.update(batch)
            if main and time.monotonic() - saved_at >= schedule.save_every:
                _save(state, task, device)
                saved_at, saved_images = time.monotonic(), state.images
        if main and state.images > saved_images:
            _save(state, task, device)
        accelerator.wait_for_everyone()
    if stopping or stop.is_set():  # the request may have come during the last save
        raise KeyboardInterrupt


def train_somewhere(
    task: TrainingTask,
    path: Path,
    schedule: Schedule,
    accelerator: Accelerator,
    on_start: Callable[[], None] = lambda: None,
) -> torch.device:
    """Train on the accelerator's device, or on the CPU if that fails. Returns which it was."""
    device = accelerator.device
    try:
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            train(task, path, schedule, accelerator, device, on_start)
    except (RuntimeError, TypeError, InputError) as error:
        if isinstance(error, InputError) and not isinstance(error.__cause__, RuntimeError):
            raise  # it is not the user's classifier that failed
        if device.type == "cpu" or accelerator.num_processes > 1 or is_out_of_memory(error):
            raise
        print(fallback_note(device, error), file=sys.stderr)
        train(task, path, schedule, accelerator, device := torch.device("cpu"), on_start)
    return device
