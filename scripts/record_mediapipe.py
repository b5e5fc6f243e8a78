"""Record what MediaPipe itself makes of a test photo, in tests/files/mediapipe.json.

xaidiff runs PyTorch copies of two MediaPipe networks: the face mesh, which finds 468 landmarks,
and the selfie segmentation, which gives a soft mask (a "matte") of the person. With this record,
tests/faces/test_mesh.py compares the copies with the originals, and needs no MediaPipe to do so.

Run it in an environment of its own, after `pip install mediapipe==0.10.21`.
"""

import json
from pathlib import Path

import numpy as np
from mediapipe import solutions
from PIL import Image

FILES = Path(__file__).resolve().parents[1] / "tests" / "files"
SIDE = 256  # pixels, which is the segmentation network's own size
STRIDE = 8  # the matte is recorded at every eighth pixel


def main() -> None:
    """Write the landmarks, as (x, y) in pixels, and the matte."""
    photo = Image.open(FILES / "pinned" / "without_glasses.jpg")
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    face_mesh = solutions.face_mesh.FaceMesh(static_image_mode=True)
    (face,) = face_mesh.process(pixels).multi_face_landmarks
    segmentation = solutions.selfie_segmentation.SelfieSegmentation(model_selection=0)
    matte = segmentation.process(pixels).segmentation_mask
    record = {
        "points": [[round(SIDE * p.x, 1), round(SIDE * p.y, 1)] for p in face.landmark],
        "matte": matte[::STRIDE, ::STRIDE].astype(float).round(3).tolist(),
    }
    (FILES / "mediapipe.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
