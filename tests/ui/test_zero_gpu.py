"""The app on ZeroGPU, Hugging Face's shared GPUs, with a local stand-in for their scheduler."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse
from urllib.request import urlopen

import pytest
from gradio_client import Client, handle_file
from known import ROOT, free_port, grey, wait_until

import xaidiff
from xaidiff.app.jobs import LAMS, ExplanationJob, JobRunner
from xaidiff.app.offered_models import OfferedModels
from xaidiff.config import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ZeroGPU forks")


class Scheduler(BaseHTTPRequestHandler):
    """Refuses the quota or grants a GPU. It is never idle, so each request gets a new process."""

    def do_POST(self):
        url, status, content = urlparse(self.path), 200, {}
        if url.path == "/schedule":
            self.server.asked.append(int(parse_qs(url.query)["durationSeconds"][0]))
            content = {"idle": False, "nvidiaIndex": 0, "nvidiaUUID": "none", "allowToken": "t"}
            if self.server.refuses:
                status, content = 429, {"left": 0, "wait": 3600}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def scheduler():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scheduler) as server:
        server.asked, server.refuses = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def space(scheduler, toy, digits, tmp_path):
    bundle = xaidiff.Explainer(classifier=toy.classifier, prior=digits.prior).save(tmp_path / "b")
    url = f"http://127.0.0.1:{(port := free_port())}"
    zero_gpu = {
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{scheduler.server_port}",
        "ZEROGPU_OFFLOAD_DIR": str(tmp_path / "offload"),
        "WORK_LOG": str(tmp_path / "work.log"),
        "PYTHONPATH": str(ROOT),
    }
    script = Path(__file__).with_name("zero_gpu_app.py")
    line = [sys.executable, script, f"--model={bundle}", f"--port={port}"]

    def answers():
        assert app.poll() is None
        with contextlib.suppress(OSError), urlopen(f"{url}/config"):
            return True

    with subprocess.Popen(line, env=os.environ | zero_gpu, start_new_session=True) as app:
        try:
            wait_until(answers)
            with contextlib.closing(Client(url, verbose=False, analytics_enabled=False)) as client:
                yield client
        finally:
            os.killpg(app.pid, 9)


def test_a_refused_visitor_gets_a_result_and_no_work_is_repeated(space, scheduler, tmp_path):
    def ask(target, refused):
        scheduler.refuses = refused
        record = space.predict(
            handle_file(ROOT / "assets/digits/4.png"), target, api_name="/explain"
        )
        assert any("the CPU was used" in note for note in record[0]["notes"]) == refused
        return record[0]["counterfactual"]

    assert ask("top", refused=True) == ask("top", refused=False)
    assert ask("bottom", refused=False) == ask("bottom", refused=True)
    once = dict.fromkeys(["_set_bundle", "fold_batch_norm"], 1)
    assert Counter((tmp_path / "work.log").read_text().split()) == once
    assert len(scheduler.asked) == 4 and max(scheduler.asked) <= 8


@pytest.fixture
def job(toy):
    return ExplanationJob(
        "custom",
        toy.frame(grey()),
        Settings({"top": True}, steps=9),
        phases=("first", "sweep"),
    )


def test_the_reservation_follows_the_work(job):
    from xaidiff.app.zero_gpu import seconds_needed

    careful = replace(job, settings=replace(job.settings, steps=27))
    assert seconds_needed(job) <= 10 < seconds_needed(careful) < 20


def test_work_that_the_gpu_began_is_finished_on_the_cpu(toy, job, monkeypatch, all_lams):
    from xaidiff.app.zero_gpu import ZeroGpuRunner

    def aborted(job):
        with contextlib.closing(JobRunner(models)(job)) as updates:
            yield next(update for update in updates if update.results)
        raise RuntimeError("GPU task aborted")

    runner = ZeroGpuRunner(models := OfferedModels([toy]))
    monkeypatch.setattr(runner, "_run_on_gpu", aborted)
    # Autograd may refuse a fork of a process that has run it. The fork is tested with `space`.
    monkeypatch.setattr("xaidiff.app.zero_gpu._run_in_fork", JobRunner.__call__)
    first, *sweep = (update.results[0] for update in runner(job) if update.results)
    assert sorted(result.settings.lam for result in (first, *sweep)) == list(LAMS)
    assert ["CPU" in "".join(result.notes) for result in (first, sweep[0])] == [False, True]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_cpus_process_holds_no_visitors_connection():
    from xaidiff.app.zero_gpu import _run_in_fork

    def endless(job):
        yield "started"
        threading.Event().wait(60)

    with socket.create_server(("127.0.0.1", 0)) as server:
        visitor = socket.create_connection(server.getsockname(), timeout=10)
        connection = server.accept()[0]
        with visitor, contextlib.closing(_run_in_fork(endless, None)) as updates:
            assert next(updates) == "started"
            connection.close()
            assert visitor.recv(1) == b""
