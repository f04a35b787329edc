"""`devicectl`: faults, scripted timings and the journal. For root only, so it is out of adb's reach."""

import hashlib
import json
import os
from pathlib import Path

from virtual_device import faults, processes
from virtual_device.call import Call, CommandError
from virtual_device.device import Device
from virtual_device.layout import APP_DATA, SHELL_TMP, SHELL_UID, STATE, set_flag
from virtual_device.properties import Settings

_EVERY_TRANSFER = 2**30
_USAGE = "usage: devicectl ready | fault KIND | script JSON | journal | snapshot"


def run(device: Device, call: Call, words: list[str]) -> None:
    try:
        match words:
            case ["ready"]:
                if not (device.booted and device.adbd.pid):
                    raise CommandError("adbd is down, or the device is booting", 1)
            case ["fault", text]:
                if text == "reboot":
                    device.reboot()
                else:
                    with device.lock:
                        _inject(device, *faults.parse(text))
                call.print(" ".join(device.faults))
            case ["script", text]:
                device.set_script(text)
            case ["journal"]:
                launches = [dict(entry) for entry in list(device.activity.journal)]
                call.print(json.dumps({"launches": launches, "installs": device.packages.install_count}))
            case ["snapshot"]:
                call.print(json.dumps(_snapshot(device)))
            case _:
                raise CommandError(_USAGE, 2)
    except ValueError as error:
        raise CommandError(str(error), 2) from None


def _inject(device: Device, kind: str, argument: str) -> None:
    on, gpu = device.faults, device.gpu
    if kind == "clear":
        on.clear()
        device.hardware.hot_until_s = 0
    elif kind != "adbd-restart":
        on[kind] = argument

    if device.gpu != gpu:  # A phone's driver changes only when it restarts.
        device.renew_boot_id()
    if kind in ("unplug", "adbd-restart"):
        device.adbd.stop(spared_session=device.activity.pid)
    if kind in ("clear", "adbd-restart"):
        on.pop("unplug", None)
        device.adbd.start()
    if kind == "heats":
        device.hardware.forget_work()
    if kind == "freeze":
        device.adbd.freeze()
    if kind == "locked":
        device.activity.kill("force-stop")
    if kind in ("cut-transfer", "clear"):
        with (STATE / "cut-transfer").open("wb") as cuts:
            cuts.truncate(0 if kind == "clear" else int(argument or _EVERY_TRANSFER))
        os.chown(STATE / "cut-transfer", SHELL_UID, SHELL_UID)
    for name in ("disk-full", "push-fails"):
        set_flag(STATE / name, name in on)
    device.packages.lock_storage("locked" in on)
    device.stick_layer("stuck-layer" in on)
    device.publish_clock()


def _describe(path: Path) -> str:
    try:
        if path.is_symlink():
            return f"link to {path.readlink()}"
        if not path.is_file():
            return "folder"
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except FileNotFoundError:
        return "just removed"


def _snapshot(device: Device) -> dict[str, object]:
    files = {
        os.path.join(folder, name): _describe(Path(folder, name))
        for root in (SHELL_TMP, APP_DATA)
        for folder, folders, names in os.walk(root)
        for name in sorted(folders + names)
    }
    with device.lock:
        return {
            "settings": {namespace: device.settings.table(namespace) for namespace in Settings.NAMESPACES},
            # A property cannot be deleted, and an empty one reads as an unset one does.
            "properties": {key: value for key, value in device.properties().items() if value},
            "fixed_performance": device.hardware.fixed_performance,
            "thermal_override": device.hardware.thermal_override,
            "apk_sha256": device.packages.app.sha256 if device.packages.app else None,
            "files": files,
            "processes": sorted(p.command for p in processes.unprivileged() if p.pid != device.adbd.pid),
        }
