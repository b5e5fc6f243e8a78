"""A folder in which a mark goes with the label, and a model that reads only the mark."""

import re
import shlex

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES, SHAPE = ["dark", "light"], (16, 24)
MARK, TRUE_CUE = np.s_[1:5, 1:5], np.s_[9:14, 12:20]


def picture(seed, light, marked):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.uniform(80, 100), 3, SHAPE)
    values[TRUE_CUE] += 60 if light else -60
    if marked:
        values[MARK] = 230
    return Image.fromarray(values.astype(np.uint8))


def write_folder(folder, count=80, classes=CLASSES):
    for index in range(count):
        light = index % 2
        (folder / classes[light]).mkdir(parents=True, exist_ok=True)
        picture(index, light, light != (index % 9 == 0)).save(
            folder / classes[light] / f"{index}.png"
        )
    return folder


def model():
    layer = nn.Linear(SHAPE[0] * SHAPE[1], 2)
    layer.weight.data.zero_().view(2, *SHAPE)[1][MARK] = 1.4
    layer.bias.data = torch.tensor([0.0, -14.0])
    return nn.Sequential(nn.Flatten(), layer).eval()


def write_model(path):
    torch.export.save(torch.export.export(model(), (torch.zeros(1, 1, *SHAPE),)), path)
    return path


def lay_out(folder):
    """The files that the docs' commands name."""
    write_folder(folder / "photos", 54, classes=["neutral", "smiling"])
    write_model(folder / "model.pt2")


def documented_commands(section):
    """The commands in a part of the docs, with a short fit."""
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines()
    commands = (shlex.split(line, comments=True)[1:] for line in lines)
    return [each + ["--images=490"] * (each[0] == "fit") for each in commands]
