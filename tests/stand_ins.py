"""Small folders in the layouts of CelebA and MNIST, made from the shipped examples."""

import gzip

import numpy as np
from known import PORTRAITS, ROOT, WITH_GLASSES
from PIL import Image

from xaidiff.images.face_detector import find_faces
from xaidiff.images.loading import load_image
from xaidiff.images.region import cut_region


def write_celeba(folder):
    """Every split holds the first eight portraits. Only the eyeglasses column is true."""
    (folder / "img_align_celeba").mkdir(parents=True)
    attributes, partition = ["24", "Smiling Eyeglasses Male Blond_Hair"], []
    for number, path in enumerate(PORTRAITS[:8], 1):
        photo, canvas = load_image(path), Image.new("RGB", (178, 218))
        canvas.paste(cut_region(photo, find_faces(photo)[0], 148), (15, 40))
        for split in range(3):
            name = f"{split}-{number}.jpg"
            canvas.save(folder / "img_align_celeba" / name, quality=95)
            attributes.append(f"{name} -1 {1 if path == WITH_GLASSES else -1}  1 -1")
            partition.append(f"{name} {split}")
    (folder / "list_attr_celeba.txt").write_text("\n".join(attributes))
    (folder / "list_eval_partition.txt").write_text("\n".join(partition))
    return folder


def write_mnist(folder):
    """Both files hold the ten example digits."""
    folder.mkdir(exist_ok=True)
    paths = sorted((ROOT / "assets" / "digits").glob("*.png"))
    images = np.stack(
        [Image.open(path).resize((28, 28), Image.Resampling.LANCZOS) for path in paths]
    )
    for stem in ("train", "t10k"):
        for name, array in (
            ("images-idx3", images),
            ("labels-idx1", np.arange(10, dtype=np.uint8)),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{stem}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    return folder
