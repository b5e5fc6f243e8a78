"""The training loop that all of xaidiff's networks share.

A `TrainingTask` says what one kind of network learns, and a `Schedule` says for how long. `train`
builds the network, resumes its checkpoint if there is one, and takes optimiser steps until the
*budget* is used. The budget is a number of images, a time, or both. `TrainingState` holds the
optimisers and a moving average of the weights. That average is what is validated and saved. The
`xaidiff train` and `xaidiff fit` commands both enter through `train_with_cpu_fallback`.

- Progress is counted in images, over all runs and all processes.
- Each step's randomness depends only on the seed and on that count, so a resumed run draws the
  same batches as an unbroken one.
- Under `accelerate launch`, each process draws its own batch, and only the main one saves.
- Ctrl-C and SIGTERM let the step finish, save, and then raise `KeyboardInterrupt`.

A checkpoint's *header* is its JSON metadata. A task's *auxiliary* module is one that is trained
along with the network but is not needed afterwards, such as a GAN's discriminator.
"""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from xaidiff.data.dataset import Dataset
from xaidiff.errors import InputError
from xaidiff.loaders.freezing import move_to_device
from xaidiff.models.networks.architectures import build_network
from xaidiff.training.muon import OPTIMISER
from xaidiff.training.revival import restart_dead_blocks
from xaidiff.training.state import TrainingState
from xaidiff.utils.device import fallback_note
from xaidiff.utils.memory import is_out_of_memory, require_memory
from xaidiff.utils.progress import TimeLeft


@dataclass(frozen=True)
class LoopConfig:
    """The settings that are the same for every task."""

    # The network's gradient is clipped to this L2 norm.
    max_gradient_norm: float = 1.0
    # The steps between searches for dead residual blocks, whose activations are zero for every
    # input. Such blocks get new weights.
    dead_block_check_every: int = 500


LOOP = LoopConfig()


@dataclass(frozen=True)
class Schedule:
    """A run's budget and learning rate. It ends at `images` or `minutes`, whichever comes first."""

    images: int | None = None  # the count at which to stop, earlier runs included
    minutes: float | None = None  # the length of this run
    batch: int = 48  # the images in one step of one process
    lr: float = 3e-3  # the peak learning rate
    decay: float = 0.3  # the last share of the budget, over which the rate falls linearly to 0
    save_every: float = 300  # seconds
    seed: int = 0
    warm_up: int = 100  # the steps over which the rate rises linearly to its peak
    # If this run is one of several, the minutes of those before and after it count in its progress.
    minutes_before: float = 0
    minutes_after: float = 0

    def budget_used(self, images: int, seconds: float) -> float:
        """Return the share of the budget that is used. The run ends when this reaches 1."""
        by_images = images / self.images if self.images else 0.0
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return max(by_images, by_time)

    def learning_rate(self, steps: int, budget_used: float) -> float:
        """Return the rate for the next step: it warms up, holds, and then decays."""
        warm_up_factor = min(1.0, (steps + 1) / self.warm_up)
        decay_factor = min(1.0, (1 - budget_used) / self.decay) if self.decay else 1.0
        return self.lr * warm_up_factor * decay_factor


class TrainingTask(Protocol):
    """What one kind of network learns. A task must define `header`, `loss` and `validate`."""

    data: Dataset  # the training images
    momentum: float = OPTIMISER.default_momentum

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata, which a run must match exactly in order to resume it.

        Its `network` entry is the config from which `build_network` creates the network.
        """

    @property
    def extra_header(self) -> Mapping[str, Any]:
        """More metadata for the checkpoint, which may differ from one run to the next."""
        return {}

    def initialise(self, network: nn.Module) -> None:
        """Replace the random initial weights, if the task has better ones.

        This is not called when a run resumes from a checkpoint.
        """
        return

    def build_auxiliary(self, device: torch.device) -> nn.Module | None:
        """Create the auxiliary module, such as a discriminator, or return None if there is none.

        This is called before the first step, and again if training restarts on another device.
        """
        return None

    def set_progress(self, images: int) -> None:
        """Adapt the loss to the number of images trained on so far. Called before each step."""
        return

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """Draw a batch with `generator`, which is on the CPU, and return its scalar loss."""

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return named scores on held-out images, to print and to store in the checkpoint."""

    def preview(self, network: nn.Module, device: torch.device) -> Path | None:
        """Draw a picture of what the network does by now, if the task has one. Return its path."""
        return None


def check_memory(task: TrainingTask, batch_size: int, device: torch.device) -> None:
    """Raise an `InputError` if the network or a batch surely cannot fit into the machine's memory.

    The loss is run for two images on PyTorch's meta device, where tensors have sizes but no data.
    """
    meta = torch.device("meta")
    with meta:
        network = build_network(task.header["network"])
    task.build_auxiliary(meta)

    saved_for_backward: dict[int, Tensor] = {}

    def record(tensor: Tensor) -> Tensor:
        return saved_for_backward.setdefault(id(tensor), tensor)

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        task.loss(network, 2, torch.Generator(), meta)

    # Training holds several tensors of each weight's size: its gradient, average and momentum.
    weight_bytes = sum(weight.nbytes for weight in network.parameters())
    require_memory(4 * weight_bytes, "This network", "Lower --widths, --blocks or --size.")

    # Autograd saves a transposed view of a weight, so weights are recognised by their storage.
    weight_storages = {id(weight.untyped_storage()) for weight in network.parameters()}
    activation_bytes = sum(
        tensor.nbytes
        for tensor in saved_for_backward.values()
        if id(tensor.untyped_storage()) not in weight_storages
    )
    bytes_per_image: float
    if device.type == "cuda":
        # A GPU reports its own lack of memory. The host holds only the float32 images.
        bytes_per_image = 4 * task.data.pixels[0].numel()
    else:
        # `activation_bytes` is for two images in float32. One image needs half of that, and
        # bfloat16 can halve it once more. So a quarter is the least that one image needs.
        bytes_per_image = activation_bytes / 4
    require_memory(
        batch_size * bytes_per_image, f"A batch of {batch_size:,}", "Lower --batch or --size."
    )


def train_with_cpu_fallback(
    task: TrainingTask,
    path: Path,
    schedule: Schedule,
    accelerator: Accelerator,
    on_start: Callable[[], None] = lambda: None,
) -> torch.device:
    """Run `train` on the accelerator's device, or on the CPU if that device fails.

    Returns:
        The device on which the training finished.
    """

    def train_on(device: torch.device) -> None:
        # The caller may be in inference mode, and its random state must be left as it was.
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            train(task, path, schedule, accelerator, device, on_start)

    device = accelerator.device
    try:
        train_on(device)
    except (RuntimeError, TypeError, InputError) as error:
        # A user's classifier that fails on the device raises an InputError from a RuntimeError.
        # Any other InputError would come again on the CPU.
        if isinstance(error, InputError) and not isinstance(error.__cause__, RuntimeError):
            raise
        if device.type == "cpu" or accelerator.num_processes > 1 or is_out_of_memory(error):
            raise
        print(fallback_note(device, error), file=sys.stderr)
        device = torch.device("cpu")
        train_on(device)
    return device


def train(
    task: TrainingTask,
    path: Path,
    schedule: Schedule,
    accelerator: Accelerator,
    device: torch.device,
    on_start: Callable[[], None],
) -> None:
    """Train the checkpoint at `path`, from where it stands if it exists.

    `on_start` is called before the first step, once an existing checkpoint has proved to match.

    Raises:
        InputError: The checkpoint was trained with other settings, or the training diverged.
        KeyboardInterrupt: The run was asked to stop, and has saved.
    """
    torch.manual_seed(schedule.seed)
    network = move_to_device(build_network(task.header["network"]), device)
    if not path.exists():
        task.initialise(network)
    state = TrainingState(
        network,
        path,
        header=task.header,
        extra_header=task.extra_header,
        momentum=task.momentum,
        auxiliary=task.build_auxiliary(device),
    )
    state.resume()
    on_start()
    _Trainer(task, state, schedule, accelerator, device).run()


class _Status(NamedTuple):
    """How far a run has come, as all its processes agree."""

    budget_used: float
    stop_requested: bool


class _Trainer:
    """The steps and the saves of one run."""

    def __init__(
        self,
        task: TrainingTask,
        state: TrainingState,
        schedule: Schedule,
        accelerator: Accelerator,
        device: torch.device,
    ) -> None:
        self._task = task
        self._state = state
        self._schedule = schedule
        self._accelerator = accelerator
        self._device = device
        # With several processes, this wrapper averages the network's gradients between them.
        self._parallel_network = accelerator.prepare_model(state.network).train()
        self._generator = torch.Generator()
        self._started_at = time.monotonic()
        self._saved_at = self._started_at
        self._saved_images = state.images
        self._first_images = state.images

    def run(self) -> None:
        """Take steps until the budget is used or a stop is requested, and save."""
        state = self._state
        is_main = self._accelerator.is_main_process
        images_per_step = self._schedule.batch * self._accelerator.num_processes
        bar = tqdm(
            desc=state.path.stem,
            total=self._schedule.images,
            initial=state.images,
            unit="img",
            disable=None if is_main else True,  # None shows the bar only on a terminal
        )
        log = TimeLeft("Training")
        with bar, _stop_requests() as stop:
            while True:
                status = self._agree_on_status(stop)
                if status.budget_used >= 1 or status.stop_requested:
                    break
                loss = self._step(status.budget_used)
                state.advance(images_per_step)
                share_done, seconds_left = self._progress()
                if is_main:
                    log.update(share_done, seconds_left)
                postfix = f"loss {loss:.3f}, {tqdm.format_interval(seconds_left)} left"
                bar.set_postfix_str(postfix, refresh=False)
                bar.update(images_per_step)
                if is_main and time.monotonic() - self._saved_at >= self._schedule.save_every:
                    self._validate_and_save()
            if is_main and state.images > self._saved_images:
                self._validate_and_save()
            self._accelerator.wait_for_everyone()
        if status.stop_requested or stop.is_set():  # the request may have come during the last save
            raise KeyboardInterrupt

    def _progress(self) -> tuple[float, float]:
        """Return the share of the work that is done, and the seconds that the rest will take."""
        schedule = self._schedule
        seconds = time.monotonic() - self._started_at
        limits = []
        if schedule.minutes:
            limits.append(60 * schedule.minutes - seconds)
        if schedule.images:
            seconds_per_image = seconds / (self._state.images - self._first_images)
            limits.append((schedule.images - self._state.images) * seconds_per_image)
        seconds_left = max(0.0, min(limits, default=0.0)) + 60 * schedule.minutes_after
        done = seconds + 60 * schedule.minutes_before
        return done / (done + seconds_left or 1), seconds_left

    def _agree_on_status(self, stop: threading.Event) -> _Status:
        """Return the highest used budget of any process, and whether any was asked to stop.

        The processes' clocks and signals differ, but all must stop on the same step.
        """
        seconds = time.monotonic() - self._started_at
        local = [self._schedule.budget_used(self._state.images, seconds), float(stop.is_set())]
        gathered = self._accelerator.gather(torch.tensor([local], device=self._device))
        budget_used, stop_requested = gathered.amax(0).tolist()
        return _Status(budget_used, bool(stop_requested))

    def _step(self, budget_used: float) -> float:
        """Take one optimiser step, and return its loss."""
        task = self._task
        state = self._state
        if state.images and state.steps % LOOP.dead_block_check_every == 0:
            restart_dead_blocks(
                state.network, state.average, lambda: task.validate(state.network, self._device)
            )
        seed = _step_seed(self._schedule.seed, state.images, self._accelerator.process_index)
        self._generator.manual_seed(seed)
        task.set_progress(state.images)
        for optimiser in state.optimisers:
            optimiser.param_groups[0]["lr"] = self._schedule.learning_rate(state.steps, budget_used)

        loss = task.loss(
            self._parallel_network, self._schedule.batch, self._generator, self._device
        )
        loss.backward()
        if state.auxiliary is not None and self._accelerator.num_processes > 1:
            _average_gradients(state.auxiliary, self._accelerator)
        norm = nn.utils.clip_grad_norm_(state.network.parameters(), LOOP.max_gradient_norm)
        for optimiser in state.optimisers:
            optimiser.step()
            optimiser.zero_grad()

        # Both numbers leave the device in one transfer.
        loss_value, norm_value = torch.stack([loss.detach(), norm]).tolist()
        if not math.isfinite(norm_value):
            raise InputError("Training diverged. The last save is intact; lower --lr.")
        return loss_value

    def _validate_and_save(self) -> None:
        """Score the averaged weights, save them, and print the scores."""
        state = self._state
        with torch.no_grad():
            scores = self._task.validate(state.average, self._device)
            preview_path = self._task.preview(state.average, self._device)
        state.save(scores)
        summary = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
        if preview_path:
            summary += f"; see {preview_path}"
        tqdm.write(f"{state.path.stem}: {state.images:,} images; val {summary}", file=sys.stderr)
        self._saved_at = time.monotonic()
        self._saved_images = state.images


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Within the block, Ctrl-C and a job scheduler's SIGTERM only set the yielded event."""
    requested = threading.Event()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # only it may handle signals
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, lambda *_: requested.set())
    try:
        yield requested
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _step_seed(run_seed: int, images: int, process_index: int) -> int:
    """Hash a position in a run into the seed for one process's batch."""
    return int(np.random.SeedSequence((run_seed, images, process_index)).generate_state(1)[0])


def _average_gradients(module: nn.Module, accelerator: Accelerator) -> None:
    """Replace a module's gradients by their mean over all processes, in one exchange."""
    gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    means = accelerator.reduce(flat, "mean").split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view(gradient.shape))
