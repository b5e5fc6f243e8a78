"""Record MediaPipe's own mesh and matte of a test photo, for tests/faces/test_mesh.py.

Run it in an environment of its own: pip install mediapipe==0.10.21
"""

import json
from pathlib import Path

import numpy as np
from mediapipe import solutions
from PIL import Image

FILES = Path(__file__).resolve().parents[1] / "tests" / "files"
SIDE, STRIDE = 256, 8  # the matte network's own size, and the pixels between two that are kept

if __name__ == "__main__":
    photo = Image.open(FILES / "pinned" / "without_glasses.jpg")
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    (face,) = solutions.face_mesh.FaceMesh(True).process(pixels).multi_face_landmarks
    matte = solutions.selfie_segmentation.SelfieSegmentation(0).process(pixels).segmentation_mask
    record = {
        "points": [[round(SIDE * p.x, 1), round(SIDE * p.y, 1)] for p in face.landmark],
        "matte": matte[::STRIDE, ::STRIDE].astype(float).round(3).tolist(),
    }
    (FILES / "mediapipe.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
