"""A static site that runs the models in the browser, served by a plain file server.

The site is written once, with `faces-128`. Its results are compared with those of the Python
library. `test_golden_worker.py` compares the two piece by piece, on tiny models.
"""

import gzip
import io
import itertools
import json
import re
import shutil
import zipfile
from http.server import SimpleHTTPRequestHandler
from unittest import mock

import numpy as np
import pytest
import torch
from browsing import (
    KINDS,
    account,
    card,
    choose,
    download,
    explain,
    file_server,
    finished,
    firefox,
    group_photo,
    headline,
    lay,
    notice,
    paint,
    pick,
    picture,
    quicker_exports,
    seen,
    setting,
    shown,
    slide,
    status,
    tries_features,
    unfold,
    upload,
)
from known import PORTRAITS, WITH_GLASSES, distance, free_port, pixels
from PIL import Image
from playwright.sync_api import expect

import xaidiff
from xaidiff.app import jobs
from xaidiff.app.deploy import SPACE_HEADERS
from xaidiff.app.page import serve
from xaidiff.app.tour import STEPS
from xaidiff.cli import main
from xaidiff.viz.drawing import data_url

pytestmark = pytest.mark.browser
# A noisy camera, which shows the trembling `faces`: each is [its address, left, top, side].
CAMERA = """() => {
  const canvas = Object.assign(document.createElement("canvas"), { width: 640, height: 480 });
  const context = canvas.getContext("2d"), images = {};
  let seed = 1;
  const noise = () => (seed = (seed * 16807) % 2147483647) / 2 ** 30 - 1;
  setInterval(() => {
    context.fillStyle = "#777";
    context.fillRect(0, 0, 640, 480);
    context.filter = `brightness(${1 + 0.03 * noise()})`;
    for (const [src, left, top, side] of window.faces) {
      images[src] ??= Object.assign(new Image(), { src });
      context.drawImage(images[src], left + 2 * noise(), top + 2 * noise(), side, side);
    }
  }, 80);
  navigator.mediaDevices.getUserMedia = async () => (window.stream = canvas.captureStream());
}"""
# For each of the mirror's next 100 frames, whether the two canvases differ.
EDITS = """() => new Promise((resolve) => {
  const box = document.getElementById("xd-mirror"), edits = [];
  const pixels = (canvas) => canvas.getContext("2d").getImageData(0, 200, 640, 160).data;
  const observer = new MutationObserver(() => {
    const [before, after] = [...box.querySelectorAll("canvas")].map(pixels);
    edits.push(before.some((value, at) => Math.abs(value - after[at]) > 8));
    if (edits.length === 100) observer.disconnect(), resolve(edits);
  });
  observer.observe(box, { attributeFilter: ["data-frames"] });
})"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with mock.patch.dict(STEPS, clear=True), quicker_exports():
        assert main(["site", "--model=faces-128", f"--out={folder}"]) == 0
    return folder


@pytest.fixture(scope="module")
def url(site):
    with file_server(site) as address:
        yield address


@pytest.fixture(scope="module")
def library():
    return xaidiff.load("faces-128", device="cpu")


def test_a_rotated_photo_gets_the_librarys_result_and_goes_nowhere(
    open_site, url, site, library, tmp_path
):
    photo, exif = tmp_path / "phone.jpg", Image.Exif()
    exif[0x0112] = 6
    scene = Image.open(group_photo(tmp_path / "two.png", WITH_GLASSES, PORTRAITS[3]))
    scene.resize((4400, 2750)).rotate(90, expand=True).save(photo, exif=exif)
    page, requests = open_site(url), []
    page.context.on("request", lambda request: requests.append((request.method, request.url)))
    expect(page.get_by_text("never leaves this device")).to_be_visible()
    setting(page, "Combine several targets").check()
    upload(page, photo)
    choose(page, "eyeglasses: yes")
    expect(card(page, "counterfactual")).to_contain_text("eyeglasses: yes, smiling: no")
    expect(page.get_by_role("radio", name="Face 2")).to_be_visible()
    # Rounding alone moves the detector's crop by a twentieth of a pixel, in Python too.
    assert distance(seen(page), library.frame(photo).image) < 2

    zipfile.ZipFile(download(page, "Exact PNGs")).extractall(tmp_path / "result")
    ours = xaidiff.Result.load(tmp_path / "result")
    theirs = library.explain(photo, target={"eyeglasses": True, "smiling": False})
    assert (ours.settings, ours.notes) == (theirs.settings, theirs.notes)
    originals = ours.original.image, theirs.original.image
    for kind in KINDS:
        got, expected = getattr(ours, kind), getattr(theirs, kind)
        assert distance(got.image, shown(page, kind)) == 0
        assert distance(got.image, expected.image) < distance(*originals) + 1
        assert got.fidelity_rise == pytest.approx(expected.fidelity_rise, abs=0.05)
        assert got.validity == pytest.approx(expected.validity, abs=0.15)
        assert (got.labelled_as, got.found_by) == (expected.labelled_as, expected.found_by)
    assert {"eyeglasses", "smile"} == {change.feature for change in ours.counterfactual.changes[:2]}
    maps = [each.counterfactual.evidence.flatten() for each in (ours, theirs)]
    assert np.corrcoef(maps)[0, 1] > 0.9

    slide(page, 0.2)
    status(page).to_contain_text("λ = 0.2 ")
    lay(page)
    expect(page.locator("#xd-preview")).to_contain_text("λ = 0.2")
    after, before = map(picture, page.locator("#xd-preview img").all())
    change = abs(pixels(after) - pixels(before))
    assert change[:, :150].max() < 3 and change[:, 600:].max() > 30
    files = {f"{url}{path.relative_to(site).as_posix()}" for path in site.rglob("*")}
    sent = {each for each in requests if not each[1].startswith(("data:", "blob:"))}
    assert sent <= {("GET", name) for name in files}


@pytest.mark.parametrize(
    ("number", "target"),
    [(0, "smiling=yes"), (3, "smiling=no"), (1, "young=no"), (8, "blond=no"), (9, "bangs=yes")],
)
def test_an_example_gets_the_librarys_changes_and_pictures(
    open_site, url, library, tmp_path, number, target
):
    """An example brings Python's crop with it, so both sides see the same pixels."""
    page = open_site(
        f"{url}?model=faces-128&example={PORTRAITS[number].stem}&target={target}&seed=1"
    )
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    zipfile.ZipFile(download(page, "Exact PNGs")).extractall(tmp_path)
    ours, (theirs, bold) = (
        xaidiff.Result.load(tmp_path),
        library.sweep(PORTRAITS[number], target=target, lams=[0.3, 1], seed=1),
    )
    for on_page, with_advice in zip(ours.notes, theirs.notes, strict=True):
        assert with_advice.startswith(on_page)
    for kind in KINDS:
        got, expected = getattr(ours, kind), getattr(theirs, kind)
        assert distance(got.image, expected.image) < 0.3
        assert got.fidelity == pytest.approx(expected.fidelity, abs=0.02)
        assert (got.summary, got.style, got.found_by) == (
            expected.summary,
            expected.style,
            expected.found_by,
        )
    assert ours.counterfactual.verdict.kind == theirs.counterfactual.verdict.kind
    slide(page, 1)
    status(page).to_contain_text("λ = 1 ")
    assert distance(shown(page, "counterfactual"), bold.counterfactual.image) < 0.5
    lay(page)
    laid = picture(page.locator("#xd-preview img").first)  # a JPEG
    assert distance(laid, bold.counterfactual.on_photo) < 1.5


def test_a_picture_with_no_face_gets_the_librarys_editor(open_site, url, library, tmp_path):
    hidden = Image.open(PORTRAITS[0]).resize((8, 8)).resize((128, 128), Image.NEAREST)
    hidden.save(path := tmp_path / "hidden.png")
    page = open_site(url)
    upload(page, path)
    choose(page, "blond: yes")
    expect(account(page, "counterfactual")).to_contain_text("Found by the fitted editor")
    expected = library.explain(path, target="blond").counterfactual
    assert distance(shown(page, "counterfactual"), expected.image) < 0.2


def test_a_classifier_with_no_editor_runs_only_when_it_is_asked_to(open_site, cli, tmp_path):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 128**2, 1))
    lips = torch.zeros(3, 128, 128)
    lips[:2, 94:104, 56:72] = torch.tensor([25, -25]).view(2, 1, 1) / 160
    network[1].weight.data, network[1].bias.data = lips.view(1, -1), torch.tensor([-7.5])
    classifier = xaidiff.Classifier(network, labels=["red"], multilabel=True, size=128)
    bundle = (explainer := xaidiff.Explainer(classifier=classifier)).save(tmp_path / "lips")
    (bundle / "examples").mkdir()
    shutil.copy(PORTRAITS[0], bundle / "examples")
    site = tmp_path / "site"
    assert "--live" in cli("site", "--model", bundle, "--out", site)
    assert not list(site.glob("models/*.bin"))

    cli("site", "--model", bundle, "--live", "--out", site)
    assert json.loads((site / "gallery.json").read_text())["own_weights"] is True
    assert "non-commercial" in (site / "models/README.md").read_text("utf-8")
    expected = explainer.explain(PORTRAITS[0], target="red", seed=1).counterfactual
    with file_server(site) as address:
        page = open_site(f"{address}?model=lips&example=portrait_01&target=red=yes&seed=1")
        expect(card(page, "counterfactual")).to_contain_text("Lipstick.")
        assert distance(shown(page, "counterfactual"), expected.image) < 0.3
        bits = re.search(r"([\d.]+) bits", card(page, "counterfactual").text_content())[1]
        assert float(bits) == pytest.approx(expected.fidelity, abs=0.03)


def test_the_first_example_needs_no_model_and_the_rest_fits_30_megabytes(open_site, url, site):
    page = open_site(url)
    page.context.route("**/*.bin", lambda route: route.abort())
    page.reload()
    expect(card(page, "counterfactual")).to_contain_text("Target label")
    notice(page).to_contain_text("could not be loaded")
    gif = Image.open(download(page, "Animation"))
    gif.seek(jobs.LAMS.index(0.3))
    sharp = Image.open(
        site / card(page, "counterfactual").locator(".xd-after .xd-sharp").get_attribute("src")
    )
    assert gif.n_frames == 2 * len(jobs.LAMS) - 2
    assert distance(gif.convert("RGB").crop((0, 42, 256, 298)), sharp) < 4
    needed = [*site.glob("models/*"), *site.glob("runtime/*.js"), site / "runtime/cpu.bin"]
    assert sum(path.stat().st_size for path in needed) < 28e6


def test_on_a_phone_bad_photos_are_named_and_a_painted_region_holds(open_site, url, tmp_path):
    page = open_site(url, size=(390, 720))
    (tmp_path / "words.png").write_text("no picture")
    (tmp_path / "huge.jpg").write_bytes(bytes(50_000_001))
    for name, cause in (("words.png", "is damaged"), ("huge.jpg", "is larger than 50 MB")):
        upload(page, tmp_path / name)
        headline(page).to_contain_text(f"{name} {cause}")
    pick(page, PORTRAITS[0])
    choose(page, "blond: yes")
    paint(page, [(0.02, 0.25), (0.4, 0.25)])
    page.get_by_label("It is locked").check()
    status(page).to_contain_text("painted region locked")
    change = abs(pixels(shown(page, "counterfactual")) - pixels(shown(page, "original")))
    assert change[26:38, 4:50].max() == 0 < 20 < change[:, 76:].max()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(setting(page, "Guided diffusion")).to_be_hidden()


def test_a_cut_download_is_named_and_a_retry_ends_the_message(open_site, url):
    def cut(route):
        route.fulfill(body=route.fetch().body()[:1000])

    page = open_site(url)
    page.context.route("**/runtime/cpu.bin", cut)
    page.reload()
    choose(page, "bangs: yes")
    headline(page).to_contain_text("could not be loaded")
    headline(page).to_contain_text("Check the connection")
    page.context.unroute("**/runtime/cpu.bin")
    explain(page)
    expect(card(page, "counterfactual")).to_contain_text("bangs: yes")
    notice(page).to_be_empty()


def test_features_can_be_dragged_and_the_papers_result_is_stored(open_site, url):
    tries_features(page := open_site(url))
    fold = unfold(page, "Compare methods")
    expect(fold.locator(".xd-card").last).to_contain_text("The paper's sampler, λ = 0.3")
    upload(page, WITH_GLASSES)
    expect(fold).to_contain_text("too slow for a browser")


def show_camera(page, *faces):
    given = [[data_url(Image.open(path)), *place] for path, *place in faces]
    page.evaluate("(given) => (window.faces = given)", given)


def open_mirror(page, *faces):
    show_camera(page, *faces)
    page.evaluate(CAMERA)
    page.get_by_role("button", name="Live mirror").click()
    return page.locator("#xd-mirror figure").all()


def mirrors(page, face=(PORTRAITS[0], 100, 20, 440)):
    """Open the mirror on a face without glasses, and see them come."""
    camera, edited = open_mirror(page, face)
    expect(camera).to_contain_text("eyeglasses: no")
    choose(page, "eyeglasses: yes")
    expect(edited).to_contain_text("eyeglasses: yes")
    return edited


def test_the_mirror_follows_the_controls_and_freezes_the_face_that_it_followed(open_site, url):
    page, small = open_site(url), (PORTRAITS[0], 10, 120, 240)
    page.get_by_role("button", name="Live mirror").click()
    notice(page).to_contain_text("The camera")
    edited = mirrors(page, small)
    assert edited.locator("canvas").evaluate("(c) => [c.width, c.height]") == [640, 480]
    slide(page, 0)
    expect(edited).to_contain_text("eyeglasses: no")
    show_camera(page, small, (WITH_GLASSES, 270, 50, 360))
    slide(page, 0.3)
    expect(edited).to_contain_text("eyeglasses: yes")
    page.get_by_role("button", name="Freeze and explain").click()
    expect(card(page, "counterfactual")).to_contain_text("eyeglasses: yes")
    expect(page.get_by_role("radio", name="Face 2")).to_be_checked()
    assert page.evaluate("stream.getTracks().map((track) => track.readyState)") == ["ended"]


def test_with_a_half_smile_the_edit_is_steady_and_freeze_keeps_the_target(open_site, url):
    page = open_site(url)
    camera, _ = open_mirror(page, (PORTRAITS[10], 100, 20, 440))
    expect(page.locator("#xd-mirror")).to_have_attribute("data-edited", "true")
    sureness = re.search(r"smiling: \w+\s+([\d.]+)%", camera.inner_text())[1]
    assert float(sureness) < 85
    edits = page.evaluate(EDITS)
    assert sum(edits) > 50 and sum(a != b for a, b in itertools.pairwise(edits)) <= 2
    target = page.locator("#xd-target :checked").get_attribute("value")
    page.get_by_role("button", name="Freeze and explain").click()
    status(page).to_contain_text(f"Target: {target.replace('=', ': ')}")
    expect(page.locator("#xd-examples :checked")).to_have_count(0)


def test_with_no_face_the_mirror_has_no_answers_and_it_says_when_its_camera_ends(open_site, url):
    page = open_site(url)
    open_mirror(page)
    expect(page.locator("#xd-mirror [role=status]")).to_have_text("No face is in view.")
    expect(page.locator("#xd-mirror .xd-says")).to_have_count(0)
    expect(page.get_by_role("button", name="Freeze and explain")).to_be_disabled()
    page.evaluate("stream.getTracks()[0].dispatchEvent(new Event('ended'))")
    notice(page).to_contain_text("The camera has stopped")
    finished(page)
    open_mirror(page)
    pick(page, PORTRAITS[1])  # the example from before ends the mirror too
    expect(page.locator("#xd-mirror")).to_be_hidden()


def test_the_app_has_the_mirror_once_a_site_was_written(open_site, site, library):
    app = serve([library], port=(port := free_port()), block=False)
    try:
        mirrors(open_site(f"http://127.0.0.1:{port}"))
    finally:
        app.close()


def test_from_a_file_or_with_no_webassembly_it_shows_what_is_stored(open_site, url, site):
    from_file, old = open_site((site / "index.html").as_uri()), open_site(url)
    old.add_init_script("delete window.WebAssembly")
    old.reload()
    for page, advice in ((from_file, "python -m http.server"), (old, "cannot run the models")):
        expect(page.locator("#xd-limited")).to_contain_text(advice)
        expect(card(page, "counterfactual")).to_contain_text("Target label")
        expect(page.locator("#xd-photo")).to_be_hidden()


UNSTORED = "?model=faces-128&example=portrait_06&target=eyeglasses=no&seed=3"


@pytest.fixture(scope="module")
def unstored(library):
    result = library.explain(WITH_GLASSES, target="eyeglasses=no", seed=3)
    assert result.counterfactual.closeness > 1
    return result.counterfactual


def test_it_runs_in_firefox(url, unstored, tmp_path):
    with firefox(tmp_path) as (driver, find):
        driver.navigate(url + UNSTORED)
        find("#xd-cards [data-kind=counterfactual] .xd-stripe b")
        got = picture(find("#xd-cards [data-kind=counterfactual] .xd-after .xd-exact[src]"))
    assert distance(got, unstored.image) < 0.5


class Space(SimpleHTTPRequestHandler):
    def end_headers(self):
        for header in SPACE_HEADERS.items():
            self.send_header(*header)
        super().end_headers()


def test_a_spaces_pictures_show_when_another_host_serves_them(open_site, url, site):
    class Redirecting(Space):
        def do_GET(self):
            if not self.path.startswith("/images/"):
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", url + self.path[1:])
            return self.end_headers()

    with file_server(site, Redirecting) as address:
        page = open_site(address, also=url)
        image = card(page, "counterfactual").locator(".xd-after .xd-sharp")
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") == 256
        assert page.evaluate("crossOriginIsolated")


def test_with_a_spaces_headers_it_runs_on_threads(open_site, site, unstored, tmp_path):
    """It stands for a machine of four cores, on which the runtime starts one more thread."""
    script = shutil.copytree(site, tmp_path / "site") / "runtime/sessions.js"
    cores = 'Object.defineProperty(navigator, "hardwareConcurrency", { value: 4 });\n'
    script.write_text(cores + script.read_text("utf-8"), "utf-8")
    with file_server(tmp_path / "site", Space) as address:
        page = open_site(address + UNSTORED)
        assert distance(shown(page, "counterfactual"), unstored.image) < 0.5
        bits = re.search(r"([\d.]+) bits", card(page, "counterfactual").text_content())[1]
        assert float(bits) == pytest.approx(unstored.fidelity, abs=0.02)
        scripts = sorted(worker.url.rpartition("/")[2] for worker in page.workers)
    assert scripts == ["cpu.js", "cpu.js", "helper.js", "worker.js"]


def test_a_space_gets_the_whole_site_with_its_terms_and_no_path_of_ours(cli, site, tmp_path):
    cli("deploy", "ada/demo", "--hardware=static", "--gallery", site, "--dry-run", tmp_path)
    names = [{path.name for path in folder.rglob("*")} for folder in (site, tmp_path)]
    assert names[0] | {"xaidiff-space.json"} == names[1]
    assert json.loads((site / "gallery.json").read_text())["own_weights"] is False
    assert "embedder-policy: credentialless" in (tmp_path / "README.md").read_text("utf-8")
    assert "non-commercial" in (tmp_path / "models/README.md").read_text("utf-8")
    for path in tmp_path.glob("models/*.bin"):
        assert b"site-packages" not in gzip.decompress(path.read_bytes())


@pytest.fixture
def blank_page(browser, url):
    """It can import the site's scripts, and starts no model."""
    (page := browser.new_page()).goto(f"{url}gallery.json")
    yield page
    page.close()


# A runtime whose one graph copies its input. On the "GPU" it is quicker, until the device is lost.
STAND_IN_RUNTIME = """
let isLost = false;
const lost = new Promise((resolve) => addEventListener("lost", resolve));
lost.then(() => (isLost = true));
export const env = { wasm: {}, webgpu: { device: { lost } } };
export class Tensor { constructor(data) { this.data = data; } }
export const InferenceSession = {
  create: async (_, { executionProviders: [provider] }) => ({
    inputMetadata: [{ name: "x", shape: [1] }],
    async run({ x }) {
      self.lastProvider = provider;
      if (provider === "wasm") await new Promise((resolve) => setTimeout(resolve, 100));
      else if (isLost) await new Promise(() => {});
      return { y: x };
    },
  }),
};"""
TRY_GPU = """async (userAgent) => {
  Object.defineProperty(navigator, "userAgent", { value: userAgent });
  Object.defineProperty(navigator, "gpu", { value: { requestAdapter: async () => ({}) } });
  const { configure, run, startRuntime, tryGpu } = await import("./runtime/runtime.js");
  const graph = ["models/copy.bin", 1], used = [];
  configure({}, () => {});
  startRuntime(1);
  await tryGpu(graph, [[1]]);
  for (const value of [2, 3, 4]) {
    used.push([(await run(graph, [value]))[0], lastProvider]);
    dispatchEvent(new Event("lost"));
  }
  return used;
}"""


@pytest.mark.parametrize(
    ("agent", "first"),
    [("AppleWebKit/537 Chrome/150", "webgpu"), ("AppleWebKit/605 Safari", "wasm")],
)
def test_safari_gets_no_webgpu_and_a_lost_device_gives_way_to_the_cpu(blank_page, agent, first):
    script = {"body": STAND_IN_RUNTIME, "content_type": "text/javascript"}
    blank_page.route(re.compile("[cg]pu.js"), lambda route: route.fulfill(**script))
    blank_page.route("**/*.bin", lambda route: route.fulfill(body=gzip.compress(b"0")))
    assert blank_page.evaluate(TRY_GPU, agent) == [[2, first], [3, "wasm"], [4, "wasm"]]


def test_its_animation_keeps_a_wide_pictures_proportions(open_site, url):
    script = """async (enlarged) => {
      const { record } = xdStored.runs[0].messages.find(({ frame }) => frame).frame;
      const frames = [{ record, pictures: { counterfactual: { enlarged } } }];
      const gif = await (await xdImport("animation.js")).animation(frames);
      return [...new Uint8Array(await gif.arrayBuffer())];
    }"""
    gif = open_site(url).evaluate(script, data_url(Image.new("RGB", (64, 16))))
    is_black = pixels(Image.open(io.BytesIO(bytes(gif))).convert("L"))[-256:] < 30
    assert is_black.all(1).sum() == is_black.any(1).sum() == 64
