"""Runs jobs on virtual devices behind two SSH hosts while things break; see benchmarks/README.md.

    python benchmarks/chaos.py --database sqlite|postgresql

The seed fixes the jobs and the faults, though not where in a job each fault lands. Exits 1 if an
invariant is broken. It needs Docker, sshd and, for PostgreSQL, its server programs.
"""

import contextlib
import itertools
import math
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import httpx
from chaos_checks import Evidence, violations
from chaos_jobs import Work
from chaos_lab import DEVICE_FAULTS, KILL_EXPORT, LAB_FAULTS, WORKER_FAULTS, ChaosLab, Fault

from nxlab.client import Client

_STALL_S = 300
_FAULTS_AN_EXPORT = 250


def plan_faults(lab: ChaosLab, count: int, exports: int, chance: random.Random) -> list[Fault]:
    """One in three hits the lab itself. Each kind has its turn before any comes again."""
    pools = [itertools.cycle(chance.sample(kinds, len(kinds))) for kinds in (LAB_FAULTS, DEVICE_FAULTS)]
    kinds = [next(pools[n % 3 > 0]) for n in range(count - exports)]
    planned = [
        Fault(kind, chance.choice(lab.targets(kind)), chance.uniform(1, 3 if kind in LAB_FAULTS else 8))
        for kind in kinds
    ]
    for n in range(exports):
        planned.insert(n * count // exports, Fault(KILL_EXPORT, KILL_EXPORT, chance.uniform(0, 2)))
    return planned


def run(
    folder: Path, database: str, jobs: int, devices: int, faults: int, seed: int, exports: int = 0
) -> Evidence:
    chance = random.Random(seed)
    with contextlib.ExitStack() as stack:
        lab = ChaosLab(stack, folder, database, devices, seed)
        before = {name: phone.snapshot() for name, phone in lab.phones.items()}
        _comes_true(lambda: sum(device["state"] == "idle" for device in lab.devices().values()) == devices)
        work = Work(lab, folder, chance)
        work.warm_up()
        _comes_true(lambda: _is_at_rest(lab))
        first = len(work.submitted)
        planned = plan_faults(lab, faults, exports, chance)
        coming, busy = list(planned), dict[str, Future[None]]()

        def has_room() -> bool:
            return len(lab.ask(lambda client: client.jobs(devices, state="queued"))["jobs"]) < devices // 2

        def start(fault: Fault) -> None:
            coming.remove(fault)
            if fault.target in busy:
                busy[fault.target].result()
            click.echo(f"job {len(work.submitted)}: {fault.kind} on {fault.target}", err=True)
            if fault.kind == KILL_EXPORT:
                # A bad model and a good one lose their first container, and then the next two their second.
                spared = sum(one.kind == KILL_EXPORT for one in coming) // 2 % 2
                busy[fault.target] = threads.submit(lab.kill_export, fault, work.submit_model(), spared)
            else:
                busy[fault.target] = threads.submit(lab.suffer, fault)

        def may_start(fault: Fault) -> bool:
            """Workers die more often than an export takes, so none would ever end if they did not wait for it."""
            is_exporting = KILL_EXPORT in busy and not busy[KILL_EXPORT].done()
            return not (is_exporting and fault.kind in (*WORKER_FAULTS, KILL_EXPORT))

        with ThreadPoolExecutor(len(lab.phones) + len(LAB_FAULTS) + 2) as threads:
            while len(work.submitted) < jobs and _comes_true(has_room):
                work.submit_next()
                # Paced by the jobs, so that faults land on a busy lab however fast this machine is.
                due = math.ceil(faults * (len(work.submitted) - first) / (jobs - first))
                for fault in coming[: due - (len(planned) - len(coming))]:
                    if may_start(fault):
                        start(fault)
            while coming and _comes_true(lambda: may_start(coming[0])):
                start(coming[0])
            for future in busy.values():
                future.result()
        _comes_true(lambda: _is_at_rest(lab) and _nights_are_over(lab))
        return _gather(lab, work, planned, before)


def _nights_are_over(lab: ChaosLab) -> bool:
    lab.note_jobs()
    return all(night["finished_at"] for night in lab.nights.values())


def _is_at_rest(lab: ChaosLab) -> bool:
    lab.do_as_a_person_would()
    return not lab.ask(Client.info)["busy"] and all(one["state"] == "idle" for one in lab.devices().values())


def _comes_true(condition: Callable[[], bool]) -> bool:
    """A lab that stalls is left to the invariants to describe."""
    deadline = time.monotonic() + _STALL_S
    while not (true := condition()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return true


def _gather(lab: ChaosLab, work: Work, faults: list[Fault], before: dict[str, Any]) -> Evidence:
    kept = lab.note_jobs()
    headers = {"Authorization": f"Bearer {lab.token}"}
    metrics = httpx.get(f"{lab.workers['worker-1'].url}/metrics", headers=headers, timeout=_STALL_S).text
    devices = lab.devices()
    damaged = lab.ask(Client.verify)["damaged"]
    for worker in lab.workers.values():
        worker.client.stop()  # or a probe might be among a device's processes
    return Evidence(
        script=lab.script,
        submitted=work.submitted,
        scored=work.scored,
        collected_until_s=lab.collected_until_s,
        faults=[fault for fault in faults if fault.ended_s],
        notices=lab.webhook.bodies,
        names={name: phone.device.name for name, phone in lab.phones.items()},
        launches={name: phone.launches() for name, phone in lab.phones.items()},
        before=before,
        after={name: _settled_snapshot(phone) for name, phone in lab.phones.items()},
        jobs=list(lab.jobs.values()),
        kept=kept,
        damaged=damaged,
        nights=list(lab.nights.values()),
        jobs_counted=sum(map(float, re.findall(r"^nxlab_jobs_finished_total\S* (\S+)$", metrics, re.M))),
        devices=devices,
    )


def _settled_snapshot(phone: Any) -> Any:
    """A probe that was cut off takes a moment to die."""
    deadline = time.monotonic() + 20
    while (snapshot := phone.snapshot())["processes"] and time.monotonic() < deadline:
        time.sleep(0.5)
    return snapshot


def summary(seen: Evidence) -> str:
    def counted(values: Any) -> str:
        return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())

    attempts = [attempt for job in seen.jobs for one in job["runs"] for attempt in one["attempts"]]
    lines = [
        f"jobs: {counted(job['state'] for job in seen.jobs)}",
        f"their kinds: {counted(job['kind'] for job in seen.jobs)}; {len(seen.nights)} nights",
        f"among them: {len(seen.scored)} with a data set, "
        f"{sum('sustain_s' in (job['plan'] or {}) for job in seen.jobs)} sustained, "
        f"{sum('sweep' in job['labels'] for job in seen.jobs)} of sweeps; gc removed {len(seen.jobs) - len(seen.kept)}",
        f"meant to fail: {list(seen.submitted.values()).count(False)}",
        f"faults: {len(seen.faults)} of {len({fault.kind for fault in seen.faults})} kinds, "
        f"with {sum(fault.kind == KILL_EXPORT for fault in seen.faults)} killed export containers",
        f"attempts: {counted(attempt['state'] for attempt in attempts)}",
        f"their errors: {counted(attempt['error']['code'] for attempt in attempts if attempt['error'])}",
        f"launches: {counted(one['outcome'] for each in seen.launches.values() for one in each)}",
        f"of the executable: {sum(not one['apk_sha256'] for each in seen.launches.values() for one in each)}",
        f"notices: {counted(notice['event'] for notice in seen.notices)}",
    ]
    for invariant, broken in violations(seen).items():
        lines.append(
            f"{invariant.replace('_', ' ')}: {f'BROKEN {len(broken)} time(s)' if broken else 'holds'}"
        )
        lines += [f"    {violation}" for violation in broken[:10]]
    return "\n".join(lines)


@click.command(help=__doc__)
@click.option("--database", type=click.Choice(["sqlite", "postgresql"]), default="sqlite")
@click.option("--jobs", type=click.IntRange(20), default=500)
@click.option("--devices", type=click.Choice([2, 4, 6, 8]), default=8)
@click.option("--faults", type=click.IntRange(0), default=120)
@click.option(
    "--exports",
    type=click.IntRange(0),
    help=f"How many of the faults kill an export's container. By default, one in {_FAULTS_AN_EXPORT}.",
)
@click.option("--seed", default=1)
def main(database: str, jobs: int, devices: int, faults: int, exports: int | None, seed: int) -> None:
    exports = min(faults, math.ceil(faults / _FAULTS_AN_EXPORT) if exports is None else exports)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still removes its containers
    folder, started = Path(tempfile.mkdtemp(prefix="nxlab-chaos-")), time.monotonic()
    click.echo(f"The lab and its logs are in {folder} until the run has passed.", err=True)
    seen = run(folder, database, jobs, devices, faults, seed, exports)
    click.echo(f"{database}, seed {seed}, {time.monotonic() - started:.0f} s\n{summary(seen)}")
    if any(violations(seen).values()):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
