"""Measures nxlab beside its baselines, and prints a Markdown table: python -m benchmarks.speed [ROW...]"""

import os
import platform
import signal
import sys
import time
import traceback
from pathlib import Path

import click
import psutil
from benchmarks.speed import (
    bulk,
    busy,
    commands,
    cpu_runner,
    decoding,
    demo,
    exports,
    growth,
    labs,
    overhead,
    room,
    samples,
    traffic,
    waiting,
)
from benchmarks.speed.figures import HEADER

ROWS = {
    "demo": demo.first_result,  # before any other row builds an image
    "overhead": overhead.local,
    "overhead-remote": overhead.remote,
    "traffic": traffic.calls_and_bytes,
    "busy-virtual": busy.virtual,
    "busy-simulated": busy.simulated,
    "thousand": busy.thousand,
    "cpu": room.cpu,
    "workers": room.workers,
    "growth": growth.measure,
    "decoder": decoding.measure,
    "export": exports.export,
    "edit": exports.edit,
    "lowering": exports.lowering,
    "cpu-runner": cpu_runner.latency,
    "start-up": commands.start_up,
    "memory": traffic.memory,
    "samples": samples.device_time,
    "samples-memory": samples.memory,
    "scoring": bulk.scoring,
    "upload": bulk.upload,
    "history": bulk.history,
    "sizes": bulk.sizes,
    "idle": commands.idle,
    "waiting": waiting.clients,
}


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--toy", is_flag=True, help="Tiny sizes, which show only that the benchmarks run.")
def main(rows: tuple[str, ...], toy: bool) -> None:
    """Measure ROWS, or all of them. The exit code is 1 if one broke; a missed target is only reported."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its devices are removed
    print(f"{_machine()}{' Toy sizes: these figures mean nothing.' if toy else ''}\n\n{HEADER}", flush=True)
    broken = []
    for name in rows or ROWS:
        started, load = time.monotonic(), os.getloadavg()[0]
        try:
            for figure in ROWS[name](toy):
                print(figure, flush=True)
        except Exception:
            traceback.print_exc()
            broken.append(name)
        labs.note(f"{name}: {time.monotonic() - started:.0f} s; load average {load:.1f} before it")
    if broken:
        sys.exit(f"These broke: {', '.join(broken)}.")


def _machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    return (
        f"{os.cpu_count()} cores ({model or platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}."
    )


if __name__ == "__main__":
    main()
