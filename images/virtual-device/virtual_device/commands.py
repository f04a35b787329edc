"""Android's shell commands, with its wording and exit statuses."""

import re
import time

from virtual_device import control, dumpsys, logcat, pm, programs
from virtual_device.call import Call, CommandError
from virtual_device.device import Device
from virtual_device.layout import APP_UID, PACKAGE
from virtual_device.properties import Settings

_WRAPPERS = {"am": "activity", "input": "input", "pm": "package", "settings": "settings"}
_SERVICES = {*_WRAPPERS.values(), "battery", "gpu", "power", "thermalservice"}
_SHELL_PROPERTIES = ("debug.", "log.tag", "persist.log.tag")
_PROPERTY_VALUE_MAX = 92
_WAKE, _SLEEP, _POWER = {"WAKEUP", "224"}, {"SLEEP", "223"}, {"POWER", "26"}
_STAY_ON = {"false": 0, "ac": 1, "usb": 2, "wireless": 4, "dock": 8, "true": 15}


def run(device: Device, call: Call, words: list[str]) -> None:
    if words[0] in _WRAPPERS:
        words = ["cmd", _WRAPPERS[words[0]], *words[1:]]
    if call.uid == APP_UID and words[0] not in ("getprop", "log", "logcat"):
        raise CommandError(f"java.lang.SecurityException: Permission Denial: pid={call.pid}, uid={call.uid}")
    if "drowsy" in device.faults and words[2:5] == ["put", "global", "stay_on_while_plugged_in"]:
        device.time_screen_out()
    match words:
        case ["devicectl", *rest] if call.uid == 0:
            control.run(device, call, rest)
        case ["scenario-runner", program, *rest]:
            programs.run(device, call, program, rest)
        case ["logcat", *rest]:
            logcat.logcat(device.log, call, rest)
        case ["log", *rest]:
            logcat.write(device.log, call, rest)
        case ["reboot", *_] | ["svc", "power", "reboot", *_] | ["setprop", "sys.powerctl", "reboot"]:
            device.reboot()
        case ["cmd", "package", *rest] if device.booted:
            pm.run(device, call, rest)
        case _:
            with device.lock:
                _run_briefly(device, call, words)


def _run_briefly(device: Device, call: Call, words: list[str]) -> None:
    match words:
        case ["cmd", service, *_] if service not in _SERVICES or not device.booted:
            raise CommandError(f"cmd: Can't find service: {service}", 20)
        case ["getprop"]:
            call.print("\n".join(f"[{key}]: [{value}]" for key, value in device.properties().items()))
        case ["getprop", key, *default] if len(default) < 2:
            call.print(device.properties().get(key) or "".join(default))
        case ["setprop", key, value]:
            _set_property(device, key, value)
        case ["setprop", *_]:
            raise CommandError("usage: setprop NAME VALUE\n\nSets an Android system property.", 1)
        case ["cmd" | "dumpsys", "battery", action, *rest]:
            _battery(device, action, rest)
        case ["dumpsys", "activity", "exit-info", *package] if device.booted:
            call.print("\n".join(dumpsys.exit_info(device, package in ([], [PACKAGE]))))
        case ["dumpsys", service, *_] if service in dumpsys.SERVICES and device.booted:
            call.print("\n".join(dumpsys.SERVICES[service](device)))
        case ["dumpsys", service, *_]:
            raise CommandError(f"Can't find service: {service}", 0)
        case ["cmd", "settings", "--user", _, *rest] | ["cmd", "settings", *rest]:
            _settings(device, call, rest)
        case ["cmd", "activity", "force-stop", *_, package]:
            if package == PACKAGE:
                device.activity.kill("force-stop")
        case ["cmd", "activity", "start-foreground-service" | "start-service" as action, *rest]:
            _start_service(device, call, action, rest)
        case ["cmd", "gpu", "vkjson"]:
            call.print(dumpsys.vkjson(device))
        case ["cmd", "power", "set-fixed-performance-mode-enabled", value]:
            if "power-denied" in device.faults:
                raise _denied(
                    "set-fixed-performance-mode-enabled",
                    "Neither user 2000 nor current process has android.permission.DEVICE_POWER.",
                )
            if "no-fixed-performance" in device.faults:
                raise CommandError("Failed to set FIXED_PERFORMANCE mode")
            device.hardware.fixed_performance = value.lower() == "true"
            device.publish_clock()
        case ["cmd", "thermalservice", "override-status", "0" | "1" | "2" | "3" | "4" | "5" | "6" as status]:
            device.hardware.thermal_override = int(status)
        case ["cmd", "thermalservice", "reset"]:
            device.hardware.thermal_override = None
        case ["cmd", "input", "keyevent", *keys]:
            if "settings-blocked" in device.faults:  # Xiaomi's one switch covers both
                raise _denied("keyevent", "Injecting input events requires the INJECT_EVENTS permission.")
            for key in keys:
                _press(device, key.removeprefix("KEYCODE_"))
        case ["svc", "power", "stayon", when] if when in _STAY_ON:
            if when != "false":
                _press(device, "WAKEUP")
            device.change_setting("global", "stay_on_while_plugged_in", str(_STAY_ON[when]))
        case _:
            raise CommandError(f"Unknown command: {' '.join(words)}")


def _denied(command: str, reason: str) -> CommandError:
    return CommandError(
        f"\nException occurred while executing '{command}':\njava.lang.SecurityException: {reason}"
    )


def _set_property(device: Device, key: str, value: str) -> None:
    if (size := len(value.encode(errors="replace"))) >= _PROPERTY_VALUE_MAX:
        raise CommandError(f"Value '{value}' is too long, {size} bytes vs a max of {_PROPERTY_VALUE_MAX}", 1)
    if not key.startswith(_SHELL_PROPERTIES):
        raise CommandError(f"Failed to set property '{key}' to '{value}'.\nSee dmesg for error reason.", 1)
    device.set_properties[key] = value


def _settings(device: Device, call: Call, words: list[str]) -> None:
    if len(words) > 1 and words[1] not in Settings.NAMESPACES:
        raise CommandError(f"Invalid namespace '{words[1]}'")
    match words:
        case ["list", namespace]:
            call.print("\n".join(sorted(f"{k}={v}" for k, v in device.settings.table(namespace).items())))
        case ["get", namespace, key]:
            call.print(device.settings.table(namespace).get(key, "null"))
        case ["put" | "delete" as action, *_] if "settings-blocked" in device.faults:
            needed = "android.permission.WRITE_SECURE_SETTINGS"
            raise _denied(action, f"Permission denial: writing to settings requires:{needed}")
        case ["put", namespace, key, value]:
            device.change_setting(namespace, key, value)
        case ["delete", namespace, key]:
            rows = int(key in device.settings.table(namespace))
            device.change_setting(namespace, key, None)
            call.print(f"Deleted {rows} rows")
        case _:
            raise CommandError("Bad arguments")


def _battery(device: Device, action: str, words: list[str]) -> None:
    override = device.hardware.battery_override
    match [action, *words]:
        case ["set", "ac" | "usb" | "status" | "level" | "temp" as key, value] if value.isdecimal():
            override[key] = int(value)
        case ["unplug"]:
            override.update(ac=0, usb=0)
        case ["reset"]:
            override.clear()
        case _:
            raise CommandError(f"Unknown command: {action}")


def _press(device: Device, key: str) -> None:
    if key in _SLEEP or (key in _POWER and device.is_awake()):
        device.hardware.woken_at_s = 0
    elif key in _WAKE | _POWER or device.is_awake():
        device.hardware.woken_at_s = time.monotonic()


def _start_service(device: Device, call: Call, action: str, words: list[str]) -> None:
    component, arguments = "", None
    while words:
        match words:
            case ["-n", component, *words]:
                pass
            case ["--user", _, *words]:
                pass
            case ["--esa", key, value, *words]:
                # As Java splits: an escaped comma keeps its backslash, and empty items at the end go.
                items = re.split(r"(?<!\\),", re.sub(r"(?<!\\),+$", "", value))
                arguments = items if key == "args" else arguments
            case _:
                raise CommandError(f"java.lang.IllegalArgumentException: Unknown option: {words[0]}")
    call.print(f"Starting service: Intent {{ cmp={component} {'(has extras) ' if arguments else ''}}}")
    found = component in (f"{PACKAGE}/.Main", f"{PACKAGE}/{PACKAGE}.Main")
    if not found or not device.packages.app or "locked" in device.faults:
        raise CommandError("Error: Not found; no service started.")
    if action == "start-service":
        raise CommandError("Error: app is in background uid null")
    device.start_service(arguments or [])
