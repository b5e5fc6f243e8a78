"""Models and helpers whose right answers are known."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torch import nn

from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import Problem
from xaidiff.models.bundle import Prior
from xaidiff.models.networks.denoiser import Denoiser
from xaidiff.models.on_device import Models
from xaidiff.models.sampler_settings import SamplerSettings

ROOT = Path(__file__).resolve().parents[1]
FILES = ROOT / "tests" / "files"
PORTRAITS = sorted((ROOT / "assets" / "faces").glob("*.jpg"))
WITH_GLASSES = PORTRAITS[5]
SIZE = 16


class GaussianDenoiser(Denoiser):
    """The exact denoiser for independent N(0, std^2) pixels."""

    def __init__(self, std=0.5, size=SIZE, channels=3):
        super().__init__(nn.Linear(1, 1), size, channels)
        self.std = std

    @classmethod
    def read(cls, path):
        return cls(**json.loads(path.read_text()))

    def files(self):
        return {"gaussian.json": json.dumps({"std": self.std, "size": self.size}).encode()}

    def denoise(self, noisy, sigma):
        return noisy * self.std**2 / (self.std**2 + sigma.view(-1, 1, 1, 1) ** 2)

    def error_against_blur(self, x):
        return 0.9  # it stands for a prior that suits any test's images


def gaussian_prior(*arguments, **options):
    return Prior(denoiser=GaussianDenoiser(*arguments, **options))


def halves():
    """A linear model of 0-1 pixels: is the top half bright, and is the bottom half?"""
    weight = torch.zeros(2, 3, SIZE, SIZE)
    weight[0, :, 2:5], weight[1, :, -5:-2] = 1, 1
    layer = nn.Linear(weight[0].numel(), 2)
    layer.weight.data = 24 * weight.flatten(1) / weight[0].sum()
    layer.bias.data.fill_(-12)
    return nn.Sequential(nn.Flatten(), layer)


def grey(level=100, size=SIZE):
    return Image.new("RGB", (size, size), (level,) * 3)


def wide_photo(width=651):
    """A face off the centre, and detail up to the edges."""
    photo = Image.open(PORTRAITS[3]).resize((width, 370))
    photo.paste(Image.open(PORTRAITS[0]).resize((300, 300)), (70, 40))
    return photo


def pixels(image):
    return np.asarray(image, dtype=float)


def distance(a, b):
    return np.abs(pixels(a) - pixels(b)).mean()


def problem_for(x, signs, seed=0, steps=9, held=None, multilabel=True, **more):
    goal = Goal(torch.tensor([signs], dtype=torch.float32), multilabel)
    held = 0 * goal.signs if held is None else torch.tensor([held], dtype=torch.float32)
    return Problem(x, goal, held, seed, steps, **more)


def models_for(log_odds, editor=None, prior=None, **settings):
    """Around a function from images to log-odds."""
    traits = {"channels": 3, "mirror": False, "differentiable": True, "multilabel": True}
    classifier = SimpleNamespace(log_odds=log_odds, guiding_log_odds=log_odds, **traits)
    prior = prior or GaussianDenoiser(size=32)
    return Models(
        classifier, prior, SamplerSettings.from_overrides(settings, prior.size), editor=editor
    )


def ignore_steps(done, estimate):
    return None


def command(*arguments):
    return [sys.executable, "-m", "xaidiff", *map(str, arguments)]


def in_two_processes(*arguments):
    # --multi_gpu only picks the launcher that needs no MPI; without GPUs the processes use CPUs.
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    line = [sys.executable, *launch, *address, *command(*arguments)[1:]]
    on_cpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # or both would take the one GPU
    done = subprocess.run(line, cwd=ROOT, env=on_cpus, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
