"""Whether this worker can take work now."""

import os
import tempfile

from nxlab.errors import Fault, LabError
from nxlab.store import lab
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import UNAVAILABLE, Database, StatementError


def require_ready(database: Database, artifacts: Artifacts) -> None:
    """The caller has no token, so the message names no path or address."""
    try:
        with database.read() as connection:
            epoch = lab.epoch(connection)
    except (*UNAVAILABLE, StatementError):
        raise _not_ready("its database does not answer") from None
    try:
        if artifacts.epoch_file.read_text().strip() != epoch:
            raise _not_ready("its artifact folder is another lab's")
        with tempfile.TemporaryFile(dir=artifacts.scratch_root, buffering=0) as probe:
            probe.write(b"ready")
            os.fsync(probe.fileno())
        has_room = artifacts.has_room()
    except OSError:
        raise _not_ready("its artifact folder is away or cannot be written") from None
    if not has_room:
        raise _not_ready("its disk is full")


def _not_ready(why: str) -> LabError:
    return LabError(Fault.LAB, "not-ready", f"The lab is not ready: {why}.")
