"""“Type your own labels”, with a tiny SigLIP that a local stand-in for the hub serves."""

import hashlib
import json
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import Request as HttpRequest
from urllib.request import urlopen

import pytest
import torch
from browsing import download, file_server, finished, headline, notice, upload
from huggingface_hub import constants
from known import PORTRAITS, free_port, wait_until
from PIL import Image
from playwright.sync_api import expect
from text_models import save_text_model

import xaidiff
from xaidiff import InputError
from xaidiff.app import typed_labels as module
from xaidiff.app.assets import page_html
from xaidiff.app.catalogue import build_catalogue
from xaidiff.app.deploy import stage_space
from xaidiff.app.model_download import SIGLIP, HubModel, ModelDownload
from xaidiff.app.offered_models import OfferedModels
from xaidiff.app.page import serve
from xaidiff.app.typed_labels import TYPED_LABELS, TypedLabels, offer_typed_labels
from xaidiff.cli import main
from xaidiff.loaders.zero_shot import ImageTower

PADDING_BYTES = 24_000_000  # a file large enough for its progress to be seen


def name_for(*labels):
    return TYPED_LABELS.prefix + json.dumps(labels, separators=(",", ":"))


@pytest.fixture(scope="module")
def tiny_siglip(tmp_path_factory):
    folder = save_text_model(tmp_path_factory.mktemp("siglip"), "siglip")
    (folder / "zeros.bin").write_bytes(bytes(PADDING_BYTES))
    return folder


@pytest.fixture
def hub(tiny_siglip, tmp_path, monkeypatch):
    """Serve the tiny model to an empty cache. The large file stops halfway unless `may_finish`."""
    state = SimpleNamespace(requests=[], may_finish=threading.Event())
    state.may_finish.set()

    class Hub(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            content = (tiny_siglip / Path(self.path).name).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content[: PADDING_BYTES // 2])
                if len(content) == PADDING_BYTES:
                    state.may_finish.wait()
                    self.wfile.write(content[PADDING_BYTES // 2 :])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    files = tuple(sorted(path.name for path in tiny_siglip.iterdir()))
    state.model = HubModel("ada/tiny", files, megabytes=24)
    monkeypatch.setattr(module, "SIGLIP", state.model)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    with file_server(tiny_siglip, Hub) as url:
        template = url + "{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield state
        state.may_finish.set()


@pytest.fixture
def typed(hub):
    return TypedLabels(ModelDownload(hub.model), device="cpu")


def test_nothing_is_downloaded_until_the_visitor_starts_it(hub, typed):
    assert typed.status() == {"megabytes": 24}
    with pytest.raises(InputError, match="not downloaded yet"):
        typed.explainer(name_for("a cat", "a dog"))
    with pytest.raises(InputError, match="from 2 to 8"):
        typed.prepare(name_for("a cat"))
    assert hub.requests == []

    wait_until(lambda: typed.prepare(name_for("a cat", "a dog"))["ready"])
    hub.requests.clear()
    after_restart = TypedLabels(ModelDownload(hub.model), device="cpu")
    assert after_restart.status() == {"megabytes": 0}
    assert after_restart.explainer(name_for("a cat", "a dog")).labels == ("a cat", "a dog")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (name_for(*"abcdefghi"), "from 2 to 8"),
        (name_for("a", "b" * 61), "61 characters"),
        (name_for("a", "b\nc"), "invisible character"),
        (name_for("a", "a"), "more than once"),
        (name_for("a", ""), "no empty one"),
        (name_for("a", 1), "damaged"),
        ('labels:{"model": "ada/other"}', "damaged"),
        ("labels:a,b", "damaged"),
    ],
)
def test_labels_past_the_limits_are_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        module.labels_in(name)


def test_label_sets_share_one_tower_and_few_are_kept(typed, tiny_siglip):
    typed.load()
    first = typed.explainer(name_for("a cat", "a dog"))
    assert typed.explainer(name_for("a cat", "a dog")) is first
    for number in range(TYPED_LABELS.max_cached_sets):
        other = typed.explainer(name_for("a cat", str(number)))
    assert typed.explainer(name_for("a cat", "a dog")) is not first

    towers = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda layer, *_: towers.add(layer) if isinstance(layer, ImageTower) else None
    ):
        for classifier in (first.classifier, other.classifier):
            classifier.log_odds(torch.zeros(1, 3, 32, 32))
            classifier.guiding_log_odds(torch.zeros(1, 3, 32, 32))
    assert len(towers) == 1

    library = xaidiff.Classifier.from_text(["a cat", "a dog"], tiny_siglip, align=True)
    expected = xaidiff.Explainer(classifier=library, device="cpu").predict(PORTRAITS[0])
    assert first.predict(PORTRAITS[0]) == pytest.approx(expected, abs=1e-6)


def test_the_catalogue_describes_the_models_and_holds_nobodys_labels(typed, toy):
    typed.load()
    models = OfferedModels([toy], typed)
    explainer = models.entry(name_for("my secret", "a dog")).explainer
    catalogue = build_catalogue(models)
    assert "my secret" not in json.dumps(catalogue)
    with pytest.raises(InputError) as unknown:
        models.entry("another")
    assert "my secret" not in str(unknown.value)

    (described,) = build_catalogue(OfferedModels([explainer]))["models"]
    for key in ("name", "title", "labels"):
        del described[key]
    assert catalogue["typedLabels"]["model"] == described


@pytest.mark.parametrize(
    ("arguments", "space", "is_offered"),
    [
        ([], "", True),
        (["--no-typed-labels"], "", False),
        (["--host=0.0.0.0"], "", False),
        ([], "ada/demo", False),
        (["--typed-labels"], "ada/demo", True),
    ],
)
def test_a_server_that_others_reach_offers_them_only_if_its_owner_asks(
    hub, monkeypatch, arguments, space, is_offered
):
    served = {}
    monkeypatch.setattr("xaidiff.app.page.serve", lambda _, **options: served.update(options))
    monkeypatch.setenv("SPACE_ID", space)
    assert main(["app", "--model=digits", *arguments]) == 0
    assert bool(served["typed_labels"]) == is_offered
    assert bool(hub.requests) == ("--typed-labels" in arguments)


def test_they_are_not_offered_without_the_hub_extra(monkeypatch):
    monkeypatch.setattr(module, "TYPED_LABELS_PACKAGES", ("not_installed",))
    assert offer_typed_labels(None, is_private=True, device="cpu") is None
    with pytest.raises(InputError, match="pip install not_installed"):
        offer_typed_labels(True, is_private=True, device="cpu")


@pytest.mark.parametrize("route", ["labels_status", "prepare_labels", "look"])
def test_a_server_that_does_not_offer_them_refuses_the_calls(server, route):
    data = [] if route == "labels_status" else [{"model": name_for("a cat", "a dog")}]
    body = json.dumps({"data": data}).encode()
    headers = {"Content-Type": "application/json"}
    with urlopen(HttpRequest(f"{server.url}/gradio_api/run/{route}", body, headers)) as response:
        assert json.load(response)["data"] == [
            {"error": "This server does not offer typed labels."}
        ]


def test_a_space_gets_them_only_with_the_flag_and_a_static_page_never(tmp_path):
    assert "Type your own labels" not in page_html(static=True)
    with pytest.raises(InputError, match="needs a server"):
        stage_space(tmp_path / "static", ["digits"], "static", typed_labels=True)
    for flags in ([], ["--typed-labels"]):
        space = tmp_path / str(len(flags))
        assert main(["deploy", "ada/demo", "--model=digits", f"--dry-run={space}", *flags]) == 0
        assert ("--typed-labels" in (space / "app.py").read_text()) == bool(flags)
        assert ("sentencepiece" in (space / "requirements.txt").read_text()) == bool(flags)
    for needed in ("checkpoints/face-model", "checkpoints/faces/prior.safetensors", "assets/faces"):
        assert (space / needed).exists()


@pytest.mark.hub
def test_the_announced_size_is_that_of_the_real_download():
    download = ModelDownload(SIGLIP)
    download.fetch()
    size = sum((download.folder() / file).stat().st_size for file in SIGLIP.files)
    assert round(size / 1e6) == SIGLIP.megabytes


@pytest.fixture
def app(typed, toy):
    port = free_port()
    page = serve([toy], port=port, block=False, typed_labels=typed)
    yield f"http://127.0.0.1:{port}/"
    page.close()


@pytest.mark.browser
def test_a_visitor_types_labels_and_gets_an_explanation(app, hub, open_site, monkeypatch, tmp_path):
    page = open_site(app)
    page.get_by_role("button", name="Type your own labels").click()
    dialog = page.get_by_role("dialog", name="Type your own labels")
    start = dialog.get_by_role("button", name="Download 24 MB and start")
    dialog.get_by_label("Your labels").fill("a cat")
    start.click()
    expect(dialog.get_by_role("alert")).to_contain_text("from 2 to 8 labels")

    dialog.get_by_label("Your labels").fill(" <b>cat</b>\n\na dog, age=3\n")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        start.click()
        expect(dialog.get_by_role("alert")).to_contain_text("Check the internet connection")
    assert hub.requests == []

    hub.may_finish.clear()
    start.click()
    expect(dialog.get_by_role("status")).to_contain_text("Downloading: 10 of 24 MB")
    hub.may_finish.set()
    expect(dialog).to_be_hidden()
    menu = page.get_by_label("Model", exact=True)
    expect(menu.locator(":checked")).to_have_text("<b>cat</b> / a dog, age=3")
    expect(page.locator("#xd-examples input:checked")).to_have_count(1)

    Image.new("RGB", (200, 200), "green").save(tmp_path / "lawn.png")
    upload(page, tmp_path / "lawn.png")
    headline(page).to_contain_text("needs a face")
    upload(page, PORTRAITS[1])
    finished(page)
    with zipfile.ZipFile(download(page, "Exact PNGs")) as archive:
        record = json.loads(archive.read("result.json"))
    assert list(record["original"]["probabilities"]) == ["<b>cat</b>", "a dog, age=3"]

    page.reload()
    finished(page)
    headline(page).to_contain_text("the classifier")
    page.get_by_role("button", name="Type your own labels").click()
    expect(dialog.get_by_label("Your labels")).to_have_value("<b>cat</b>\na dog, age=3")
    expect(dialog.get_by_role("status")).to_contain_text("nothing needs to be downloaded")


@pytest.mark.browser
def test_a_page_that_does_not_offer_them_has_no_button_and_says_so_for_a_link(visit):
    page = visit("?" + urlencode({"model": name_for("a cat", "a dog")}))
    notice(page).to_contain_text("which is not here")
    expect(page.get_by_role("button", name="Type your own labels")).to_be_hidden()
