import threading

from known import grey

from xaidiff._settings import Settings
from xaidiff._ui.jobs import Job, Runner, _Worker
from xaidiff._ui.registry import Registry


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


def test_the_chosen_stop_comes_first_and_the_others_follow(toy):
    settings = Settings({"top": True}, lam=0.5, steps=9)
    job = Job("custom", toy._engine.frame(grey()), settings, phases=("first", "sweep"))
    updates = Runner(Registry([toy._engine]))(job)
    lams = [result.settings.lam for update in updates for result in update.results]
    assert lams == [0.5, 0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 1]
