"""What ten times the queue and history cost a scheduling pass, `nxlab jobs`, a scrape and the pages."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import httpx
from benchmarks.speed import labs, seeding
from benchmarks.speed.figures import Figure, in_turns, require, wall_s
from benchmarks.speed.labs import Coordinator

from nxlab.jobs.queue import matcher
from nxlab.server.coordinator.lab import Lab
from nxlab.store.tables import attempts, devices, hosts

_PAGES = ("", "jobs", "models", "models/sharpen", "jobs?search=nothing")


def measure(toy: bool) -> Iterator[Figure]:
    count, waiting, finished, rounds = (2, 20, 10, 1) if toy else (20, 10_000, 5_000, 21)
    with ExitStack() as stack:
        both = {times: stack.enter_context(labs.coordinator(simulated=count)) for times in (1, 10)}
        for times, lab in both.items():
            template = lab.run(labs.SHARPEN)["id"]
            with seeding.opened(lab.home) as database, database.write() as connection:
                connection.execute(hosts.update().values(drained="so that the queue stays"))
            seeding.add_history(lab.home, template, finished * times)
            seeding.add_backlog(lab.home, template, waiting * times)

        def compare(
            what: str, timer: Callable[[Coordinator], Callable[[], float]], most: float | None = 2
        ) -> Figure:
            taken_s = in_turns(rounds, {str(times): timer(lab) for times, lab in both.items()})
            sizes = f"{10 * waiting:,} waiting and {10 * finished:,} finished, against a tenth"
            return Figure.slowdown(f"{what}: {sizes}", "simulated", taken_s["10"], taken_s["1"], most)

        yield compare("`nxlab jobs`", lambda lab: functools.partial(lab.command_s, "jobs"))
        yield compare("A scrape", functools.partial(_get_timer, "metrics", stack))
        for path in _PAGES:
            # A search that finds nothing has to read every job, so it has no target.
            yield compare(
                f"The page /{path}",
                functools.partial(_get_timer, path, stack),
                None if "nothing" in path else 2,
            )
        yield compare(
            f"A scheduling pass that leases {count} devices", lambda lab: _pass_timer(lab, count, stack)
        )


def _get_timer(path: str, stack: ExitStack, lab: Coordinator) -> Callable[[], float]:
    http = stack.enter_context(
        httpx.Client(transport=httpx.HTTPTransport(uds=str(lab.home.socket())), timeout=60)
    )
    return lambda: wall_s(lambda: http.get(f"http://nxlab/{path}").raise_for_status())


def _pass_timer(served: Coordinator, count: int, stack: ExitStack) -> Callable[[], float]:
    """Ends the coordinator, and does its passes here instead."""
    served.process.kill()
    served.process.wait()
    lab = Lab(served.home, None, private=True)
    stack.callback(lab.database.close)
    lab.durable.wake = lambda workflow: None  # type: ignore[method-assign]  # there is no worker

    def one_pass_s() -> float:
        with lab.database.write() as connection:
            connection.execute(hosts.update().values(drained=None))
            connection.execute(devices.update().values(attempt_id=None))
            connection.execute(
                attempts.update().where(attempts.c.state == "running").values(state="cancelled")
            )
        return wall_s(
            lambda: require(
                matcher.match(lab.database, lab.transitions, lab.durable) == count,
                "a pass left a device free",
            )
        )

    return one_pass_s
