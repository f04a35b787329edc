"""These calls look after the lab: its devices, hosts, tokens, published names and storage."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nxlab.client import private
from nxlab.client.base import Connection
from nxlab.client.own_files import is_bundle, require_replaceable
from nxlab.client.transport import route
from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.lab import (
        Audit,
        CancelledNights,
        Checkup,
        Collected,
        Devices,
        Diagnosis,
        Hosts,
        LabInfo,
        NewToken,
        Revoked,
        Role,
        TagHistory,
        Tokens,
        Verified,
        Virtual,
    )


class AdminCalls(Connection):
    def info(self) -> LabInfo:
        return cast("LabInfo", self._transport.call("GET", "/lab"))

    def doctor(self) -> Diagnosis:
        return cast("Diagnosis", self._transport.call("GET", "/doctor"))

    def check_phone(self, device: str, bundle: str | PathLike[str] | None = None) -> Checkup:
        """Tries each step of a run on one phone. `bundle` names a zip file for all that the phone showed."""
        if bundle and (Path(bundle).is_dir() or not Path(bundle).parent.is_dir()):
            raise InputError(f"Cannot write {bundle}. Name a file in a folder that exists.")
        if bundle:
            require_replaceable(Path(bundle), is_bundle)
        path = route("devices", device, "checkup") + ("?bundle=true" if bundle else "")
        checkup = cast("Checkup", self._transport.call_streaming(path, {}, self._progress))
        if bundle and (packed := checkup["bundle"]):
            try:
                Path(bundle).write_bytes(base64.b64decode(packed["zip_base64"]))
            except OSError as error:
                raise InputError(f"Cannot write {bundle}: {error.strerror}. Name another file.") from error
            packed["zip_base64"] = ""
        return checkup

    def gc(
        self, keep_days: float | None = None, *, dry_run: bool = False, max_gb: float | None = None
    ) -> Collected:
        limits = {"keep_days": keep_days, "max_gb": max_gb}
        body = {"dry_run": dry_run} | {key: value for key, value in limits.items() if value is not None}
        return cast("Collected", self._transport.call("POST", "/gc", body))

    def verify(self) -> Verified:
        return cast("Verified", self._transport.call_streaming("/verify", None, self._progress))

    def audit(
        self,
        limit: int = 100,
        *,
        user: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        before: int | None = None,
    ) -> Audit:
        """Lists audit entries, newest first. `action` and `subject` match by their start; `before` is an entry's id."""
        query = {"limit": limit, "user": user, "action": action, "subject": subject, "before": before}
        return cast("Audit", self._transport.call("GET", "/audit", None, **query))

    def published_history(self, reference: str) -> TagHistory:
        """Lists the jobs that NAME@TAG has stood for."""
        return cast("TagHistory", self._transport.call("GET", route("published", reference)))

    def protect(self, reference: str, *, owner: str | None = None) -> TagHistory:
        """Lets only its owner or an admin move NAME@TAG. With `owner`, it is also handed over."""
        body = {"owner": owner} if owner else {}
        return cast(
            "TagHistory", self._transport.call("POST", route("published", reference, "protect"), body)
        )

    def unprotect(self, reference: str) -> TagHistory:
        return cast("TagHistory", self._transport.call("POST", route("published", reference, "unprotect")))

    def cancel_suite(self, name: str, *, night: int | None = None) -> CancelledNights:
        """Cancels a suite's running nights, or only `night`. Its schedule stays."""
        return cast(
            "CancelledNights", self._transport.call("POST", route("suites", name, "cancel"), night=night)
        )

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

    def create_token(
        self, name: str, role: Role = "submitter", *, expires_in_s: float | None = None
    ) -> NewToken:
        body = {
            "name": name,
            "role": role,
            **({} if expires_in_s is None else {"expires_in_s": expires_in_s}),
        }
        return cast("NewToken", self._transport.call("POST", "/tokens", body))

    def resume_token(self, name: str) -> Tokens:
        """Lets a token work again that a restore has suspended."""
        return cast("Tokens", self._transport.call("POST", route("tokens", name, "resume")))

    def revoke_token(self, name: str, *, end_work: bool = False) -> Revoked:
        """Revokes a token, and lists what its user holds. `end_work` ends their reservations, suites and jobs."""
        return cast(
            "Revoked", self._transport.call("DELETE", route("tokens", name), end_work=end_work or None)
        )

    def devices(self, selector: str | None = None, *, refresh: bool = False) -> Devices:
        return cast("Devices", self._transport.call("GET", "/devices", selector=selector, refresh=refresh))

    def tag(self, device: str, add: Sequence[str] = (), remove: Sequence[str] = ()) -> Devices:
        body = {"add": list(add), "remove": list(remove)}
        return cast("Devices", self._transport.call("POST", route("devices", device, "tags"), body))

    def drain(self, device: str, reason: str | None = None) -> Devices:
        body = {"reason": reason} if reason else {}
        return cast("Devices", self._transport.call("POST", route("devices", device, "drain"), body))

    def resume(self, device: str) -> Devices:
        return cast("Devices", self._transport.call("POST", route("devices", device, "resume")))

    def remove_device(self, device: str) -> Devices:
        return cast("Devices", self._transport.call("DELETE", route("devices", device)))

    def reserve(self, device: str, seconds: float) -> Devices:
        """Reserves a device, given by id or selector. Release it by the id in the device's `reservation`."""
        body = {"device": device, "seconds": seconds}
        return cast("Devices", self._transport.call_streaming("/reservations", body, self._progress))

    def release(self, reservation: str) -> Devices:
        return cast("Devices", self._transport.call("DELETE", route("reservations", reservation)))

    def hosts(self, *, refresh: bool = False) -> Hosts:
        return cast("Hosts", self._transport.call("GET", "/hosts", refresh=refresh))

    def drain_host(self, host: str, reason: str | None = None) -> Hosts:
        body = {"reason": reason} if reason else {}
        return cast("Hosts", self._transport.call("POST", route("hosts", host, "drain"), body))

    def resume_host(self, host: str) -> Hosts:
        return cast("Hosts", self._transport.call("POST", route("hosts", host, "resume")))

    def virtual_up(
        self, count: int, model: str | None = None, script: Mapping[str, float] | None = None
    ) -> Virtual:
        body = {"count": count, "model": model, "script": script}
        given = {key: value for key, value in body.items() if value is not None}
        return cast("Virtual", self._transport.call_streaming("/virtual", given, self._progress))

    def virtual_down(self) -> Virtual:
        return cast("Virtual", self._transport.call("DELETE", "/virtual"))

    def virtual_fault(self, device: str, kind: str) -> Virtual:
        return cast(
            "Virtual", self._transport.call("POST", route("virtual", device, "fault"), {"kind": kind})
        )
