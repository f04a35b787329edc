"""Runners, images and analysis."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nxlab.client.base import Connection, StrPath
from nxlab.client.transport import route
from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.lab import Analysis, Images, Runners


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
