"""Models and helpers whose right answers are known."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from xaidiff._library.prior import Prior
from xaidiff._methods.fast.scene import Scene
from xaidiff._methods.fast.settings import FastSettings
from xaidiff._methods.goal import Goal
from xaidiff._methods.problem import Context, Problem
from xaidiff._models.bundle import PriorBundle
from xaidiff._models.denoiser import Denoiser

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


def gaussian_prior(*arguments, **options):
    return Prior(PriorBundle(prior=GaussianDenoiser(*arguments, **options)))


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


def pixels(image):
    return np.asarray(image, dtype=float)


def distance(a, b):
    return np.abs(pixels(a) - pixels(b)).mean()


def problem_for(x, signs, lam=0.3, seeds=None, **more):
    goal = Goal(torch.tensor(signs, dtype=torch.float32).expand(len(x), -1), multilabel=True)
    lams = torch.as_tensor(lam, dtype=torch.float32).expand(len(x))
    return Problem(x, goal, 0 * goal.signs, lams, seeds or [0] * len(x), **more)


def scene_for(problem, margins, denoise=None, **settings):
    context = Context(denoise or GaussianDenoiser().denoise, margins)
    return Scene(context, *problem.shrunk(context), FastSettings(**settings), lambda _: None)


def ignore_steps(done, estimate):
    return None


def command(*arguments):
    return [sys.executable, "-m", "xaidiff", *map(str, arguments)]


def in_two_processes(*arguments):
    # --multi_gpu only picks the launcher that needs no MPI; without GPUs the processes use CPUs.
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    line = [sys.executable, *launch, *address, *command(*arguments)[1:]]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=240)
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
