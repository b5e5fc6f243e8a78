import json

import pytest
import torch
from known import PORTRAITS

from xaidiff._engine.engine import Engine
from xaidiff._evaluation.cout import cout
from xaidiff._evaluation.faithfulness import against_plain, share_on
from xaidiff._evaluation.rule_models import rule_classifier
from xaidiff._evaluation.rules import RULES, box
from xaidiff._images.pixels import to_tensor


def test_a_share_counts_the_cue_and_its_rim():
    assert share_on(box(10, 10, 4, 4), torch.ones(3, 64, 64)) == pytest.approx(64 / 4096)


def test_a_patchy_edit_is_told_from_the_plain_one(faces):
    rule, x = RULES["colour cast"], to_tensor(faces._engine.frame(PORTRAITS[0]).image) / 2
    engine = Engine(faces._engine.bundle.joined_by(rule_classifier(rule, None, None, None)), "cpu")
    plain = rule.plain(x[None], 0.2)[0]
    patchy = x + 4 * (plain - x) * box(0, 0, 32, 32)[0]
    scores = [against_plain(engine, rule.plain, x, found) for found in (plain, patchy)]
    assert [each["cosine_with_plain"] for each in scores] == pytest.approx([1, 0.5], abs=0.02)
    assert scores[0]["change_over_plain"] == pytest.approx(1, abs=0.08)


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
    assert row["flipped"] == 1 and min(row["change_on_cue"], row["evidence_on_cue"]) > 0.9
    assert "Unknown rule" in cli(*line, "blue lips", status=2)
