"""The app's background jobs: the order of their results, and the messages made from them."""

import threading
from contextlib import closing

import numpy as np
import pytest
from known import PORTRAITS, grey

import xaidiff
from xaidiff.app.actions import Actions
from xaidiff.app.jobs import ExplanationJob, JobRunner, Update, _Worker
from xaidiff.app.messages import MessageBuilder
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.request import Request
from xaidiff.config import Settings
from xaidiff.methods import paper


def test_a_first_result_goes_ahead_of_anothers_sweep():
    worker, order, done = _Worker(), [], threading.Event()

    def second():
        order.append("second visitor")
        yield

    def first():
        for step in ("first visitor", "sweep 1", "sweep 2"):
            order.append(step)
            if step == "sweep 1":
                worker.add(second())
            yield
        done.set()

    worker.add(first())
    assert done.wait(10)
    assert order == ["first visitor", "sweep 1", "second visitor", "sweep 2"]


def test_the_chosen_stop_comes_first_and_the_others_follow(toy, all_lams):
    settings = Settings({"top": True}, lam=0.5, steps=9)
    job = ExplanationJob("custom", toy.frame(grey()), settings, phases=("first", "sweep"))
    updates = JobRunner(OfferedModels([toy]))(job)
    lams = [result.settings.lam for update in updates for result in update.results]
    assert lams == [0.5, 0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 1]


def test_a_run_of_the_papers_sampler_holds_up_no_one(toy, monkeypatch):
    started, released = threading.Event(), threading.Event()
    levels = paper.alpha_bars
    monkeypatch.setattr(
        paper, "alpha_bars", lambda *a: (started.set(), released.wait(60), levels(*a))[2]
    )
    runner, framed = JobRunner(OfferedModels([toy])), toy.frame(grey())
    slow, quick = (
        ExplanationJob("custom", framed, Settings({"top": True}, method=m, steps=2))
        for m in ("paper", "fast")
    )
    waiting = threading.Thread(target=lambda: list(runner(slow)))
    waiting.start()
    assert started.wait(60)
    assert list(runner(quick))[-1].results and waiting.is_alive()
    released.set()
    waiting.join()


@pytest.fixture(scope="module")
def actions(faces):
    return Actions(OfferedModels([faces, xaidiff.load("faces-shortcut", device="cpu")]))


@pytest.mark.parametrize("portrait", PORTRAITS[1::4], ids=lambda path: path.stem)
def test_each_classifier_is_explained_toward_its_own_opposite(actions, portrait):
    smiles = actions.look(Request("faces", portrait.stem))["probabilities"]["smiling"] > 0.5
    asked = Request("faces", portrait.stem, target=(f"smiling={not smiles}",), compare=True)
    with closing(actions.explain(asked)) as messages:
        record = next(each["comparison"]["record"] for each in messages if "comparison" in each)
    before, after = (record[k]["probabilities"]["smiling"] for k in ("original", "counterfactual"))
    assert record["model"] == "faces-shortcut" and (before > 0.5) != (after > 0.5)


def test_a_visitor_is_not_told_to_run_a_command(digits):
    noise = np.random.default_rng(0).integers(256, size=(16, 16), dtype="u1")
    framed = digits.frame(noise)
    result = digits.explain(
        noise, target={max(p := digits.predict(noise), key=p.get): False}, steps=2
    )
    board = MessageBuilder(ExplanationJob("digits", framed, result.settings))
    notes = " ".join(board.apply(Update("first", results=(result,)))["frame"]["notes"])
    assert "xaidiff fit" in " ".join(result.notes) and "xaidiff" not in notes
    assert "unlike the prior" in notes
