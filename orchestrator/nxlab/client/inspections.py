"""Model Explorer, which runs at the lab."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from nxlab.client.base import Connection, StrPath
from nxlab.client.transport import route

if TYPE_CHECKING:
    from nxlab.documents.lab import Inspection


class InspectionCalls(Connection):
    def inspect(
        self, *, job: str | None = None, device: str | None = None, files: Sequence[StrPath] = ()
    ) -> Inspection:
        """It ends with `close_inspection`, or five minutes after the last `ask_inspection`."""
        body = {"job": job, "device": device, "files": [self._upload_one(file) for file in files]}
        given = {key: value for key, value in body.items() if value}
        return cast("Inspection", self._transport.call_streaming("/inspections", given, self._progress))

    def ask_inspection(
        self, inspection: str, method: str, path: str, content_type: str = "", body: bytes = b""
    ) -> tuple[int, dict[str, str], bytes]:
        """One HTTP request to Model Explorer, and its reply's status, headers and body."""
        query = {"method": method, "path": path, "content_type": content_type}
        address = route("inspections", inspection, "requests")
        with self._transport.open("POST", address, params=query, content=body) as response:
            status, headers = json.loads(response.headers["Nxlab-Reply"])
            return status, headers, response.read()

    def close_inspection(self, inspection: str) -> None:
        with self._transport.open("DELETE", route("inspections", inspection)):
            pass
