"""Administration calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from nxlab.client import private
from nxlab.client.base import Connection
from nxlab.client.transport import route

if TYPE_CHECKING:
    from nxlab.documents.lab import Collected, Diagnosis, LabInfo, NewToken, Role, Tokens


class AdminCalls(Connection):
    def info(self) -> LabInfo:
        return cast("LabInfo", self._transport.call("GET", "/lab"))

    def doctor(self) -> Diagnosis:
        return cast("Diagnosis", self._transport.call("GET", "/doctor"))

    def gc(self, keep_days: float | None = None, *, dry_run: bool = False) -> Collected:
        body = {"dry_run": dry_run} | ({} if keep_days is None else {"keep_days": keep_days})
        return cast("Collected", self._transport.call("POST", "/gc", body))

    def stop(self) -> LabInfo | None:
        """Stops the coordinator and returns its last status, or None if a private one was not running."""
        home = self._transport.home
        if home is not None and not private.is_running(home):
            return None
        self._transport.accept_outdated()
        info = self.info()
        self._transport.call("POST", "/lab/stop")
        if home is not None:
            private.wait_until_stopped(home)
        return info

    def tokens(self) -> Tokens:
        return cast("Tokens", self._transport.call("GET", "/tokens"))

    def create_token(self, name: str, role: Role = "submitter") -> NewToken:
        return cast("NewToken", self._transport.call("POST", "/tokens", {"name": name, "role": role}))

    def revoke_token(self, name: str) -> Tokens:
        return cast("Tokens", self._transport.call("DELETE", route("tokens", name)))
