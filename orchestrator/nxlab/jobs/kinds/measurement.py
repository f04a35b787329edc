"""Turns one side's launches into a checked result."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nxlab.cycles import capture
from nxlab.cycles.capture_files import CaptureError
from nxlab.documents.checks import Check
from nxlab.documents.convert import error_document
from nxlab.documents.export import has_real_times
from nxlab.documents.jobs import Comparison, Measurement, Provenance
from nxlab.documents.results import Cycles, Latency, OffNx, Outputs, Warmup
from nxlab.errors import Fault, LabError
from nxlab.jobs.kinds import conditions, output_checks, sustained, traces
from nxlab.jobs.kinds.equal_inputs import Launches
from nxlab.jobs.kinds.session import Launched, Session, each_window
from nxlab.jobs.library import StoredWorkload
from nxlab.report import wording
from nxlab.runtimes.interface import LaunchTiming, summarise
from nxlab.store.records import Side
from nxlab_agent.contract import CAPTURE

_NOTED_DRIFT_PERCENT = 10


@dataclass(frozen=True)
class JudgedRun:
    measurement: Measurement
    comparison: Comparison | None
    checks: list[Check]
    equal_inputs: Launches | None = None  # of a comparison with no data set


def timing_of(session: Session, launched: Launched) -> LaunchTiming:
    return launched.timing(session.warmup["iterations"])


@dataclass(frozen=True)
class Captured:
    """A capturing launch gave this. Without cycles there is a note, or else an error."""

    cycles: Cycles | None = None
    off_nx: list[OffNx] | None = None
    note: str | None = None
    error: LabError | None = None


def captured_by(session: Session, workload: StoredWorkload, launched: Launched) -> Captured:
    request = launched.launch.capture
    assert request is not None
    expected = capture.Expectation(request.mode, request.first, request.last, workload.info.pipelines)
    has_layer = workload.runtime.uses_capture_layer
    if not workload.info.needs_nx:
        return Captured()
    try:
        with session.artifacts.scratch() as scratch:
            in_etdump = functools.partial(traces.capture_of, session, workload, launched, scratch)
            decoded = capture.read(
                launched.folder / CAPTURE if has_layer else in_etdump,
                expect=expected,
                vgfs=workload.vgfs,
                synthetic=session.device["virtual"],
            )
    except CaptureError as error:
        if error.code == "no-statistics" and session.device["virtual"] and not has_layer:
            return Captured(
                note="No NX cycles: a virtual device's emulated driver gives ExecuTorch no counters."
            )
        return Captured(error=error)
    return Captured(decoded.cycles, decoded.off_nx, decoded.why_none)


def measure(session: Session, position: int, launched: Sequence[Launched]) -> Measurement:
    """A bad capture leaves the rest of the result standing, with the reason in `cycles_error`."""
    side, workload = session.sides[position], session.workloads[position]
    if len({(one.apk_sha256, one.firmware) for one in launched}) > 1:
        message = f"The runner or the firmware of {session.device['id']} changed between this run's batches."
        raise LabError(Fault.HOST, "changed-midway", message)  # no fault of the phone's
    timed = [one for one in launched if one.launch.capture is None]
    captured = [one for one in launched if one.launch.capture is not None]
    is_emulated = not has_real_times(session.device["kind"], side.backend)
    timing = summarise([timing_of(session, one) for one in timed], is_emulated)
    worst = timed[timing["latency_ms"]["samples"].index(timing["latency_ms"]["max"])]
    measured, launched = launched, each_window(launched)
    checked = _check_outputs(workload, launched)
    notes = [] if worst.sustained else _steadiness(timing["latency_ms"], session.warmup)
    notes += conditions.notes(launched[-1].conditions)
    notes += conditions.notes_of_cores([one.conditions for one in timed])
    if redos := sum(one.redos for one in launched):
        notes.append(f"Discarded and redone after cooling: {wording.count(redos, 'throttled launch')}.")
    counted = _cycles(session, workload, captured, notes)
    result: Measurement = {
        **timing,
        "warmup": session.warmup,
        "sustained": timed[-1].sustained if sustained.failure(timed[-1].sustained) else worst.sustained,
        "cycles": counted.cycles,
        "cycles_error": error_document(counted.error) if counted.error else None,
        "off_nx": counted.off_nx,
        "outputs": checked,
        "quality": None,
        "frames": None,
        "conditions": conditions.overall([one.conditions for one in timed]),
        "launch_conditions": [one.conditions for one in timed],
        "provenance": provenance(side, workload, launched[-1]),
        "notes": notes,
        "advice": [],
    }
    return traces.with_times(result, session, workload, measured)


def _steadiness(latency: Latency, warmup: Warmup) -> list[str]:
    drift = latency["drift_percent"] or 0
    if warmup["settled"] is False:
        return [f"Times were still falling after {warmup['iterations']} iterations. Give a longer --warmup."]
    if drift <= -_NOTED_DRIFT_PERCENT:
        cure = "Give a longer --warmup." if warmup["settled"] else "Leave out --warmup, or raise it."
        return [
            f"Times fell by {-drift:.0f} % within a launch, so the latency is not the settled one. {cure}"
        ]
    if drift >= _NOTED_DRIFT_PERCENT:
        return [f"Times rose by {drift:.0f} % within a launch. --sustain shows where that ends."]
    return []


def _cycles(
    session: Session, workload: StoredWorkload, captured: Sequence[Launched], notes: list[str]
) -> Captured:
    decoded = [(captured_by(session, workload, one), one) for one in captured]
    notes += {each.note for each, _ in decoded if each.note}
    if without := [each for each, _ in decoded if each.cycles is None]:
        return max(without, key=lambda each: each.error is not None)
    if decoded:
        decoded.sort(key=lambda pair: pair[0].cycles["total"] if pair[0].cycles else 0)
        median, launched = decoded[(len(decoded) - 1) // 2]
        # MLIA reads only the capture layer's folder.
        wanted = session.options.get("mlia") if workload.runtime.uses_capture_layer else False
        if median.cycles is None or wanted is False:
            return median
        cycles = session.mlia.check(
            workload,
            median.cycles,
            launched.folder,
            model=session.device["model"],
            firmware=launched.firmware,
            always=bool(wanted),
            progress=session.progress,
        )
        return replace(median, cycles=cycles)
    if session.plan["capture"] and not captured and workload.info.needs_nx:
        notes.append(f"No NX cycles: {conditions.why_no_capture(session)}")
    return Captured()


def _check_outputs(workload: StoredWorkload, launched: Sequence[Launched]) -> Outputs:
    """Returns the first failure among all the different outputs that the launches gave."""
    distinct: dict[tuple[tuple[str, str], ...], Launched] = {}
    for one in launched:
        if one.launch.keep_outputs:
            distinct.setdefault(tuple(sorted(one.output_hashes.items())), one)
    results = [(output_checks.check(workload, one), one) for one in distinct.values()]
    for position, (result, one) in enumerate(results):
        if result["passed"] is False:
            for check in result["checks"]:
                if position and check["passed"] is False:
                    check["message"] += f" (in {one.launch.name}; {results[0][1].launch.name} was right)"
            return result
    return results[0][0]


def provenance(
    side: Side, workload: StoredWorkload | None = None, launched: Launched | None = None
) -> Provenance:
    return {
        "workload": side.workload,
        "toolchain": side.export["toolchain"]["tag"] if side.export else None,
        "runner": launched.apk_sha256 if launched else None,
        "runner_name": side.runner.name
        if side.runner and launched and launched.apk_sha256 == side.runner.apk
        else None,
        "layer": launched.layer_sha256 if launched else None,
        "firmware": launched.firmware if launched else None,
        "vgfs": {name: workload.files[name].sha256 for name in workload.info.vgfs} if workload else {},
    }


def unmeasured(side: Side) -> Measurement:
    return {
        "latency_ms": None,
        "dispatches": [],
        "compile_ms": None,
        "session_memory_bytes": None,
        "warmup": None,
        "sustained": None,
        "cycles": None,
        "cycles_error": None,
        "off_nx": None,
        "outputs": {"passed": None, "checks": []},
        "quality": None,
        "frames": None,
        "conditions": {},
        "launch_conditions": [],
        "provenance": provenance(side),
        "notes": [],
        "advice": [],
    }
