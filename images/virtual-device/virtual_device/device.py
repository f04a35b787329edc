"""The device's state, and its boot."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Mapping

from virtual_device import properties
from virtual_device.activity import Activity
from virtual_device.app.order import Order, Script
from virtual_device.hardware import Hardware
from virtual_device.layout import (
    APP_UID,
    LAYER,
    PACKAGE,
    SHELL_TMP,
    SHELL_UID,
    STATE,
    SYSTEM,
    gpu_cache,
    make_folder,
)
from virtual_device.logs import Log
from virtual_device.packages import App, Packages
from virtual_device.processes import Adbd

_POWERED_OFF_S = 0.5
_BOOT_S = 1.0
_DROWSY_S = 0.5
_HOT_SLOWDOWN, _CAPPED_SLOWDOWN = 1.6, 1.3


class Device:
    def __init__(self, zygote: socket.socket, environment: Mapping[str, str]) -> None:
        first_boot = not SYSTEM.exists()
        _lay_out_storage()
        self.lock = threading.RLock()
        self.name = environment.get("NXLAB_DEVICE_NAME", "virtual")
        self.model = environment.get("NXLAB_DEVICE_MODEL") or "Virtual-G2"
        if (serial := environment.get("NXLAB_DEVICE_SERIAL")) or first_boot:
            (SYSTEM / "serial").write_text(serial or f"{self.name}-{uuid.uuid4().hex[:6]}")
        self.set_script(environment.get("NXLAB_DEVICE_SCRIPT", ""))
        self.faults: dict[str, str] = {}  # each kind that is on, with its argument
        self.settings = properties.Settings()
        self.log = Log()
        self.adbd = Adbd()
        self.packages = Packages()
        self.activity = Activity(zygote, self.log, self._launch_ended)
        if first_boot and environment.get("NXLAB_DEVICE_PREINSTALL") != "0":
            self.packages.preinstall()
        for name in ("ro.product.model", "ro.product.name", "ro.product.device"):
            (STATE / name).write_text(properties.at_boot("", self.model)[name])
        (STATE / "cpuset").write_text("/foreground\n")
        self._power_on()
        self.booted = True
        self.adbd.start()

    def _power_on(self) -> None:
        self.booted = False
        self.hardware = Hardware()
        self.set_properties: dict[str, str] = {}
        self._fixed_properties = properties.at_boot((SYSTEM / "serial").read_text(), self.model)
        self.log.reset()
        self.renew_boot_id()
        self.publish_clock()

    def renew_boot_id(self) -> None:
        (STATE / "boot_id").write_text(f"{uuid.uuid4()}\n")

    @property
    def gpu(self) -> str:
        name = "G715" if "no-nx" in self.faults else "G1" if "G1" in self.model.upper() else "G2"
        return f"Mali-{name} (synthetic)"

    def reboot(self) -> None:
        """adbd comes back before the system does, as on a phone."""
        with self.lock:
            self.adbd.stop(self.activity.pid)
            self.activity.kill("reboot")
            self._power_on()
            this_boot = self.hardware
            time.sleep(_POWERED_OFF_S)
            self.faults.pop("freeze", None)
            if "unplug" not in self.faults:
                self.adbd.start()
        time.sleep(_BOOT_S)
        with self.lock:
            self.booted = self.hardware is this_boot or self.booted

    def properties(self) -> dict[str, str]:
        found = {**self._fixed_properties, **self.set_properties}
        found |= properties.of_build(self.faults.get("firmware", properties.FIRMWARE), bool(self._script))
        if self.booted:
            found |= {"dev.bootcomplete": "1", "sys.boot_completed": "1"}
            if "locked" not in self.faults:
                found["sys.user.0.ce_available"] = "true"
        return dict(sorted(found.items()))

    def is_hot(self) -> bool:
        return "hot" in self.faults or self.hardware.is_hot() or self.warming() >= 1

    def warming(self) -> float:
        """How far its work has brought it towards throttling."""
        return self.hardware.worked_s() / float(self.faults.get("heats", "inf"))

    def is_awake(self) -> bool:
        held = self.settings.number("global", "stay_on_while_plugged_in", 0) != 0
        timeout_s = self.settings.number("system", "screen_off_timeout", 30_000) / 1000
        woken_at_s = self.hardware.woken_at_s
        return woken_at_s > 0 and (held or time.monotonic() < woken_at_s + timeout_s)

    def change_setting(self, namespace: str, key: str, value: str | None) -> None:
        if not self.is_awake():  # holding the screen on does not wake it
            self.hardware.woken_at_s = 0
        self.settings.put(namespace, key, value)

    def time_screen_out(self) -> None:
        """The screen's timeout runs out just before a slow request to hold it on takes effect."""
        time.sleep(_DROWSY_S)
        if not self.settings.number("global", "stay_on_while_plugged_in", 0):
            self.hardware.woken_at_s = 0

    def publish_clock(self) -> None:
        self.hardware.publish_clock(self.is_hot(), self.faults)

    def set_script(self, text: str) -> None:
        if text:
            Script.parse(text)
        self._script = text

    def start_service(self, arguments: list[str]) -> None:
        self.activity.start(*self.order(arguments, self.packages.app))

    def order(self, arguments: list[str], app: App | None) -> tuple[Order, dict[str, object]]:
        """A launch of the app or, with none, of a plain executable; and its conditions, for the journal."""
        self.hardware.begin_work()
        if (left := self.faults.get("hot-after")) == "1":
            del self.faults["hot-after"]
            self.hardware.heat_up()
        elif left:
            self.faults["hot-after"] = str(int(left) - 1)
        self.publish_clock()
        settings, found = self.settings.table("global"), self.properties()
        chosen = self.settings.number("global", "enable_gpu_debug_layers", 0) != 0
        chosen = chosen and settings.get("gpu_debug_app") == PACKAGE
        is_capped = "warm" in self.faults or "vendor-cap" in self.faults
        slowdown = (
            (app.slowdown if app else 1)
            * float(self.faults.get("slow", 1))
            * (_HOT_SLOWDOWN if self.is_hot() else _CAPPED_SLOWDOWN if is_capped else 1)
        )
        order = Order(
            number=self.activity.launch_count + 1,
            arguments=arguments,
            device=self.name,
            gpu=self.gpu,
            debuggable=bool(app and app.debuggable),
            layers=settings.get("gpu_debug_layers", "") if chosen else "",
            properties={key: value for key, value in found.items() if key.startswith("debug.vulkan.")},
            faults=list(self.faults),
            slowdown=slowdown,
            script=self._script,
        )
        conditions: dict[str, object] = {
            "awake": self.is_awake(),
            "fixed_performance": self.hardware.fixed_performance,
            "hot": self.is_hot(),
            "capped": is_capped,
            "apk_sha256": app.sha256 if app else None,
        }
        return order, conditions

    def _launch_ended(self) -> None:
        self.hardware.start_cooling()
        self.hardware.end_work()
        self.publish_clock()

    def stick_layer(self, on: bool) -> None:
        stuck = {"enable_gpu_debug_layers": "1", "gpu_debug_app": PACKAGE, "gpu_debug_layers": LAYER}
        self.settings.stuck = stuck if on else {}


def _lay_out_storage() -> None:
    for name in ("/data", "/data/app", "/data/data", "/data/local", "/data/misc", "/data/user", SYSTEM):
        os.makedirs(name, exist_ok=True)
        os.chmod(name, 0o711)
    make_folder(SHELL_TMP, SHELL_UID, 0o771)
    for uid in (APP_UID, SHELL_UID):
        make_folder(gpu_cache(uid), uid, 0o700)
    if not os.path.islink("/data/user/0"):
        os.symlink("/data/data", "/data/user/0")
