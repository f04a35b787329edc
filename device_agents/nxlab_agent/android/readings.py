"""Parsers for what Android prints. None of them raises: what cannot be read is None."""

import json
import math
import re
from dataclasses import dataclass

from nxlab_agent.contract import Heat, Identity

_NX_EXTENSIONS = {"VK_ARM_data_graph", "VK_ARM_tensors"}
_SHARED_SERIALS = re.compile(
    r"|unknown|0+|0123456789(ABCDEF)?|1234567890(ABCDEF)?|EMULATOR.*|CUTTLEFISH.*", re.I
)
_EMULATED_HARDWARE = {"goldfish", "ranchu", "cutf_cvm"}
_SENSOR = re.compile(r"Temperature\{mValue=(-?\d{1,9}\.\d+), mType=(-?\d{1,9}),")
_SENSOR_STATUS = re.compile(r", mType=(\d), .*, mStatus=([1-6])\}$", re.M)
# Types 2, 3 and 5 act on a CPU, GPU and NPU; a value above 0 is a step of throttling.
_COOLING = re.compile(r"CoolingDevice\{mValue=[1-9]\d*, mType=[235], mName=([^}\n]{0,80})")
SENSOR_TYPES = {0: "cpu", 1: "gpu", 3: "skin", 9: "npu"}
_LOG_LINE = re.compile(r"\d\d-\d\d [\d:.]+ +(\d{1,9}) +\d+ ([VDIWEF]) (.*?) *: (.*)")


@dataclass(frozen=True)
class Battery:
    percent: int | None = None
    charging: bool | None = None  # on external power
    temperature_c: float | None = None


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    nx: bool | None = None


@dataclass(frozen=True)
class LogLine:
    pid: int
    level: str
    tag: str
    text: str


def parse_properties(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\[([^\]\n]+)\]: \[(.*)\]$", text, re.M))


def identity_of(properties: dict[str, str], gpu: Gpu) -> Identity:
    serial = properties.get("ro.serialno", "").strip()
    return Identity(
        hardware_id=None if _SHARED_SERIALS.fullmatch(serial) else serial,
        model=properties.get("ro.product.model") or "unknown",
        gpu=gpu.name,
        android=properties.get("ro.build.version.release") or None,
        firmware=properties.get("ro.build.fingerprint") or None,
        emulated="1" in (properties.get("ro.boot.qemu"), properties.get("ro.kernel.qemu"))
        or properties.get("ro.hardware") in _EMULATED_HARDWARE,
    )


def parse_thermal(text: str) -> Heat:
    status = _integer(text, "Thermal Status")
    # Only the HAL's rows are current; the cached ones above them can be hours old.
    rows = _current(text, "temperatures")
    hottest: dict[str, float] = {}
    for value, sensor_type in _SENSOR.findall(rows):
        # A sensor that is switched off or not fitted reads 0, -40 or -273.
        if (kind := SENSOR_TYPES.get(int(sensor_type))) and -30 < float(value) < 200 and float(value):
            hottest[kind] = max(hottest.get(kind, -math.inf), float(value))
    # Android's overall status follows only the skin, so a throttled GPU shows only in its own row.
    if raised := [int(level) for kind, level in _SENSOR_STATUS.findall(rows) if int(kind) in SENSOR_TYPES]:
        status = max(status or 0, *raised)
    # Status 0 means unknown if there is no sensor, it is overridden, or HAL 1.0 (always 0) gave it.
    is_blind = "Temperature{" not in text or "IsStatusOverride: true" in text or "ThermalHAL 1.0 " in text
    if status == 0 and is_blind:
        status = None
    return Heat(status, hottest, tuple(_COOLING.findall(_current(text, "cooling devices"))))


def _current(text: str, what: str) -> str:
    section = re.search(rf"^Current {what} from HAL:\n((?:[ \t].*\n?)*)", text, re.M)
    return section[1] if section else ""


def parse_battery(text: str) -> Battery:
    if "UPDATES STOPPED" in text:  # someone has overridden the values
        return Battery()
    powered = re.findall(r"^\s*\w+ powered: (true|false)", text, re.M)
    charging = "true" in powered if powered else None
    if re.search(r"^\s*present: false", text, re.M):  # a development board
        return Battery(charging=charging)
    level, scale, tenths = (_integer(text, name) for name in ("level", "scale", "temperature"))
    percent = round(100 * level / scale) if level is not None and scale and 0 <= level <= scale else None
    return Battery(percent, charging, None if tenths is None else tenths / 10)


def parse_free_kib(df: str) -> int | None:
    found = re.search(r"\s\d+\s+\d+\s+(\d{1,18})\s+\d+%", df)
    return int(found[1]) if found else None


def parse_vkjson(text: str) -> Gpu:
    """A failed probe is common on working GPUs, so it means unknown, not absent."""
    try:
        gpus = [
            Gpu(
                str(device["properties"]["deviceName"]),
                {extension["extensionName"] for extension in device["extensions"]} >= _NX_EXTENSIONS,
            )
            for device in json.loads(text)["devices"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return Gpu()
    return max(gpus, key=lambda gpu: bool(gpu.nx), default=Gpu())


def parse_clocks_khz(text: str) -> dict[str, int]:
    """The highest of each clock, from lines of "PATH VALUE": cpufreq's are in kHz, and devfreq's in Hz."""
    clocks: dict[str, int] = {}
    for cluster, khz in re.findall(r"/policy(\d+)/scaling_cur_freq (\d{1,18})$", text, re.M):
        clocks[f"cpu{cluster}_khz"] = max(int(khz), clocks.get(f"cpu{cluster}_khz", 0))
    if gpu := re.findall(r"/devfreq/.*/cur_freq (\d{1,18})$", text, re.M):
        clocks["gpu_khz"] = max(map(int, gpu)) // 1000
    return clocks


def has_screen_lock(text: str) -> bool | None:
    kinds = re.findall(r"^\s*CredentialType: (\S+)", text, re.M)
    return any(kind.upper() not in ("NONE", "-1") for kind in kinds) if kinds else None


def parse_log(text: str) -> list[LogLine]:
    """logcat's threadtime format; dividers and anything else are dropped."""
    found = (_LOG_LINE.fullmatch(line) for line in text.split("\n"))
    return [LogLine(int(m[1]), m[2], m[3], m[4]) for m in found if m]


def _integer(text: str, name: str) -> int | None:
    found = re.search(rf"^[ \t]*{name}: (-?\d{{1,9}})[ \t]*$", text, re.M)
    return int(found[1]) if found else None
