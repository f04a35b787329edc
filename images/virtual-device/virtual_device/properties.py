"""System properties and the settings provider."""

import json
import os
from collections.abc import Mapping

from virtual_device.layout import SYSTEM

_SETTINGS_FILE = SYSTEM / "settings.json"
_FACTORY_SETTINGS = {
    "global": {"adb_enabled": "1", "development_settings_enabled": "1", "stay_on_while_plugged_in": "0"},
    "secure": {"user_setup_complete": "1"},
    "system": {"screen_brightness": "102", "screen_off_timeout": "30000"},
}
# Programs run on the container's own processor.
_ABI = os.uname().machine.replace("aarch64", "arm64-v8a")
FIRMWARE = "VIRTUAL.1"


def of_build(firmware: str, scripted: bool) -> dict[str, str]:
    """Scripted timings show in the fingerprint, and so in every result's provenance."""
    fingerprint = f"nxlab/virtual/virtual:16/{firmware}/{'scripted' if scripted else 1}:user/release-keys"
    return {"ro.build.id": firmware, "ro.build.fingerprint": fingerprint}


def at_boot(serial: str, model: str) -> dict[str, str]:
    return {
        "ro.boot.qemu": "1",
        "ro.boot.serialno": serial,
        "ro.build.type": "user",
        "ro.build.version.release": "16",
        "ro.build.version.sdk": "36",
        "ro.crypto.state": "encrypted",
        "ro.crypto.type": "file",
        "ro.debuggable": "0",
        "ro.hardware.vulkan": "mali",
        "ro.kernel.qemu": "1",
        "ro.product.cpu.abi": _ABI,
        "ro.product.cpu.abilist": _ABI,
        "ro.product.device": "virtual",
        "ro.product.manufacturer": "nxlab",
        "ro.product.model": model,
        "ro.product.name": "virtual",
        "ro.serialno": serial,
    }


class Settings:
    """They outlive a reboot."""

    NAMESPACES = tuple(_FACTORY_SETTINGS)

    def __init__(self) -> None:
        text = _SETTINGS_FILE.read_text() if _SETTINGS_FILE.exists() else json.dumps(_FACTORY_SETTINGS)
        self._tables: dict[str, dict[str, str]] = json.loads(text)
        self.stuck: Mapping[str, str] = {}  # global settings that nothing can change

    def table(self, namespace: str) -> dict[str, str]:
        return {**self._tables[namespace], **(self.stuck if namespace == "global" else {})}

    def number(self, namespace: str, key: str, default: int) -> int:
        try:
            return int(self.table(namespace).get(key, ""))
        except ValueError:
            return default

    def put(self, namespace: str, key: str, value: str | None) -> None:
        """None deletes."""
        if namespace == "global" and key in self.stuck:
            return
        if value is None:
            self._tables[namespace].pop(key, None)
        else:
            self._tables[namespace][key] = value
        draft = _SETTINGS_FILE.with_suffix(".new")
        draft.write_text(json.dumps(self._tables))
        draft.replace(_SETTINGS_FILE)
