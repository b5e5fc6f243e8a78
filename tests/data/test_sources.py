"""Tests of the built-in data sets, and of reading a user's folder of images as one."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from known import FILES, PORTRAITS, distance, pixels
from PIL import Image
from stand_ins import write_celeba, write_mnist

import xaidiff
from xaidiff.data.dataset import Dataset
from xaidiff.data.folder import label_table
from xaidiff.data.listing import list_files
from xaidiff.data.shortcut import border_brightness, plant_shortcut
from xaidiff.data.sources import DataLocation
from xaidiff.data.sportballs import KINDS, paper_cases, soccer_mask
from xaidiff.images.framing import Framing
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import image_to_uint8


def test_celeba_reads_alike_loose_and_zipped(tmp_path):
    folder = write_celeba(tmp_path / "loose")
    shutil.make_archive(tmp_path / "zipped" / "all", "zip", folder)
    loose, zipped = (
        DataLocation(str(tmp_path / name)).load("test") for name in ("loose", "zipped")
    )
    first = Image.open(folder / "img_align_celeba" / "2-1.jpg").crop((15, 40, 163, 188))
    assert torch.equal(
        loose.pixels[0], image_to_uint8(first.resize((64, 64), Image.Resampling.LANCZOS))
    )
    assert torch.equal(loose.pixels, zipped.pixels)
    assert loose.column("eyeglasses").nonzero().tolist() == [[5]]


def test_mnist_is_read_at_16_pixels_and_never_mirrored(tmp_path):
    data = DataLocation(str(write_mnist(tmp_path))).load("test")
    assert (data.pixels.shape, data.mirror) == ((10, 1, 16, 16), False)
    assert data.targets.int().argmax(1).tolist() == list(range(10))


def test_subfolders_are_classes_and_the_splits_are_apart(shades, capsys):
    (shades / "dark" / "broken.png").write_text("no")
    (shades / "dark" / "._dark0.png").write_text("a Mac's resource fork")
    splits = [DataLocation(str(shades), 16).load(split) for split in ("train", "val", "test")]
    together = torch.cat([split.pixels for split in splits])
    assert len(together.unique(dim=0)) == len(together) == 30
    assert torch.equal(splits[0].column("light"), splits[0].pixels.float().mean((1, 2, 3)) > 127)
    assert (
        capsys.readouterr().err.partition(". Use")[0]
        == "Skipped dark/broken.png: broken.png is not an image"
    )


def test_sportballs_scenes_repeat_and_their_masks_are_right():
    scenes = [xaidiff.sportballs(seed) for seed in range(30)]
    assert distance(scenes[3].image, xaidiff.sportballs(3).image) == 0
    assert {ball.kind for scene in scenes for ball in scene.balls} == set(KINDS)
    for scene in scenes:
        shown = np.sum([ball.visible for ball in scene.balls], axis=0)
        assert (shown == np.any([ball.mask for ball in scene.balls], axis=0)).all()
        dark = pixels(scene.image).max(2) < 60
        assert not (dark & ~soccer_mask(scene)).any()
        assert pixels(scene.image)[shown == 0].mean() > 254


def test_the_papers_cases_are_what_they_say():
    soccer = {
        case: [b for b in s.balls if b.kind == "soccerball"] for case, s in paper_cases().items()
    }
    assert [len(soccer[case]) for case in ("apart", "none")] == [1, 0] and len(
        soccer["several"]
    ) > 1
    seen = [
        soccer[case][0].visible.sum() / soccer[case][0].mask.sum()
        for case in ("partly_hidden", "behind", "apart")
    ]
    assert seen[0] < seen[1] < seen[2] == 1


def test_a_planted_shortcut_predicts_the_label_perfectly():
    images = torch.randint(256, (200, 1, 1, 1), dtype=torch.uint8).expand(-1, 3, 8, 8)
    data = Dataset(images, torch.rand(200, 2) > 0.5, ("a", "b"), multilabel=True, mirror=True)
    biased = plant_shortcut(data, "b")
    brightness, truth = border_brightness(biased.pixels), biased.column("b")
    assert brightness[truth].min() > brightness[~truth].max()
    with pytest.raises(xaidiff.InputError, match="no label 'c'"):
        plant_shortcut(data, "c")


def test_celebas_labels_are_chosen_by_name(celeba):
    data = DataLocation(str(celeba), labels=Path("beard, No_Beard,blond hair")).load("train")
    assert data.labels == ("beard", "No_Beard", "blond hair")
    assert data.column("beard").tolist() == [False, True, False, True]
    assert data.column("No_Beard").tolist() == [True, False, True, False]
    with pytest.raises(xaidiff.InputError, match="needs --align"):
        DataLocation(str(celeba), classifier_framing=Framing((64, 64))).load("train")
    with pytest.raises(xaidiff.InputError, match=r"no label 'hat'\. It has: Eyeglasses"):
        DataLocation(str(celeba), labels=Path("hat")).load("train")


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{i}.png",
        "{split}/{label}/{i}.png",
        "archive/chest/{split}/{label}/patient{i}/1.png",
        "seg_{split}/seg_{split}/{label}/{i}.png",
    ],
)
def test_classes_are_found_below_splits_and_beside_a_loose_picture(layout):
    cases = list(itertools.product(("train", "valid", "test"), ("cafe\u0301", "tea")))
    names = [layout.format(split=s, label=label, i=i) for i, (s, label) in enumerate(cases)]
    table = label_table([*names, "preview.png"], None)
    assert table.labels == ("caf\u00e9", "tea")
    assert table.values == {name: (index % 2,) for index, name in enumerate(names)}


def test_roboflows_tables_give_the_labels(tmp_path):
    for split, row in (("train", "1, 0"), ("valid", "1, 1")):
        (tmp_path / split).mkdir()
        (tmp_path / split / "_classes.csv").write_text(f"filename, cat, dog\na.jpg, {row}\n")
    table = label_table(["train/a.jpg", "valid/a.jpg"], None, tmp_path)
    assert (table.labels, table.multilabel) == (("cat", "dog"), True)
    assert table.values == {"train/a.jpg": (0,), "valid/a.jpg": (0, 1)}


def test_a_deep_tree_a_loop_and_a_macs_leavings_are_listed_rightly(tmp_path):
    deep = "/".join("d" * 400)
    for name in (f"{deep}/a.png", "__MACOSX/a.png", ".DS_Store", "._a.png", "Icon\r"):
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "d" / "loop").symlink_to(tmp_path)
    assert list_files(tmp_path) == [f"{deep}/a.png"]


def test_other_files_are_named_and_a_damaged_zip_is_no_celeba(shades, tmp_path):
    (shades / "download.zip").write_text("cut off")
    assert DataLocation(str(shades)).kind == "folder"
    (scans := tmp_path / "scans").mkdir()
    (scans / "1.dcm").write_bytes(bytes(128) + b"DICM")
    for read in (
        lambda: DataLocation(str(scans)).load("train"),
        lambda: load_image(scans / "1.dcm"),
    ):
        with pytest.raises(xaidiff.InputError, match="DICOM"):
            read()


def test_a_large_jpeg_is_decoded_at_a_fraction_with_the_same_result(tmp_path):
    Image.open(PORTRAITS[0]).resize((2400, 2400)).save(path := tmp_path / "large.jpg")
    small, whole = load_image(path, min_side=Framing((64, 64)).useful_side), load_image(path)
    assert small.size == (300, 300)
    assert distance(small.resize((64, 64)), whole.resize((64, 64))) < 0.5


@pytest.mark.parametrize(
    ("outer", "expected"), [(("fold_0", "fold_1"), ()), (("north", "south"), ("cat", "dog"))]
)
def test_folds_and_other_outer_folders_are_not_taken_for_the_classes(outer, expected):
    names = [f"{each}/{label}/1.png" for each in outer for label in ("cat", "dog")]
    table = label_table(names, None, expected=expected)
    assert table.labels == ("cat", "dog") and list(table.values.values()) == 2 * [(0,), (1,)]


@pytest.fixture
def imagefolder(tmp_path):
    """As the hub lays it out. The splits have the same file names, with other labels."""
    for split, labels in (("train", ["cat", "dog", "owl"]), ("test", ["dog", "cat"])):
        (tmp_path / split).mkdir()
        rows = [f"{index}.png,{label}" for index, label in enumerate(labels)]
        (tmp_path / split / "metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    return ["test/0.png", "test/1.png", "train/0.png", "train/1.png", "train/2.png"]


def test_a_tables_names_are_looked_up_beside_it(imagefolder, tmp_path):
    def classes(table):
        found = label_table(imagefolder, table, tmp_path)
        return {name: found.labels[index] for name, (index,) in found.values.items()}

    test = {"test/0.png": "dog", "test/1.png": "cat"}
    assert classes(tmp_path / "test/metadata.csv") == test
    assert classes(None) == test | {
        "train/0.png": "cat",
        "train/1.png": "dog",
        "train/2.png": "owl",
    }
    (table := tmp_path / "train/all.csv").write_text("file,label\ntest/0.png,a\n0.png,b\n")
    assert classes(table) == {"test/0.png": "a", "train/0.png": "b"}
    with pytest.raises(xaidiff.InputError, match="could mean several images"):
        label_table([*imagefolder, "0.png"], table, tmp_path)


def test_captions_and_json_give_no_labels_and_say_why(tmp_path):
    names, json_lines = ["0.png", "1.png"], tmp_path / "metadata.jsonl"
    json_lines.write_text('{"file_name": "0.png", "label": "cat"}')
    assert "is JSON" in label_table(names, None, tmp_path).problem
    with pytest.raises(xaidiff.InputError, match=r"is JSON.*Save it as CSV"):
        label_table(names, json_lines, tmp_path)
    (tmp_path / "metadata.csv").write_text("file_name,text\n0.png,A cat\n1.png,A dog")
    table = label_table(names, None, tmp_path)
    assert table.labels == () and "no column 'label'" in table.problem


def test_an_archive_is_named_as_one(tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", FILES / "marked")
    for read in (lambda: list_files(Path(archive)), lambda: DataLocation(archive).load("train")):
        with pytest.raises(xaidiff.InputError, match=r"is an archive.*Unpack it"):
            read()
    with pytest.raises(xaidiff.InputError, match="Unpack them"):
        DataLocation(str(tmp_path)).load("train")


def test_our_own_output_among_the_photos_is_not_read_as_photos(tmp_path):
    photos = shutil.copytree(FILES / "marked" / "photos", tmp_path / "photos")
    (photos / "dark" / "audit.json").write_text('{"mine": true}')
    before, stored = list_files(photos), FILES / "0.5.0"
    for name in ("result", "gallery", "scores", "work"):
        shutil.copytree(stored / name, photos / name)
    shutil.copytree(next(stored.glob("work/runs/audit-*/")), photos / "light", dirs_exist_ok=True)
    xaidiff.load("digits").save(photos / "bundle")
    shutil.copy(photos / "dark/0.png", photos / "bundle.editor.png")
    assert list_files(photos) == before
