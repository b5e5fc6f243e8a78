"""The results that are computed beforehand for a static page, and their cache on disk."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from known import ROOT

import xaidiff
from xaidiff.app import gallery, jobs, static_page, stored_runs
from xaidiff.app.actions import Actions
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.app.stored_runs import StoredRuns
from xaidiff.models.bundle import read_bundle
from xaidiff.web.cache import cache_folder

FOUR = Request("digits", "4", target=("9",))


@pytest.fixture(autouse=True)
def quick_and_offline(tmp_path, monkeypatch, quick_digits):
    """A site of `digits` has one result with one λ, and its cache starts empty."""

    def fetch(package):
        raise xaidiff.InputError("There is no network.")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(jobs, "LAMS", (Request.lam,))
    monkeypatch.setattr(gallery, "GALLERY", replace(gallery.GALLERY, targets_per_photo=1))
    monkeypatch.setattr(static_page, "available_steps", lambda _: {})
    monkeypatch.setattr(static_page, "fetch_package", fetch)
    monkeypatch.setattr(gallery, "read_bundle", lambda _: read_bundle(quick_digits))


@pytest.fixture
def computed(monkeypatch):
    """The requests that were explained, and not read from the cache."""
    requests, explain = [], Actions.explain

    def noting(self, request):
        requests.append(request)
        return explain(self, request)

    monkeypatch.setattr(Actions, "explain", noting)
    return requests


@pytest.fixture(scope="module")
def explainer(quick_digits):
    return xaidiff.load(quick_digits, device="cpu")


def written(model, folder):
    gallery.write_site([str(model)], folder)
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_a_built_in_models_results_come_from_the_cache_unless_it_is_damaged(tmp_path, computed):
    first = written("digits", tmp_path / "first")
    assert written("digits", tmp_path / "second") == first and len(computed) == 1
    (stored,) = cache_folder().glob("runs/*.zip")
    stored.write_bytes(stored.read_bytes()[:100])
    assert written("digits", tmp_path / "third") == first and len(computed) == 2


def test_a_users_model_never_meets_the_cache_even_with_a_built_in_name(
    tmp_path, computed, quick_digits
):
    written(quick_digits, tmp_path / "first")
    assert quick_digits.name == "digits" and not cache_folder().exists()
    written("digits", tmp_path / "built-in")
    written(quick_digits, tmp_path / "second")
    assert len(computed) == 3


def test_another_request_or_precision_has_its_own_result(explainer, computed, monkeypatch):
    runs = StoredRuns(OfferedModels([explainer]), ["digits"])
    for request in (FOUR, seven := replace(FOUR, target=("7",)), FOUR):
        runs.run(request)
    monkeypatch.setattr(stored_runs, "bf16_is_faster", lambda _: True)
    runs.run(FOUR)
    assert computed == [FOUR, seven, FOUR]


def test_writing_shows_its_progress_and_says_what_it_could_not_fetch(tmp_path, capsys):
    written("digits", tmp_path / "site")
    printed = capsys.readouterr().err
    assert 0 <= printed.find("Storing results: 0 of 1") < printed.find("Storing results: 1 of 1")
    assert "no ZIP and no GIF. There is no network." in printed


def test_a_stored_result_has_the_librarys_evidence_as_numbers(explainer):
    models = OfferedModels([explainer])
    StoredRuns(models, ["digits"]).run(FOUR)
    runs = StoredRuns(models, ["digits"])  # its files come from the cache
    (frame,) = (each["frame"] for each in runs.run(FOUR)["messages"] if "frame" in each)
    result = explainer.explain(ROOT / "assets/digits/4.png", target="9")
    for kind in ("counterfactual", "affirmative"):
        values = np.frombuffer(
            gzip.decompress(runs.files[frame["pictures"][kind]["values"]]), "<f4"
        )
        expected = getattr(result, kind).evidence
        assert expected.any() and np.array_equal(values.reshape(expected.shape), expected)
    assert '"values"' not in json.dumps(list(Actions(models).explain(FOUR)))  # the app has no use
