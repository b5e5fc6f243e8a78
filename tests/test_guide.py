"""The guide in docs/own-models.md, run as it is written, and the docs' links."""

import re

import pytest
import shortcut
from known import ROOT


@pytest.mark.hub
def test_the_guide_leads_to_a_repair(cli, tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "own-models.md").read_text("utf-8").split("\n## ")[1]
    monkeypatch.chdir(tmp_path)
    _, audited, repaired = (cli(*each) for each in shortcut.documented_commands(guide, tmp_path))
    assert re.search(r"1\. .*top left", audited) and "The model got better" in repaired


def test_the_docs_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / file if file else page
            assert linked.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
            assert anchor in anchors, (page, file, anchor)
