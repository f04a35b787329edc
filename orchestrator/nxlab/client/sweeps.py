"""Sweeps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from nxlab.client.base import StrPath
from nxlab.client.jobs import JobCalls
from nxlab.client.transport import FOLLOW_PATIENCE_S, route
from nxlab.errors import InputError

if TYPE_CHECKING:
    from nxlab.documents.requests import Options, Subject
    from nxlab.documents.sweeps import Sweep


class SweepCalls(JobCalls):
    def sweep(
        self,
        source: StrPath | Subject,
        vary: Mapping[str, Iterable[object]],
        *,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Sweep:
        """Submits each variant, as in `vary={"precision": ["int8", "int16"], "param.width": [8, 16]}`.

        Returns at once; see `wait_sweep`.
        """
        for key, values in vary.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"`vary` takes a list of values for {key!r}: write [{values!r}].")
        vary = {key: list(values) for key, values in vary.items()}
        body = {
            "subject": source if isinstance(source, dict) else self.subject(source, vary=vary),
            "vary": vary,
            "options": {key: value for key, value in options.items() if value is not None},
        }
        return cast("Sweep", self._start("/sweeps", body, request_id))

    def sweep_status(self, sweep_id: str) -> Sweep:
        return cast("Sweep", self._transport.call("GET", route("sweeps", sweep_id)))

    def wait_sweep(self, sweep_id: str) -> Sweep:
        """Returns it once every job has ended."""
        for row in self.sweep_status(sweep_id)["rows"]:
            if row["job"]["finished_at"] is None:
                self.wait(row["job"]["id"])
        return self._transport.patiently(lambda: self.sweep_status(sweep_id), FOLLOW_PATIENCE_S)

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        # The last first, so that no job starts in the place of one that was just cancelled.
        for row in reversed(self.sweep_status(sweep_id)["rows"]):
            if row["job"]["finished_at"] is None:
                self.cancel(row["job"]["id"])
        return self.sweep_status(sweep_id)

    def require_free_for_sweep(self, folder: StrPath) -> None:
        """Refuses now a folder that `save_sweep` would refuse."""
        from nxlab.client.result_folder import ResultFolder
        from nxlab.client.result_names import OF_A_SWEEP

        ResultFolder(Path(folder)).require_free(OF_A_SWEEP)

    def save_sweep(self, sweep: Sweep, folder: StrPath, texts: Mapping[str, str]) -> list[Path]:
        """Writes result.json, `texts` by name, and each job's files under its id, as `fetch` does."""
        return self._save(sweep, folder, {row["job"]["id"]: row["job"] for row in sweep["rows"]}, texts)

    def sweep_report(self, sweep_id: str) -> str:
        """The sweep's page, as HTML that stands alone."""
        with self._transport.open("GET", route("sweeps", sweep_id, "report")) as response:
            return response.read().decode()

    def sweep_rows(self, sweep_id: str) -> list[dict[str, object]]:
        """One for each variant and device, as `pandas.DataFrame` takes them."""
        from nxlab.report.sweep_table import flat

        return flat(self.sweep_status(sweep_id))
