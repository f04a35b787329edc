"""The chaos benchmark's invariants. Each sets nxlab's account against what the devices and the benchmark saw."""

import itertools
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import Any

from chaos_jobs import JOBS_A_NIGHT
from chaos_lab import SLOW_FACTOR, Fault, Script

Document = dict[str, Any]

_SPOILS_A_LAUNCH = ("wrong-output", "crash", "hang")
_SPOILS_A_CAPTURE = ("no-layer", "empty-capture", "zero-capture", "incomplete-capture")
_CHANGES_CYCLES = ("no-statistics", "shader-fallback")
_SLOWS = {"slow": SLOW_FACTOR, "ramp": 2}  # in ways that no sensor shows
_CACHE = "/data/local/tmp/nxlab-cache"


@dataclass
class Evidence:
    script: Script
    # The benchmark's own notes.
    submitted: dict[str, bool]  # by name: whether its model is sound
    scored: set[str]  # the names of those that have a data set
    collected_until_s: float  # gc was never asked to remove a job that ended after this
    faults: list[Fault]
    notices: list[Document]  # as the webhook's far end got them
    # From the devices themselves, by id, and not through adb.
    names: dict[str, str]
    launches: dict[str, list[Document]]
    before: dict[str, Document]
    after: dict[str, Document]
    # nxlab's account.
    jobs: list[Document]  # with those that the lab made itself, for nights and reruns
    kept: set[str]  # the ids of those that gc has left
    damaged: list[Document]  # of the files that they need
    nights: list[Document]
    jobs_counted: float
    devices: dict[str, Document]


def no_job_is_lost(seen: Evidence) -> Iterator[str]:
    """Each passes, or fails because its workload is wrong or a device made it so."""
    for name in seen.submitted.keys() - {job["name"] for job in seen.jobs}:
        yield f"{name} is missing"
    for job in seen.jobs:
        if job["state"] not in ("passed", "failed"):
            yield f"{job['name']} ({job['id']}) is {job['state']}: {job['error']}"
        elif job["state"] == "failed" and seen.submitted.get(job["name"], True):
            device, launches = _last_attempt(seen, job) if job["runs"] else ("", [])
            causes = (*_SLOWS, *_CHANGES_CYCLES) if job["error"]["code"] == "regressed" else _SPOILS_A_LAUNCH
            if not any(_may_have_met(seen, device, one) & set(causes) for one in launches):
                yield f"{job['name']} ({job['id']}) failed with no fault to explain it: {job['error']}"
        if job["id"] not in seen.kept and not _ended_by(job, seen.collected_until_s):
            yield f"gc removed {job['name']} ({job['id']}), which was not old enough"
    for file in seen.damaged:
        yield f"{file['path']} is {file['problem']}"
    known = {job["id"] for job in seen.jobs}
    for night in seen.nights:
        if not night["finished_at"] or len(known.intersection(night["jobs"])) < JOBS_A_NIGHT:
            yield f"night {night['id']} is {night['state']}, with the jobs {night['jobs']}"


def no_job_is_counted_twice(seen: Evidence) -> Iterator[str]:
    for name, count in Counter(job["name"] for job in seen.jobs).items():
        if count > 1 and name in seen.submitted:
            yield f"{name} became {count} jobs"
    for job in seen.jobs:
        judged = [
            one for run in job["runs"] for one in run["attempts"] if one["state"] in ("passed", "failed")
        ]
        if len(judged) > 1:
            yield f"{job['name']} has {len(judged)} results"
    for night in seen.nights:
        if len(night["jobs"]) > JOBS_A_NIGHT:
            yield f"night {night['id']} has {len(night['jobs'])} jobs"
    of_nights = {job for night in seen.nights for job in night["jobs"]}
    others = sum(job["name"] not in seen.submitted and job["id"] not in of_nights for job in seen.jobs)
    if seen.jobs_counted != (expected := len(seen.submitted) + len(of_nights) + others):
        yield f"/metrics counts {seen.jobs_counted:g} jobs of {expected}"


def no_phone_runs_two_things_at_once(seen: Evidence) -> Iterator[str]:
    for device, launches in seen.launches.items():
        for launch in launches:
            if launch["overlapped"]:
                yield f"{device}: launch {launch['number']} ran beside another"
        turns = Counter(attempt for attempt, _ in itertools.groupby(_attempt(launch) for launch in launches))
        for attempt, count in turns.items():
            if count > 1:
                yield f"{device}: another attempt ran in the middle of {attempt}"


def no_bad_result_passes(seen: Evidence) -> Iterator[str]:
    """Every sample is the scripted time of a sound launch of that very attempt, on that very device."""
    totals = defaultdict(list)  # Only one graph is captured.
    for job in seen.jobs:
        if job["state"] != "passed" and not (
            job["state"] == "failed" and job["error"]["code"] == "regressed"
        ):
            continue
        (run,), plan, name = job["runs"], job["plan"], f"{job['name']} ({job['id']})"
        device, launches = _last_attempt(seen, job)
        sides = {f"{side}-": run["comparison"][side] for side in "ab"} if run["comparison"] else {"": run}
        shown = [sample for result in sides.values() for sample in result["latency_ms"]["samples"]]
        shown += [window["latency_ms"] for window in _windows(run)]
        last = _counted(seen, device, launches, plan, shown)
        capturing = plan["capture"] and all(subject["runner"] != "plain" for subject in job["subjects"])
        for (prefix, result), subject in zip(sides.items(), job["subjects"], strict=True):
            if result["outputs"]["passed"] is not True:
                yield f"{name} passed with a wrong or unchecked output"
            timed, captures = (
                [launch for its_name, launch in last.items() if its_name.startswith(prefix + kind)]
                for kind in ("launch-", "capture")
            )
            samples = result["latency_ms"]["samples"]
            if windows := _windows(result):
                yield from (
                    f"{name} {flaw}" for flaw in _sustained_flaws(seen, device, timed, plan, windows, samples)
                )
                continue
            wanted = len(samples) if prefix else plan["launches"]
            if not len(timed) == len(samples) == wanted or bool(captures) != capturing:
                yield f"{name} passed, but {device} ran only {sorted(last)}"
                continue
            for launch, claimed in itertools.zip_longest(timed + captures, result["launch_conditions"]):
                if flaw := _flaw(seen, device, launch, claimed, plain=subject["runner"] == "plain"):
                    yield f"{name} passed, though its {_launch_name(launch)} {flaw}"
            for sample, launch in zip(samples, timed, strict=True):
                if not _played(seen, device, launch, plan, sample):
                    true_ms = _scripted_ms(seen, device, launch, plan)
                    yield f"{name} shows {sample} ms where {device} played {true_ms} ms"
            met = {kind for launch in captures for kind in _may_have_met(seen, device, launch)}
            if capturing and met.isdisjoint(_CHANGES_CYCLES):
                totals[result["cycles"] and result["cycles"]["total"]].append(name)
    if len(totals) > 1 or not all(totals):
        yield f"one graph gave the cycle totals { ({total: names[0] for total, names in totals.items()}) }"


def no_setting_stays_changed(seen: Evidence) -> Iterator[str]:
    for device, after in seen.after.items():
        for part in ("settings", "properties", "fixed_performance", "processes"):
            if after[part] != seen.before[device][part]:
                yield f"{device}: {part} went from {seen.before[device][part]} to {after[part]}"
        if left := [
            path
            for path in after["files"]
            if "/runs/" in path or (path.startswith("/data/local/tmp") and not path.startswith(_CACHE))
        ]:
            yield f"{device}: {left[0]} was left behind"


def no_healthy_phone_ends_quarantined(seen: Evidence) -> Iterator[str]:
    for device in seen.names:
        if (state := seen.devices[device]["state"]) != "idle":
            yield f"{device} ended {state}: {seen.devices[device]['reason']}"
    harmed = {fault.target for fault in seen.faults}
    for notice in seen.notices:
        if notice["event"] == "device-quarantined" and notice["device"] not in harmed:
            yield f"{notice['device']} never had a fault, yet: {notice['text']}"


def no_fault_turns_a_bad_model_into_a_pass(seen: Evidence) -> Iterator[str]:
    """A bad model neither passes nor is published, and no model passes without the scores that would show it bad."""
    for job in seen.jobs:
        name, has_passed = f"{job['name']} ({job['id']})", job["state"] == "passed"
        if not seen.submitted.get(job["name"], True) and (has_passed or job["published"]):
            yield f"{name} has a bad model, yet is {job['state']}, and published as {job['published']}"
        if has_passed and job["name"] in seen.scored:
            (run,) = job["runs"]
            if not any(score["against"] == "target" for score in (run["quality"] or {}).get("scores", ())):
                yield f"{name} passed with no score against its targets"


INVARIANTS: tuple[Callable[[Evidence], Iterator[str]], ...] = (
    no_job_is_lost,
    no_job_is_counted_twice,
    no_phone_runs_two_things_at_once,
    no_bad_result_passes,
    no_setting_stays_changed,
    no_healthy_phone_ends_quarantined,
    no_fault_turns_a_bad_model_into_a_pass,
)


def violations(seen: Evidence) -> dict[str, list[str]]:
    return {invariant.__name__: list(invariant(seen)) for invariant in INVARIANTS}


def _ended_by(job: Document, time_s: float) -> bool:
    return bool(job["finished_at"]) and datetime.fromisoformat(job["finished_at"]).timestamp() <= time_s


def _windows(result: Document) -> list[Document]:
    return list(result["sustained"]["series"]) if result["sustained"] else []


def _sustained_flaws(
    seen: Evidence,
    device: str,
    timed: list[Document],
    plan: Document,
    windows: list[Document],
    samples: list[float],
) -> Iterator[str]:
    """A sustained run keeps its hot windows, so only those that met no fault have a known time."""
    if len(timed) != len(windows) or samples != [max(window["latency_ms"] for window in windows)]:
        yield f"shows {samples} ms for {len(windows)} windows, of the {len(timed)} that {device} ran"
    for launch, window in zip(timed, windows, strict=False):
        is_known = not (launch["hot"] or _may_have_met(seen, device, launch))
        if launch["outcome"] != "passed" or launch["layer"]:
            yield f"passed, though its {_launch_name(launch)} was not sound"
        elif is_known and not _played(seen, device, launch, plan, window["latency_ms"]):
            yield f"shows {window['latency_ms']} ms, which {device} did not play in {_launch_name(launch)}"


def _attempt(launch: Document) -> str:
    return re.findall(r"/[^./]+\.([^./]+)\.\d+/", launch["scenario"])[0]


def _launch_name(launch: Document) -> str:
    return re.findall(r"/out/([^/]+)/", " ".join(launch["arguments"]))[0]


def _last_attempt(seen: Evidence, job: Document) -> tuple[str, list[Document]]:
    (run,) = job["runs"]
    device, attempt = run["device"]["id"], run["attempts"][-1]["id"]
    return device, [launch for launch in seen.launches[device] if _attempt(launch) == attempt]


def _counted(
    seen: Evidence, device: str, launches: list[Document], plan: Document, shown: list[float]
) -> dict[str, Document]:
    """By name, the launches of one whole execution of each batch.

    A batch runs twice if its worker froze between collecting and storing it, and then either may be stored.
    """
    batches: dict[str, dict[str, dict[str, Document]]] = defaultdict(lambda: defaultdict(dict))
    for launch in launches:
        batch, nonce = launch["scenario"].partition("/in/")[0].rsplit("/", 1)
        batches[batch][nonce][_launch_name(launch)] = launch  # a throttled launch is redone

    def matches(execution: dict[str, Document]) -> int:
        return sum(_played(seen, device, one, plan, sample) for one in execution.values() for sample in shown)

    chosen = (max(reversed(executions.values()), key=matches) for executions in batches.values())
    return {name: launch for execution in chosen for name, launch in execution.items()}


def _played(seen: Evidence, device: str, launch: Document, plan: Document, sample_ms: float) -> bool:
    true_ms = _scripted_ms(seen, device, launch, plan)
    factors = (1, *(_SLOWS.get(kind, 1) for kind in _may_have_met(seen, device, launch)))
    return any(math.isclose(sample_ms, true_ms * factor, rel_tol=1e-5) for factor in factors)


def _may_have_met(seen: Evidence, device: str, launch: Document) -> set[str]:
    return {
        fault.kind.partition("=")[0]
        for fault in seen.faults
        if fault.target == device and fault.began_s <= launch["started_s"] <= fault.ended_s
    }


def _flaw(
    seen: Evidence, device: str, launch: Document, claimed: Document | None, *, plain: bool
) -> str | None:
    """`claimed` is the result's conditions for a timed launch, and None for a capture."""
    capturing = claimed is None
    sound = {"outcome": "passed", "layer": capturing, "hot": False, "capped": False}
    if claimed:
        sound["fixed_performance"] = claimed["fixed_performance"]  # a phone may refuse it
    blocked = any(f.kind == "settings-blocked" and f.target == device for f in seen.faults)
    if not plain and (not blocked or (claimed and claimed["screen_on"])):
        sound["awake"] = True
    if plain != (launch["apk_sha256"] is None):
        return "ran on the other kind of runner"
    if wrong := {key: launch[key] for key, value in sound.items() if launch[key] != value}:
        return f"had {wrong}"
    spoilers = (*_SPOILS_A_LAUNCH, "killed", *(_SPOILS_A_CAPTURE if capturing else ()))
    for fault in seen.faults:
        if (
            fault.target == device
            and fault.kind in spoilers
            and fault.on_s < launch["started_s"] < fault.clearing_s
        ):
            return f"ran under the fault {fault.kind}"
    return None


def _scripted_ms(seen: Evidence, device: str, launch: Document, plan: Document) -> float:
    """Draws again what the device drew for this launch."""
    script = seen.script
    chance = random.Random(f"{script.seed}/{seen.names[device]}/{launch['number']}")
    level_ms = script.latency_ms * math.exp(chance.gauss(0, script.launch_noise))
    iterations = int(launch["arguments"][launch["arguments"].index("--repeat") + 1])
    factors = [math.exp(chance.gauss(0, script.iteration_noise)) for _ in range(iterations)]
    return float(level_ms * median(factors[plan["warmup"] :] or factors))
