"""Finds what is wrong with the lab and how to cure it, for `nxlab doctor` and the readiness probe."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

from nxlab.containers.engine import connect
from nxlab.containers.images import Images
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Check, Diagnosis
from nxlab.errors import Fault, LabError
from nxlab.fleet import views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.hosts import OwnMachine
from nxlab.fleet.views import DeviceState
from nxlab.limits import in_units
from nxlab.report import wording
from nxlab.runners import registry
from nxlab.settings import LOCAL_HOST, OWN_MACHINE, VIRTUAL_HOST
from nxlab.store import devices, lab
from nxlab.store.artifacts import Artifacts
from nxlab.store.blobs import last_used
from nxlab.store.database import UNAVAILABLE, Database, StatementError
from nxlab.store.records import DeviceRecord
from nxlab_agent.contract import RunnerKind

_CURES = {
    DeviceState.OFFLINE: "Check its cable and its host. If it has left the lab, run `nxlab devices remove {id}`.",
    DeviceState.NEEDS_ATTENTION: "Do as it says, then run `nxlab devices resume {id}`.",
    DeviceState.QUARANTINED: "It is tried again by itself. Once it is mended, "
    "`nxlab devices resume {id}` returns it at once.",
    DeviceState.HELD: "It returns by itself once that has passed.",
}
_QUICK_S = 3
_ADD_RUNNER = "Run `nxlab runner add APK --layer FILE --name NAME`."


@dataclass(frozen=True)
class Doctor:
    database: Database
    artifacts: Artifacts
    images: Images
    fleet: Fleet

    def diagnose(self) -> Diagnosis:
        with self.database.write() as connection:
            devices.probe_all_again(connection)
        self.fleet.refresh()
        checks = [
            _disk(self.artifacts),
            quick_check(self.artifacts),
            *_docker(self.images),
            *_fleet(self.database),
            *_own_machine(self.fleet),
        ]
        return {
            "schema_version": SCHEMA_VERSION,
            "ok": all(check["ok"] is not False for check in checks),
            "checks": checks,
        }


def checked(name: str, ok: bool | None, detail: str, cure: str | None = None) -> Check:
    return {"name": name, "ok": ok, "detail": detail, "cure": None if ok else cure}


def _disk(artifacts: Artifacts) -> Check:
    detail = f"{in_units(artifacts.free_bytes())} free in {artifacts.root} on {socket.gethostname()}"
    try:
        artifacts.require_room()
    except LabError:
        return checked("disk", False, detail, "Run `nxlab gc`, or free some space.")
    return checked("disk", True, detail)


def quick_check(artifacts: Artifacts) -> Check:
    """Checks the files that were used last, for the few seconds that `nxlab doctor` can spare."""
    blobs, deadline, count = artifacts.blobs, time.monotonic() + _QUICK_S, 0
    stored = sorted(blobs, key=last_used, reverse=True)
    for path in stored:
        if time.monotonic() > deadline:
            break
        blobs.is_sound(path.name)
        count += 1
    detail = f"{count} of {len(stored)} checked"
    if damaged := blobs.set_aside():
        cure = "`nxlab verify` names them. Sending a file again mends it."
        return checked("stored files", False, f"{len(damaged)} damaged; {detail}", cure)
    return checked("stored files", True, detail)


def _docker(images: Images) -> Iterator[Check]:
    try:
        version = connect().version()["Version"]
    except LabError as error:
        yield checked("docker", False, "no engine: no export, MLIA or virtual devices", error.message)
        return
    yield checked("docker", True, f"engine {version}")
    described = images.describe()
    built, missing = (
        [image["name"] for image in described if bool(image["built"]) == flag] for flag in (True, False)
    )
    detail = f"built: {', '.join(built) or 'none'}" + (f"; not yet: {', '.join(missing)}" if missing else "")
    yield checked(
        "images",
        None if missing else True,
        detail,
        "Each is built when first needed, or by `nxlab images build NAME`.",
    )


def _fleet(database: Database) -> Iterator[Check]:
    with database.read() as connection:
        hosts, known = views.host_documents(connection), devices.everything(connection)
        default = next((runner for runner in registry.documents(connection) if runner["default"]), None)
    for host in hosts:
        if host["name"] not in (VIRTUAL_HOST, OWN_MACHINE) or host["state"] == "down":
            cure = "Install adb and run `adb start-server`" + (
                "." if host["name"] == LOCAL_HOST else " on that host; check that ssh reaches it."
            )
            detail = host["reason"] or wording.count(host["devices"], "device")
            yield checked(f"adb on {host['name']}", host["state"] != "down", detail, cure)
    if default is None:
        yield checked("runner", None, "none is registered, so each phone's own app is used", _ADD_RUNNER)
    elif default["kind"] == RunnerKind.EXECUTABLE:
        yield checked(
            "runner", None, f"{default['name']} is a plain executable, so there are no NX cycles", _ADD_RUNNER
        )
    elif default["layer_sha256"] is None:
        yield checked(
            "runner",
            None,
            f"{default['name']} has no capture layer, so each phone's own is used",
            _ADD_RUNNER,
        )
    else:
        yield checked("runner", True, f"{default['name']} ({default['sha256'][:12]}), with a capture layer")
    if not any(device.kind == "android" for device in known):
        yield checked("phones", None, "none found", "Connect one with USB debugging on, or use --virtual 1.")
    yield from (_device(device, has_runner=default is not None) for device in known if device.kind != "host")


def _device(device: DeviceRecord, *, has_runner: bool) -> Check:
    state, reason = views.state_and_reason(device)
    name = f"device {device.id}" + (" (virtual)" if views.is_virtual(device) else "")
    if state in _CURES:
        return checked(name, False, f"{state}: {reason}", _CURES[state].format(id=device.id))
    if not has_runner and device.health and device.health.runner_installed is False:
        return checked(name, False, "it has no Scenario Runner, and the lab has none to install", _ADD_RUNNER)
    return checked(name, True, f"{device.model}, {state}")


def _own_machine(fleet: Fleet) -> Iterator[Check]:
    for host in fleet.hosts:
        if isinstance(host, OwnMachine):
            for name, ok, detail, cure in host.host_driver.check():
                yield checked(f"host device: {name}", ok, detail, cure)


def require_ready(database: Database, artifacts: Artifacts) -> None:
    """Raises unless this worker can take work. The caller has no token, so no path or address is named."""
    try:
        with database.read() as connection:
            epoch = lab.epoch(connection)
    except (*UNAVAILABLE, StatementError):
        raise _not_ready("its database does not answer") from None
    try:
        if artifacts.epoch_file.read_text().strip() != epoch:
            raise _not_ready("its artifact folder is another lab's")
        with tempfile.TemporaryFile(dir=artifacts.scratch_root, buffering=0) as probe:
            probe.write(b"ready")
            os.fsync(probe.fileno())
        has_room = artifacts.has_room()
    except OSError:
        raise _not_ready("its artifact folder is away or cannot be written") from None
    if not has_room:
        raise _not_ready("its disk is full")


def _not_ready(why: str) -> LabError:
    return LabError(Fault.LAB, "not-ready", f"The lab is not ready: {why}.")
