"""Exporting models for a browser, and fetching and caching its libraries. No browser runs here."""

import base64
import gzip
import hashlib
import io
import os
import shlex
import tarfile
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from browsing import file_server
from known import PORTRAITS, grey
from PIL import Image
from torch import nn

import xaidiff
from xaidiff.faces.photo import make_edit_mask
from xaidiff.images.pixels import to_tensor
from xaidiff.io.files import json_bytes
from xaidiff.loaders.onnx_network import import_onnx_package
from xaidiff.web import cache, files, graphs, packages


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


class Head(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.linear = step, nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(self.step(x).mean((2, 3)))


def wrapped(step):
    return xaidiff.Classifier(Head(step), labels=["a", "b", "c"], size=16)


def test_a_runtime_that_is_missing_or_altered_is_refused(tmp_path, monkeypatch):
    package = tmp_path / f"onnxruntime-web/-/onnxruntime-web-{cache.RUNTIME_VERSION}.tgz"
    with file_server(tmp_path) as registry:
        monkeypatch.setenv("npm_config_registry", registry)
        with pytest.raises(xaidiff.InputError, match=f"Cannot download .* from {registry}"):
            packages.fetch_package(packages.RUNTIME)
        package.parent.mkdir(parents=True)
        package.write_bytes(gzip.compress(b"another"))
        with pytest.raises(xaidiff.InputError, match="hash differs"):
            packages.fetch_package(packages.RUNTIME)
    assert not cache.cache_folder().exists()


def test_a_classifier_that_branches_on_its_picture_is_refused(faces):
    bundle = replace(faces.bundle, classifier=wrapped(lambda x: x if x.mean() > 0.5 else -x))
    with pytest.raises(xaidiff.InputError, match="classifier of faces cannot be exported"):
        graphs.export_model(bundle)


def test_the_gradient_through_strides_and_pools_is_pytorchs():
    layers = nn.Conv2d(3, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.SiLU(), nn.MaxPool2d(3, 2, 1)
    classifier = wrapped(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3)))
    x, weights = torch.rand(1, 3, 16, 16), torch.tensor([[0.0, 1, -2]])
    path = cache.cache_folder() / graphs._classifier_graphs(classifier, -x)["gradient"]
    session = import_onnx_package("onnxruntime").InferenceSession(
        gzip.decompress(path.read_bytes())
    )
    (got,) = session.run(None, {"x": x.numpy(), "weights": weights.numpy()})
    (expected,) = torch.autograd.grad((weights * classifier.log_odds(x.requires_grad_())).sum(), x)
    torch.testing.assert_close(torch.from_numpy(got), expected, rtol=1e-3, atol=1e-6)


@pytest.fixture
def package(monkeypatch):
    """A small stand-in for the runtime's package."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for source in packages.RUNTIME.files.values():
            member = tarfile.TarInfo(f"package/{source}")
            member.size = len(source)
            archive.addfile(member, io.BytesIO(source.encode()))
    digest = base64.b64encode(hashlib.sha512(file.getvalue()).digest()).decode()
    stand_in = replace(packages.RUNTIME, sha512=digest)
    for module in (packages, files):
        monkeypatch.setattr(module, "RUNTIME", stand_in)
    return file.getvalue()


def registry_of(package, login=None, sent_share=1):
    class Registry(SimpleHTTPRequestHandler):
        def do_GET(self):
            wanted = login and f"Basic {base64.b64encode(login).decode()}"
            self.send_response(200 if self.headers["Authorization"] == wanted else 401)
            self.send_header("Content-Length", str(len(package)))
            self.end_headers()
            self.wfile.write(package[: int(sent_share * len(package))])

    return file_server(".", Registry)


def failure_with(registry, monkeypatch):
    monkeypatch.setenv("npm_config_registry", registry)
    with pytest.raises(xaidiff.InputError) as failure:
        packages.fetch_package(packages.RUNTIME)
    return str(failure.value)


def test_a_cut_download_is_called_that(package, monkeypatch):
    with registry_of(package, sent_share=0.5) as registry:
        assert "the download was cut off" in failure_with(registry, monkeypatch)


def test_a_registrys_password_is_sent_and_never_shown(package, monkeypatch):
    with registry_of(package, b"ada:s3cret@") as registry:
        for wrong in ("s3cret", "s3cret/more"):
            message = failure_with(registry.replace("//", f"//ada:{wrong}@"), monkeypatch)
            assert "s3cret" not in message
        monkeypatch.setenv("npm_config_registry", registry.replace("//", "//ada:s3cret%40@"))
        packages.fetch_package(packages.RUNTIME)
    assert all(map(cache.is_cached, packages.RUNTIME.files))


def test_the_manual_step_for_a_registry_with_a_login_works(package, monkeypatch):
    with registry_of(package, b"ada:s3cret") as registry:
        command = shlex.split(failure_with(registry, monkeypatch).partition("try again: ")[2])
        assert command[:3] == ["npm", "pack", f"onnxruntime-web@{cache.RUNTIME_VERSION}"]
        assert len(command[3:-1]) == len(packages.ENCODERS)
        folder = Path(command[-1].removeprefix("--pack-destination="))
        (folder / f"onnxruntime-web-{cache.RUNTIME_VERSION}.tgz").write_bytes(package)
        packages.fetch_package(packages.RUNTIME)
    assert all(map(cache.is_cached, packages.RUNTIME.files))


def test_whatever_is_damaged_in_the_cache_is_not_offered_and_is_made_again(
    package, faces, monkeypatch
):
    def export_model(bundle):
        graph = graphs.export_graph(torch.neg, x=torch.ones(2))
        return {"name": bundle.name, "graphs": {"edit": [graph, 1]}}

    monkeypatch.setattr(graphs, "export_model", export_model)
    monkeypatch.setattr(packages, "_download", lambda _: package)
    bundles = [faces.bundle]
    files.export_for_browser(bundles)
    stored = [p for p in cache.cache_folder().rglob("*") if p.suffix in (".bin", ".js", ".json")]
    assert len(stored) == len(packages.RUNTIME.files) + 2
    for index, path in enumerate(stored):
        whole = path.read_bytes()
        os.truncate(path, 10) if index % 2 else path.unlink()
        assert files.read_cached_export(bundles) is None
        files.export_for_browser(bundles)
        assert path.read_bytes() == whole and files.read_cached_export(bundles)


@pytest.mark.parametrize(("built_in", "exports"), [(["faces"], 1), ([], 2)])
def test_a_built_in_model_is_exported_once_and_a_users_every_time(
    package, faces, monkeypatch, capsys, built_in, exports
):
    asked = []

    def export_model(bundle):
        asked.append(bundle.name)
        names = [graphs.export_graph(each, x=torch.ones(2)) for each in (torch.neg, torch.abs)]
        return {"name": bundle.name, "graphs": {"edit": names}}

    monkeypatch.setattr(graphs, "export_model", export_model)
    monkeypatch.setattr(packages, "_download", lambda _: package)
    first, second = (files.export_for_browser([faces.bundle], built_in) for _ in range(2))
    assert asked == ["faces"] * exports
    assert json_bytes(first[0]) == json_bytes(second[0]) and first[1] == second[1]
    assert "Exporting faces: 2 graphs" in capsys.readouterr().err


def test_the_locks_graph_fades_a_mask_as_the_library_does():
    mask, to_frame = torch.ones(1, 1, 64, 64), torch.eye(3, 2)
    name = graphs.export_graph(lambda mask: make_edit_mask(mask, to_frame).free, mask=mask.clone())
    graph = gzip.decompress((cache.cache_folder() / name).read_bytes())
    mask[..., 10:30, 24:40] = 0
    (got,) = (
        import_onnx_package("onnxruntime").InferenceSession(graph).run(None, {"mask": mask.numpy()})
    )
    torch.testing.assert_close(torch.from_numpy(got), make_edit_mask(mask, to_frame).free)


def test_a_gradient_that_cannot_be_exported_is_named_and_a_full_disk_is_an_error(
    monkeypatch, capsys
):
    def failing_with(error):
        def exported(function, *_, **__):
            if function.__name__ == "gradient":
                raise error
            return "a graph"

        monkeypatch.setattr(graphs, "export_graph", exported)
        return graphs._classifier_graphs(wrapped(torch.neg), torch.rand(1, 3, 16, 16))

    assert failing_with(RuntimeError("no rule for fft")).keys() == {"logOdds"}
    printed = capsys.readouterr().err
    assert "no adversarial example" in printed and "no rule for fft" in printed
    with pytest.raises(OSError, match="No space"):
        failing_with(OSError(28, "No space left on device"))


def test_an_onnx_files_paths_and_source_lines_reach_no_site_and_no_bundle(tmp_path):
    example, file = (torch.zeros(1, 3, 16, 16),), tmp_path / "m.onnx"
    torch.onnx.export(Head(torch.neg).eval(), example, file, dynamo=True, verbose=False)
    explainer = xaidiff.Explainer(classifier=xaidiff.Classifier.from_file(file, labels=list("abc")))
    graph = graphs._classifier_graphs(explainer.classifier, example[0])["network"]
    in_site = gzip.decompress((cache.cache_folder() / graph).read_bytes())
    in_bundle = (explainer.save(tmp_path / "b") / "classifier.safetensors").read_bytes()
    for secret in (b"test_site_export.py", b"self.linear(self.step"):
        assert secret in file.read_bytes() and secret not in in_site + in_bundle
    assert xaidiff.load(tmp_path / "b").predict(grey()) == explainer.predict(grey())


def test_the_verdicts_graph_tells_the_kinds_of_change_apart():
    x, other = (to_tensor(Image.open(path).resize((64, 64)))[None] for path in PORTRAITS[:2])
    path = cache.cache_folder() / graphs.export_graph(graphs._kind_of_change, x=x, z=-x)
    session = import_onnx_package("onnxruntime").InferenceSession(
        gzip.decompress(path.read_bytes())
    )
    for z, expected in (
        (other, [1, 1]),
        (x + 0.5, [0, 1]),
        (x + 0.01 * torch.randn_like(x), [0, 0]),
    ):
        assert session.run(None, {"x": x.numpy(), "z": z.numpy()})[0].tolist() == expected
