"""The browser's runtime: onnxruntime-web, from its makers' npm package."""

import base64
import gzip
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from xaidiff._errors import InputError, first_line
from xaidiff._files import make_folder
from xaidiff._shell import shell_line
from xaidiff._site.cache import RUNTIME_VERSION, cache_folder, is_cached, store

_ARCHIVE = f"onnxruntime-web-{RUNTIME_VERSION}.tgz"
_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
# Not ".gz" or ".mjs": file servers disagree on what to make of those.
FILES = {
    "runtime/cpu.js": "ort.wasm.bundle.min.mjs",
    "runtime/cpu.bin": "ort-wasm-simd-threaded.wasm",
    "runtime/gpu.js": "ort.webgpu.bundle.min.mjs",
    "runtime/gpu.bin": "ort-wasm-simd-threaded.asyncify.wasm",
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


def _request() -> Request:
    """For the package. A login in the registry's address goes into a header, and no message."""
    try:
        address = urlsplit(_registry())
        host = address.netloc.rpartition("@")[2]
        _ = address.port  # it raises if a password with a slash in it was taken for the port
        request = Request(f"{address.scheme}://{host}{address.path}/onnxruntime-web/-/{_ARCHIVE}")
    except ValueError:
        raise InputError("The address of your npm registry is not a valid URL.") from None
    if address.username:
        login = unquote(f"{address.username}:{address.password or ''}").encode()
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(login).decode()}"
        )
    return request


def _is_genuine(package: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(package).digest()).decode() == _SHA512


def _download() -> bytes:
    request = _request()
    try:
        with urlopen(request, timeout=60) as response:
            package: bytes = response.read()
    except (OSError, HTTPException, ValueError) as error:
        refusals = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN
        if isinstance(error, HTTPError) and error.code in refusals:
            destination = f"--pack-destination={make_folder(cache_folder())}"
            command = shell_line("npm", "pack", f"onnxruntime-web@{RUNTIME_VERSION}", destination)
            raise InputError(
                f"{request.full_url} wants a login. Fetch the browser's runtime with npm, which "
                f"has yours, and then try again: {command}"
            ) from error
        cause = (
            "the download was cut off" if isinstance(error, HTTPException) else first_line(error)
        )
        raise InputError(
            f"Cannot download the browser's runtime from {request.full_url}: {cause}. It is needed "
            "once. npm_config_registry names another registry, and 'xaidiff gallery' needs none."
        ) from error
    if not _is_genuine(package):
        raise InputError(
            f"{request.full_url} is not the package that its makers published: its hash differs."
        )
    return package


def fetch_runtime() -> None:
    """Into the cache, unless it is there. A package that the user has put there is used."""
    if all(map(is_cached, FILES)):
        return
    supplied = cache_folder() / _ARCHIVE
    package = supplied.read_bytes() if supplied.is_file() else b""
    if not _is_genuine(package):
        package = _download()
    with tarfile.open(fileobj=io.BytesIO(package)) as archive:
        for name, source in FILES.items():
            data = archive.extractfile(f"package/dist/{source}").read()  # type: ignore[union-attr]
            store(name, packed(data) if name.endswith(".bin") else data)
