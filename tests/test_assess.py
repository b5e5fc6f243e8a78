"""Measuring an edit that another tool made."""

import pytest
from known import PORTRAITS, grey
from PIL import Image

import xaidiff


def test_our_own_edit_gets_its_own_figures_again(toy):
    result = toy.explain(grey(), target="top")
    for ours in (result.counterfactual, result.adversarial):
        found = toy.assess(grey(), ours.image, target="top")
        for name in ("closeness", "validity", "fidelity", "verdict"):
            assert getattr(found, name) == getattr(ours, name)
        assert found.found_by is None and found.evidence == pytest.approx(ours.evidence)


def test_an_edit_that_misses_the_target_is_not_valid(toy):
    found = toy.assess(grey(100), grey(90), target="top")
    assert found.closeness == 10 and found.verdict.reason.startswith("Not valid")


def test_a_photo_and_its_edit_are_cut_alike(faces):
    photo = Image.new("RGB", (700, 500), "grey")
    photo.paste(Image.open(PORTRAITS[0]).resize((300, 300)), (350, 100))
    edited = photo.copy()
    edited.paste(Image.open(PORTRAITS[1]).resize((330, 330)), (0, 0))  # a larger face, elsewhere
    assert faces.assess(photo, edited, target="eyeglasses").closeness == 0


def test_the_command_measures_and_refuses_other_sizes(cli, tmp_path):
    grey(size=64).save(original := tmp_path / "original.png")
    grey(110, size=64).save(edited := tmp_path / "edited.png")
    assert "10.0 grey levels" in cli("assess", original, edited, "--target=eyeglasses=yes")
    grey(size=60).save(edited)
    printed = cli("assess", original, edited, "--target=eyeglasses=yes", status=2)
    assert "original is 64x64 pixels and the edited image 60x60" in printed


def test_an_original_at_the_target_is_refused(toy):
    with pytest.raises(xaidiff.InputError, match="already meets the target"):
        toy.assess(grey(200), grey(210), target="top")
