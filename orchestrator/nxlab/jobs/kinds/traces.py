"""Reads what the ETDumps of a .pte's launches add to a result: each instruction's time, and NX's counters."""

from collections.abc import Sequence
from pathlib import Path

from nxlab.cycles.capture_files import Capture
from nxlab.documents.jobs import Measurement
from nxlab.errors import LabError
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.jobs.library import StoredWorkload
from nxlab.runtimes.executorch import counters, timing
from nxlab.workloads import program
from nxlab.workloads.scenario import PROGRAM


def with_times(
    result: Measurement, session: Session, workload: StoredWorkload, launched: Sequence[Launched]
) -> Measurement:
    """Timed launches are preferred where they are traced, as collecting counters slows a capturing one down."""
    traced = [one for one in launched if timing.ETDUMP in one.launch.command.results]
    try:
        calls = [
            call
            for one in [one for one in traced if not one.launch.capture] or traced
            for call in timing.calls_of(timing.read_blocks(one.folder))[
                one.launch.capture.first if one.launch.capture else session.warmup["iterations"] :
            ]
        ]
    except LabError as error:  # The latency and the outputs were read already, and they stand.
        return {**result, "notes": [*result["notes"], f"The operators' times are missing: {error.message}"]}
    if not calls:
        return result
    instructions, split = timing.breakdown(program.stored(workload.files[PROGRAM].path), calls)
    return {**result, "instructions": instructions, "split_ms": split}


def capture_of(session: Session, workload: StoredWorkload, launched: Launched, scratch: Path) -> Capture:
    assert launched.launch.capture
    instructions = program.stored(workload.files[PROGRAM].path).instructions
    vgfs = {one.id: workload.files[one.vgf].path for one in instructions if one.vgf}
    calls = timing.calls_of(timing.read_blocks(launched.folder))
    return counters.capture_of(calls, launched.launch.capture, vgfs, session.device["gpu"] or "", scratch)
