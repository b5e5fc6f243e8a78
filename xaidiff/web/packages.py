"""Download the third-party JavaScript libraries that our static web pages ("sites") include.

A site serves every script itself, and asks no other host for anything. So the libraries are fetched
when the site is written: ONNX Runtime Web, which runs neural networks in the browser, and three
small libraries that encode the page's ZIP, PNG and GIF downloads.

Each library comes from its makers' npm package, and must match a pinned hash. `fetch_package`
downloads the package's archive from the user's npm registry, and copies the files that we need into
the *cache*, a folder on disk that `xaidiff.web.cache` manages. Neither Node nor npm need be
installed.
"""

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

_DOWNLOAD_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Package:
    """One version of an npm package, and the files that a site takes from it."""

    name: str
    version: str
    sha512: str  # of the archive, in base64, as `npm view NAME@VERSION dist.integrity` prints it
    files: dict[str, str]  # from a file's path in a site (and the cache) to its path in the package

    @property
    def archive(self) -> str:
        """The archive's file name, in a registry and as `npm pack` writes it."""
        return f"{self.name}-{self.version}.tgz"


# There is a build for the CPU and one for WebGPU. Each build is a script and a WebAssembly file,
# and we store the WebAssembly gzipped. The names avoid ".mjs" and ".gz", since file servers
# disagree on how to send those.
RUNTIME = Package(
    name="onnxruntime-web",
    version=RUNTIME_VERSION,
    sha512="5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    files={
        "runtime/cpu.js": "dist/ort.wasm.bundle.min.mjs",
        "runtime/cpu.bin": "dist/ort-wasm-simd-threaded.wasm",
        "runtime/gpu.js": "dist/ort.webgpu.bundle.min.mjs",
        "runtime/gpu.bin": "dist/ort-wasm-simd-threaded.asyncify.wasm",
    },
)


def _script_package(name: str, version: str, script: str, sha512: str) -> Package:
    """Describe a package from which a site takes two files: a script and the licence."""
    stem = f"runtime/{name}-{version}"
    files = {f"{stem}.js": script, f"{stem}.LICENSE.txt": "LICENSE"}
    return Package(name, version, sha512, files)


# The libraries that encode ZIP, PNG and GIF files, by the global variable that each script defines.
ENCODERS = {
    "fflate": _script_package(
        name="fflate",
        version="0.8.4",
        script="umd/index.js",
        sha512="31zLjOeUJqsPvFbeH42HtJbWsD1yuoqmx8qkBr34rC7FbWbN8R8wdFydoXLcT2zM+LjOdXZxUQ6e7lcub5vuoQ==",
    ),
    "png": _script_package(
        name="pngjs",
        version="7.0.0",
        script="browser.js",
        sha512="LKWqWJRhstyYo9pGvgor/ivk2w94eSjE3RGVuzLGlr3NmD8bf7RcYGze1mNdEHRP6TRP6rMuDHk5t44hnTRyow==",
    ),
    "modernGif": _script_package(
        name="modern-gif",
        version="2.1.0",
        script="dist/index.js",
        sha512="9ZGD5b4jNUge0fvFP1bd9Hsqz5CSZI1al3EhCJ+WFkZgmn5NO1yvVwXJA/LTqro85l2Gt0+S0dDFgVYhYtLLWg==",
    ),
}


def gzip_for_browser(data: bytes) -> bytes:
    """Gzip the content of a site's ".bin" file. The same data always gives the same bytes.

    Few static file servers compress what they send, so our scripts unpack these files themselves.
    """
    return gzip.compress(data, compresslevel=6, mtime=0)


def _registry_url() -> str:
    """Return the npm registry that the environment or npm's settings name, or else the default."""
    url = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    npm = shutil.which("npm")
    if not url and npm:
        process = subprocess.run([npm, "config", "get", "registry"], capture_output=True, text=True)
        url = process.stdout.strip()
    return (url or "https://registry.npmjs.org").rstrip("/")


def _archive_request(package: Package) -> Request:
    """Return the HTTP request for a package's archive.

    The registry's address may hold a login, as in https://user:password@host. It is moved into a
    header, so that no error message shows it and no redirect passes it on.
    """
    try:
        registry = urlsplit(_registry_url())
        host = registry.netloc.rpartition("@")[2]
        _ = registry.port  # this raises if a password with a slash in it was taken for the port
        path = f"{registry.path}/{package.name}/-/{package.archive}"
        request = Request(f"{registry.scheme}://{host}{path}")
    except ValueError:
        raise InputError("The address of your npm registry is not a valid URL.") from None
    if registry.username:
        login = unquote(f"{registry.username}:{registry.password or ''}")
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request


def _matches_hash(package: Package, archive: bytes) -> bool:
    return base64.b64encode(hashlib.sha512(archive).digest()).decode() == package.sha512


def _npm_pack_command() -> str:
    """Return the shell command with which npm puts all of our packages' archives into the cache."""
    versions = [f"{package.name}@{package.version}" for package in (RUNTIME, *ENCODERS.values())]
    destination = f"--pack-destination={make_folder(cache_folder())}"
    return shell_line("npm", "pack", *versions, destination)


def _explain_failure(package: Package, url: str, error: Exception) -> str:
    """Return what to tell the user about a download that failed, and what they can do."""
    login_statuses = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    if isinstance(error, HTTPError) and error.code in login_statuses:
        return (
            f"{url} wants a login. Fetch the browser's libraries with npm, which has yours, and "
            f"then try again: {_npm_pack_command()}"
        )
    cause = "the download was cut off" if isinstance(error, HTTPException) else first_line(error)
    return (
        f"Cannot download {package.name} for the browser from {url}: {cause}. It is needed once. "
        "npm_config_registry names another registry."
    )


def _download(package: Package) -> bytes:
    """Download a package's archive, and check its hash."""
    request = _archive_request(package)
    try:
        with urlopen(request, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response:
            archive: bytes = response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(_explain_failure(package, request.full_url, error)) from error
    if not _matches_hash(package, archive):
        raise InputError(
            f"{request.full_url} is not the package that its makers published: its hash differs."
        )
    return archive


def fetch_package(package: Package) -> None:
    """Put a package's files into the cache, unless they are there already.

    If the user has put the package's archive into the cache's folder, nothing is downloaded. A user
    whose registry needs a login that only npm knows can put the archive there with `npm pack`.

    Raises:
        InputError: if the download fails, or does not match the pinned hash.
    """
    if all(is_cached(path) for path in package.files):
        return
    users_copy = cache_folder() / package.archive
    content = users_copy.read_bytes() if users_copy.is_file() else b""
    if not _matches_hash(package, content):
        content = _download(package)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for site_path, package_path in package.files.items():
            file = archive.extractfile(f"package/{package_path}")
            assert file is not None
            data = file.read()
            store(site_path, gzip_for_browser(data) if site_path.endswith(".bin") else data)
