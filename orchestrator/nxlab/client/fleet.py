"""Devices, hosts and virtual devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from nxlab.client.base import Connection
from nxlab.client.transport import route

if TYPE_CHECKING:
    from nxlab.documents.lab import Devices, Hosts, Virtual


class FleetCalls(Connection):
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
        """`device` is an id or a selector. Release it by the id in the device's `reservation`."""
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
