import json

import pytest
import torch

from xaidiff._evaluation.cout import cout
from xaidiff._evaluation.faithfulness import against_truth, share_on
from xaidiff._evaluation.rules import box


def test_a_share_counts_the_cue_and_its_rim():
    assert share_on(box(10, 10, 4, 4), torch.ones(3, 64, 64)) == pytest.approx(64 / 4096)


def test_a_patchy_edit_is_told_from_the_true_one():
    true = torch.full((3, 64, 64), 0.2)
    assert against_truth(true / 2, true) == pytest.approx({"cosine": 1, "size": 0.5}, abs=1e-4)
    patchy = 4 * true * box(0, 0, 32, 32)[0]
    assert against_truth(patchy, true) == pytest.approx({"cosine": 0.5, "size": 1}, abs=1e-4)


def test_cout_rewards_a_change_whose_largest_pixels_matter(toy):
    dark = torch.full((3, 16, 16), -0.9)
    focused, distracted = dark.clone(), torch.ones_like(dark)
    focused[:, 2:5] = distracted[:, 2:5] = 0.9
    # The label flips once half of the cue's 48 pixels are in: after 24 of all 256, or after 232.
    scores = [cout(toy._engine, {"top": True}, dark, after) for after in (focused, distracted)]
    assert scores == pytest.approx([1 - 2 * 24 / 256, 1 - 2 * 232 / 256], abs=0.02)


def test_the_benchmark_scores_a_known_rule(cli, celeba, tmp_path):
    line = ["evaluate", celeba, "--count=1", "--out", tmp_path / "out", "--faithfulness"]
    cli(*line, "red lips")
    (row,) = json.loads((tmp_path / "out" / "faithfulness.json").read_text())["tasks"]
    assert row["flipped"] == 1 and row["cosine"] > 0.2 and row["change_on_cue"] > 0.5
    assert {"integrated_gradients_on_cue", "grad_cam_on_cue"} <= row.keys()
    assert "Unknown rule" in cli(*line, "blue lips", status=2)
