"""`pm`, which is `cmd package`."""

import os
from pathlib import Path

from virtual_device.call import Call, CommandError
from virtual_device.device import Device
from virtual_device.layout import APP_UID, PACKAGE, SHELL_TMP
from virtual_device.packages import InstallError

_FLAGS = {"-d", "-f", "-g", "-r", "-t", "-3", "-U"}
_VALUED = {"-S", "--user"}


def _split(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        option = rest.pop(0)
        if option not in _FLAGS | _VALUED:
            raise CommandError(f"Error: Unknown option: {option}")
        options[option] = rest.pop(0) if option in _VALUED and rest else ""
    return options, rest


def run(device: Device, call: Call, words: list[str]) -> None:
    listing = words[:2] == ["list", "packages"]
    options, rest = _split(words[2 if listing else 1 :])
    if words[:1] == ["install"]:
        _install(device, call, _receive(call, options, rest))
        return
    with device.lock:
        packages = device.packages
        known = packages.app is not None and rest == [PACKAGE]
        match words[:1]:
            case ["list"] if listing:
                listed = {} if "-3" in options else {"android": "/system/framework/framework-res.apk"}
                listed |= {PACKAGE: str(packages.path)} if packages.app else {}
                for name, path in listed.items():
                    uid = f" uid:{APP_UID if name == PACKAGE else 1000}" if "-U" in options else ""
                    if "".join(rest) in name:
                        call.print(f"package:{f'{path}=' if '-f' in options else ''}{name}{uid}")
            case ["path"] if known:
                call.print(f"package:{packages.path}")
            case ["path"]:
                raise CommandError("", 1)
            case ["uninstall" | "clear" as action] if known:
                device.activity.kill("force-stop")
                (packages.uninstall if action == "uninstall" else packages.clear_data)()
                call.print("Success")
            case ["uninstall"]:
                call.print("Failure [DELETE_FAILED_INTERNAL_ERROR]")
                raise CommandError("", 1)
            case ["clear"]:
                raise CommandError("Failed", 1)
            case _:
                raise CommandError(f"Unknown command: {' '.join(words[:1])}")


def _receive(call: Call, options: dict[str, str], rest: list[str]) -> bytes:
    if rest and rest[0] != "-":
        path = Path(call.folder, rest[0]).resolve()
        if not (path.is_relative_to(SHELL_TMP) and path.is_file()):
            raise CommandError(
                f"Error: Unable to open file: {rest[0]}\nConsider using a file under {SHELL_TMP}/"
            )
        return path.read_bytes()
    if not options.get("-S", "").isdecimal():
        raise CommandError("Error: must either specify a package size or an APK file", 1)
    apk, size = bytearray(), int(options["-S"])
    while len(apk) < size and (block := os.read(call.stdin, min(size - len(apk), 1024**2))):
        apk += block
    return bytes(apk)


def _install(device: Device, call: Call, apk: bytes) -> None:
    with device.lock:
        if "disk-full" in device.faults:
            raise CommandError(
                "\nException occurred while executing 'install':\nandroid.os.ParcelableException: "
                "java.io.IOException: Requested internal only, but not enough space"
            )
        if "push-fails" in device.faults:
            raise CommandError("Error: failed to write; write failed: EIO (I/O error)", 1)
        try:
            if "install-blocked" in device.faults:
                raise InstallError("INSTALL_FAILED_USER_RESTRICTED: Install canceled by user")
            device.packages.install(apk)
        except InstallError as error:
            call.print(f"Failure [{error}]")
            raise CommandError("", 1) from None
        device.activity.kill("force-stop")
        if "install-warns" in device.faults:
            call.print("Warning: the APK's profile could not be used\nCompleted with warning(s)")
            raise CommandError("", 1)
        call.print("Success")
