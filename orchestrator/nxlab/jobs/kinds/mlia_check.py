"""Has MLIA check nxlab's cycles: once per VGFs, phone model, firmware and mode, and always with --mlia."""

import hashlib
import json
import threading
import time
from collections import defaultdict
from pathlib import Path

from nxlab.cycles.capture import with_mlia
from nxlab.cycles.mlia import Mlia
from nxlab.documents.results import Cycles
from nxlab.errors import LabError
from nxlab.jobs.library import StoredWorkload
from nxlab.store import workloads
from nxlab.store.artifacts import files_under
from nxlab.store.blobs import Blobs
from nxlab.store.database import Database
from nxlab.store.records import MliaCheckRecord
from nxlab_agent.contract import CAPTURE, File, Progress

MLIA_REPORT = "mlia-output.json"


class MliaChecker:
    def __init__(self, database: Database, blobs: Blobs, mlia: Mlia) -> None:
        self._database = database
        self._blobs = blobs
        self._mlia = mlia
        # So that equal runs which end together ask MLIA once.
        self._asking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def check(
        self,
        workload: StoredWorkload,
        cycles: Cycles,
        folder: Path,
        *,
        model: str | None,
        firmware: str | None,
        always: bool,
        progress: Progress,
    ) -> Cycles:
        """`folder` is the launch's. MLIA's report is left there."""
        vgfs = [workload.files[name].sha256 for name in workload.info.vgfs]
        key = _digest(vgfs, model, firmware, cycles["mode"])
        content, report = _content_digest(folder / CAPTURE, cycles["index"]), folder / MLIA_REPORT
        with self._asking[key]:
            with self._database.read() as connection:
                earlier = workloads.find_mlia_check(connection, key)
            if earlier and not always:
                if earlier.capture_digest == content and self._blobs.has(earlier.report):
                    # The counters are identical, so that report applies.
                    report.write_bytes(self._blobs.path(earlier.report).read_bytes())
                    return with_mlia(cycles, json.loads(report.read_bytes()))
                if earlier.agreed:
                    return {**cycles, "confirmation": "confirmed-earlier"}
            progress("confirming the cycles with MLIA")
            try:
                analysis = self._mlia.analyze(folder / CAPTURE, cycles["index"], workload.vgfs, progress)
                checked = with_mlia(cycles, analysis.document)
            except LabError as error:
                return {**cycles, "notes": [*cycles["notes"], f"Not confirmed by MLIA: {error.message}"]}
            report.write_text(json.dumps(analysis.document, indent=2))
            agreed = checked["confirmation"] == "confirmed"
            record = MliaCheckRecord(key, content, agreed, self._blobs.put(report), time.time())
            with self._database.write() as connection:
                workloads.put_mlia_check(connection, record)
            return {**checked, "notes": [*checked["notes"], *analysis.notes]}


def _content_digest(root: Path, index: int) -> str:
    """Hashes the counters and what they are read with. The JSON documents differ in handles alone."""
    files = {name: File.of(path).sha256 for name, path in files_under(root).items() if path.suffix != ".json"}
    return _digest(files, index)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
