"""Builds the lab's images on demand, each tagged by a hash of its pinned inputs."""

import contextlib
import hashlib
import os
import re
import tarfile
import tempfile
import threading
import tomllib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import IO

import certifi
import docker
import filelock
from docker.errors import ImageNotFound
from pydantic import BaseModel, ConfigDict, ValidationError

from nxlab.containers import bootstrap, engine, sandbox
from nxlab.containers.build_settings import BuildSettings
from nxlab.documents.lab import BUILD_OUTPUT, ImageInfo
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.home import bundled
from nxlab_agent.contract import Progress

_LITTER = {"__pycache__", ".mypy_cache", ".ruff_cache", ".git", ".DS_Store"}
BASE = "base"
_OFFICIAL_DEBIAN = "debian:13-slim"
_REGISTRY_WAIT_S = 5
_SILENCE_TIMEOUT_S = 1800
_LOCK_TIMEOUT_S = 3 * 3600
_NAME = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BOOKKEEPING = re.compile(r" ---> |Removing intermediate container|Successfully (built|tagged) \S+$")
_LIST_PACKAGES = r"""
dpkg-query --show --showformat 'deb ${Package}==${Version}\n'
find /opt /usr/local -name '*.dist-info' -prune -print -o -path '*/conda-meta/*.json' -print 2>/dev/null |
sed -E -e '/_vendor/d' -e 's|.*/(.+)-([^-]+)\.dist-info$|pip \1==\2|' \
       -e 's|.*/(.+)-([^-]+)-([^-]+)\.json$|conda \1==\2=\3|'
"""


class Manifest(BaseModel):
    """This is the image.toml in an image's folder."""

    model_config = ConfigDict(extra="forbid")

    parent: str = "base"
    description: str = ""
    platform: str = "linux/amd64"
    pins: dict[str, str] = {}


def read_manifest(folder: Path) -> Manifest:
    path = folder / "image.toml"
    if not (folder / "Dockerfile").is_file():
        raise InputError(f"{folder} is not an image folder: it has no Dockerfile.")
    try:
        return Manifest.model_validate(tomllib.loads(path.read_text()) if path.exists() else {})
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path} is not valid: {problems}.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def context_files(folder: Path) -> dict[str, Path]:
    """Lists the files that a build can see. The manifest is left out, so that rewording it rebuilds nothing."""
    files = {}
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in _LITTER]
        for path in (Path(root, name) for name in names if name not in _LITTER):
            files[path.relative_to(folder).as_posix()] = path
    return {name: files[name] for name in sorted(files) if name != "image.toml" and files[name].is_file()}


def content_hash(folder: Path, *more: str) -> str:
    digest = hashlib.sha256(repr(more).encode())
    for name, path in context_files(folder).items():
        with path.open("rb") as content:
            digest.update(repr((name, _mode(path), hashlib.file_digest(content, "sha256").digest())).encode())
    return digest.hexdigest()


def write_context(files: dict[str, Path], out: IO[bytes]) -> None:
    """Writes a tar that is the same whatever the checkout's owner, times and umask."""
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, path in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = path.stat().st_size, _mode(path)
            with path.open("rb") as content:
                archive.addfile(member, content)
    out.seek(0)


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


@dataclass(frozen=True)
class Image:
    name: str
    tag: str
    id: str


class Images:
    """Knows the bundled images and the `extra` ones. It is safe to share between threads."""

    def __init__(
        self, settings: BuildSettings, log_dir: Path, extra: Mapping[str, Path] = MappingProxyType({})
    ) -> None:
        self.settings = settings
        self._log_dir = log_dir
        self._folders = {path.parent.name: path.parent for path in bundled("images").glob("*/Dockerfile")}
        self._folders.update(extra)
        self._client: docker.DockerClient | None = None
        self._connecting = threading.Lock()
        self._switched_off: dict[str, str] = {}
        for name in extra:
            if not _NAME.fullmatch(name):
                raise InputError(f"{name!r} cannot name an image. Use lower-case letters, digits, . _ and -.")

    @property
    def client(self) -> docker.DockerClient:
        with self._connecting:
            self._client = self._client or engine.connect()
            return self._client

    def switch_off(self, name: str, why: str) -> None:
        """From now on, `ensure` neither builds nor gives this image."""
        self._switched_off[name] = why

    def define(self, name: str, folder: Path) -> None:
        """Adds an image, or gives one another folder."""
        self._folders = {**self._folders, name: folder}

    def tag(self, name: str) -> str:
        tag = ""
        for link in self._lineage(name):
            folder = self._folders[link]
            digest = content_hash(folder, tag, read_manifest(folder).platform)
            tag = f"nxlab/{link}:{digest[:16]}"
        return tag

    def ensure(self, name: str, progress: Progress) -> Image:
        """Returns the image, after building it and its parents if the engine lacks them.

        `progress` may raise CancelledError, which stops the build.
        """
        if name in self._switched_off:
            raise InputError(self._switched_off[name], "switched-off")
        tag = self.tag(name)
        with engine.engine_errors(f"preparing the image {name}"):
            if found := self._find(tag):
                return Image(name, tag, found[0])
            manifest = read_manifest(self._folders[name])
            parent = None if name == BASE else self.ensure(manifest.parent, progress).tag
            with _build_lock(tag, progress):
                if found := self._find(tag):
                    return Image(name, tag, found[0])
                files = context_files(self._folders[name])
                if name == BASE:  # so that apt can reach an HTTPS mirror before ca-certificates is installed
                    files["files/etc/ssl/certs/ca-certificates.crt"] = Path(certifi.where())
                with self._log(tag, progress) as report:
                    report(f"Building the image {name}")
                    parent = parent or self._debian(manifest.platform, report)
                    return Image(name, tag, self._build(tag, files, parent, manifest.platform, report))

    def describe(self) -> list[ImageInfo]:
        try:
            self.client  # noqa: B018
            reachable = True
        except LabError:
            reachable = False
        described = []
        for name, folder in sorted(self._folders.items()):
            manifest, tag = read_manifest(folder), self.tag(name)
            with engine.engine_errors("listing images"):
                found = self._find(tag) if reachable else None
            described.append(
                ImageInfo(
                    name=name,
                    description=manifest.description,
                    tag=tag,
                    built=bool(found) if reachable else None,
                    size_bytes=found[1] if found else None,
                    pins=manifest.pins,
                )
            )
        return described

    def packages(self, name: str) -> list[str]:
        """Lists an image's Debian, pip and conda packages, as in `pip numpy==2.1.3`. The list is cached on disk."""
        image = self.ensure(name, lambda line: None)
        kept = self._log_dir / f"{name}-{image.id.removeprefix('sha256:')[:16]}.packages"
        if not kept.exists():
            lines: list[str] = []
            outcome = sandbox.run(self.client, image.id, ["sh", "-ec", _LIST_PACKAGES], progress=lines.append)
            if not outcome.ok:
                message = f"Cannot list the packages of the image {name}:\n{outcome.tail}"
                raise LabError(Fault.LAB, "docker-failed", message)
            self._log_dir.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._log_dir, delete=False) as draft:
                draft.write("\n".join(sorted(set(lines))))
            os.replace(draft.name, kept)
        return kept.read_text().splitlines()

    def _lineage(self, name: str) -> list[str]:
        """Lists the images from the base down to `name`."""
        names: list[str] = []
        while BASE not in names:
            if name not in self._folders:
                known = ", ".join(sorted(self._folders))
                raise InputError(f"There is no image {name!r}. The images are: {known}.", "unknown-image")
            if name in names:
                raise InputError(f"The image {name} is its own ancestor. Correct `parent` in its image.toml.")
            names.insert(0, name)
            name = read_manifest(self._folders[name]).parent
        return names

    def _find(self, tag: str) -> tuple[str, int] | None:
        """Returns the id and size of a built image."""
        try:
            details = self.client.images.get(tag).attrs
        except ImageNotFound:
            return None
        return details["Id"], details["Size"]

    @contextlib.contextmanager
    def _log(self, tag: str, progress: Progress) -> Iterator[Progress]:
        """Logs a build's output, with credentials redacted from it and from its error."""
        settings = self.settings.resolved()
        self._log_dir.mkdir(parents=True, exist_ok=True)
        path = self._log_dir / f"{_file_name(tag)}.log"
        with path.open("w", buffering=1, encoding="utf-8") as log:

            def report(line: str) -> None:
                line = settings.redact(line)
                log.write(line.removeprefix(BUILD_OUTPUT) + "\n")
                progress(line)

            try:
                with engine.engine_errors(f"building {tag}"):
                    yield report
            except CancelledError:
                raise
            except LabError as error:
                message = settings.redact(error.message)
                log.write(message + "\n")
                raise LabError(error.kind, error.code, f"{message}\nThe whole log is in {path}.") from None

    def _debian(self, platform: str, report: Progress) -> str:
        """Returns the root of all images, which is Debian's own if a registry answers, or else made from a mirror."""
        architecture = platform.partition("/")[2]
        tag = f"nxlab/debian:13-{architecture}"
        if self._find(tag):
            return tag
        # Not with a custom mirror: it may lack the security updates that the official image has installed.
        # Nor for an emulated platform: the classic builder loses the platform of an image that it pulled.
        is_native = self.client.version().get("Arch") == architecture
        if is_native and not self.settings.debian_mirror and self._registry_answers():
            report(f"Pulling {_OFFICIAL_DEBIAN}")
            with contextlib.suppress(*engine.ENGINE_ERRORS):
                pulled = self.client.images.pull(_OFFICIAL_DEBIAN, platform=platform)
                if pulled.attrs["Architecture"] == architecture:
                    return _OFFICIAL_DEBIAN
        report("Making Debian 13 from a mirror")
        with tempfile.TemporaryDirectory(prefix="nxlab-debian-") as scratch:
            bootstrap.write_context(Path(scratch), self.settings.resolved(), architecture, report)
            self._build(tag, context_files(Path(scratch)), None, platform, report)
        return tag

    def _registry_answers(self) -> bool:
        with contextlib.closing(engine.connect()) as impatient, contextlib.suppress(*engine.ENGINE_ERRORS):
            impatient.api.timeout = _REGISTRY_WAIT_S
            return bool(impatient.images.get_registry_data(_OFFICIAL_DEBIAN))
        return False

    def _build(
        self, tag: str, files: dict[str, Path], parent: str | None, platform: str, report: Progress
    ) -> str:
        settings = self.settings.resolved()
        step, pending = "its start", ""
        tail: deque[str] = deque(maxlen=12)
        with tempfile.TemporaryFile() as context, contextlib.ExitStack() as stack:
            write_context(files, context)
            events = self.client.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs={**settings.build_arguments(), "PARENT": parent} if parent else {},
                network_mode=settings.network if parent else "none",
                platform=platform,
                rm=True,
                forcerm=True,
                decode=True,
                timeout=_SILENCE_TIMEOUT_S,
            )
            stack.callback(events.close)  # the engine gives up a build that nobody is reading
            for event in events:
                text = _COLOUR.sub("", event.get("stream", ""))
                if "error" in event or _BOOKKEEPING.match(text):
                    text = "\n"  # ends a step's unfinished last line
                *lines, pending = re.split(r"[\r\n]", pending + text)
                for line in filter(str.strip, lines):
                    report(BUILD_OUTPUT + line)
                    tail.append(line)
                    if re.match(r"Step \d+/\d+ : ", line):
                        step = " ".join(line.split())
                        tail.clear()
                if "error" in event:
                    reason = re.sub(r"^The command '.*' returned", "It returned", event["error"], flags=re.S)
                    if "exec format error" in "".join(tail):
                        reason += f". This engine cannot run {platform} programs: turn on its emulation"
                    message = "\n".join([f"Building {tag} failed at {step}", *tail, f"{reason}."])
                    raise LabError(Fault.LAB, "image-build-failed", message)
        if found := self._find(tag):
            return found[0]
        raise LabError(Fault.LAB, "image-build-failed", f"The engine stopped building {tag} at {step}")


def _file_name(tag: str) -> str:
    return tag.removeprefix("nxlab/").replace(":", "-")


@contextlib.contextmanager
def _build_lock(tag: str, progress: Progress) -> Iterator[None]:
    """Lets one build of a tag run at a time in all of this user's labs, since they share the engine."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nxlab" / "locks"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a service account with no home
        folder = Path(tempfile.gettempdir())
    lock = filelock.FileLock(folder / f"nxlab-{_file_name(tag)}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        progress(f"Waiting for another build of {tag}")
        try:
            lock.acquire(timeout=_LOCK_TIMEOUT_S, poll_interval=0.5)
        except filelock.Timeout:
            message = f"Another build of {tag} has held {lock.lock_file} for hours. Stop that process."
            raise LabError(Fault.LAB, "image-build-failed", message) from None
    try:
        yield
    finally:
        lock.release()
