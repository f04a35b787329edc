"""Holds the connection that every group of calls shares."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nxlab.client import notebook
from nxlab.client.transport import Progress, Transport
from nxlab.home import Home

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nxlab.spec.options import UploadedFile

    PathOrArray = str | os.PathLike[str] | ArrayLike

StrPath = str | os.PathLike[str]


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: StrPath | None = None,
        progress: Progress | None = None,
        plain_http: bool | None = None,
    ) -> None:
        """`url` and `token` default to NXLAB_URL and NXLAB_TOKEN. With no URL, or with `home`, the lab is a private
        one, started when needed. `progress` is told of slow steps such as uploads and builds. An http:// URL
        off loopback needs `plain_http`, which defaults to whether NXLAB_PLAIN_HTTP is 1.
        """
        place = Home(Path(home).resolve()) if home else Home.from_environment()
        url = url or (None if home else os.environ.get("NXLAB_URL"))
        self._progress = progress
        if plain_http is None:
            plain_http = os.environ.get("NXLAB_PLAIN_HTTP") == "1"
        token = token or os.environ.get("NXLAB_TOKEN")
        connect = functools.partial(Transport, url, token, place, plain_http=plain_http)
        self._transport = connect(progress or (lambda _: None))
        # Saving a result never removes a file that its job was made from.
        self._uploaded: dict[Path, str] = {}
        self._sources: dict[str, set[Path]] = {}  # by job or sweep
        notebook.register(self.location, lambda: connect(lambda _: None))

    @property
    def location(self) -> str:
        """Returns the lab's URL or folder."""
        return self._transport.location

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _upload(self, files: Mapping[str, Path]) -> dict[str, str]:
        from nxlab.client.transfers import upload

        hashes = upload(self._transport, files, self._progress)
        self._uploaded |= {files[name].resolve(): sha256 for name, sha256 in hashes.items()}
        return hashes

    def _sources_of(self, request: object) -> set[Path]:
        """Returns the files that this client uploaded and that `request` names by their hashes."""
        named = set(re.findall(r"[0-9a-f]{64}", repr(request)))
        return {path for path, sha256 in self._uploaded.items() if sha256 in named}

    def _start(self, path: str, body: dict[str, Any], request_id: str | None) -> Any:
        started = self._transport.post_once(path, body, request_id)
        self._sources[started["id"]] = self._sources_of(body)
        return started

    def _upload_one(self, source: PathOrArray) -> UploadedFile:
        with as_file(source) as path:
            name = path.name or str(path)
            return {"name": name, "sha256": self._upload({name: path})[name]}


@contextlib.contextmanager
def as_file(source: PathOrArray | Mapping[str, ArrayLike]) -> Iterator[Path]:
    if isinstance(source, str | os.PathLike):
        yield Path(source)
        return
    from nxlab.client import arrays

    with tempfile.TemporaryDirectory(prefix="nxlab-") as folder:
        yield arrays.save(source, Path(folder))
