"""How long a person waits for a command, and what a lab costs while nobody asks for anything."""

import sys
import time
from collections.abc import Iterator

from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, in_turns, wall_s


def start_up(toy: bool) -> Iterator[Figure]:
    with labs.coordinator(simulated=1) as lab:
        job = lab.run(labs.SHARPEN)["id"]
        timers = {
            "click": lambda: labs.process_s(sys.executable, "-c", "import click"),
            "help": lambda: lab.command_s("--help"),
            "status": lambda: lab.command_s("status", job),
        }
        taken_s = in_turns(1 if toy else 21, timers)
    against = 'against `python -c "import click"`'
    yield Figure.slowdown(f"`nxlab --help`, {against}", "none", taken_s["help"], taken_s["click"], 2)
    yield Figure.slowdown(f"`nxlab status`, {against}", "simulated", taken_s["status"], taken_s["click"], 10)


def idle(toy: bool) -> Iterator[Figure]:
    count, window_s = (2, 0.2) if toy else (200, 33)  # long enough for every device to be probed
    with labs.coordinator(simulated=count) as lab:
        cpu_s = lab.cpu_s()
        waited_s = wall_s(lambda: time.sleep(window_s))
        share = (lab.cpu_s() - cpu_s) / waited_s
    what = f"CPU of an idle lab of {count} devices"
    yield Figure(what, "simulated", f"{100 * share:.1f} %", "one core", target="under 5 %", met=share < 0.05)
