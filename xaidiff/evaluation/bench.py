"""`xaidiff bench`: measuring how fast a model's explanations are, and how much memory they take.

Absolute times depend on the machine, so most results are ratios of times from the same run. The
baseline is the *published set-up*: the diffusion model and sampler of *the paper*, Vaeth et al.,
2024 (arXiv:2410.20890). It takes too long to run whole. So this module times a few passes of an
untrained U-Net of the published size, and multiplies the time by the published number of passes.

The things that are timed:

- A counterfactual: one realistic edit of a photo that gets the *target*, which is the label that
  the user asks the classifier to give.
- A whole explanation: the counterfactual, the affirmative (an edit of it that gets the original
  label back), an adversarial example, and the metrics of those three and the photo.
- A sweep: whole explanations at eleven values of λ, the strength of the edit, as for a slider.
- An audit: the command that explains every image in a folder.

The methods of editing are "paper" (the paper's sampler, on our smaller diffusion model), "features"
(named edits of a face, such as a smile), "editor" (a network that edits in one pass) and
"diffusion" (our own sampler, which the classifier's gradient guides). "fast", the default, chooses
the best of the last three for the model.

A *model* is a classifier with the generative networks that edit images for it. Its `bundle` holds
the networks, and an `Explainer` runs them. The *prior*, or `bundle.denoiser`, is the model's
diffusion model, from which `explainer.samples` draws new images. To `frame` a photo is to crop and
resize it into the classifier's input. A `Result` is one whole explanation, and each image in it is
an *example*. `bundle.examples`, in contrast, are the photos that come with a model.
"""

import contextlib
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import torch
from PIL import Image
from torch import Tensor

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.zoom import resize_and_quantise
from xaidiff.models.bundle import read_bundle
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import Result, examples_of
from xaidiff.utils.device import bf16_is_faster, fp32_only

# Something to time. Its result is ignored.
Work = Callable[[], object]


@dataclass(frozen=True)
class BenchConfig:
    """The size of the published set-up, and of the work that is timed."""

    # The channels at each level of the published U-Net.
    published_widths: tuple[int, ...] = (64, 128, 192, 256)
    # Its denoising steps for one image, each guided by the classifier's gradient.
    published_steps: int = 400
    # Its passes to measure how realistic one image is: one for each timestep of the ELBO.
    published_elbo_passes: int = 1000
    # The values of λ in a sweep.
    sweep: tuple[float, ...] = tuple(step / 10 for step in range(11))
    # The number of images in the small and in the large folder to audit.
    audit_sizes: tuple[int, int] = (50, 500)
    # The number of images that are sampled to fill those folders.
    audit_samples: int = 16
    # The seconds between two looks at a command's memory.
    poll_seconds: float = 0.02


BENCH = BenchConfig()


class Line(NamedTuple):
    """One line of the printed report."""

    name: str
    value: str


class _CommandCost(NamedTuple):
    seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak memory {self.peak_megabytes:.0f} MB"


class _Baseline(NamedTuple):
    """The estimated cost of the published set-up."""

    counterfactual_seconds: float
    explanation_seconds: float
    parameters: int
    timed_steps: int


def _time_once(work: Work) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _median_seconds(work: Work, repeats: int, *, warm_up: bool = True) -> float:
    if warm_up:
        _time_once(work)
    return median(_time_once(work) for _ in range(repeats))


def _median_ratio(work: Work, reference: Work, repeats: int) -> float:
    """Return the median of time(work) / time(reference), after one untimed run of `work`.

    The two take turns, so that a machine whose speed drifts slows both alike.
    """
    _time_once(work)
    return median(_time_once(work) / _time_once(reference) for _ in range(repeats))


def _time_command(*arguments: str) -> _CommandCost:
    """Run an xaidiff command in a new process, and return its time and peak resident memory."""
    start = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile() as log:
        child = psutil.Popen([sys.executable, "-m", "xaidiff", *arguments], stdout=log, stderr=log)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):  # The process may just have ended.
                peak_bytes = max(peak_bytes, child.memory_info().rss)
            time.sleep(BENCH.poll_seconds)
        if child.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")
            raise InputError(f"The timed command failed: {output[-300:]}")
    return _CommandCost(seconds=time.perf_counter() - start, peak_megabytes=peak_bytes / 1e6)


def _command_options(model: str, explainer: Explainer, target: dict[str, bool]) -> list[str]:
    """Return the options that give a command this target, model and device."""
    targets = [f"--target={label}={wanted}" for label, wanted in target.items()]
    return [*targets, f"--model={model}", f"--device={explainer.placement.device}"]


def _unmet_target(explainer: Explainer, image: Image.Image) -> dict[str, bool]:
    """Return a target that the classifier does not give to an image.

    For independent yes/no labels (`multilabel`), that is the other answer for the first label. For
    competing classes, it is the second likeliest class.
    """
    probabilities = explainer.predict_framed(explainer.frame(image))
    if explainer.classifier.multilabel:
        label = explainer.classifier.labels[0]
        return {label: probabilities[label] <= 0.5}
    least_likely_first = sorted(probabilities, key=lambda label: probabilities[label])
    return {least_likely_first[-2]: True}


def _estimate_baseline(explainer: Explainer, x: Tensor, timed_steps: int) -> _Baseline:
    """Estimate the published set-up's times for an image of shape (channels, height, width)."""
    from diffusers import UNet2DModel

    device = explainer.placement.device
    channels = len(x)
    # Our diffusion models work at the same image size as the paper's. For faces that is 64 pixels,
    # even if the classifier takes larger images.
    side = explainer.bundle.denoiser.size
    unet = UNet2DModel(side, channels, channels, block_out_channels=BENCH.published_widths)
    unet = unet.to(device).eval().requires_grad_(False)
    image = resize_and_quantise(x[None], side).to(device)
    classifier = explainer.classifier.to(device)
    timestep = 500  # Every timestep costs the same.

    def guided_step() -> None:
        """Do the work of one step: forward and backward, through the U-Net and the classifier."""
        noisy = image.clone().requires_grad_()
        estimate = (noisy - unet(noisy, timestep).sample).clamp(-1, 1)
        objective = classifier.log_odds(estimate)[0, 0] - (estimate - image).abs().mean()
        objective.backward()

    step_seconds = _median_seconds(guided_step, timed_steps)
    pass_seconds = _median_seconds(lambda: unet(image, timestep), timed_steps)
    diffusion_seconds = BENCH.published_steps * step_seconds
    elbo_seconds = BENCH.published_elbo_passes * pass_seconds
    return _Baseline(
        counterfactual_seconds=diffusion_seconds,
        # The counterfactual and the affirmative take one diffusion run each, and each of the four
        # images needs its ELBO.
        explanation_seconds=2 * diffusion_seconds + 4 * elbo_seconds,
        parameters=sum(weight.numel() for weight in unet.parameters()),
        timed_steps=timed_steps,
    )


def _read_field(results: Sequence[Result], field: str) -> list[object]:
    """Read one field of every example.

    The slow fields are computed only when they are first read: "enlarged" (a sharp, larger copy of
    the image), "evidence" (a heat map of the log-odds that each changed pixel gained) and
    "alternatives" (other counterfactuals). The field "image" is there already, and costs nothing.
    """
    values = []
    for result in results:
        values += [getattr(example, field) for example in examples_of(result).values()]
    return values


class _SpeedBenchmark:
    """Times one model on its first example photo, or on a sampled image if it has none."""

    def __init__(self, model: str, device: str | None, repeats: int) -> None:
        self.model = model
        self.repeats = repeats
        self.sweep_repeats = max(1, repeats // 2)
        self.explainer = Explainer.from_bundle(read_bundle(model), device)
        if self.explainer.bundle.examples:
            self.photo = load_image(self.explainer.bundle.examples[0])
        else:
            self.photo = to_image(self.explainer.samples(1)[0])
        # The photo, cropped and resized into the classifier's input.
        self.framed = self.explainer.frame(self.photo)
        self.x = to_tensor(self.framed.image)
        self.target = _unmet_target(self.explainer, self.framed.image)

    def counterfactual(self, method: str = "fast") -> object:
        return self.explainer.counterfactual(self.x, Settings(self.target, method=method))

    def explain(
        self,
        lams: Sequence[float] = (DEFAULT_LAM,),
        method: str = "fast",
        target: dict[str, bool] | None = None,
    ) -> list[Result]:
        variants = [Settings(target or self.target, lam, method=method) for lam in lams]
        return list(self.explainer.explain_framed(self.framed, variants))

    def time_paper_sampler(self, baseline: _Baseline) -> Line:
        seconds = _time_once(lambda: self.counterfactual("paper"))
        speedup = baseline.counterfactual_seconds / seconds
        return Line(
            "Paper's sampler on our prior, counterfactual",
            f"{seconds:.1f} s, {speedup:.0f}x faster",
        )

    def time_default_method(self, baseline: _Baseline, precision: str) -> Iterator[Line]:
        """Time a counterfactual, a whole explanation and a sweep, in "bf16" or "fp32"."""
        with fp32_only() if precision == "fp32" else contextlib.nullcontext():
            counterfactual_seconds = _median_seconds(self.counterfactual, self.repeats)
            explanation_seconds = _median_seconds(self.explain, self.repeats)
            sweep_seconds = _median_seconds(
                lambda: self.explain(BENCH.sweep), self.sweep_repeats, warm_up=False
            )
        speedup = baseline.counterfactual_seconds / counterfactual_seconds
        yield Line(
            f"Ours in {precision}, counterfactual",
            f"{counterfactual_seconds:.2f} s, {speedup:.0f}x faster",
        )
        speedup = baseline.explanation_seconds / explanation_seconds
        yield Line(
            f"Ours in {precision}, whole explanation",
            f"{explanation_seconds:.2f} s, {speedup:.0f}x faster",
        )
        yield Line(
            f"Ours in {precision}, all eleven values of λ",
            f"{sweep_seconds:.2f} s, {sweep_seconds / explanation_seconds:.2f} explanations",
        )

    def time_features_against_editor(self) -> Iterator[Line]:
        """Compare the times of the methods "features" and "editor".

        It uses three targets, because the time that "features" takes depends on the target.
        """
        probabilities = self.explainer.predict_framed(self.framed)
        labels = self.explainer.classifier.labels[:3]
        targets = [{label: probabilities[label] <= 0.5} for label in labels]

        def explain_targets(
            method: str, field: str = "image", lams: Sequence[float] = (DEFAULT_LAM,)
        ) -> None:
            for target in targets:
                _read_field(self.explain(lams, method, target), field)

        for title, field in (("whole explanation", "image"), ("with sharp pictures", "enlarged")):
            with_features = functools.partial(explain_targets, "features", field)
            with_editor = functools.partial(explain_targets, "editor", field)
            ratio = _median_ratio(with_features, with_editor, self.repeats)
            yield Line(f"Three targets, {title}", f"{ratio:.2f} times the editor's")

        sweep = functools.partial(explain_targets, "features", lams=BENCH.sweep)
        one_lam = functools.partial(explain_targets, "features")
        ratio = _median_ratio(sweep, one_lam, self.sweep_repeats)
        yield Line("Three targets, all eleven values of λ", f"{ratio:.2f} explanations")

    def time_lazy_field(self, field: str) -> Line:
        """Measure how much longer an explanation takes if this on-demand field is read too."""
        ratio = _median_ratio(
            lambda: _read_field(self.explain(), field), self.explain, self.repeats
        )
        return Line(f"Reading .{field}", f"{ratio - 1:+.0%}")

    def time_guided_diffusion(self, baseline: _Baseline) -> Line:
        seconds = _median_seconds(lambda: self.explain(method="diffusion"), self.repeats)
        speedup = baseline.explanation_seconds / seconds
        return Line(
            "Guided diffusion, whole explanation", f"{seconds:.2f} s, {speedup:.0f}x faster"
        )

    def time_worker_thread(self) -> Line:
        with ThreadPoolExecutor(1) as worker:
            ratio = _median_ratio(
                lambda: worker.submit(self.explain).result(), self.explain, self.repeats
            )
        return Line("On a worker thread, as in the app", f"{ratio - 1:+.0%}")

    def time_cold_start(self) -> Line:
        options = _command_options(self.model, self.explainer, self.target)
        with tempfile.TemporaryDirectory() as folder:
            self.photo.save(Path(folder) / "photo.png")
            cost = _time_command("explain", f"{folder}/photo.png", *options, f"--out={folder}")
        return Line("'xaidiff explain' from a cold start", str(cost))

    def run(self) -> Iterator[Line]:
        """Yield each line of the report as soon as it is measured."""
        explainer = self.explainer
        device = explainer.placement.device
        threads = torch.get_num_threads()
        yield Line("Device", f"{device}, {threads} threads, torch {torch.__version__}")

        baseline = _estimate_baseline(explainer, self.x, timed_steps=2 * self.repeats)
        caveat = (
            f"({baseline.parameters / 1e6:.0f}M parameters, untrained, fp32; "
            f"from {baseline.timed_steps} timed steps)"
        )
        yield Line(
            "Published set-up, counterfactual", f"{baseline.counterfactual_seconds:.0f} s {caveat}"
        )
        yield Line(
            "Published set-up, whole explanation", f"{baseline.explanation_seconds:.0f} s {caveat}"
        )

        yield self.time_paper_sampler(baseline)
        if bf16_is_faster(device):
            yield from self.time_default_method(baseline, "bf16")
        yield from self.time_default_method(baseline, "fp32")
        # `face_view` is None unless the default method would edit this photo's face by "features".
        if explainer.bundle.editor and explainer.face_view(self.framed, "fast"):
            yield from self.time_features_against_editor()
        for field in ("enlarged", "evidence", "alternatives"):
            yield self.time_lazy_field(field)
        if explainer.bundle.editor:  # Otherwise "fast" has timed "diffusion" already.
            yield self.time_guided_diffusion(baseline)
        yield self.time_worker_thread()
        yield self.time_cold_start()


def bench_speed(model: str, device: str | None, repeats: int) -> Iterator[Line]:
    """Time a model's explanations against the published set-up, and yield the report's lines.

    Args:
        model: The model's name or folder.
        device: The torch device, or None to choose one.
        repeats: How many times each thing is run. The median time is reported. Sweeps run half as
            often, and the paper's sampler and the cold start once.
    """
    yield from _SpeedBenchmark(model, device, repeats).run()


def bench_audit(model: str, device: str | None) -> Iterator[Line]:
    """Audit a small and a large folder, and yield lines on how the time and the memory grow.

    Both folders repeat the same few sampled images, none of which has the target already.
    """
    explainer = Explainer.from_bundle(read_bundle(model), device)
    samples = [to_image(x) for x in explainer.samples(BENCH.audit_samples)]
    target = _unmet_target(explainer, samples[0])
    images = [image for image in samples if not explainer.meets(to_tensor(image), target)]
    options = _command_options(model, explainer, target)
    costs = []
    for count in BENCH.audit_sizes:
        with tempfile.TemporaryDirectory() as folder:
            for index in range(count):
                images[index % len(images)].save(Path(folder) / f"{index}.png")
            cost = _time_command("audit", folder, *options, f"--out={folder}/audit")
        costs.append(cost)
        yield Line(f"Audit of {count} images", str(cost))
    small, large = costs
    time_growth = large.seconds / small.seconds
    memory_growth = large.peak_megabytes / small.peak_megabytes
    yield Line("Growth", f"time {time_growth:.2f}x, peak memory {memory_growth:.2f}x")
