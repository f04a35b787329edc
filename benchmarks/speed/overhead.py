"""What one run costs a phone besides the runner's own time."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

import sqlalchemy as sa
from benchmarks.speed import by_hand, labs, seeding
from benchmarks.speed.figures import Figure, duration, require, wall_s
from benchmarks.speed.labs import OPTIONS, SHARPEN, Shelf
from benchmarks.speed.relay import Relay

from nxlab.store.tables import attempts
from nxlab.workloads.prepare import prepare
from nxlab.workloads.sources import gather

_PEERS = {"the by-hand script": by_hand.script, "Mobly": by_hand.mobly, "devlib": by_hand.devlib}
_ROUND_TRIP_S = 0.05


def local(toy: bool) -> Iterator[Figure]:
    with labs.shelf(1) as shelf:
        yield from _compare(shelf, shelf.adb_port, "locally", 3, rounds=1 if toy else 9)


def remote(toy: bool) -> Iterator[Figure]:
    round_trip_s = 0.001 if toy else _ROUND_TRIP_S
    with labs.shelf(1) as shelf, Relay(shelf.adb_port, round_trip_s) as relay:
        # A peer takes over ten seconds here, nearly all of it waiting, so one round is steady.
        yield from _compare(shelf, relay.port, f"at {1000 * round_trip_s:g} ms round trip", 8, rounds=1)


def _compare(shelf: Shelf, port: int, where: str, target: float, rounds: int) -> Iterator[Figure]:
    (device,) = shelf.pool.list()

    def runner_s(since: float) -> float:
        journal = json.loads(shelf.pool.control(device.name, "journal"))["launches"]
        launches = [launch for launch in journal if launch["started_s"] >= since]
        layers = [launch["layer"] for launch in launches]
        require(layers == [False] * OPTIONS["launches"] + [True], f"the launches had the layer so: {layers}")
        return float(sum(launch["ended_s"] - launch["started_s"] for launch in launches))

    def ours_s() -> tuple[float, float]:
        since = time.time()
        job = lab.run(subject)
        waited_s = time.time() - since
        with seeding.opened(lab.home) as database, database.read() as connection:
            attempt = connection.execute(sa.select(attempts).where(attempts.c.job_id == job["id"])).one()
        running_s = runner_s(since)
        return attempt.released_at - attempt.started_at - running_s, waited_s - running_s

    def theirs_s(tool: by_hand.Tool) -> float:
        with labs.scratch() as out:
            since = time.time()
            taken_s = wall_s(lambda: by_hand.run(tool, out)) - runner_s(since)
            by_hand.check(out)
        by_hand.undo(tool)
        return taken_s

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
        ours, theirs = [], []
        for _ in range(rounds):
            ours += [ours_s() for _ in range(1 if rounds > 1 else 3)]
            theirs.append({name: theirs_s(tool) for name, tool in tools.items()})
    held_s, waited_s = (statistics.median(column) for column in zip(*ours, strict=True))
    for name in tools:
        baseline_s = statistics.median(each[name] for each in theirs)
        least = target if _PEERS[name] is by_hand.script else 1
        yield Figure.speedup(
            f"Overhead of one run {where}, against {name}", "virtual", held_s, baseline_s, least
        )
    yield Figure("The same, from submitting to reading the judged result", "virtual", duration(waited_s))
