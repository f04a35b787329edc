"""These calls register and build runners, build images, decode captures and reach Model Explorer."""

from __future__ import annotations

import json
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nxlab.client import git
from nxlab.client.base import Connection, StrPath
from nxlab.client.own_files import require_replaceable
from nxlab.client.transport import route
from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.lab import Analysis, Images, Inspection, RunnerBuild, Runners


class ToolCalls(Connection):
    def runners(self) -> Runners:
        return cast("Runners", self._transport.call("GET", "/runners"))

    def add_runner(self, apk: StrPath, layer: StrPath | None = None, name: str | None = None) -> Runners:
        body = {"apk": self._upload_one(apk), "layer": layer and self._upload_one(layer), "name": name}
        given = {key: value for key, value in body.items() if value}
        return cast("Runners", self._transport.call("POST", "/runners", given))

    def set_default_runner(self, name: str) -> Runners:
        return cast("Runners", self._transport.call("POST", route("runners", name, "default")))

    def remove_runner(self, name: str) -> Runners:
        return cast("Runners", self._transport.call("DELETE", route("runners", name)))

    def images(self) -> Images:
        return cast("Images", self._transport.call("GET", "/images"))

    def build_image(self, name: str) -> Images:
        return cast(
            "Images", self._transport.call_streaming(route("images", name, "build"), None, self._progress)
        )

    def analyze(self, capture: StrPath, vgfs: Sequence[StrPath] = (), *, mlia: bool = True) -> Analysis:
        root = _capture_root(Path(capture))
        paths = [root / "capture.json", *root.glob("pipeline_*/**/*")]
        files = {
            path.relative_to(root).as_posix(): path
            for path in paths
            if path.is_file() and not path.is_symlink()
        }
        body = {"files": self._upload(files), "vgfs": [self._upload_one(vgf) for vgf in vgfs], "mlia": mlia}
        return cast("Analysis", self._transport.call_streaming("/analyses", body, self._progress))

    def build_runner(
        self,
        source: StrPath,
        image: str,
        artifact: str,
        command: Sequence[str],
        *,
        name: str | None = None,
        layer: StrPath | None = None,
        sdk: str | None = None,
        network: bool = False,
    ) -> RunnerBuild:
        """Builds a runner from a local checkout. `sdk` is a folder on the machine of the lab's Docker engine."""
        folder = Path(source)
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the checkout to build.")
        if sdk and self._transport.home:
            sdk = str(Path(sdk).absolute())
        optional = {
            "name": name,
            "layer": layer and self._upload_one(layer),
            "revision": _revision(folder),
            "sdk": sdk,
            "network": network,
        }
        with tempfile.TemporaryDirectory(prefix="nxlab-source-") as scratch:
            packed = Path(scratch, "source.tar")
            try:
                with tarfile.open(packed, "w") as archive:
                    archive.add(folder.resolve(), ".")
            except OSError as error:
                raise InputError(
                    f"Cannot pack {error.filename or folder}: {error.strerror or error}."
                ) from error
            uploaded = self._upload_one(packed)["sha256"]
        body = {"source": uploaded, "image": image, "artifact": artifact, "command": list(command)}
        given = body | {key: value for key, value in optional.items() if value}
        return cast("RunnerBuild", self._transport.call_streaming("/runner-builds", given, self._progress))

    def require_free_for_runner(self, target: StrPath) -> None:
        """Refuses now a file that `fetch_runner` would refuse."""
        from nxlab_agent.contract import File

        kept = {runner["sha256"] for runner in self._transport.call("GET", "/runners")["runners"]}
        require_replaceable(Path(target), lambda path: File.of(path).sha256 in kept)

    def fetch_runner(self, name: str, target: StrPath) -> None:
        """Saves a registered runner's file. It replaces only a file of which the lab has a copy."""
        from nxlab.client.transfers import get_file

        self.require_free_for_runner(target)
        try:
            get_file(self._transport, route("runners", name, "file"), Path(target))
        except OSError as error:
            message = f"Cannot write {target}: {error.strerror}. The lab still has it, as the runner {name}."
            raise InputError(message) from error

    def inspect(
        self, *, job: str | None = None, device: str | None = None, files: Sequence[StrPath] = ()
    ) -> Inspection:
        """Starts Model Explorer. It ends with `close_inspection`, or five minutes after the last `ask_inspection`."""
        body = {"job": job, "device": device, "files": [self._upload_one(file) for file in files]}
        given = {key: value for key, value in body.items() if value}
        return cast("Inspection", self._transport.call_streaming("/inspections", given, self._progress))

    def ask_inspection(
        self, inspection: str, method: str, path: str, content_type: str = "", body: bytes = b""
    ) -> tuple[int, dict[str, str], bytes]:
        """Sends one HTTP request to Model Explorer, and returns its reply's status, headers and body."""
        query = {"method": method, "path": path, "content_type": content_type}
        address = route("inspections", inspection, "requests")
        with self._transport.open("POST", address, params=query, content=body) as response:
            status, headers = json.loads(response.headers["Nxlab-Reply"])
            return status, headers, response.read()

    def close_inspection(self, inspection: str) -> None:
        with self._transport.open("DELETE", route("inspections", inspection)):
            pass


def _capture_root(path: Path) -> Path:
    if path.name == "capture.json" and path.is_file():
        return path.parent
    if (path / "capture.json").is_file():
        return path
    inside = sorted(found.parent for found in path.glob("*/capture.json"))
    if len(inside) == 1:
        return inside[0]
    lack = "has no capture.json" if path.exists() else "is missing"
    cause = f"holds {len(inside)} captures" if inside else lack
    raise InputError(f"{path} {cause}. Give the folder that holds one capture's capture.json.")


def _revision(folder: Path) -> str | None:
    """Returns the commit, marked if any file differs from it, or None outside git."""

    try:
        if not git.run(folder, "ls-files", "--", "."):  # it merely lies inside another project's checkout
            return None
        dirty = git.run(folder, "status", "--porcelain", "--", ".")
        return git.run(folder, "rev-parse", "HEAD") + ("-dirty" if dirty else "")
    except InputError:
        return None
