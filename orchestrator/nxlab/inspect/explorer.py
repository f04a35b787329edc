"""Runs Model Explorer in a container with no network, and relays HTTP requests to it one at a time.

It has no login and reads any path it is asked for, so it is given only the files to show.
"""

import json
import re
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.containers.worker import Worker, WorkerLostError
from nxlab.documents.results import Layer
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import bundled
from nxlab.inspect.colours import cycles_by_node
from nxlab_agent.contract import Progress

_LIGHT_SUFFIXES = (".vgf", ".tosa")
SUFFIXES = (*_LIGHT_SUFFIXES, ".pte", ".etrecord", ".etdp")
_LIMITS = sandbox.Limits(memory_bytes=6 * 1024**3, pids=256, timeout_s=600)
# The page comes from a container that has parsed untrusted files: it may talk to its own origin only.
_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; form-action 'none'; frame-ancestors 'none'"
)
MAX_SESSIONS = 8
IDLE_S = 300  # a live client sends keep-alives more often than this


class ExplorerSession:
    """This is one open Model Explorer, which threads may share. Serve it at an origin of its own, never the API's."""

    def __init__(self, worker: Worker, path: str, notes: list[str]) -> None:
        self._worker = worker
        self.path = path  # the URL path and query that open the files
        self.notes = notes  # what could not be shown

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes = b""
    ) -> tuple[int, dict[str, str], bytes]:
        """Relays a request, whose `path` includes the query. Of the headers, only Content-Type passes either way."""
        kind = next((value for name, value in headers.items() if name.lower() == "content-type"), None)
        try:
            reply, content = self._worker.call({"method": method, "path": path, "type": kind}, body)
        except WorkerLostError as error:
            message = f"Model Explorer has stopped ({error}). Run `nxlab inspect` again."
            raise LabError(Fault.LAB, "explorer-closed", message) from error
        returned = {
            "Content-Type": re.sub(r"[^ -~]", "", str(reply["type"])),
            "Content-Security-Policy": _POLICY,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        return int(reply["status"]), returned, content

    def close(self) -> None:
        self._worker.close()


class Explorer:
    def __init__(self, images: Images, *, idle_s: float = 8 * 3600) -> None:
        self._images = images
        self._idle_s = idle_s

    def open(
        self, files: Sequence[Path], layers: Sequence[Layer], progress: Progress, *, synthetic: bool = False
    ) -> ExplorerSession:
        """Colours the VGFs by `layers`, if any, and lays each .etdp over the .etrecord. Files go by suffix."""
        check_names([file.name for file in files])
        light = all(file.suffix in _LIGHT_SUFFIXES for file in files)
        image = self._images.ensure("explorer" if light else "explorer-executorch", progress)
        progress("Starting Model Explorer")
        inputs = {f"files/{name}": file for name, file in zip(_distinct_names(files), files, strict=True)}
        script = bundled("images") / "explorer" / "relay.py"
        worker = Worker(
            self._images.client, image.tag, "/opt/explorer/bin/python", script, _LIMITS, self._idle_s, inputs
        )
        try:
            return _prepare(worker, [f"{sandbox.IN}/{name}" for name in inputs], layers, synthetic)
        except WorkerLostError as error:
            raise LabError(Fault.LAB, "explorer-failed", f"Model Explorer stopped: {error}") from error
        except BaseException:
            worker.close()
            raise


def check_names(names: Sequence[str]) -> None:
    suffixes = [Path(name).suffix for name in names]
    for name, suffix in zip(names, suffixes, strict=True):
        if suffix not in SUFFIXES or not name.isprintable():
            raise InputError(f"Model Explorer cannot open {name}. It opens {', '.join(SUFFIXES)} files.")
    if not names:
        raise InputError("Name a file or a job to inspect.")
    if ".etdp" in suffixes and suffixes.count(".etrecord") != 1:
        raise InputError("An .etdp holds only timings. Name with it the one .etrecord that it belongs to.")


def _distinct_names(files: Sequence[Path]) -> list[str]:
    """Model Explorer tells models apart by name alone."""
    names: list[str] = []
    for file in files:
        stem = re.sub(r"[^\w.-]", "_", file.stem)
        choices = (f"{stem}{f'-{n + 1}' if n else ''}{file.suffix}" for n in range(len(files)))
        names.append(next(name for name in choices if name not in names))
    return names


def _prepare(worker: Worker, paths: list[str], layers: Sequence[Layer], synthetic: bool) -> ExplorerSession:
    models: dict[str, dict[str, Any]] = {}
    for path in (path for path in paths if not path.endswith(".etdp")):
        models[path], _ = worker.call({"convert": path})
        if problem := models[path].get("error"):
            raise InputError(f"Model Explorer cannot read {Path(path).name}: {problem}")

    overlays: list[tuple[str, dict[str, Any]]] = []  # a model's path, and node data by graph
    labels = {path: model["labels"] for path, model in models.items() if path.endswith(".vgf")}
    cycles, notes = cycles_by_node(layers, labels)
    for path, values in cycles.items():
        data = {
            "name": "Synthetic NX cycles of chain" if synthetic else "NX cycles of chain",
            "results": {node: {"value": value} for node, value in values.items()},
            "gradient": [{"stop": 0, "bgColor": "#ffeda0"}, {"stop": 1, "bgColor": "#f03b20"}],
            # Each operator of a chain shows the whole chain's cycles, so these would mislead.
            "hideAggregatedStats": ["sum", "avg"],
            "hideInChildrenStatsTable": True,
        }
        overlays.append((path, {models[path]["graph"]: data}))
    for path in (path for path in paths if path.endswith(".etdp")):
        record = next(model for model in models if model.endswith(".etrecord"))
        timings, _ = worker.call({"etdump": path, "record": record})
        overlays += [(record, data) for data in timings["overlays"]]
        if not timings["overlays"]:
            notes.append(f"{Path(path).name} is not shown: {timings['error']}")

    first = models[overlays[0][0] if overlays else next(iter(models))]
    pane = {
        "selectedCollectionLabel": first["collection"],
        "selectedGraphId": next(iter(overlays[0][1])) if overlays else first["graph"],
        "selectedNodeId": "",
        "deepestExpandedGroupNodeIds": [],
        "widthFraction": 1,
        "flattenLayers": bool(overlays),
    }
    view = {
        "models": [{"url": path, "adapterId": model["adapter"]} for path, model in models.items()],
        "nodeData": [worker.call({"keep": data})[0]["path"] for _, data in overlays],
        "nodeDataTargets": [models[path]["collection"] for path, _ in overlays],
        "uiState": {"paneStates": [pane]},
    }
    return ExplorerSession(worker, "/?data=" + quote(json.dumps(view), safe=""), notes)


@dataclass
class _Held:
    owner: str
    session: ExplorerSession | None = None  # None while it is opening
    used_at: float = 0


class ExplorerSessions:
    def __init__(self, images: Images) -> None:
        self._explorer = Explorer(images, idle_s=IDLE_S)
        self._lock = threading.Lock()
        self._held: dict[str, _Held] = {}

    def open(
        self,
        owner: str,
        files: Sequence[Path],
        layers: Sequence[Layer],
        progress: Progress,
        *,
        synthetic: bool,
    ) -> tuple[str, ExplorerSession]:
        key, held = secrets.token_hex(16), _Held(owner)
        self._close_idle()
        with self._lock:
            if len(self._held) >= MAX_SESSIONS:
                message = (
                    f"The lab has {MAX_SESSIONS} Model Explorers open, its limit. Close one and try again."
                )
                raise LabError(Fault.LAB, "explorer-busy", message)
            self._held[key] = held
        try:
            session = self._explorer.open(files, layers, progress, synthetic=synthetic)
        except BaseException:
            self._close(key)
            raise
        held.used_at, held.session = time.monotonic(), session
        return key, session

    def get(self, owner: str, key: str) -> ExplorerSession:
        held = self._held.get(key)
        if held is None or held.owner != owner or held.session is None:
            raise InputError("That Model Explorer has been closed. Run `nxlab inspect` again.", "not-found")
        held.used_at = time.monotonic()
        return held.session

    def close(self, owner: str, key: str) -> None:
        self.get(owner, key)
        self._close(key)

    def any_open(self) -> bool:
        self._close_idle()
        return bool(self._held)

    def close_all(self) -> None:
        for key in list(self._held):
            self._close(key)

    def _close_idle(self) -> None:
        for key, held in list(self._held.items()):
            if held.session and time.monotonic() - held.used_at > IDLE_S:
                self._close(key)

    def _close(self, key: str) -> None:
        held = self._held.pop(key, None)
        if held and held.session:
            held.session.close()
