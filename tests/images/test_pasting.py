"""Tests of enlarging a low-resolution edit, and of pasting it back on the whole photo."""

import numpy as np
import torch
from known import PORTRAITS, distance, pixels
from PIL import Image

from xaidiff.images.loading import load_image
from xaidiff.images.pasting import paste_edit
from xaidiff.images.pixels import to_tensor
from xaidiff.images.region import Region, cut_region
from xaidiff.images.resizing import resize_lanczos
from xaidiff.images.zoom import Zoom
from xaidiff.models.networks.enlarger import Enlarger

REGION = Region.square(150 + 150j, 120)


def hair(level):
    """A band that runs through the region, and out of it, beside a patch of its colour."""
    photo = Image.new("RGB", (300, 300), (200, 220, 250))
    photo.paste((level,) * 3, (120, 60, 180, 200))
    photo.paste((50,) * 3, (230, 60, 260, 200))
    return photo


def test_a_tint_follows_its_object_out_of_the_region_and_stops_at_its_edges():
    photo = hair(50)
    edited = pixels(
        paste_edit(photo, REGION, *(cut_region(hair(n), REGION, 64) for n in (50, 150)))
    )
    assert abs(edited[64:196, 126:174] - 150).max() < 15
    for beside in (np.s_[:50], np.s_[:, :110], np.s_[:, 190:]):
        assert abs(edited - pixels(photo))[beside].max() <= 3


def test_a_tint_with_no_edge_to_stop_it_fades_without_a_seam():
    photo, old, new = (
        Image.new("RGB", (n, n), (v,) * 3) for n, v in ((400, 90), (64, 90), (64, 200))
    )
    edited = pixels(paste_edit(photo, Region.square(200 + 200j, 120), old, new))
    assert (edited[200, 200] == 200).all() and (edited[:50] == 90).all()
    assert abs(np.diff(edited, axis=0)).max() <= 6
    assert distance(paste_edit(photo, Region.whole(photo), old, new), new.resize((400, 400))) == 0


def test_a_tint_keeps_the_photos_own_detail_and_paint_hides_it():
    noise = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    zoom = Zoom(large := 0.2 * noise - 0.3, small := resize_lanczos(large, (64, 64)))
    tinted, painted = (
        zoom.enlarge_final(1.3 * small + 0.4),
        zoom.enlarge_final(torch.full_like(small, 0.5)),
    )
    assert (tinted - (1.3 * large + 0.4)).abs().mean() < 0.02 * large.std()
    assert painted.std() < 0.02 * large.std()


def test_an_enlarger_draws_in_steps_up_to_512_pixels_and_only_around_the_edit():
    photo, sides = load_image(PORTRAITS[0]).resize((700, 700)), []
    enlarger = Enlarger(128, 3, 8, 1).requires_grad_(False)
    enlarger.stem.register_forward_hook(lambda _, inputs, __: sides.append(inputs[0].shape[2]))
    zoom = Zoom(
        large := to_tensor(photo)[None], resize_lanczos(large, (128, 128)), enlarger.upscale
    )
    z = zoom.small.clone()
    z[..., 60:70, 40:90] = -0.8
    edited = zoom.enlarge_final(z)
    assert sides[::2] == [128, 256] and sides[1] < 30 and sides[3] < 60
    assert (resize_lanczos(edited, (128, 128)) - z).abs().mean() < 0.002
    assert torch.equal(edited[..., :280, :], large[..., :280, :])
