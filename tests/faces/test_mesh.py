"""Tests that our PyTorch copies of MediaPipe's landmark and segmentation networks match it.

scripts/record_mediapipe.py recorded MediaPipe's own outputs.
"""

import json

import torch
from known import FILES, grey
from PIL import Image

from xaidiff.faces.mesh import crop_portrait, find_mesh, matte_network
from xaidiff.faces.renderer import FaceRenderer
from xaidiff.images.face_detector import find_faces
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region

RECORDED = json.loads((FILES / "mediapipe.json").read_text())
PHOTO = Image.open(FILES / "pinned" / "without_glasses.jpg").resize((256, 256), Image.LANCZOS)


def test_the_mesh_lies_where_mediapipes_does():
    (face,) = find_faces(PHOTO)
    points, presence = find_mesh(crop_portrait(PHOTO, face))
    ours = torch.tensor([face.point(complex(x + 1, y + 1) / 2) for x, y, _ in points[0].tolist()])
    apart = (ours - torch.view_as_complex(torch.tensor(RECORDED["points"]))).abs()
    # The two show the network slightly different crops.
    assert presence > 0.99 and apart.mean() < 1.5 and apart.max() < 5


def test_the_matte_is_mediapipes():
    ours = matte_network()(to_tensor(PHOTO)[None])[0, 0, ::8, ::8]
    theirs = torch.tensor(RECORDED["matte"])
    assert theirs.min() < 0.1 < 0.9 < theirs.max()
    torch.testing.assert_close(ours, theirs, atol=0.005, rtol=0)


def test_a_blank_picture_has_no_mesh():
    blank = grey(size=256)
    assert not FaceRenderer.from_photo(blank, Region.whole(blank)).has_mesh
