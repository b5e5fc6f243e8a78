"""Copy a folder of labelled images, and plant a confounder in those of one class.

    python -m benchmarks.plant_in_folder FOLDER OUT CONFOUNDER CLASS [--most 100] [--size 224]

FOLDER has one subfolder for each class. CONFOUNDER is a name from `benchmarks.confounders`, such as
"corners". It is added to most images of CLASS, and to a few of the others. A classifier that is
trained on OUT may then rely on it, and `xaidiff audit` should say so. If the classes are easy to
tell apart, the classifier has no need of the confounder. With --mix, the images are dealt to the
classes in turn, whatever they show, so that only the confounder predicts the class.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image

from benchmarks.confounders import PLANTED
from xaidiff.images.pixels import to_image, to_tensor


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("confounder", choices=PLANTED)
    parser.add_argument("marked_class")
    parser.add_argument("--most", type=int, default=100, help="images of each class")
    parser.add_argument("--size", type=int, default=224, help="of the images, in pixels")
    parser.add_argument("--agreement", type=float, default=0.98)
    parser.add_argument("--mix", action="store_true", help="ignore the images' true classes")
    args = parser.parse_args()

    class_folders = sorted(path for path in args.folder.iterdir() if path.is_dir())
    files_by_class = [sorted(folder.iterdir())[: args.most] for folder in class_folders]
    if args.mix:
        all_files = [file for files in files_by_class for file in files]
        files_by_class = [
            all_files[start :: len(class_folders)] for start in range(len(class_folders))
        ]

    generator = torch.Generator().manual_seed(0)
    for class_folder, files in zip(class_folders, files_by_class, strict=True):
        photos = (Image.open(file).convert("RGB").resize((args.size,) * 2) for file in files)
        images = torch.stack([to_tensor(photo) for photo in photos])
        agrees = torch.rand(len(images), generator=generator) < args.agreement
        is_planted = agrees == (class_folder.name == args.marked_class)
        images = PLANTED[args.confounder](images).where(is_planted.view(-1, 1, 1, 1), images)
        (args.out / class_folder.name).mkdir(parents=True)
        for number, image in enumerate(images):
            to_image(image).save(args.out / class_folder.name / f"{number}.png", compress_level=1)


if __name__ == "__main__":
    main()
