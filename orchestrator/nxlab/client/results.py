"""Gives a job's results as arrays, and as flat rows that `pandas.DataFrame` takes."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nxlab.client.jobs import JobCalls
from nxlab.client.transport import route
from nxlab.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nxlab.client.base import StrPath
    from nxlab.documents.bundles import BundleManifest
    from nxlab.documents.jobs import Job, Run
    from nxlab.report.layer_wording import LayerRow


def chosen_run(job: Job, device: str | None) -> Run:
    """Returns the run on `device`, or else the first with cycles, or else the first with any result."""
    measured = {run["device"]["id"]: run for run in job["runs"] if run["device"] and run["latency_ms"]}
    if not measured:
        raise InputError(f"Job {job['id']} has no result ({job['state']}). See `nxlab status {job['id']}`.")
    if device is not None and device not in measured:
        raise InputError(f"Job {job['id']} has no result from {device!r}. It has: {', '.join(measured)}.")
    return measured[device] if device else max(measured.values(), key=lambda run: bool(run["cycles"]))


class ResultCalls(JobCalls):
    """These calls give side B of a comparison. `device` chooses among a job's runs."""

    def bundle(self, name: str, folder: StrPath) -> BundleManifest:
        """Saves what an engine needs of a job that passed, or of NAME@TAG, as `fetch` would. Returns its manifest."""
        import json
        import zipfile

        from nxlab.client import transfers
        from nxlab.client.result_folder import ResultFolder
        from nxlab.documents.bundles import MANIFEST

        with tempfile.TemporaryDirectory(prefix="nxlab-") as scratch:
            transfers.get_file(
                self._transport, route("jobs", name, "bundle"), zipped := Path(scratch, "bundle.zip")
            )
            with zipfile.ZipFile(zipped) as archive:
                manifest: BundleManifest = json.loads(archive.read(MANIFEST))
                ResultFolder(Path(folder)).replace(archive.extractall, manifest["job"], command="bundle")
        return manifest

    def layers(self, job_id: str, device: str | None = None) -> list[LayerRow]:
        """Lists the layers, costliest first. A run with no NX cycles has none."""
        from nxlab.report.layer_wording import rows

        cycles = chosen_run(self.job(job_id), device)["cycles"]
        return rows(cycles) if cycles else []

    def outputs(
        self, job_id: str, device: str | None = None, *, real: bool = False
    ) -> dict[str, NDArray[Any]]:
        """Returns the device's .npy and .png outputs by file name, in the VGF's layout.

        With `real`, those of a model that the lab exported are dequantised.
        """
        from nxlab.client import arrays

        job = self.job(job_id)
        ran_on, report = chosen_run(job, device)["device"], job["subjects"][-1]["export"]
        if real and report is None:
            raise InputError(
                f"Job {job['id']} exported no model, so its scales are unknown. Leave out `real`."
            )
        tensors = {tensor["file"]: tensor for tensor in report["outputs"]} if real and report else {}
        folder = f"{ran_on and ran_on['id']}/{'b/' if job['kind'] == 'compare' else ''}outputs/"
        found = {}
        for file in self._transport.call("GET", route("jobs", job["id"], "files"))["files"]:
            name = file["path"].removeprefix(folder)
            if name != file["path"] and name.lower().endswith((".npy", *arrays.IMAGES)):
                path = route("jobs", job["id"], "files", *file["path"].split("/"))
                with self._transport.open("GET", path) as response:
                    array = arrays.load(name, response.read())
                found[name] = arrays.real(array, tensors[name]) if name in tensors else array
        return found
