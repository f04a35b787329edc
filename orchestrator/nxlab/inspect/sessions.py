"""The Model Explorer sessions that one coordinator holds open for its clients."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.containers.images import Images, Progress
from nxlab.documents.results import Layer
from nxlab.errors import Fault, InputError, LabError
from nxlab.inspect.explorer import Explorer, ExplorerSession

MAX_SESSIONS = 8
IDLE_S = 300  # a live client sends keep-alives more often than this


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
