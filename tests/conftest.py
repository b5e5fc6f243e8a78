import gc
import json
import os
import shutil
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import settings
from known import PORTRAITS, ROOT, SIZE, gaussian_prior, halves
from PIL import Image

import xaidiff
from xaidiff.cli import main
from xaidiff.images import framing
from xaidiff.utils.memory import keep_freed_memory

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves
os.environ["XAIDIFF_BF16"] = "0"  # so that tolerances mean the same on every machine
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_configure(config):
    """Each process has its own uploads, since tests delete them and equal files share a path."""
    uploads = tempfile.TemporaryDirectory(prefix="uploads-", ignore_cleanup_errors=True)
    os.environ["GRADIO_TEMP_DIR"] = uploads.name
    config.add_cleanup(uploads.cleanup)
    keep_freed_memory()  # as every command does
    # With torch and Gradio loaded, the default of 700 spends a sixth of the time on collecting.
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that both processes end together."""
    slow = {item.path for item in items if {"browser", "hub"} & set(item.keywords)}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session", autouse=True)
def remembered_faces():
    """Hundreds of tests frame the same few portraits."""
    find, known = framing.find_faces, {}

    def remembering(photo):
        if (key := (photo.size, hash(photo.tobytes()))) not in known:
            known[key] = find(photo)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "find_faces", remembering)
        yield


@pytest.fixture(scope="session")
def faces():
    return xaidiff.load("faces", device="cpu")


@pytest.fixture(scope="session")
def digits():
    return xaidiff.load("digits", device="cpu")


@pytest.fixture(scope="session")
def quick_digits(tmp_path_factory):
    """The folder of `digits` with a short diffusion, for tests that do not judge its pictures."""
    folder = shutil.copytree(ROOT / "checkpoints/digits", tmp_path_factory.mktemp("b") / "digits")
    shutil.copytree(ROOT / "assets/digits", folder / "examples")
    manifest = json.loads((folder / "bundle.json").read_text())
    manifest["sampler"] = {"steps": 5, "draws": 1, "paper_steps": 4}
    (folder / "bundle.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def no_parts(monkeypatch):
    """Audits test only places and properties, which is quick and needs no hub."""
    monkeypatch.setattr("xaidiff.auditing.audit.part_centres", lambda _: None)


@pytest.fixture
def toy():
    """A linear classifier over an analytic prior."""
    classifier = xaidiff.Classifier(halves(), labels=["top", "bottom"], multilabel=True, size=SIZE)
    return xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")


@pytest.fixture
def cli(capfd):
    """Run a command, check its exit status, and return what it printed."""

    def run(*arguments, status=0):
        capfd.readouterr()
        returned = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert returned == status, out + err
        if status == 2:
            assert err.splitlines()[-1].startswith("xaidiff: error: "), err
        return out + err

    return run


@pytest.fixture
def shades(tmp_path):
    """A folder of dark and of light images, one subfolder each."""
    rng = np.random.default_rng(0)
    for name, level in (("dark", 60), ("light", 190)):
        (tmp_path / "shades" / name).mkdir(parents=True)
        for index in range(15):
            values = rng.normal(level + rng.normal(0, 12), 4, (SIZE, SIZE, 3)).astype(np.uint8)
            Image.fromarray(values).save(tmp_path / "shades" / name / f"{name}{index}.png")
    return tmp_path / "shades"


@pytest.fixture
def celeba(faces, tmp_path):
    """A CelebA folder of the example portraits, with made-up labels."""
    folder, names = tmp_path / "celeba", [f"{number:06}.jpg" for number in range(1, 13)]
    (folder / "img_align_celeba").mkdir(parents=True)
    for name, path in zip(names, PORTRAITS, strict=True):
        photo = Image.new("RGB", (178, 218))
        photo.paste(faces.frame(path).image.resize((148, 148)), (15, 40))
        photo.save(folder / "img_align_celeba" / name)
    rows = [f"{name} {(-1) ** i} -1 -1 {(-1) ** (i // 3)}" for i, name in enumerate(names)]
    header = "12\nEyeglasses Smiling Blond_Hair No_Beard\n"
    (folder / "list_attr_celeba.txt").write_text(header + "\n".join(rows))
    splits = (f"{name} {index % 3}" for index, name in enumerate(names))
    (folder / "list_eval_partition.txt").write_text("\n".join(splits))
    return folder
