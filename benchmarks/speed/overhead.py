"""What one run costs a phone besides the runner's own time."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from benchmarks.speed import by_hand, labs, seeding
from benchmarks.speed.figures import Figure, duration, require
from benchmarks.speed.labs import OPTIONS, SHARPEN, Shelf
from benchmarks.speed.relay import Relay

from nxlab.store.tables import attempts
from nxlab.workloads.prepare import prepare
from nxlab.workloads.sources import gather

_SCRIPT = "the by-hand script"
_PEERS = {_SCRIPT: by_hand.script, "Mobly": by_hand.mobly, "devlib": by_hand.devlib}
_ROUND_TRIP_S = 0.05


def local(toy: bool) -> Iterator[Figure]:
    rounds = 1 if toy else 9
    with labs.shelf(1) as shelf:
        yield from _compare(shelf, shelf.adb_port, "locally", 3, rounds, peer_rounds=rounds)


def remote(toy: bool) -> Iterator[Figure]:
    round_trip_s = 0.001 if toy else _ROUND_TRIP_S
    with labs.shelf(1) as shelf, Relay(shelf.adb_port, round_trip_s) as relay:
        # A peer takes over ten seconds here, nearly all of it waiting, so one round is steady.
        where = f"at {1000 * round_trip_s:g} ms round trip"
        yield from _compare(shelf, relay.port, where, 8, rounds=1 if toy else 5, peer_rounds=1)


class _Overhead(NamedTuple):
    before_s: float  # the first launch
    between_s: float
    after_s: float  # the last launch


def _compare(
    shelf: Shelf, port: int, where: str, target: float, rounds: int, peer_rounds: int
) -> Iterator[Figure]:
    (device,) = shelf.pool.list()

    def overhead(start: float, end: float) -> _Overhead:
        journal = json.loads(shelf.pool.control(device.name, "journal"))["launches"]
        launches = [launch for launch in journal if launch["started_s"] >= start]
        layers = [launch["layer"] for launch in launches]
        require(layers == [False] * OPTIONS["launches"] + [True], f"the launches had the layer so: {layers}")
        between_s = sum(later["started_s"] - earlier["ended_s"] for earlier, later in pairwise(launches))
        return _Overhead(launches[0]["started_s"] - start, between_s, end - launches[-1]["ended_s"])

    def ours() -> None:
        start, job, end = time.time(), lab.run(subject), time.time()
        with seeding.opened(lab.home) as database, database.read() as connection:
            attempt = connection.execute(sa.select(attempts).where(attempts.c.job_id == job["id"])).one()
        taken["nxlab"].append(overhead(attempt.started_at, attempt.released_at))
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
        subject = lab.client.subject(SHARPEN)
        lab.run(subject)  # sends the files
        for number in range(rounds):
            ours()
            theirs("floor", tools[_SCRIPT], by_hand.run_at_once)
            for name, tool in tools.items() if number < peer_rounds else ():
                theirs(name, tool, by_hand.run)

    def phases(name: str) -> str:
        return ", ".join(duration(statistics.median(column)) for column in zip(*taken[name], strict=True))

    total_s = {name: statistics.median(map(sum, each)) for name, each in taken.items()}
    for name in tools:
        what, least = f"Overhead of one run {where}, against {name}", target if name == _SCRIPT else 1
        yield Figure.speedup(what, "virtual", total_s["nxlab"], total_s[name], least)
    yield Figure(
        "Before, between and after the launches, against the script",
        "virtual",
        phases("nxlab"),
        phases(_SCRIPT),
    )
    floor = f"{total_s[_SCRIPT] / total_s['floor']:.2f}× less than the script"
    yield Figure(
        "The floor: the script's steps in one adb call", "virtual", "", duration(total_s["floor"]), floor
    )
    yield Figure(
        "Overhead from submitting to reading the judged result", "virtual", duration(total_s["waited"])
    )
