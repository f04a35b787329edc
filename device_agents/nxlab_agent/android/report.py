"""Reads the report that the script wrote during a batch."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from nxlab_agent.android import evidence, faults, readings, transfer
from nxlab_agent.contract import (
    DEVICE_LOG,
    PEAK_KIB,
    POLLED_KIB,
    App,
    Batch,
    BatchResult,
    Conditions,
    Launch,
    LaunchResult,
    RunnerKind,
)

_EMPTY = hashlib.sha256().hexdigest()


def has_files(report: Mapping[str, str]) -> bool:
    return "settled" in report


def read_report(
    report: Mapping[str, str], hashes: Mapping[str, str], batch: Batch, folder: Path, device: str, app: App
) -> BatchResult:
    """Writes each launch's log into `folder`. Raises if the batch ended for a reason outside any launch."""
    report = {
        name: evidence.of_launch(text, app) if name.endswith("/log") else text
        for name, text in report.items()
    }
    launches: list[LaunchResult] = []
    for launch in batch.launches:
        if f"{launch.name}/outcome" not in report:
            break
        with transfer.storing(folder):
            (folder / launch.name).mkdir(exist_ok=True)
            (folder / launch.name / DEVICE_LOG).write_text(report[f"{launch.name}/log"], encoding="utf-8")
        launches.append(_launch_result(report, hashes, batch, launch, device))
        if launches[-1].error:
            break
    failed = bool(launches and launches[-1].error)
    is_short = len(launches) < len(batch.launches) and "ended" not in report
    if not failed and ("error" in report or is_short):
        raise faults.problem_error(device, app, report.get("error", "ended early"), report.get("df", ""))
    return BatchResult(
        launches=tuple(launches),
        apk_sha256=report.get("apk") or None,
        layer_sha256=report.get("layer") or None,
        firmware=report.get("firmware") or None,
        conditions=_batch_conditions(report) | _departures(report, batch),
    )


def _launch_result(
    report: Mapping[str, str], hashes: Mapping[str, str], batch: Batch, launch: Launch, device: str
) -> LaunchResult:
    def part(name: str) -> str:
        return report.get(f"{launch.name}/{name}", "")

    conditions: Conditions = {"cpuset": part("cpuset") or None, "gpu_khz": None}
    conditions |= readings.parse_clocks_khz(part("clocks"))
    for when in ("before", "after"):
        thermal = readings.parse_thermal(part(when))
        conditions[f"thermal_status_{when}"] = thermal.status
        for sensor in readings.SENSOR_TYPES.values():
            conditions[f"{sensor}_{when}_c"] = thermal.temperatures_c.get(sensor)
        conditions[f"cooling_{when}"] = " ".join(thermal.cooling) or None
    if f"{launch.name}/screen" in report:  # A script from before an upgrade has it only for the batch.
        conditions["screen_on"] = _is_on(part("screen").split(" "))
    if part("peak").isdecimal():
        conditions[POLLED_KIB if batch.runner.executable else PEAK_KIB] = int(part("peak"))
    if span := part("span"):  # of a sustained batch
        conditions["from_uptime_s"], conditions["to_uptime_s"] = map(float, span.split())
        conditions["battery_after_c"] = readings.parse_battery(report[f"battery-{launch.name}"]).temperature_c
    outcome = part("outcome")
    seen = faults.Seen(
        outcome,
        log=part("log"),
        thermal=part("before" if outcome == "too-hot" else "after"),
        df=report.get("df", ""),
        ending=part("exit"),
        finished=any(
            hashes.get(f"{launch.name}/{name}", _EMPTY) != _EMPTY for name in launch.command.results[-1:]
        ),
    )
    return LaunchResult(
        name=launch.name,
        error=faults.launch_error(device, batch, launch, seen),
        conditions=conditions,
        redos=int(part("redos") or 0),
        output_hashes=transfer.output_hashes(hashes, launch),
    )


def _departures(report: Mapping[str, str], batch: Batch) -> Conditions:
    """Says how the batch differed from the usual way of running. A key is there only if it applies."""
    conditions: Conditions = {}
    if batch.runner.kind != RunnerKind.APK:
        conditions["runner_kind"] = batch.runner.kind.value
    if report.get("performance-mode") == "=1":
        conditions["performance_mode"] = True
    if refused := sorted(name.removeprefix("refused/") for name in report if name.startswith("refused/")):
        conditions["settings_refused"] = " ".join(refused)
    return conditions


def _is_on(screens: Sequence[str]) -> bool | None:
    return all(screen == "Awake" for screen in screens) if screens and all(screens) else None


def _batch_conditions(report: Mapping[str, str]) -> Conditions:
    before, after = (
        readings.parse_battery(report.get(f"battery-{when}", "")) for when in ("before", "after")
    )
    screens = [
        screen
        for name, text in report.items()
        if name.endswith("/screen") or name.startswith("screen-")
        for screen in text.split(" ")
    ]
    rested = readings.parse_thermal(report.get("rested", ""))
    sustained: Conditions = {"ended": report["ended"], "rested": str(rested)} if "ended" in report else {}
    return {
        **sustained,
        "mali_statistics_mode": report.get("mali-statistics")
        or None,  # as found; it is cleared for the batch
        "screen_on": _is_on(screens),
        "battery_saver": "=1" in report["battery-saver"] if "battery-saver" in report else None,
        # Android has no getter, and does not say whether the vendor honours the request.
        "fixed_performance": report.get("fixed-performance") == "0",
        "charging": before.charging and after.charging,
        "battery_percent": before.percent,
        "battery_before_c": before.temperature_c,
        "battery_after_c": after.temperature_c,
    }
