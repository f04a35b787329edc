"""What one run costs a phone besides the runner's own time."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from benchmarks.speed import by_hand, labs, seeding
from benchmarks.speed.figures import Figure, duration, require
from benchmarks.speed.labs import OPTIONS, SHARPEN, Shelf
from benchmarks.speed.relay import Relay

from nxlab.runtimes.scenario.prepare import prepare
from nxlab.store.tables import attempts
from nxlab.workloads.sources import gather

_SCRIPT = "the by-hand script"
_PEERS = {_SCRIPT: by_hand.script, "Mobly": by_hand.mobly, "devlib": by_hand.devlib}
_ROUND_TRIP_S = 0.05
_EXECUTABLE = "/opt/runner/scenario_runner/binaries/bin/scenario-runner"  # in a virtual device
# Against the script and Mobly, by the kind of runner.
_LOCAL_TARGETS = {"apk": 1.2, "executable": 2.0}
_REMOTE_TARGETS = {"apk": 20.0}


def local(toy: bool) -> Iterator[Figure]:
    rounds = 1 if toy else 9
    with labs.shelf(1) as shelf:
        yield from _compare(shelf, shelf.adb_port, "locally", _LOCAL_TARGETS, rounds, peer_rounds=rounds)


def remote(toy: bool) -> Iterator[Figure]:
    round_trip_s = 0.001 if toy else _ROUND_TRIP_S
    with labs.shelf(1) as shelf, Relay(shelf.adb_port, round_trip_s) as relay:
        # A peer takes over ten seconds here, nearly all of it waiting, so one round is steady.
        where = f"at {1000 * round_trip_s:g} ms round trip"
        yield from _compare(shelf, relay.port, where, _REMOTE_TARGETS, rounds=1 if toy else 5, peer_rounds=1)


class _Overhead(NamedTuple):
    before_s: float  # the first launch
    between_s: float
    after_s: float  # the last launch


def _compare(
    shelf: Shelf, port: int, where: str, targets: Mapping[str, float], rounds: int, peer_rounds: int
) -> Iterator[Figure]:
    (device,) = shelf.pool.list()

    def overhead(start: float, end: float, *, captures: bool = True) -> _Overhead:
        journal = json.loads(shelf.pool.control(device.name, "journal"))["launches"]
        launches = [launch for launch in journal if launch["started_s"] >= start]
        layers = [launch["layer"] for launch in launches]
        require(
            layers == [False] * OPTIONS["launches"] + [True] * captures,
            f"the launches had the layer so: {layers}",
        )
        between_s = sum(later["started_s"] - earlier["ended_s"] for earlier, later in pairwise(launches))
        return _Overhead(launches[0]["started_s"] - start, between_s, end - launches[-1]["ended_s"])

    def ours(kind: str) -> None:
        start, job, end = time.time(), lab.run(subjects[kind], captures=kind == "apk"), time.time()
        with seeding.opened(lab.home) as database, database.read() as connection:
            attempt = connection.execute(sa.select(attempts).where(attempts.c.job_id == job["id"])).one()
        taken[kind].append(overhead(attempt.started_at, attempt.released_at, captures=kind == "apk"))
        if kind == "apk":
            taken["waited"].append(overhead(start, end))

    def theirs(name: str, tool: by_hand.Tool, run: Callable[[by_hand.Tool, Path], None]) -> None:
        with labs.scratch() as out:
            start = time.time()
            run(tool, out)
            taken[name].append(overhead(start, time.time()))
            by_hand.check(out)
        by_hand.undo(tool)

    taken: dict[str, list[_Overhead]] = defaultdict(list)
    with ExitStack() as stack:
        folder = stack.enter_context(labs.scratch())
        stack.enter_context(by_hand.adb_environment(port, folder))
        source = gather(SHARPEN)
        by_hand.stage(device.serial, prepare(source.files, source.entry, folder).files)
        tools = {}
        for name, peer in _PEERS.items():
            try:
                tools[name] = stack.enter_context(peer(device.serial))
            except by_hand.Unavailable as error:
                yield Figure(
                    f"Overhead of one run {where}, against {name}", "virtual", f"not measured: {error}"
                )
        lab = stack.enter_context(labs.coordinator(adb_port=port))
        subjects = {"apk": lab.client.subject(SHARPEN)}
        lab.run(subjects["apk"])  # sends the files
        if "executable" in targets:
            (program := folder / "scenario-runner").write_bytes(tools[_SCRIPT].exec_out(f"cat {_EXECUTABLE}"))
            apk, layer = shelf.pool.stand_ins()
            lab.client.add_runner(apk, layer, name="app")
            lab.client.add_runner(program, name="plain")
            subjects = {
                kind: {**subjects["apk"], "runner": name}
                for kind, name in (("apk", "app"), ("executable", "plain"))
            }
            lab.run(subjects["apk"])
            lab.run(subjects["executable"], captures=False)
        for number in range(rounds):
            for kind in targets:
                ours(kind)
            theirs("floor", tools[_SCRIPT], by_hand.run_at_once)
            for name, tool in tools.items() if number < peer_rounds else ():
                theirs(name, tool, by_hand.run)

    def phases(name: str) -> str:
        return ", ".join(duration(statistics.median(column)) for column in zip(*taken[name], strict=True))

    total_s = {name: statistics.median(map(sum, each)) for name, each in taken.items()}
    for name in tools:
        for kind, target in targets.items():
            what = f"Overhead of one run {where} with the {kind}, against {name}"
            yield Figure.speedup(
                what, "virtual", total_s[kind], total_s[name], 1 if name == "devlib" else target
            )
    yield Figure(
        "Before, between and after the launches, against the script",
        "virtual",
        "; ".join(map(phases, targets)),
        phases(_SCRIPT),
    )
    floor = f"{total_s[_SCRIPT] / total_s['floor']:.2f}× less than the script"
    yield Figure(
        "The floor: the script's steps in one adb call", "virtual", "", duration(total_s["floor"]), floor
    )
    yield Figure(
        "Overhead from submitting to reading the judged result", "virtual", duration(total_s["waited"])
    )
