"""Building runners from a checkout on this machine."""

from __future__ import annotations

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
    from nxlab.documents.lab import RunnerBuild


class BuildCalls(Connection):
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
        """`sdk` is a folder on the machine of the lab's Docker engine."""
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


def _revision(folder: Path) -> str | None:
    """The commit, marked if any file differs from it. None outside git."""

    try:
        if not git.run(folder, "ls-files", "--", "."):  # it merely lies inside another project's checkout
            return None
        dirty = git.run(folder, "status", "--porcelain", "--", ".")
        return git.run(folder, "rev-parse", "HEAD") + ("-dirty" if dirty else "")
    except InputError:
        return None
