"""Speed and memory, as ratios within one run."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
import torch
from PIL import Image

from xaidiff.config import Settings
from xaidiff.errors import InputError
from xaidiff.explainer import Explainer
from xaidiff.images.framing import Framed
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import to_image, to_tensor
from xaidiff.images.zoom import shrink
from xaidiff.models.bundle import read_bundle
from xaidiff.registry import DEFAULT_LAM
from xaidiff.results import Result, examples_of
from xaidiff.utils.device import bf16_is_faster, fp32_only

_PUBLISHED_WIDTHS = (64, 128, 192, 256)
_PUBLISHED_STEPS, _FIDELITY_PASSES = 400, 1000
_SWEEP = tuple(step / 10 for step in range(11))
_AUDIT_SIZES = (50, 500)

Line = tuple[str, str]


def _seconds(work: Callable[[], object], repeats: int, warm_up: bool = True) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    if warm_up:
        once()
    return median(once() for _ in range(repeats))


def _ratio(work: Callable[[], object], base: Callable[[], object], repeats: int) -> float:
    """The two take turns, so that a drifting machine slows both."""
    return median(_seconds(work, 1, not i) / _seconds(base, 1, False) for i in range(repeats))


def _command(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of an xaidiff command in a new process."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        child = psutil.Popen([sys.executable, "-m", "xaidiff", *arguments], stdout=log, stderr=log)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        if child.returncode:
            log.seek(0)
            raise InputError(
                f"The timed command failed: {log.read().decode(errors='replace')[-300:]}"
            )
    return time.perf_counter() - start, peak / 1e6


def _baseline(explainer: Explainer, x: torch.Tensor, repeats: int) -> tuple[float, float, int]:
    """Seconds for a guided step and for a plain pass of the published network, and its size."""
    from diffusers import UNet2DModel

    channels, device = len(x), explainer.placement.device
    side = (
        explainer.bundle.denoiser.size
    )  # the paper's own: for faces 64, whatever the classifier takes
    unet = UNet2DModel(side, channels, channels, block_out_channels=_PUBLISHED_WIDTHS)
    unet, x = unet.to(device).eval().requires_grad_(False), shrink(x[None], side).to(device)
    classifier = explainer.classifier.to(device)

    def guided() -> None:
        noisy = x.clone().requires_grad_()
        estimate = (noisy - unet(noisy, 500).sample).clamp(-1, 1)
        (classifier.log_odds(estimate)[0, 0] - (estimate - x).abs().mean()).backward()

    parameters = sum(weight.numel() for weight in unet.parameters())
    return _seconds(guided, 2 * repeats), _seconds(lambda: unet(x, 500), 2 * repeats), parameters


def _opposite(explainer: Explainer, image: Image.Image) -> dict[str, bool]:
    now, first = explainer.predict_framed(explainer.frame(image)), explainer.classifier.labels[0]
    if explainer.classifier.multilabel:
        return {first: now[first] <= 0.5}
    return {sorted(now, key=now.__getitem__)[-2]: True}


def _against_the_editor(explainer: Explainer, framed: Framed, repeats: int) -> Iterator[Line]:
    """The method `features` does more for some targets than for others, so three are averaged."""
    now = explainer.predict_framed(framed)
    targets = [{label: now[label] <= 0.5} for label in explainer.classifier.labels[:3]]

    def explaining(method: str, *lams: float, field: str = "image") -> Callable[[], object]:
        variants = [[Settings(target, lam, method=method) for lam in lams] for target in targets]
        return lambda: [
            getattr(example, field)
            for each in variants
            for result in explainer.explain_framed(framed, each)
            for example in examples_of(result).values()
        ]

    for title, field in (("whole explanation", "image"), ("with sharp pictures", "enlarged")):
        both = (explaining(method, DEFAULT_LAM, field=field) for method in ("features", "editor"))
        ratio = _ratio(next(both), next(both), repeats)
        yield f"Three targets, {title}", f"{ratio:.2f} times the editor's"
    sweep, one = explaining("features", *_SWEEP), explaining("features", DEFAULT_LAM)
    ratio = _ratio(sweep, one, max(1, repeats // 2))
    yield "Three targets, all eleven values of λ", f"{ratio:.2f} explanations"


def bench_speed(model: str, device: str | None, repeats: int) -> Iterator[Line]:
    explainer = Explainer.from_bundle(read_bundle(model), device)
    examples = explainer.bundle.examples
    photo = load_image(examples[0]) if examples else to_image(explainer.samples(1)[0])
    framed = explainer.frame(photo)
    x, target = to_tensor(framed.image), _opposite(explainer, framed.image)
    yield (
        "Device",
        f"{explainer.placement.device}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}",
    )

    step, one_pass, parameters = _baseline(explainer, x, repeats)
    slow_one = _PUBLISHED_STEPS * step
    slow_all = 2 * slow_one + 4 * _FIDELITY_PASSES * one_pass
    estimate = (
        f"({parameters / 1e6:.0f}M parameters, untrained, fp32; from {2 * repeats} timed steps)"
    )
    yield "Published set-up, counterfactual", f"{slow_one:.0f} s {estimate}"
    yield "Published set-up, whole explanation", f"{slow_all:.0f} s {estimate}"

    def counterfactual(method: str) -> Callable[[], object]:
        return lambda: explainer.counterfactual(x, Settings(target, method=method))

    def explain(*lams: float, method: str = "fast") -> list[Result]:
        return list(
            explainer.explain_framed(framed, [Settings(target, lam, method=method) for lam in lams])
        )

    paper = _seconds(counterfactual("paper"), 1, warm_up=False)
    yield (
        "Paper's sampler on our prior, counterfactual",
        f"{paper:.1f} s, {slow_one / paper:.0f}x faster",
    )
    for precision in ("bf16", "fp32") if bf16_is_faster(explainer.placement.device) else ("fp32",):
        with fp32_only() if precision == "fp32" else contextlib.nullcontext():
            one = _seconds(counterfactual("fast"), repeats)
            whole = _seconds(lambda: explain(DEFAULT_LAM), repeats)
            sweep = _seconds(lambda: explain(*_SWEEP), max(1, repeats // 2), False)
        yield f"Ours in {precision}, counterfactual", f"{one:.2f} s, {slow_one / one:.0f}x faster"
        yield (
            f"Ours in {precision}, whole explanation",
            f"{whole:.2f} s, {slow_all / whole:.0f}x faster",
        )
        yield (
            f"Ours in {precision}, all eleven values of λ",
            f"{sweep:.2f} s, {sweep / whole:.2f} explanations",
        )

    if explainer.bundle.editor and explainer.face_view(framed, "fast"):
        yield from _against_the_editor(explainer, framed, repeats)

    def usual() -> object:
        return explain(DEFAULT_LAM)

    def reading(field: str) -> Callable[[], object]:
        return lambda: [getattr(e, field) for e in examples_of(explain(DEFAULT_LAM)[0]).values()]

    for field in ("enlarged", "evidence", "alternatives"):
        yield f"Reading .{field}", f"{_ratio(reading(field), usual, repeats) - 1:+.0%}"
    if explainer.bundle.editor:
        slower = _seconds(lambda: explain(DEFAULT_LAM, method="diffusion"), repeats)
        yield (
            "Guided diffusion, whole explanation",
            f"{slower:.2f} s, {slow_all / slower:.0f}x faster",
        )
    with ThreadPoolExecutor(1) as worker:
        threaded = _ratio(lambda: worker.submit(usual).result(), usual, repeats)
    yield "On a worker thread, as in the app", f"{threaded - 1:+.0%}"
    with tempfile.TemporaryDirectory() as folder:
        photo.save(Path(folder) / "photo.png")
        options = [
            *_target_options(target),
            f"--model={model}",
            f"--device={explainer.placement.device}",
            f"--out={folder}",
        ]
        seconds, peak = _command("explain", f"{folder}/photo.png", *options)
    yield "'xaidiff explain' from a cold start", f"{seconds:.1f} s, peak memory {peak:.0f} MB"


def _target_options(target: dict[str, bool]) -> list[str]:
    return [f"--target={label}={on}" for label, on in target.items()]


def bench_audit(model: str, device: str | None) -> Iterator[Line]:
    """Audit a small and a large folder. Both repeat the same images, none of them at the target."""
    explainer = Explainer.from_bundle(read_bundle(model), device)
    images = [to_image(x) for x in explainer.samples(16)]
    target = _opposite(explainer, images[0])
    images = [image for image in images if not explainer.meets(to_tensor(image), target)]
    options = [
        *_target_options(target),
        f"--model={model}",
        f"--device={explainer.placement.device}",
    ]
    measured = []
    for count in _AUDIT_SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for index in range(count):
                images[index % len(images)].save(Path(folder) / f"{index}.png")
            measured.append(_command("audit", folder, *options, f"--out={folder}/audit"))
        yield f"Audit of {count} images", "{:.1f} s, peak memory {:.0f} MB".format(*measured[-1])
    (small_time, small_peak), (large_time, large_peak) = measured
    yield (
        "Growth",
        f"time {large_time / small_time:.2f}x, peak memory {large_peak / small_peak:.2f}x",
    )
