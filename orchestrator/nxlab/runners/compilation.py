"""Runs the operator's own build command on their own checkout, in a runner image."""

import contextlib
import datetime
import functools
import hashlib
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12
from docker.errors import APIError
from docker.types import Mount

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.errors import Fault, InputError, LabError
from nxlab_agent.archives import MAX_BYTES, is_confined
from nxlab_agent.contract import Progress

_ROOT = PurePosixPath("in/source")

LIMITS = sandbox.Limits(memory_bytes=16 * 1024**3, pids=8192, timeout_s=6 * 3600)
_SDK = "/cache/android-sdk"  # the image's ANDROID_HOME
_ENVIRONMENT = {
    "ANDROID_USER_HOME": f"{sandbox.IN}/android",
    "CCACHE_DIR": "/cache/ccache",
    "CCACHE_MAXSIZE": "10G",
    "CCACHE_COMPILERCHECK": "content",
    "CMAKE_C_COMPILER_LAUNCHER": "ccache",
    "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
    "JAVA_TOOL_OPTIONS": "-Duser.home=/tmp",  # Java ignores HOME
}
# The glob and the command come as arguments, so the shell never reads them as code.
_SCRIPT = """
if [ -d network ]; then cat /etc/ssl/certs/ca-certificates.crt >>network/ca.pem; . network/environment; fi
glob=$1; shift; cd source
(export CCACHE_STATSLOG=/tmp/ccache-stats; "$@") || exit
[ ! -f /tmp/ccache-stats ] || cp /tmp/ccache-stats /work/out/ccache-stats
exec /usr/bin/python3 -I -c '
import glob, os, shutil, sys
found = sorted(filter(os.path.isfile, glob.glob(sys.argv[1], recursive=True, include_hidden=True)))
open("/work/out/matches", "w", errors="replace").write("\\0".join(found))
if len(found) == 1:
    shutil.copyfile(found[0], "/work/out/product")
' "$glob"
"""


def add_checkout(source: Path, archive: tarfile.TarFile) -> None:
    """Copies the tar `source` into a build's archive, with its executable bits and the links that stay inside it."""
    writer = _Writer(archive)
    try:
        with tarfile.open(source) as checkout:
            for member in checkout:
                if member.isdir():
                    writer.folder(member.name)
                elif member.issym():
                    writer.link(member.name, member.linkname)
                elif content := checkout.extractfile(member):
                    size = checkout.getmember(member.linkname).size if member.islnk() else member.size
                    writer.file(member.name, content, size, member.mode, member.mtime)
    except (tarfile.TarError, EOFError, KeyError, zlib.error, lzma.LZMAError) as error:
        raise InputError("The source is not a whole tar file.") from error
    except OSError as error:
        raise InputError(
            f"Cannot read the source {error.filename or ''}: {error.strerror or error}."
        ) from error


class _Writer:
    """Nothing is ever written through a link, since every member's parents must be real folders."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._kinds: dict[PurePosixPath, bytes] = {}
        self._bytes = 0
        self.folder(".")

    def folder(self, name: str) -> None:
        if member := self._member(name, tarfile.DIRTYPE, 0o755):
            self._archive.addfile(member)

    def link(self, name: str, target: str) -> None:
        if not is_confined(posixpath.normpath(posixpath.join(posixpath.dirname(name), target))):
            raise InputError(f"The link {name} points outside the source, to {target}. Copy that in instead.")
        if member := self._member(name, tarfile.SYMTYPE, 0o777):
            member.linkname = target
            self._archive.addfile(member)

    def file(self, name: str, content: IO[bytes], size: int, mode: int, modified: float) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise InputError(f"The source is larger than {MAX_BYTES >> 30} GiB. Leave out its build folders.")
        if member := self._member(name, tarfile.REGTYPE, 0o755 if mode & stat.S_IXUSR else 0o644):
            member.size, member.mtime = size, int(modified)
            self._archive.addfile(member, content)

    def _member(self, name: str, kind: bytes, mode: int) -> tarfile.TarInfo | None:
        """Returns None for a folder that is already there."""
        if not is_confined(name):
            raise InputError(f"The source's file {name!r} leaves its folder.")
        path = PurePosixPath(name)
        if path in self._kinds:
            if kind == self._kinds[path] == tarfile.DIRTYPE:
                return None
            raise InputError(f"The source uses the name {name!r} twice.")
        if path.parts:
            self.folder(str(path.parent))
        self._kinds[path] = kind
        return sandbox.owned(str(_ROOT / path), kind, mode)


@dataclass(frozen=True)
class Product:
    path: Path
    image: str  # its tag
    cache_hits: int  # compilations that the cache answered
    cache_misses: int


def build(
    images: Images,
    source: Path,
    image: str,
    command: Sequence[str],
    artifact_glob: str,
    state_dir: Path,
    *,
    out: Path,
    sdk: Path | str | None = None,
    network: bool = False,
    progress: Progress = lambda line: None,
    cancel: threading.Event | None = None,
    limits: sandbox.Limits = LIMITS,
) -> Product:
    """Puts the one file that matches `artifact_glob` in the folder `out`.

    `source` is a tar of the checkout. `sdk` is a path on the Docker engine's machine.
    """
    if not command:
        raise InputError("Give the build command after `--`.")
    if sdk and not os.path.isabs(sdk):
        raise InputError(f"Give the whole path of the SDK on the Docker engine's machine, not {str(sdk)!r}.")
    if not artifact_glob or not is_confined(artifact_glob):
        raise InputError(f"The artifact pattern {artifact_glob!r} must be a path inside the source folder.")
    inputs: dict[str, Path | bytes] = {"android/debug.keystore": debug_keystore(state_dir)}
    environment, settings = dict(_ENVIRONMENT), images.settings.resolved()
    if network:  # with the mirrors, proxies and certificates of an image build
        files = settings.step_files(f"{sandbox.IN}/network")
        inputs.update({f"network/{name}": text.encode() for name, text in files.items()})
        environment.update(settings.proxy_variables())
    add_source = functools.partial(add_checkout, source)
    with (
        sandbox.packed(inputs, add_source) as archive,
        tempfile.TemporaryDirectory(prefix="nxlab-runner-") as scratch,
    ):
        tag = images.ensure(image, progress).tag
        mounts = [Mount("/cache", cache_volume(state_dir))]
        if sdk:
            mounts.append(Mount(_SDK, str(sdk), type="bind", read_only=True))
        words = ["sh", "-c", _SCRIPT, "nxlab", artifact_glob, *command]
        with _sdk_errors(sdk):
            outcome = sandbox.run(
                images.client,
                tag,
                words,
                inputs=archive,
                out=Path(scratch),
                limits=limits,
                environment=environment,
                progress=lambda line: progress(settings.redact(line)),
                cancel=cancel,
                network=settings.network if network else "none",
                mounts=mounts,
            )
        if not outcome.ok:
            raise _failure(outcome, settings.redact(outcome.tail), limits, network)
        return _product(Path(scratch), artifact_glob, out, tag)


def debug_keystore(state_dir: Path) -> Path:
    """The lab has one signing key, as Android refuses to update an app with a build that another key signed."""
    path = state_dir / "debug.keystore"
    if not path.exists():
        state_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=state_dir) as draft, contextlib.suppress(FileExistsError):
            draft.write(_new_keystore())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)  # of two first builds at once, one wins
    return path


def cache_volume(state_dir: Path) -> str:
    """The volume is named after the lab's own key, so that labs on one engine share nothing."""
    return f"nxlab-runner-cache-{hashlib.sha256(debug_keystore(state_dir).read_bytes()).hexdigest()[:16]}"


def _new_keystore() -> bytes:
    """Makes a keystore with the alias and password that Android's tools expect of a debug keystore."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name = x509.Name.from_rfc4514_string("CN=Android Debug,O=Android,C=US")
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + datetime.timedelta(days=30 * 365))
        .sign(key, hashes.SHA256())
    )
    password = serialization.BestAvailableEncryption(b"android")
    return pkcs12.serialize_key_and_certificates(b"androiddebugkey", key, certificate, None, password)


@contextlib.contextmanager
def _sdk_errors(sdk: Path | str | None) -> Iterator[None]:
    try:
        yield
    except LabError as error:
        # Docker has no code for a missing path. Its status says that the request was wrong, and its words say how.
        refusal = error.__cause__
        if sdk and isinstance(refusal, APIError) and refusal.status_code == HTTPStatus.BAD_REQUEST:
            raise InputError(
                f"Docker refused the build's container ({refusal.explanation}). If its machine has no Android SDK"
                f" at {sdk}, give the path that the SDK has there."
            ) from error
        raise


def _failure(outcome: sandbox.Exit, tail: str, limits: sandbox.Limits, network: bool) -> LabError:
    if outcome.timed_out:
        why = f"was stopped after {limits.timeout_s:.0f} s"
    elif outcome.out_of_memory:
        why = f"ran out of its {limits.memory_bytes >> 20} MiB of memory; try fewer parallel jobs"
    else:
        why = f"exited with code {outcome.exit_code}" + ("" if network else " (it had no network)")
    ending = "\n".join(tail.splitlines()[-20:])
    return LabError(Fault.WORKLOAD, "runner-build-failed", f"The build {why}. Its last lines:\n{ending}")


def _product(returned: Path, artifact_glob: str, out: Path, tag: str) -> Product:
    def text(name: str) -> str:
        return (returned / name).read_text(errors="replace") if (returned / name).is_file() else ""

    matches = list(filter(None, text("matches").split("\0")))
    if len(matches) != 1:
        found = f"{len(matches)} files ({', '.join(matches[:5])})" if matches else "no file"
        message = f"The build passed, but {artifact_glob!r} matches {found}. It must match exactly one."
        raise InputError(message, "no-artifact")
    out.mkdir(parents=True, exist_ok=True)
    path = Path(shutil.copyfile(returned / "product", out / Path(matches[0]).name))
    results = text("ccache-stats").splitlines()
    hits = results.count("direct_cache_hit") + results.count("preprocessed_cache_hit")
    return Product(path, tag, hits, results.count("cache_miss"))
