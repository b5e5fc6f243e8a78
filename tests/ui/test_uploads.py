"""Which files a visitor can have the server open."""

import json
import shutil
import uuid
from pathlib import Path

import gradio as gr
import httpx
import pytest
from gradio.route_utils import delete_files_created_by_app
from gradio.utils import get_upload_folder
from known import PORTRAITS, grey

from xaidiff._render.drawing import data_url

META = {"meta": {"_type": "gradio.FileData"}}
EDIT = json.dumps({"image": data_url(grey(size=64)), "lam": 0.3})


def routes(server):
    """Every function, private ones too, that has a file among its inputs."""
    found = {
        index: fn
        for index, fn in server.page.fns.items()
        if any(block.data_model for block in fn.inputs)
    }
    assert {fn.name for fn in found.values()} == {"look", "stream", "preview", "explain"}
    return found


def post(server, index, file):
    """What a visitor gets back for a request that is in order, but for its file."""
    fn = server.page.fns[index]

    def value(block):
        if isinstance(block, gr.Image | gr.File):
            return file
        if block.label == "target":
            return "eyeglasses=yes"
        if isinstance(block, gr.Textbox) and not block.label:
            return EDIT if fn.name == "preview" else ""
        return block.value

    session = uuid.uuid4().hex
    body = {"data": list(map(value, fn.inputs)), "fn_index": index, "session_hash": session}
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


def look(server, file):
    return post(server, next(i for i, fn in routes(server).items() if fn.name == "look"), file)


@pytest.mark.parametrize("meta", [{}, META, {"meta": {}}], ids=["bare", "meta", "empty meta"])
@pytest.mark.parametrize("start", ["", get_upload_folder() + "/.." * 20], ids=["plain", "climbing"])
def test_a_path_outside_the_uploads_is_refused_present_or_not(server, tmp_path, capfd, meta, start):
    secret, file = tmp_path / "secret.jpg", {"path": f"{start}{tmp_path}/secret.jpg"} | meta
    for index, fn in routes(server).items():
        shutil.copy(PORTRAITS[0], secret)
        present = post(server, index, file)
        secret.unlink()
        assert present == post(server, index, file), fn.name
        # Gradio's own refusals give no data.
        assert "Only an uploaded picture" in present or present.startswith("[null"), fn.name
        assert "data:image" not in present and "secret" not in present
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
    answer = look(server, {"path": str(link)})
    link.unlink()
    assert "The picture is gone" in answer


def test_after_the_clean_up_an_example_works_and_an_upload_is_asked_for_again(server):
    sent = httpx.post(
        f"{server.url}/gradio_api/upload", files={"files": ("me.jpg", PORTRAITS[1].read_bytes())}
    )
    upload = {"path": sent.json()[0]} | META
    (example,) = (b.value for b in server.page.blocks.values() if b.elem_id == "xd-photo")
    assert "It sees this" in look(server, upload)
    delete_files_created_by_app(server.page, age=0)
    assert "It sees this" in look(server, example)
    answer = look(server, upload)
    assert "deleted after 30 minutes" in answer and get_upload_folder() not in answer
