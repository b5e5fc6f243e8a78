"""A slow classifier is explained only as far as the visitor asks. Passes are counted, not timed."""

import json
import pickle
import threading
import time
import zipfile
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from browsing import card, download, finished, headline, slide, status, unfold
from known import SIZE, gaussian_prior, halves
from PIL import Image
from playwright.sync_api import expect

import xaidiff
from xaidiff import InputError
from xaidiff.app import jobs, on_demand
from xaidiff.app.actions import Actions
from xaidiff.app.expiring_cache import ExpiringCache
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.images.pixels import pixel_key
from xaidiff.metrics.evidence import EVIDENCE

SMILE = Request("faces", "portrait_02", target=("smiling=yes",))


@pytest.fixture
def passes(monkeypatch):
    """Record each image that a classifier gets. `before` is called ahead of each batch."""
    seen = SimpleNamespace(forward=[], gradients=0, before=lambda: None)
    prepare = xaidiff.Classifier.prepare

    def recording(classifier, x):
        seen.before()
        if x.requires_grad:
            seen.gradients += len(x)
        else:
            seen.forward += [pixel_key(image) for image in x]
        return prepare(classifier, x)

    monkeypatch.setattr(xaidiff.Classifier, "prepare", recording)
    return seen


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr("xaidiff.app.actions.is_slow", lambda _: True)


@pytest.fixture
def actions(faces):
    return Actions(OfferedModels([faces.with_bundle(replace(faces.bundle, enlarger=None))]))


def sent(messages, key):
    return [message[key] for message in messages if key in message]


def test_a_classifier_is_slow_if_its_passes_are_and_is_timed_once(toy, faces, passes, monkeypatch):
    assert not on_demand.is_slow(toy)
    monkeypatch.setattr(on_demand, "ON_DEMAND", on_demand.OnDemandConfig())
    classifier = xaidiff.Classifier(halves(), labels=["a", "b"], size=SIZE)
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")
    passes.forward.clear()
    passes.before = lambda: time.sleep(on_demand.ON_DEMAND.slow_seconds)
    assert on_demand.is_slow(explainer) and on_demand.is_slow(explainer)
    assert not on_demand.is_slow(faces)  # however busy the machine is
    assert len(passes.forward) == on_demand.ON_DEMAND.timed_passes


def test_the_first_screen_costs_few_passes_and_no_image_is_classified_twice(actions, passes, slow):
    messages = list(actions.explain(SMILE))
    kinds = [key for message in messages for key in message if key in ("early", "frame", "maps")]
    assert kinds == ["early", "frame"]
    (early,), (frame,) = sent(messages, "early"), sent(messages, "frame")
    assert early["record"]["counterfactual"] == frame["record"]["counterfactual"]
    assert "evidence" not in frame["pictures"]["counterfactual"]
    assert len(passes.forward) < 90 and passes.gradients < EVIDENCE.steps
    assert sent(messages, "fraction") == sorted(sent(messages, "fraction"))
    assert sent(messages, "images")[-1] == len(passes.forward) + passes.gradients

    list(actions.explain(SMILE, "sweep"))
    assert len(set(passes.forward)) == len(passes.forward)
    counts = len(passes.forward), passes.gradients
    for part in ("", "sweep"):
        list(actions.explain(SMILE, part))
    assert (len(passes.forward), passes.gradients) == counts


def test_the_parts_add_up_to_the_whole_explanation(actions, monkeypatch):
    whole = list(actions.explain(SMILE))
    assert not sent(whole, "isOnDemand") and not sent(whole, "early")
    actions.replays = ExpiringCache(1)
    monkeypatch.setattr("xaidiff.app.actions.is_slow", lambda _: True)

    for frame in reversed(sent(whole, "frame")):
        request = replace(SMILE, lam=frame["record"]["settings"]["lam"])
        assert sent(actions.explain(request, "evidence"), "frame") == [frame]
    assert sent(actions.explain(SMILE, "maps"), "maps") == sent(whole, "maps")
    first, *others = sent(whole, "alternative")
    found = sent(actions.explain(replace(SMILE, choice=1), "evidence"), "alternative")
    assert found[0] == first and len(found) == 1 + len(others)


def test_a_part_joins_only_the_results_of_its_own_request(actions, slow):
    (token,) = sent(actions.explain(SMILE), "token")
    bolder = replace(SMILE, lam=1.0)
    assert actions.download(bolder, token, "figure")["content"] is None
    assert sent(actions.explain(bolder, "result", token), "token") == [token]
    assert actions.download(bolder, token, "figure")["content"]
    with closing(actions.explain(replace(SMILE, seed=1), "result", token)) as messages:
        assert next(messages)["token"] != token
    with pytest.raises(InputError, match="no part 'all'"):
        next(actions.explain(SMILE, "all"))


def test_a_comparison_has_both_evidence_maps_and_the_api_gets_its_result(faces, slow):
    actions = Actions(OfferedModels([faces, xaidiff.load("faces-shortcut", device="cpu")]))
    messages = list(actions.explain(replace(SMILE, compare=True)))
    (ours,), (theirs,) = sent(messages, "frame"), sent(messages, "comparison")
    assert theirs["record"]["model"] == "faces-shortcut"
    assert all("evidence" in frame["pictures"]["counterfactual"] for frame in (ours, theirs))
    assert actions.explain_once(SMILE).counterfactual.valid


def test_updates_can_leave_the_process_with_no_further_pass(actions, passes, slow):
    """ZeroGPU pickles them, and pickling computes whatever a result has left for later."""
    updates = list(actions._run_job(actions._make_job(SMILE)))
    counts = len(passes.forward), passes.gradients
    pickle.dumps(updates)
    assert (len(passes.forward), passes.gradients) == counts


def test_cancelled_work_stops_at_the_next_pass_and_can_be_resumed(actions, passes, slow):
    list(actions.explain(SMILE))
    passes.gradients = 0
    has_begun, has_left = threading.Event(), threading.Event()
    passes.before = lambda: (has_begun.set(), has_left.wait(60))
    with closing(actions.explain(SMILE, "maps")) as messages:
        while not has_begun.is_set():
            next(messages)
    has_left.set()
    list(actions.explain(SMILE, "result"))  # this waits for the same worker
    begun = passes.gradients
    assert sent(actions.explain(SMILE, "maps"), "maps")
    assert 0 < begun < (passes.gradients - begun) / 2


@pytest.mark.browser
def test_the_page_asks_for_each_part_when_the_visitor_turns_to_it(
    open_site, server, slow, no_replays, passes, monkeypatch
):
    may_go_on = threading.Event()
    result = on_demand.KeptExplanation.result
    monkeypatch.setattr(
        on_demand.KeptExplanation, "result", lambda *a: may_go_on.wait(60) and result(*a)
    )
    page = open_site(server.url)
    headline(page).to_contain_text("the classifier says “smiling: yes”")
    expect(card(page, "counterfactual")).to_contain_text("checks")
    expect(card(page, "affirmative")).to_contain_text("Trying image")
    may_go_on.set()
    finished(page)
    expect(card(page, "affirmative")).to_contain_text("checks")
    film = page.locator("#xd-film img")
    expect(film).to_have_count(1)
    assert passes.gradients < EVIDENCE.steps

    slide(page, 1)
    status(page).to_contain_text("λ = 1")
    expect(film).to_have_count(2)
    with zipfile.ZipFile(download(page, "Exact PNGs")) as archive:
        assert json.loads(archive.read("result.json"))["settings"]["lam"] == 1
        assert "evidence.safetensors" in archive.namelist()
    with Image.open(download(page, "Animation")) as animation:
        assert animation.n_frames > 2
    expect(film).to_have_count(len(jobs.LAMS))

    slide(page, 0.3)
    unfold(page, "Other ways to the target").get_by_label("Alternative 1").check()
    expect(unfold(page, "Evidence").locator("img")).to_have_count(4)
    finished(page)
    status(page).to_contain_text("Alternative 1")
