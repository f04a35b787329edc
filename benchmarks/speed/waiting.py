"""What clients that wait for their jobs cost the coordinator."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, require, wall_s

from nxlab.client import Client


def clients(toy: bool) -> Iterator[Figure]:
    count, settle_s, window_s = (3, 0.1, 0.2) if toy else (300, 15, 30)
    with labs.coordinator(simulated=1) as lab, ThreadPoolExecutor(count) as threads:
        lab.client.drain(lab.client.devices()["devices"][0]["id"])
        subject = lab.client.subject(labs.SHARPEN)
        jobs = [lab.client.submit(subject, **labs.OPTIONS)["id"] for _ in range(count)]

        def wait(job: str) -> str:
            with Client(home=lab.home.root) as client:
                return client.wait(job)["state"]

        ends = [threads.submit(wait, job) for job in jobs]
        try:
            time.sleep(settle_s)
            cpu_s = lab.cpu_s()
            waited_s = wall_s(lambda: time.sleep(window_s))
            share = (lab.cpu_s() - cpu_s) / waited_s
        finally:
            for job in jobs:
                lab.client.cancel(job)
        require({end.result() for end in ends} == {"cancelled"}, "a client missed the end of its job")
    what = f"CPU of a lab with {count} clients waiting for their jobs"
    yield Figure(what, "simulated", f"{100 * share:.1f} %", "one core", target="under 20 %", met=share < 0.2)
