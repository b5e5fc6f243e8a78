"""The app's public HTTP route `/explain`, called through Gradio's client, and its privacy."""

from pathlib import Path

import pytest
from gradio.route_utils import delete_files_created_by_app
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from known import ROOT, distance
from PIL import Image

import xaidiff
from xaidiff.results import examples_of

FOUR = ROOT / "assets" / "digits" / "4.png"


@pytest.fixture(scope="module")
def client(server):
    connected = Client(server.url, verbose=False, analytics_enabled=False)
    yield connected
    connected.close()


def ask(client, **changes):
    return client.submit(
        **{"image": handle_file(FOUR), "target": "9", "model": "digits"} | changes,
        api_name="/explain",
    )


def test_the_route_gives_the_librarys_exact_result(client, quick_digits):
    record, *images = ask(client, lam=0.5, seed=3).result()
    expected = xaidiff.load(quick_digits).explain(FOUR, target="9", lam=0.5, seed=3)
    assert record["adversarial"]["validity"] == pytest.approx(expected.adversarial.validity)
    for path, example in zip(images, examples_of(expected).values(), strict=True):
        assert distance(Image.open(path), example.image) == 0
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/explain"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lam": 3}, "from 0 to 1"),
        ({"seed": 0.5}, "seed"),
        ({"seed": 10**20}, "seed must be at most"),
        ({"target": "4"}, "already meets"),
        ({"target": "<i>"}, "Unknown label '&lt;i&gt;'"),
        ({"method": "slow"}, "Unknown method"),
        ({"model": str(ROOT / "checkpoints" / "digits")}, "Unknown model"),
        ({"image": handle_file(ROOT / "LICENSE")}, "not an image"),
    ],
)
def test_limits_are_checked_on_the_server(client, changes, cause):
    with pytest.raises(AppError, match=cause):
        ask(client, **changes).result()


def test_a_full_queue_says_so(client, server, monkeypatch):
    monkeypatch.setattr(server.page._queue, "max_size", 0)
    with pytest.raises(Exception, match="Queue is full"):
        ask(client).result()


def test_the_clean_up_reaches_uploads_and_results(client, server):
    ask(client, seed=77).result()
    kept = {Path(file) for files in server.page.temp_file_sets for file in files}
    mine = {path for path in kept if path.name in ("4.png", "image.png")}
    assert {path.name for path in mine} == {"4.png", "image.png"}
    delete_files_created_by_app(server.page, age=0)
    assert not any(path.exists() for path in mine)


def test_it_keeps_to_itself(server):
    assert server.page.server_name == "127.0.0.1"
    assert (server.page.analytics_enabled, server.page.run_history) == (False, False)
    assert server.page.delete_cache == (60, 1800)
