"""The libraries that a browser gets, each from its makers' npm package, pinned by its hash."""

import base64
import gzip
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from xaidiff.errors import InputError, first_line
from xaidiff.io.files import make_folder
from xaidiff.utils.shell import shell_line
from xaidiff.web.cache import RUNTIME_VERSION, cache_folder, is_cached, store


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha512: str  # as `npm view NAME@VERSION dist.integrity` prints it
    files: dict[str, str]  # from a path in a site to the path in the package

    @property
    def archive(self) -> str:
        return f"{self.name}-{self.version}.tgz"


RUNTIME = Package(
    "onnxruntime-web",
    RUNTIME_VERSION,
    "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    {  # Not ".gz" or ".mjs": file servers disagree on what to make of those.
        "runtime/cpu.js": "dist/ort.wasm.bundle.min.mjs",
        "runtime/cpu.bin": "dist/ort-wasm-simd-threaded.wasm",
        "runtime/gpu.js": "dist/ort.webgpu.bundle.min.mjs",
        "runtime/gpu.bin": "dist/ort-wasm-simd-threaded.asyncify.wasm",
    },
)


def _encoder(name: str, version: str, script: str, sha512: str) -> Package:
    stem = f"runtime/{name}-{version}"
    return Package(name, version, sha512, {f"{stem}.js": script, f"{stem}.LICENSE.txt": "LICENSE"})


# They make a static page's downloads. The keys are the globals that their scripts define.
ENCODERS = {
    "fflate": _encoder(
        "fflate",
        "0.8.4",
        "umd/index.js",
        "31zLjOeUJqsPvFbeH42HtJbWsD1yuoqmx8qkBr34rC7FbWbN8R8wdFydoXLcT2zM+LjOdXZxUQ6e7lcub5vuoQ==",
    ),
    "png": _encoder(
        "pngjs",
        "7.0.0",
        "browser.js",
        "LKWqWJRhstyYo9pGvgor/ivk2w94eSjE3RGVuzLGlr3NmD8bf7RcYGze1mNdEHRP6TRP6rMuDHk5t44hnTRyow==",
    ),
    "modernGif": _encoder(
        "modern-gif",
        "2.1.0",
        "dist/index.js",
        "9ZGD5b4jNUge0fvFP1bd9Hsqz5CSZI1al3EhCJ+WFkZgmn5NO1yvVwXJA/LTqro85l2Gt0+S0dDFgVYhYtLLWg==",
    ),
}


def packed(data: bytes) -> bytes:
    """Few file servers compress, so the browser unpacks these files itself."""
    return gzip.compress(data, 6, mtime=0)


def _registry() -> str:
    named = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    if not named and (npm := shutil.which("npm")):
        asked = subprocess.run([npm, "config", "get", "registry"], capture_output=True, text=True)
        named = asked.stdout.strip()
    return (named or "https://registry.npmjs.org").rstrip("/")


def _request(package: Package) -> Request:
    """For the package. A login in the registry's address goes into a header, and no message."""
    try:
        address = urlsplit(_registry())
        host = address.netloc.rpartition("@")[2]
        _ = address.port  # it raises if a password with a slash in it was taken for the port
        path = f"{address.path}/{package.name}/-/{package.archive}"
        request = Request(f"{address.scheme}://{host}{path}")
    except ValueError:
        raise InputError("The address of your npm registry is not a valid URL.") from None
    if address.username:
        login = unquote(f"{address.username}:{address.password or ''}").encode()
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(login).decode()}"
        )
    return request


def _is_genuine(package: Package, archive: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(archive).digest()).decode() == package.sha512


def _download(package: Package) -> bytes:
    request = _request(package)
    try:
        with urlopen(request, timeout=60) as response:
            archive: bytes = response.read()
    except (OSError, HTTPException, ValueError) as error:
        refusals = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN
        if isinstance(error, HTTPError) and error.code in refusals:
            destination = f"--pack-destination={make_folder(cache_folder())}"
            wanted = (f"{each.name}@{each.version}" for each in (RUNTIME, *ENCODERS.values()))
            command = shell_line("npm", "pack", *wanted, destination)
            raise InputError(
                f"{request.full_url} wants a login. Fetch the browser's libraries with npm, which "
                f"has yours, and then try again: {command}"
            ) from error
        cause = (
            "the download was cut off" if isinstance(error, HTTPException) else first_line(error)
        )
        raise InputError(
            f"Cannot download {package.name} for the browser from {request.full_url}: {cause}. It "
            "is needed once. npm_config_registry names another registry."
        ) from error
    if not _is_genuine(package, archive):
        raise InputError(
            f"{request.full_url} is not the package that its makers published: its hash differs."
        )
    return archive


def fetch(package: Package) -> None:
    """Put its files into the cache. An archive that the user has put there is used."""
    if all(map(is_cached, package.files)):
        return
    supplied = cache_folder() / package.archive
    content = supplied.read_bytes() if supplied.is_file() else b""
    if not _is_genuine(package, content):
        content = _download(package)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for name, source in package.files.items():
            data = archive.extractfile(f"package/{source}").read()  # type: ignore[union-attr]
            store(name, packed(data) if name.endswith(".bin") else data)
