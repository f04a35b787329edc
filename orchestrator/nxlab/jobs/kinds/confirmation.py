"""Has MLIA confirm nxlab's cycles: once per VGFs, phone model, firmware and mode, and always with --mlia."""

import hashlib
import json
import threading
import time
from collections import defaultdict
from pathlib import Path

import sqlalchemy as sa

from nxlab.documents.results import Cycles
from nxlab.errors import LabError
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.jobs.library import StoredWorkload
from nxlab.measurements.cycles.capture import with_mlia
from nxlab.store.artifacts import files_under
from nxlab.store.database import upsert
from nxlab.store.tables import confirmations
from nxlab_agent.contract import CAPTURE, File

MLIA_REPORT = "mlia-output.json"

# So that equal runs which end together ask MLIA once.
_asking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def confirm(session: Session, workload: StoredWorkload, cycles: Cycles, launched: Launched) -> Cycles:
    wanted = session.options.get("mlia")
    if wanted is False:
        return cycles
    vgfs = [workload.files[name].sha256 for name in workload.info.vgfs]
    key = _digest(vgfs, session.device["model"], launched.firmware, cycles["mode"])
    content = _content_digest(launched.folder / CAPTURE, cycles["index"])
    lab, report = session.lab, launched.folder / MLIA_REPORT
    with _asking[key]:
        with lab.database.read() as connection:
            earlier = connection.execute(sa.select(confirmations).where(confirmations.c.key == key)).first()
        if earlier and not wanted:
            if earlier.capture_digest == content and lab.blobs.has(earlier.report):
                # That report is of these very counters.
                report.write_bytes(lab.blobs.path(earlier.report).read_bytes())
                return with_mlia(cycles, json.loads(report.read_bytes()))
            if earlier.agreed:
                return {**cycles, "confirmation": "confirmed-earlier"}
        session.progress("confirming the cycles with MLIA")
        try:
            analysis = lab.mlia.analyze(
                launched.folder / CAPTURE, cycles["index"], workload.vgfs, session.progress
            )
            confirmed = with_mlia(cycles, analysis.document)
        except LabError as error:
            return {**cycles, "notes": [*cycles["notes"], f"Not confirmed by MLIA: {error.message}"]}
        report.write_text(json.dumps(analysis.document, indent=2))
        agreed = confirmed["confirmation"] == "confirmed"
        values = {
            "capture_digest": content,
            "agreed": agreed,
            "report": lab.blobs.put(report),
            "created_at": time.time(),
        }
        with lab.database.write() as connection:
            upsert(connection, confirmations, {"key": key, **values})
        return {**confirmed, "notes": [*confirmed["notes"], *analysis.notes]}


def _content_digest(root: Path, index: int) -> str:
    """Of the counters and what they are read with. The JSON documents differ in handles alone."""
    files = {name: File.of(path).sha256 for name, path in files_under(root).items() if path.suffix != ".json"}
    return _digest(files, index)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
