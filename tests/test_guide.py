"""The guide in docs/own-models.md, run as it is written."""

import re
import shlex
import sys

import torch
from known import ROOT
from safetensors.torch import save_file


def test_the_guide_leads_to_a_report(cli, shades, tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "own-models.md").read_text("utf-8").split("\n## ")[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shades.rename("photos")
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    weight = torch.tensor([[-8.0], [8.0]]).repeat(1, 768) / 768
    save_file({"1.weight": weight, "1.bias": torch.zeros(2)}, "weights.safetensors")
    for line in re.findall(r"```sh\n(.*?)```", guide, re.S):
        printed = cli(*shlex.split(line)[1:])
    assert "15 flipped, 15 already_target" in printed
    assert "<b>100%</b>flipped" in (tmp_path / "audit" / "report.html").read_text("utf-8")
