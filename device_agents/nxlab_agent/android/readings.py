"""Parses what Android prints. No parser raises: what cannot be read is None."""

import bisect
import itertools
import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from nxlab_agent.contract import Heat, Identity

_NX_EXTENSIONS = {"VK_ARM_data_graph", "VK_ARM_tensors"}
_SHARED_SERIALS = re.compile(
    r"|unknown|0+|0123456789(ABCDEF)?|1234567890(ABCDEF)?|EMULATOR.*|CUTTLEFISH.*", re.I
)
_OTHER_GPUS = {"adreno", "powervr"}  # as ro.hardware.vulkan names their drivers
_MACHINES = {"arm64-v8a": "aarch64"}
_EMULATED_HARDWARE = {"goldfish", "ranchu", "cutf_cvm"}
_SENSOR = re.compile(r"Temperature\{mValue=(-?\d{1,9}\.\d+), mType=(-?\d{1,9}),")
_SENSOR_STATUS = re.compile(r", mType=(\d), .*, mStatus=([1-6])\}$", re.M)
# Types 2, 3 and 5 act on a CPU, GPU and NPU; a value above 0 is a step of throttling.
_COOLING = re.compile(r"CoolingDevice\{mValue=[1-9]\d*, mType=[235], mName=([^}\n]{0,80})")
SENSOR_TYPES = {0: "cpu", 1: "gpu", 3: "skin", 9: "npu"}
_CLOCK = re.compile(
    r"/(?:policy(\d{1,3})/scaling_|devfreq/([^/\s]{1,80})/)(cur|max)_freq (\d{1,18})(?: ([1-9]\d{0,8}))?$",
    re.M,
)
_LOG_LINE = re.compile(r"\d\d-\d\d [\d:.]+ +(\d{1,9}) +\d+ ([VDIWEF]) (.*?) *: (.*)")

_ENTRY = re.compile(r"\bpid=(\d{1,9})\b.*?\breason=(\d{1,3}) \((.*?)\)(?=\s).*?\bstatus=(-?\d{1,9})", re.S)
SIGKILL = 9  # Android's, whatever this machine has
_SIGNALED, _LOW_MEMORY, _USER_REQUESTED = 2, 3, 10
_FIRST_OTHER_KILL = 8  # ApplicationExitInfo's reasons from here on are all the system's or a person's doing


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


def has_nx(properties: dict[str, str], gpu: Gpu) -> bool | None:
    """Where the GPU service does not answer, another maker's driver still rules NX out."""
    return False if gpu.nx is None and properties.get("ro.hardware.vulkan") in _OTHER_GPUS else gpu.nx


def machine_of(properties: dict[str, str]) -> str | None:
    abi = properties.get("ro.product.cpu.abi", "")
    return _MACHINES.get(abi, abi) or None


def parse_thermal(text: str) -> Heat:
    status = _integer(text, "Thermal Status")
    # Only the HAL's rows are current; the cached ones above them can be hours old.
    rows = _current(text, "temperatures")
    hottest: dict[str, float] = {}
    sensors = [(SENSOR_TYPES.get(int(kind)), float(value)) for value, kind in _SENSOR.findall(rows)]
    of_cpus = {value for kind, value in sensors if kind == "cpu"}
    for kind, value in sensors:
        # MediaTek's phones give the CPU's reading as the GPU's and the NPU's too.
        is_repeat = kind in ("gpu", "npu") and value in of_cpus
        # A sensor that is switched off or not fitted reads 0, -40 or -273.
        if kind and -30 < value < 200 and value and not is_repeat:
            hottest[kind] = max(hottest.get(kind, -math.inf), value)
    # Android's overall status follows only the skin, so a throttled GPU shows only in its own row.
    if raised := [int(level) for kind, level in _SENSOR_STATUS.findall(rows) if int(kind) in SENSOR_TYPES]:
        status = max(status or 0, *raised)
    # Status 0 means unknown if there is no sensor, it is overridden, or HAL 1.0 (always 0) gave it.
    is_blind = "Temperature{" not in text or "IsStatusOverride: true" in text or "ThermalHAL 1.0 " in text
    if status == 0 and is_blind:
        status = None
    cooling = tuple(_COOLING.findall(_current(text, "cooling devices")))
    percent = _integer(text, "Clock limit")  # The script adds this line.
    return Heat(status, hottest, cooling, 100 if percent is None else percent)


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
    """Sums up lines of "PATH VALUE COUNT" for each clock. cpufreq's values are in kHz, and devfreq's in Hz.

    A GPU with one clock calls it `gpu`. With several, each has its own name, and `gpu_khz` is the highest of all.
    """
    rows = _CLOCK.findall(text)
    gpus = {node for _, node, *_ in rows if node}
    samples: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for cluster, node, file, value, count in rows:
        gpu = re.sub(r"\W+", "_", node) if len(gpus) > 1 else "gpu"
        name, khz = (gpu, int(value) // 1000) if node else (f"cpu{cluster}", int(value))
        samples[name, file][khz] += int(count or 1)
    clocks: dict[str, int] = {}
    for (name, file), counts in samples.items():
        if file == "cur":
            median = _median(counts)
            clocks |= {
                f"{name}_khz": max(counts),
                f"{name}_lowest_khz": min(counts),
                f"{name}_median_khz": median,
            }
        elif limits := counts.keys() - {0}:  # older kernels give 0 for no limit
            clocks[f"{name}_limit_khz"] = min(limits)
    if of_gpus := [int(value) for _, node, file, value, _ in rows if node and file == "cur"]:
        clocks["gpu_khz"] = max(of_gpus) // 1000
    return clocks


def _median(counts: Counter[int]) -> int:
    """The lower median is a clock that really ran."""
    values = sorted(counts)
    totals = list(itertools.accumulate(counts[value] for value in values))
    return values[bisect.bisect_left(totals, (totals[-1] + 1) // 2)]


def has_screen_lock(text: str) -> bool | None:
    kinds = re.findall(r"^\s*CredentialType: (\S+)", text, re.M)
    return any(kind.upper() not in ("NONE", "-1") for kind in kinds) if kinds else None


def parse_log(text: str) -> list[LogLine]:
    """Reads logcat's threadtime format. Dividers and anything else are dropped."""
    return [line for line in map(parse_log_line, text.split("\n")) if line]


def parse_log_line(text: str) -> LogLine | None:
    found = _LOG_LINE.fullmatch(text)
    return LogLine(int(found[1]), found[2], found[3], found[4]) if found else None


def _integer(text: str, name: str) -> int | None:
    found = re.search(rf"^[ \t]*{name}: (-?\d{{1,9}})[ \t]*$", text, re.M)
    return int(found[1]) if found else None


@dataclass(frozen=True)
class AppExit:
    reason: int
    name: str
    status: int

    @property
    def is_force_stop(self) -> bool:
        return self.reason == _USER_REQUESTED

    @property
    def is_kill(self) -> bool:
        """Android ended the app, which neither crashed nor ended by itself."""
        if self.reason == _SIGNALED:
            return self.status == SIGKILL
        return self.reason == _LOW_MEMORY or self.reason >= _FIRST_OTHER_KILL


def parse_exits(text: str) -> dict[int, AppExit]:
    """Reads `dumpsys activity exit-info` by pid. The latest entry comes first in the dump, and wins."""
    found = (_ENTRY.search(entry[:1000]) for entry in reversed(text.split("ApplicationExitInfo #")[1:]))
    return {int(m[1]): AppExit(int(m[2]), m[3], int(m[4])) for m in found if m}
