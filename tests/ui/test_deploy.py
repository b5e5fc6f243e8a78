"""`xaidiff deploy`: what it uploads and what it leaves alone, on a local stand-in for the hub."""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

import pytest
from gradio_client import Client, handle_file
from huggingface_hub import HfApi, hf_hub_url
from known import FILES, ROOT, free_port, wait_until

import xaidiff
from xaidiff.app import publishing


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


class Hub(BaseHTTPRequestHandler):
    """Just enough of the hub's API to hold one Space, whose files are `server.files`."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        if "/resolve/" in path:
            content = files[path.partition("/resolve/main/")[2]]
            tag = hashlib.sha1(content).hexdigest()
            self.answer(content, ("ETag", tag), ("X-Repo-Commit", tag))
        elif "/tree/" in path:
            self.answer([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files])
        else:
            visibility = self.server.visibility
            private = visibility != "public"
            self.answer({"id": "ada/demo", "private": private, "visibility": visibility})

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = f"{self.server.url}/spaces/ada/demo"
        if self.path.endswith("/repos/create"):
            self.server.created = json.loads(body)
        elif "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            files = [{"path": each["path"], **modes} for each in json.loads(body)["files"]]
            return self.answer({"files": files})
        for step in map(json.loads, body.splitlines() if "/commit/" in self.path else ()):
            value = step["value"]
            if step["key"] == "file":
                self.server.files[value["path"]] = base64.b64decode(value["content"])
            elif step["key"] != "header":
                del self.server.files[value["path"]]
        commit = {"commitUrl": f"{url}/commit/{'0' * 40}", "commitOid": "0" * 40}
        return self.answer({"url": url, **commit})

    def answer(self, content, *headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(200)
        for header in (("Content-Length", str(len(body))), *headers):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


NEW_README = b"---\ntitle: Demo\n---\n\nCheck out the configuration reference at the hub."
DEPLOY = ("deploy", "ada/demo")
APP = (*DEPLOY, "--model=digits", "--hardware=cpu")
OLD = FILES / "0.5.0"


def static(gallery):
    return *DEPLOY, "--hardware=static", "--gallery", gallery


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A new, public Space, to which the hub's own client talks."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.created = f"http://127.0.0.1:{server.server_port}", None
        server.files, server.visibility = {"README.md": NEW_README}, "public"
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(publishing, "HfApi", lambda: HfApi(endpoint=server.url))
        assert hf_hub_url("ada/demo", "app.py", endpoint=server.url).startswith(server.url)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("command", "files", "cause"),
    [
        (APP, {"app.py": b"import gradio"}, "ada/demo holds app.py"),
        (APP, {"README.md": b"# Our lab\nWho we are."}, "ada/demo holds README.md"),
        (APP, {"xaidiff-space.json": b"[]"}, "list of our files in ada/demo is damaged"),
        (static(OLD / "gallery"), {"gallery.json": b'["beach.jpg"]'}, "holds gallery.json"),
        (
            static(OLD / "gallery"),
            {"gallery.json": b'{"format": 1, "images": []}', "results.js": b"", "images/a": b""},
            "holds gallery.json",
        ),
        (APP, files_in(OLD / "gallery"), "was deployed as a static Space"),
    ],
)
def test_someone_elses_space_stays_as_it_is(cli, hub, command, files, cause):
    hub.files |= files
    before = dict(hub.files)
    assert cause in cli(*command, status=2) and hub.files == before


@pytest.mark.parametrize("visibility", ["public", "protected"])
def test_nothing_private_goes_to_a_space_that_anyone_can_open(cli, hub, visibility):
    hub.visibility = visibility
    assert f"exists and is {visibility}" in cli(*APP, "--private", status=2)
    assert hub.files == {"README.md": NEW_README}


@pytest.mark.parametrize("visibility", ["public", "private"])
def test_own_weights_go_up_only_once_the_user_has_chosen(cli, hub, digits, tmp_path, visibility):
    command = *DEPLOY, "--model", digits.save(tmp_path / "mine")
    assert re.search("--private .* --public", cli(*command, status=2)) and hub.created is None
    hub.visibility = visibility
    cli(*command, f"--{visibility}")
    assert "bundles/mine/classifier.safetensors" in hub.files
    assert hub.created["visibility"] == visibility


def test_a_static_space_asks_too_unless_it_gets_only_pictures(cli, hub, tmp_path):
    site = shutil.copytree(OLD / "gallery", tmp_path / "site")
    record = json.loads((site / "gallery.json").read_text()) | {"files": ["models/a.bin"]}
    (site / "gallery.json").write_text(json.dumps(record))
    (fitted,) = OLD.glob("work/runs/fit-*/")
    for command in (static(site), (*DEPLOY, "--hardware=static", "--model", fitted)):
        assert "your own model's weights" in cli(*command, status=2)
    cli(*static(OLD / "gallery"))
    assert "results.js" in hub.files


def test_a_site_remembers_that_its_weights_are_the_users_own(cli, hub, tmp_path, monkeypatch):
    """Even if its bundle has a built-in model's name."""
    monkeypatch.setattr(
        "xaidiff.app.gallery.export_for_browser", lambda *_: ({"models": {"faces": {}}}, {})
    )
    mine = shutil.copytree(next(OLD.glob("work/runs/fit-*/")), tmp_path / "faces")
    cli("site", "--model", mine, "--out", tmp_path / "site")
    assert "your own model's weights" in cli(*static(tmp_path / "site"), status=2)


def test_what_goes_up_is_the_dry_run(cli, hub, tmp_path):
    cli(*APP, "--dry-run", tmp_path / "dry")
    cli(*APP)
    assert hub.files == files_in(tmp_path / "dry")
    assert (hub.created["sdk"], hub.created["hardware"]) == ("gradio", "cpu-basic")
    assert not {"private", "visibility"} & hub.created.keys()  # an organisation's default holds


def test_deploying_again_deletes_only_what_it_uploaded(cli, hub):
    cli(*static(FILES / "0.4.3" / "gallery"))
    added = {"images/me.png": b"1", "models/mine.bin": b"2", "README.md": b"My own words"}
    hub.files |= added
    assert "README.md has your own text" in cli(*static(OLD / "gallery"))
    del hub.files["xaidiff-space.json"]
    assert hub.files == files_in(OLD / "gallery") | added


def test_a_file_that_the_owner_added_is_never_overwritten(cli, hub):
    cli(*static(FILES / "0.4.3" / "gallery"))
    name = min(files_in(OLD / "gallery").keys() - hub.files.keys())
    hub.files[name] = b"mine"
    before = dict(hub.files)
    assert f"would overwrite {name}" in cli(*static(OLD / "gallery"), status=2)
    assert hub.files == before


@pytest.mark.parametrize("release", ["0.3.0", "0.4.3"])
def test_an_earlier_releases_static_space_is_replaced_and_loses_no_file(cli, hub, release):
    earlier = files_in(FILES / release / "gallery") | {"images/me.png": b"1"}
    hub.files = earlier | {"README.md": (OLD / "space/README-static.md").read_bytes()}
    for _ in range(2):
        assert "of an earlier deployment are still there" in cli(*static(OLD / "gallery"))
        assert hub.files.items() >= (earlier | files_in(OLD / "gallery")).items()
    assert b"credentialless" in hub.files["README.md"]
    cli(*static(FILES / release / "gallery"))  # the files that were left are still known as ours
    assert hub.files.items() >= earlier.items()


def test_an_earlier_releases_app_is_replaced_and_loses_no_file(cli, hub, digits, tmp_path):
    kept = {"xaidiff/gone.py": b"1", "assets/logo.png": b"2", "bundles/mine/bundle.json": b"3"}
    hub.files = kept | {
        "xaidiff/_version.py": b"",
        "app.py": (OLD / "space/app.py.txt").read_bytes(),
    }
    hub.files["README.md"] = (OLD / "space/README.md").read_bytes()
    cli(*APP)
    assert hub.files.items() >= kept.items() and b"--model=digits" in hub.files["app.py"]
    assert xaidiff.__version__.encode() in hub.files["xaidiff/_version.py"]
    mine = "--model", digits.save(tmp_path / "mine"), "--public"  # the owner has added that name
    assert "would overwrite bundles/mine/bundle.json" in cli(*DEPLOY, *mine, status=2)


def test_the_dry_run_of_a_users_bundle_starts_and_explains(cli, digits, tmp_path):
    space, port = tmp_path / "space", free_port()
    cli("deploy", "ada/demo", "--model", digits.save(tmp_path / "it's mine"), "--dry-run", space)
    assert 'python_version: "3.12"' in (space / "README.md").read_text()
    assert (space / "requirements.txt").read_text().split() == [
        *(ROOT / "requirements.txt").read_text().split(),
        "spaces",
    ]
    # It has no editor, so a face in a visitor's picture would be explained by its features.
    assert (space / "checkpoints" / "face-model" / "README.md").exists()
    assert not (space / "checkpoints" / "sportballs").exists()

    def answers():
        assert app.poll() is None
        with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/config"):
            return True

    with subprocess.Popen(
        [sys.executable, space / "app.py"], env=os.environ | {"GRADIO_SERVER_PORT": str(port)}
    ) as app:
        try:
            wait_until(answers)
            client = Client(f"http://127.0.0.1:{port}", verbose=False, analytics_enabled=False)
            record = client.predict(
                handle_file(ROOT / "assets/digits/4.png"), "9", api_name="/explain"
            )[0]
            client.close()
        finally:
            app.kill()
    assert (record["model"], record["counterfactual"]["valid"]) == ("it's mine", True)


@pytest.mark.hub
def test_a_space_installs_timm_for_a_classifier_that_needs_it(cli, shades, tmp_path):
    mine = tmp_path / "mine"
    options = "--architecture=timm/resnet18.a1_in1k", "--size=64", "--images=2", "--batch=2"
    cli("train", "classifier", shades, *options, "--prior=faces", "--out", mine)
    cli("deploy", "ada/demo", "--model", mine, "--dry-run", tmp_path / "space")
    assert "timm" in (tmp_path / "space/requirements.txt").read_text().split()


def test_bad_requests_lose_nothing(cli, tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    assert "is not empty" in cli("deploy", "ada/demo", "--dry-run", tmp_path, status=2)
    assert "USER/SPACE" in cli("deploy", "demo", "--dry-run", tmp_path / "new", status=2)
    assert files_in(tmp_path) == {"mine.txt": b"kept"}


def test_a_bundle_on_the_face_prior_goes_up_with_its_terms(cli, toy, faces, tmp_path):
    mine = xaidiff.Explainer(classifier=toy.classifier, prior=faces.prior).save(tmp_path / "mine")
    (mine / "README.md").unlink()  # as release 0.2.0 saved it
    cli("deploy", "ada/demo", "--model", mine, "--dry-run", tmp_path / "space")
    card = (tmp_path / "space/bundles/mine/README.md").read_text("utf-8")
    assert "For non-commercial research only" in card
