"""The connection that every group of calls shares."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nxlab.client import notebook
from nxlab.client.transport import Progress, Transport
from nxlab.home import Home

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nxlab.documents.requests import UploadedFile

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
    ) -> None:
        """`url` and `token` default to NXLAB_URL and NXLAB_TOKEN. With no URL, or with `home`, the lab is a private
        one, started when needed. `progress` is told of slow steps such as uploads and builds.
        """
        place = Home(Path(home).resolve()) if home else Home.from_environment()
        url = url or (None if home else os.environ.get("NXLAB_URL"))
        self._progress = progress
        self._transport = Transport(
            url, token := token or os.environ.get("NXLAB_TOKEN"), place, progress or (lambda _: None)
        )
        notebook.register(self.location, lambda: Transport(url, token, place, lambda _: None))

    @property
    def location(self) -> str:
        """The lab's URL or folder."""
        return self._transport.location

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _upload(self, files: Mapping[str, Path]) -> dict[str, str]:
        from nxlab.client.transfers import upload

        return upload(self._transport, files, self._progress)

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
