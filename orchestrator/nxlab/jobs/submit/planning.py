"""Decides how a job is run and where."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from nxlab.documents.export import NX_BACKENDS, has_real_times
from nxlab.documents.jobs import Plan
from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import views
from nxlab.fleet.selectors import Target, parse
from nxlab.fleet.views import DeviceState
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.jobs.library import StoredWorkload
from nxlab.limits import MAX_ITERATIONS, MAX_LAUNCHES
from nxlab.settings import VIRTUAL_HOST
from nxlab.spec import measurement
from nxlab.spec.options import Options
from nxlab.spec.rows import Place
from nxlab.stats.sequential import DEFAULT_MAX_PAIRS, DEFAULT_MAX_TIME_S
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.records import DeviceRecord, JobHead, Side
from nxlab.userfiles import did_you_mean

_OWN_VIRTUAL = f"kind=virtual,host={VIRTUAL_HOST}"
_SUSTAINED_PAIRS = 6
# A second launch shows outputs that differ between launches, and a second iteration those that depend on the first.
_CHECKING = {"launches": 2, "repeat": 2, "warmup": 1}
_ABOUT_TIMES = {"launches", "sustain_s", "max_latency_ms", "settle", "publish"}


def plan(options: Options, workloads: Sequence[StoredWorkload]) -> Plan:
    """An option wins over workload.toml, which wins over the lab's default. Both sides of a comparison run alike."""
    defaults, least = workloads[0].info.defaults.given(Place.WORKLOAD_TOML), options.get("launches", 0)
    result = cast(Plan, measurement.with_defaults(options, defaults))
    result["max_launches"] = options.get("max_launches", max(DEFAULT_MAX_PAIRS, least))
    if options.get("settle", "warmup" not in options and "warmup" not in defaults):
        result["settle"] = True
    if "sustain_s" in options:  # each launch is then a whole sustained run
        result["launches"] = options.get("launches", 1)
        result["max_launches"] = options.get("max_launches", max(_SUSTAINED_PAIRS, least))
    if len(workloads) == 2 and (
        "max_time_s" in options or not {"max_launches", "sustain_s"} & options.keys()
    ):
        result["max_time_s"] = options.get("max_time_s", DEFAULT_MAX_TIME_S)
        result["max_launches"] = options.get("max_launches", MAX_LAUNCHES)
    if least > result["max_launches"]:
        raise InputError("--launches is the least for each side, so it cannot be above --max-launches.")
    if result["repeat"] + result["warmup"] > MAX_ITERATIONS:
        raise InputError(f"--warmup and --repeat add up to more than {MAX_ITERATIONS} iterations. Lower one.")
    return result


def fitted(
    connection: Connection,
    full: Plan,
    job: JobHead,
    side: Side,
    workload: StoredWorkload,
    chosen: Sequence[Target],
    pool: VirtualPool,
) -> Plan:
    """Emulated times say nothing, so a run that can only get those launches just enough to check its outputs.

    What is compared, tracked or bounded is timed in full, as is anything on a device with scripted timings.
    """
    given = {*workload.info.defaults.given(Place.WORKLOAD_TOML), *job.options}
    if job.kind != "run" or job.role not in (None, "rerun") or given & _ABOUT_TIMES:
        return full
    if "virtual" not in given and "device" not in given:  # it means phones
        return full
    known, unscripted = devices.everything(connection), pool.unscripted()
    if not all(
        (one.kind == "host" or one.id in unscripted) and not has_real_times(one.kind, side.backend)
        for target in chosen
        for one in views.matching(known, target)
    ):
        return full
    brief = {key: value for key, value in full.items() if key != "settle"} | {"brief": True}
    return cast(Plan, brief | {key: value for key, value in _CHECKING.items() if key not in given})


def needs_nx(sides: Sequence[Side]) -> bool:
    return any(side.backend in NX_BACKENDS for side in sides)


def targets(connection: Connection, options: Options, sides: Sequence[Side]) -> list[Target]:
    """Returns a target for each run. A selector that matches no device, in any state, is refused."""
    count = options.get("virtual")
    selector = _OWN_VIRTUAL if count else options.get("device", "")
    known = devices.everything(connection)
    target = Target(selector, needs_nx=needs_nx(sides))
    found = views.matching(known, target)
    if not found:
        ordinary = views.selected(known, selector)
        raise _no_nx(ordinary) if ordinary else _no_match(connection, target, known)
    # A phone that was only plugged in to charge must not hold up a run for each model or device.
    found = [one for one in found if not (views.is_bystander(one) and _is_away(one))] or found
    each = options.get("each", "model" if sides[1:] else "device" if count and count > 1 else None)
    if count and each == "device":
        found = sorted(
            found,
            key=lambda device: (
                views.state(device) != DeviceState.IDLE,
                views.state(device) != DeviceState.BUSY,
            ),
        )[:count]
    if each == "device":
        return [replace(target, id=device.id) for device in sorted(found, key=lambda device: device.id)]
    models = sorted({(device.model, device.kind) for device in found if device.model})
    if each == "model" and models:
        return [replace(target, model=model, kind=kind) for model, kind in models]
    return [target]


def _is_away(device: DeviceRecord) -> bool:
    return bool(device.drained) or views.state(device) == DeviceState.OFFLINE


def _no_nx(ordinary: Sequence[DeviceRecord]) -> LabError:
    phones = views.listed([f"{device.id}: {device.gpu or device.model}" for device in ordinary])
    return InputError(
        f"This needs NX, and no device that it may use has one ({phones}). "
        "Submit the model with --backend cpu, which runs on any phone.",
        "no-nx",
    )


def _no_match(connection: Connection, target: Target, known: Sequence[DeviceRecord]) -> LabError:
    selector = target.selector
    reasons = [f"{device.id}: {target.mismatch(views.traits(device))}" for device in known]
    down = [host for host in devices.all_hosts(connection) if not host.up]
    reasons += [f"host {host.name} is down: {str(host.reason).rstrip('.')}" for host in down]
    hints = [
        did_you_mean(
            term.pattern, sorted({value for device in known for value in views.traits(device)[term.key]})
        )
        for term in parse(selector)
        if term.key != "kind" and not any(term.holds(views.traits(device)) for device in known)
    ]
    cure = "Connect a phone with USB debugging on, or try a virtual device with --virtual 1."
    if selector:
        cure = "`nxlab devices` lists what the lab has."
        for kind in ("host", "virtual"):
            if views.selected(known, f"kind={kind},{selector}"):
                cure = f"A selector means phones unless it names a kind: write kind={kind},{selector}."
    message = f"No device matches {target}" + (f" ({views.listed(reasons)})." if reasons else ".")
    return LabError(Fault.INPUT if selector else Fault.LAB, "no-match", f"{message}{''.join(hints)} {cure}")
