"""The shipped results of the paper's sampler, which the page shows under "Compare methods".

If the weights change, `scripts/make_paper_results.py` makes the results anew.
"""

from dataclasses import replace

import pytest
from known import PORTRAITS, ROOT, distance
from PIL import Image

import xaidiff
from xaidiff.app import paper_results as stored
from xaidiff.app.actions import Actions
from xaidiff.app.deploy import stage_space
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.paper_results import paper_results, picture_paths
from xaidiff.app.request import Request
from xaidiff.app.static_page import StaticPageBuilder
from xaidiff.app.tour import available_steps

FOLDER = ROOT / "assets" / stored.FOLDER


@pytest.fixture(scope="module")
def large():
    return xaidiff.load(stored.MODEL, device="cpu")


def test_they_come_from_the_shipped_weights(large):
    assert stored._read_record()["fingerprint"] == large.bundle.fingerprint()


def test_each_example_has_one_for_the_opposite_of_each_label(large):
    wanted = [
        (path.stem, f"{label}={'no' if probability > 0.5 else 'yes'}")
        for path in PORTRAITS
        for label, probability in large.predict(path).items()
    ]
    results = paper_results(large)
    assert [(each["example"], each["target"]) for each in results] == wanted
    assert {each["record"]["settings"]["method"] for each in results} == {"paper"}
    pictures = {path for pair in wanted for path in picture_paths(*pair)}
    assert set(FOLDER.iterdir()) == pictures | {FOLDER / stored.RECORD, FOLDER / "LICENSE"}


@pytest.mark.parametrize("index", [1, 44, 83])
def test_the_recorded_metrics_are_those_of_the_stored_picture(large, index):
    result = paper_results(large)[index]
    original = large.frame(ROOT / "assets/faces" / f"{result['example']}.jpg").image
    exact, sharp = picture_paths(result["example"], result["target"])
    measured = large.assess(original, exact, target=result["target"], align=False)
    recorded = result["record"]["counterfactual"]
    for metric in ("closeness", "validity", "fidelity", "fidelity_rise"):
        assert recorded[metric] == pytest.approx(getattr(measured, metric), abs=2e-3), metric
    assert recorded["verdict"]["kind"] == measured.verdict.kind
    shrunk = Image.open(sharp).resize(original.size, Image.Resampling.LANCZOS)
    assert distance(shrunk, Image.open(exact)) < 2.5


def test_other_weights_and_other_photos_get_none(large, faces, tmp_path):
    explainer, bundle = large, large.bundle
    own_photo = tmp_path / PORTRAITS[0].name
    assert paper_results(explainer.with_bundle(replace(bundle, examples=(own_photo,)))) == []
    assert paper_results(explainer.with_bundle(replace(faces.bundle, name=bundle.name))) == []
    assert paper_results(faces) == []


def test_the_app_sends_one_only_for_its_example_and_target(large):
    actions = Actions(OfferedModels([large]))
    request = Request(stored.MODEL, "portrait_01", target=("smiling=yes",))
    frame = actions.paper_result(request)["frame"]
    assert frame["record"]["settings"]["target"] == {"smiling": True}
    assert frame["pictures"]["counterfactual"]["image"].startswith("data:image/png")
    for other in ({"target": ("smiling=yes", "blond=yes")}, {"example": "", "photo": "me.jpg"}):
        assert actions.paper_result(replace(request, **other)) == {"frame": None}


def test_a_site_holds_them_all_and_a_gallery_those_beside_its_own_results(large, tmp_path):
    builder = StaticPageBuilder([large], tmp_path / "site")
    beside = builder._paper_results(live_models=())
    steps = {
        (s.request.example, s.request.target) for s in available_steps(builder.models).values()
    }
    assert beside and {(each["example"], each["target"]) for each in beside} == steps
    everything = builder._paper_results(live_models=[stored.MODEL])
    assert len(everything) == len(PORTRAITS) * len(large.labels)
    for each in everything:
        assert (
            set(each["frame"]["pictures"]["counterfactual"].values()) <= builder.runs.files.keys()
        )


def test_a_space_gets_them_with_their_terms(tmp_path):
    stage_space(tmp_path / "space", [stored.MODEL], "cpu")
    copied = tmp_path / "space" / "assets" / stored.FOLDER
    assert {path.name for path in copied.iterdir()} == {path.name for path in FOLDER.iterdir()}
    assert "non-commercial" in (copied / "LICENSE").read_text("utf-8")
