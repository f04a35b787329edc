"""`nxlab doctor --phone` tries these commands one by one, and judges their output. None changes the phone."""

from collections.abc import Callable
from dataclasses import dataclass

from nxlab_agent.android import readings
from nxlab_agent.android.faults import SETTINGS_CURE, brief
from nxlab_agent.android.readings import parse_exits
from nxlab_agent.contract import App

_OLDEST_SDK = 30
_TOOLS = (
    "cat cp df find flock fsync head ln ls mkdir mv rm setsid sha256sum sleep tar timeout touch "
    "cmd dumpsys getprop input logcat run-as setprop"
)
_CLOCKS = (
    "/sys/devices/system/cpu/cpufreq/policy*/scaling_{cur,max}_freq"
    " /sys/class/devfreq/*@(mali|gpu)*/{cur,max}_freq"
)
_LEAST_FREE_KIB = 512 * 1024

# Whether all is well (None: worth knowing), and what was seen.
Observation = tuple[bool | None, str]


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    judge: Callable[[int, str], Observation]  # given the exit code, and both streams
    cure: str


def _system(_: int, text: str) -> Observation:
    found = readings.parse_properties(text)
    identity = readings.identity_of(found, readings.Gpu())
    detail = f"{identity.model}, Android {identity.android}"
    if found.get("sys.boot_completed") != "1":
        return False, f"{detail}, still booting"
    if found.get("sys.user.0.ce_available") != "true":
        return False, f"{detail}, locked since it started"
    sdk = found.get("ro.build.version.sdk", "")
    return not sdk.isdecimal() or int(sdk) >= _OLDEST_SDK, detail


def _tools(_: int, text: str) -> Observation:
    return (False, f"missing: {brief(text)}") if text.strip() else (True, "all are there")


def _gpu(_: int, text: str) -> Observation:
    gpu = readings.parse_vkjson(text)
    if gpu.nx is None:
        return None, "the GPU service gave no description"
    if not gpu.nx:
        return True, f"{gpu.name}, without NX: the phone takes --backend cpu"
    return True, f"{gpu.name}, with VK_ARM_data_graph and VK_ARM_tensors"


def _thermal(_: int, text: str) -> Observation:
    heat = readings.parse_thermal(text)
    return (heat.status == 0 and bool(heat.temperatures_c)) or None, str(heat)


def _battery(_: int, text: str) -> Observation:
    battery = readings.parse_battery(text)
    if battery.percent is None:
        return None, "its level cannot be read"
    return battery.charging or None, f"{battery.percent} %, {'' if battery.charging else 'not '}on power"


def _storage(_: int, text: str) -> Observation:
    free_kib = readings.parse_free_kib(text)
    return (
        (None, brief(text))
        if free_kib is None
        else (free_kib >= _LEAST_FREE_KIB, f"{free_kib // 1024} MB free")
    )


def _clocks(_: int, text: str) -> Observation:
    clocks = readings.parse_clocks_khz(text)
    names = [name for name in clocks if not name.endswith(("_lowest_khz", "_median_khz"))]
    return "gpu_khz" in clocks or None, f"readable: {', '.join(names) or 'none'}"


def _screen_lock(_: int, text: str) -> Observation:
    locked = readings.has_screen_lock(text)
    return locked is False or None, {True: "set", False: "none", None: "unknown"}[locked]


def _log(_: int, text: str) -> Observation:
    works = any(line.tag == "nxlab" for line in readings.parse_log(text))
    return works, "a line that was written came back" if works else "a line that was written is not in it"


def _allowed(exit_code: int, text: str) -> Observation:
    refused = exit_code != 0 or "Exception" in text
    return not refused, brief(text)[:200] if refused else "allowed"


def _optional(exit_code: int, text: str) -> Observation:
    return (exit_code == 0 and "Exception" not in text) or None, brief(text)[:200] or "allowed"


def _exits(_: int, text: str) -> Observation:
    kills = {one.name for one in parse_exits(text).values() if one.is_kill and not one.is_force_stop}
    return (None, f"Android has killed the app: {', '.join(sorted(kills))}") if kills else (True, "no kills")


SYSTEM = Step(
    "system", "getprop", _system, "It needs Android 11 or later, and must be unlocked once after it starts."
)
GPU = Step("GPU", "cmd gpu vkjson", _gpu, "The runs below show what works.")
FOR_ANY_RUN = (
    SYSTEM,
    Step(
        "shell tools",
        f"for each in {_TOOLS}; do whence $each >/dev/null || print $each; done",
        _tools,
        "nxlab's script needs these. Update the phone.",
    ),
    GPU,
    Step(
        "thermal sensors",
        "dumpsys thermalservice",
        _thermal,
        "Let a hot phone cool. With no sensors, throttling goes unseen.",
    ),
    Step("battery", "dumpsys battery", _battery, "Keep it on a port that charges it."),
    Step("storage", "df -k /data/local/tmp", _storage, "Free at least 512 MB."),
    Step(
        "clocks",
        f"for each in {_CLOCKS}; do read -r value <$each && print $each $value; done",
        _clocks,
        "Results will give the GPU's clock as unknown, and a vendor's cap on it may go unseen.",
    ),
    Step(
        "screen lock",
        "dumpsys lock_settings | grep CredentialType",
        _screen_lock,
        "With a screen lock, someone must unlock the phone after each restart.",
    ),
)
FOR_THE_APK = (
    Step(
        "log",
        "log -t nxlab doctor; sleep 0.5; logcat -d -v threadtime -s nxlab",
        _log,
        "In Developer options, set 'Logger buffer sizes' to 4M. A plain executable needs no log.",
    ),
    # Deleting a setting that does not exist takes the same permission as changing one.
    Step("changing settings", "cmd settings delete global nxlab_doctor", _allowed, SETTINGS_CURE),
    Step("waking the screen", "input keyevent KEYCODE_UNKNOWN", _optional, SETTINGS_CURE),
)


def after_runs(app: App) -> tuple[Step, ...]:
    return (
        Step(
            "the app's folder",
            f"run-as {app.package} true",
            _allowed,
            "Register a debug build with `nxlab runner add`, and see that it can be installed.",
        ),
        Step(
            "the app's exits",
            f"dumpsys activity exit-info {app.package}",
            _exits,
            "In the app's settings, lift its battery restrictions; on Xiaomi, also allow Autostart.",
        ),
    )
