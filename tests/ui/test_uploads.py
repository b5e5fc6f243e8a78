"""Which files a visitor can have the server open."""

import json
import shutil
import uuid
from pathlib import Path

import httpx
import pytest
from gradio.route_utils import delete_files_created_by_app
from gradio.utils import get_upload_folder
from known import PORTRAITS

from xaidiff.app.downloads import Downloads

META = {"meta": {"_type": "gradio.FileData"}}
REQUEST = {"model": "faces", "target": ["eyeglasses=yes"]}


def post(server, name, data):
    index, fn = next((i, fn) for i, fn in server.page.fns.items() if fn.name == name)
    session = uuid.uuid4().hex
    body = {"data": data, "fn_index": index, "session_hash": session}
    with httpx.Client(base_url=f"{server.url}/gradio_api", timeout=120) as http:
        if not fn.queue:
            answer = http.post("/run/predict", json=body).json()
            return json.dumps([answer.get("data"), answer.get("error")])
        http.post("/queue/join", json=body).raise_for_status()
        with http.stream("GET", "/queue/data", params={"session_hash": session}) as stream:
            for line in stream.iter_lines():
                message = json.loads(line.removeprefix("data:") or "{}")
                if message.get("msg") == "process_completed":
                    return json.dumps([message["output"].get(key) for key in ("data", "error")])
    pytest.fail("The server never answered.")


def look(server, **picture):
    return post(server, "look", [REQUEST | picture])


@pytest.fixture
def bodies(server, monkeypatch):
    """For every route, requests that are in order but for their file."""
    monkeypatch.setattr(Downloads, "_result", lambda *_: ({}, None))  # as if one were kept

    def with_file(file):
        requests = [REQUEST | each for each in ({"photo": file}, {"photo": file["path"]})]
        return [
            ("explain", [file, "eyeglasses=yes", 0.3, 0, "fast", "faces"]),
            *((name, [each]) for name in ("look", "stream", "limits") for each in requests),
            *(("draw", [each, [{}], 0, False]) for each in requests),
            *(("download", [each, "t", "photo"]) for each in requests),
        ]

    opening_no_file = {"paper_result", "labels_status", "prepare_labels"}
    opening_files = {fn.name for fn in server.page.fns.values()} - opening_no_file
    assert opening_files == dict(with_file({"path": ""})).keys()
    return with_file


@pytest.mark.parametrize("meta", [{}, META, {"meta": {}}], ids=["bare", "meta", "empty meta"])
@pytest.mark.parametrize("start", ["", get_upload_folder() + "/.." * 20], ids=["plain", "climbing"])
def test_a_path_outside_the_uploads_is_refused_present_or_not(
    server, bodies, tmp_path, capfd, meta, start
):
    secret, file = tmp_path / "secret.jpg", {"path": f"{start}{tmp_path}/secret.jpg"} | meta
    for name, data in bodies(file):
        shutil.copy(PORTRAITS[0], secret)
        present = post(server, name, data)
        secret.unlink()
        assert present == post(server, name, data), name
        # Gradio's own refusals give no data.
        ours = "Only an uploaded picture" in present or "photo cannot be" in present
        assert ours or present.startswith("[null"), (name, present)
        assert "data:image" not in present
    capfd.readouterr()  # and leave a traceback in the log


@pytest.mark.parametrize("route", ["file=", "file/"])
def test_the_file_route_refuses_present_and_missing_alike(server, tmp_path, route):
    secret = Path(shutil.copy(PORTRAITS[0], tmp_path))
    present = httpx.get(f"{server.url}/gradio_api/{route}{secret}")
    secret.unlink()
    missing = httpx.get(f"{server.url}/gradio_api/{route}{secret}")
    assert (present.status_code, present.text) == (403, missing.text)


def test_a_link_among_the_uploads_leads_nowhere(server, tmp_path):
    link = Path(get_upload_folder(), f"{uuid.uuid4().hex}.jpg")
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(shutil.copy(PORTRAITS[0], tmp_path))
    answer = look(server, photo=str(link))
    link.unlink()
    assert "The picture is gone" in answer


def test_after_the_clean_up_an_example_works_and_an_upload_is_asked_for_again(server):
    sent = httpx.post(
        f"{server.url}/gradio_api/upload", files={"files": ("me.jpg", PORTRAITS[1].read_bytes())}
    )
    (upload,) = sent.json()
    assert "probabilities" in look(server, photo=upload)
    delete_files_created_by_app(server.page, age=0)
    assert "probabilities" in look(server, example=PORTRAITS[0].stem)
    answer = look(server, photo=upload)
    assert "deleted after 30 minutes" in answer and get_upload_folder() not in answer


def test_an_example_is_a_name_and_never_a_path(server):
    assert "no example" in look(server, example=str(PORTRAITS[0].with_suffix("")))
