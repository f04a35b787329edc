"""`dumpsys` and `cmd gpu vkjson`, laid out as Android does."""

import json
import signal
import time
from collections.abc import Collection

from virtual_device.device import Device
from virtual_device.hardware import SEVERE
from virtual_device.layout import APP_UID, PACKAGE

_ARM_VENDOR_ID = 0x13B5
_EXTENSIONS = ("VK_ARM_data_graph", "VK_ARM_data_graph_neural_accelerator_statistics", "VK_ARM_tensors")


def _flag(value: object) -> str:
    return "true" if value else "false"


def battery(device: Device) -> list[str]:
    override = device.hardware.battery_override
    level = 8 if "low-battery" in device.faults else 90
    values = {
        "ac": 0,
        "usb": 1,
        "status": 2,
        "level": level,
        "temp": 450 if device.is_hot() else 280,
        **override,
    }
    return [
        "Current Battery Service state:",
        *(["  (UPDATES STOPPED -- use 'reset' to restart)"] if override else []),
        f"  AC powered: {_flag(values['ac'])}",
        f"  USB powered: {_flag(values['usb'])}",
        "  Wireless powered: false",
        "  Dock powered: false",
        "  Max charging current: 500000",
        "  Max charging voltage: 5000000",
        f"  status: {values['status']}",
        "  health: 2",
        "  present: true",
        f"  level: {values['level']}",
        "  scale: 100",
        f"  voltage: {3500 + 8 * values['level']}",
        f"  temperature: {values['temp']}",
        "  technology: Li-ion",
    ]


def _rows(cpu: float, gpu: tuple[float, int], skin: float, status: int, *, shared: bool) -> list[str]:
    """MediaTek's phones give the CPU's reading as that of every part of the chip."""
    parts = (("GPU", 1), ("NPU", 9), ("TPU", 9), ("SOC", 13))
    chip = [(name, kind, cpu, status) for name, kind in parts] if shared else [("GPU", 1, *gpu)]
    return [
        f"\tTemperature{{mValue={value}, mType={kind}, mName={name}, mStatus={level}}}"
        for name, kind, value, level in (("CPU", 0, cpu, status), *chip, ("skin", 3, skin, status))
    ]


def _temperatures(rise: float, status: int, faults: Collection[str]) -> list[str]:
    cpu, gpu, skin = 35.0 + 2 * rise, (34.0 + 2 * rise, status), 30.0 + rise
    if shared := "shared-sensor" in faults:
        cpu, skin = 57.9 + 2 * rise, max(skin, 38.0)
    if "hot-gpu" in faults:
        gpu, shared = (95.0, SEVERE), False
    elif "warm" in faults:  # These readings are invented, to be past the lab's limits.
        gpu, skin = (84.0, status), 48.5
    return _rows(cpu, gpu, skin, status, shared=shared)


def thermal(device: Device) -> list[str]:
    """As on a phone, the cached temperatures are stale, and the overall status follows only the skin."""
    has_sensors, override = "no-sensor" not in device.faults, device.hardware.thermal_override
    status = SEVERE if has_sensors and device.is_hot() else 0
    device.hardware.read_sensors()
    device.publish_clock()
    shared = "shared-sensor" in device.faults
    current = [
        "HAL connection:",
        "\tThermalHAL AIDL 2  connected: yes",
        "Current temperatures from HAL:",
        *_temperatures(19.0 if status else round(12 * min(device.warming(), 1), 1), status, device.faults),
        "Current cooling devices from HAL:",
        f"\tCoolingDevice{{mValue={(21 if shared else 0) + (2 if status else 0)}, mType=3, mName=gpu-devfreq}}",
        "Temperature static thresholds from HAL:",
    ]
    return [
        f"IsStatusOverride: {_flag(override is not None)}",
        "ThermalEventListeners:",
        "\tcallbacks: 1",
        "ThermalStatusListeners:",
        "\tcallbacks: 1",
        f"Thermal Status: {status if override is None else override}",
        "Cached temperatures:",
        *(_rows(84.0, (83.0, 0), 48.5, 0, shared=shared) if has_sensors else []),
        f"HAL Ready: {_flag(has_sensors)}",
        *(current if has_sensors else []),
    ]


def power(device: Device) -> list[str]:
    stay_on = device.settings.number("global", "stay_on_while_plugged_in", 0)
    return [
        "POWER MANAGER (dumpsys power)",
        "",
        "Power Manager State:",
        f"  mWakefulness={'Awake' if device.is_awake() else 'Asleep'}",
        "  mWakefulnessChanging=false",
        "  mIsPowered=true",
        f"  mStayOn={_flag(stay_on)}",
        f"  mStayOnWhilePluggedInSetting={stay_on}",
    ]


def lock_settings(device: Device) -> list[str]:
    has_pin = "locked" in device.faults or "screen-lock" in device.faults
    return [
        "Current lock settings service state:",
        "",
        "User State:",
        "  User 0",
        "    Quality: 0",
        f"    CredentialType: {'PIN' if has_pin else 'NONE'}",
        "    SeparateChallenge: true",
    ]


def exit_info(device: Device, ours: bool) -> list[str]:
    lines = ["ACTIVITY MANAGER PROCESS EXIT INFO (dumpsys activity exit-info)"]
    exits = list(device.activity.exits) if ours else []
    lines += [f"  package: {PACKAGE}", f"    Historical Process Exit for uid={APP_UID}"] if exits else []
    for number, one in enumerate(exits):
        if one.cause != "died":
            reason = "10 (USER REQUESTED) subreason=21 (FORCE STOP) status=0"
        elif one.signal == signal.SIGKILL:
            reason = "3 (LOW_MEMORY) subreason=0 (UNKNOWN) status=0"
        elif one.signal:
            reason = f"5 (APP CRASH(NATIVE)) subreason=0 (UNKNOWN) status={one.signal}"
        else:
            reason = "2 (SIGNALED) subreason=0 (UNKNOWN) status=9"
        at = time.strftime("%Y-%m-%d %H:%M:%S.000", time.localtime(one.at_s))
        lines += [
            f"        ApplicationExitInfo #{number}:",
            f"          timestamp={at} pid={one.pid} realUid={APP_UID} packageUid={APP_UID} user=0",
            f"          process={PACKAGE} reason={reason}",
            "          importance=125 pss=0.00 rss=0.00 description=null state=empty trace=null",
        ]
    return lines


def surface_flinger(device: Device) -> list[str]:
    return ["SurfaceFlinger global state:", f"GLES: ARM, {device.gpu}, OpenGL ES 3.2 v1.virtual"]


def vkjson(device: Device) -> str:
    extensions = ("VK_KHR_swapchain", *(() if "no-nx" in device.faults else _EXTENSIONS))
    gpu = {
        "extensions": [{"extensionName": name, "specVersion": 1.0} for name in extensions],
        "properties": {"deviceName": device.gpu, "deviceType": 1.0, "vendorID": float(_ARM_VENDOR_ID)},
    }
    return json.dumps(
        {"devices": [gpu], "extensions": [], "layers": []}, indent="\t", separators=(",", " : ")
    )


SERVICES = {
    "SurfaceFlinger": surface_flinger,
    "battery": battery,
    "lock_settings": lock_settings,
    "power": power,
    "thermalservice": thermal,
}
