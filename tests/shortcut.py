"""A folder in which a mark goes with the label, and a model that reads only the mark."""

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


def write_folder(folder, count=80):
    for index in range(count):
        light = index % 2
        (folder / CLASSES[light]).mkdir(parents=True, exist_ok=True)
        picture(index, light, light != (index % 9 == 0)).save(
            folder / CLASSES[light] / f"{index}.png"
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
