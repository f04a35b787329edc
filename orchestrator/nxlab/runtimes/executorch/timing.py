"""Reads a launch's times: from the report of nxlab's runner, or from executor_runner's ETDump."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from nxlab import limits
from nxlab.documents.results import InstructionTime, TimeSplit
from nxlab.errors import Fault, LabError
from nxlab.runtimes.executorch import etdump
from nxlab.runtimes.executorch.etdump import Event
from nxlab.runtimes.interface import LaunchTiming
from nxlab.workloads.program import Instruction, Program

REPORT, ETDUMP = "timing.json", "model.etdp"
STATISTICS = "VGF_NEURAL_STATISTICS"

_EXECUTE, _LOAD = "Method::execute", "Program::load_method"
_DELEGATE, _OPERATOR, _KERNEL_PREFIX = "DELEGATE_CALL", "OPERATOR_CALL", "native_call_"
# These are the names of the events in which the VGF and the Vulkan delegate copy their inputs and outputs.
_COPIES = ("VGF_COPY_INPUTS", "VGF_COPY_OUTPUTS", "ETVK_COPY_INPUTS", "ETVK_COPY_OUTPUTS")
_Ms = Annotated[float, msgspec.Meta(gt=0, lt=2**53)]


class Report(msgspec.Struct):
    threads: int
    cores: list[int]
    load_ms: _Ms
    peak_kib: Annotated[int, msgspec.Meta(ge=0, lt=2**40)]
    iterations_ms: list[_Ms]


def read_report(folder: Path) -> Report:
    try:
        return msgspec.json.decode(_content(folder / REPORT), type=Report)
    except (ValueError, RecursionError):
        raise _bad(REPORT, "timing-damaged", "is cut short or damaged") from None


def from_report(folder: Path, warmup: int, repeat: int) -> LaunchTiming:
    report = read_report(folder)
    times_ms = _timed(REPORT, report.iterations_ms, warmup, repeat)
    peak = report.peak_kib * limits.KIB or None
    whole = [statistics.median(times_ms)]
    return LaunchTiming(times_ms, [("forward", "method")], whole, None, None, report.load_ms, peak)


def from_etdump(folder: Path, warmup: int, repeat: int) -> LaunchTiming:
    """Android's builds log their times to logcat, which drops lines, so the ETDump is the record."""
    blocks = read_blocks(folder)
    calls = calls_of(blocks)
    times_ms = _timed(ETDUMP, [_total_ms(call) for call in calls], warmup, repeat)
    if min(times_ms) <= 0:
        raise _bad(ETDUMP, "timing-invalid", "says that a whole iteration took no time")
    load_ms = sum(event.ms for block in blocks for event in block if event.name == _LOAD) or None
    whole = [statistics.median(times_ms)]
    return LaunchTiming(times_ms, [("forward", "method")], whole, None, None, load_ms)


def read_blocks(folder: Path) -> list[list[Event]]:
    try:
        return etdump.read(_content(folder / ETDUMP))
    except etdump.EtDumpError as error:
        raise _bad(ETDUMP, "timing-damaged", str(error)) from None


def calls_of(blocks: Sequence[list[Event]]) -> list[list[Event]]:
    return [block for block in blocks if any(event.name == _EXECUTE for event in block)]


def breakdown(program: Program, calls: Sequence[list[Event]]) -> tuple[list[InstructionTime], TimeSplit]:
    """Gives the median time of each instruction, in the program's order, and of each kind of work."""
    known = {one.id: one for one in program.instructions}
    each = [_by_instruction(call) for call in calls]
    instructions: list[InstructionTime] = []
    for number in sorted({number for call in each for number in call}):
        events = [call.get(number, []) for call in each]
        names = {event.name: event.is_in_delegate for call in events for event in call}
        source, is_partition = known.get(number, Instruction(id=number)), _DELEGATE in names
        kernel = next((name for name in names if name.startswith(_KERNEL_PREFIX)), "operator")
        partitions = sum(one["kind"] == "partition" for one in instructions)
        instructions.append(
            {
                "id": number,
                "kind": "partition" if is_partition else "operator",
                "name": f"partition {partitions + 1}"
                if is_partition
                else kernel.removeprefix(_KERNEL_PREFIX),
                "delegate": source.delegate,
                "median_ms": _median_ms(events, _DELEGATE, _OPERATOR),
                "operators": [
                    {"type": one.name, "spirv_id": None, "location": one.location} for one in source.operators
                ],
                "steps": [{"name": name, "median_ms": ms} for name, ms in _steps(events).items()],
            }
        )
    split: TimeSplit = {
        "total": statistics.median(map(_total_ms, calls)),
        "partitions": statistics.median(_ms(call, _DELEGATE) - _ms(call, *_COPIES) for call in calls),
        "copies": _median_ms(calls, *_COPIES),
        "operators": _median_ms(calls, _OPERATOR),
    }
    return instructions, split


def _by_instruction(call: list[Event]) -> dict[int, list[Event]]:
    found = defaultdict(list)
    for event in call:
        if event.instruction >= 0 and event.name != _EXECUTE:
            found[event.instruction].append(event)
    return found


def _steps(calls: Sequence[list[Event]]) -> dict[str, float]:
    """A delegate names its own steps. They are known by name and turn, as a name may come twice in one call."""
    times: dict[str, list[float]] = defaultdict(list)
    for call in calls:
        turns: dict[str, int] = defaultdict(int)
        for event in call:
            if event.is_in_delegate and event.name != STATISTICS:
                turns[event.name] += 1
                times[event.name + f" ({turns[event.name]})" * (turns[event.name] > 1)].append(event.ms)
    return {name: statistics.median(values) for name, values in times.items()}


def _ms(events: list[Event], *names: str) -> float:
    return sum(event.ms for event in events if event.name in names)


def _median_ms(calls: Sequence[list[Event]], *names: str) -> float:
    return statistics.median(_ms(call, *names) for call in calls)


def _total_ms(call: list[Event]) -> float:
    return _ms(call, _EXECUTE)


def _timed(name: str, times_ms: list[float], warmup: int, repeat: int) -> list[float]:
    if len(times_ms) != warmup + repeat:
        raise _bad(name, "timing-wrong-count", f"holds {len(times_ms)} iterations, not {warmup + repeat}")
    return times_ms[warmup:]


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise _bad(path.name, "timing-missing", "is missing")
    if path.stat().st_size > limits.MAX_PROFILE_BYTES:
        message = (
            f"{path.name} is past the limit of {limits.in_units(limits.MAX_PROFILE_BYTES)}. Lower --repeat."
        )
        raise LabError(Fault.WORKLOAD, "timing-too-large", message)
    return path.read_bytes()


def _bad(name: str, code: str, cause: str) -> LabError:
    return LabError(Fault.DEVICE, code, f"The runner's {name} {cause}, so the launch gives no timing.")
