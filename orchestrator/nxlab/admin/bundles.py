"""A phone's checkup as files: how they are laid out, masked and judged.

The checks come from the masked files alone, so judging an unpacked bundle replays it through today's parsers.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nxlab.cycles import capture
from nxlab.documents.lab import Check
from nxlab.errors import LabError
from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab.store.artifacts import files_under
from nxlab_agent.android import checkup, evidence
from nxlab_agent.android.records import parse_records
from nxlab_agent.android.report import read_report
from nxlab_agent.contract import (
    CAPTURE,
    EVIDENCE,
    Batch,
    BatchResult,
    CaptureRequest,
    Fence,
    File,
    Launch,
    Payload,
    Runner,
)

MANIFEST, CHECKS, COMMANDS, RUNS, GRAPH = "manifest.json", "checks.json", "commands", "runs", "graph.vgf"
CONTENTS = (
    "each command with its output, which includes the phone's properties and global settings",
    "the whole system log of each trial run, other apps' lines included",
    "each run's raw report, profile and outputs, and the raw capture",
)
MASKED = "Serial numbers, hardware ids, accounts, and email and MAC addresses are masked where they were recognised."
PHONE, LAUNCH, WARMUP, REPEAT, TIMEOUT_S = "the phone", "trial", 2, 3, 300
CAPTURED = CaptureRequest(mode=1, first=WARMUP, last=WARMUP + REPEAT - 1)

_TEXT = {".json", ".log", ".txt"}
_KEY = (
    r"[\w.-]{0,80}(?:serial|imei|meid|imsi|iccid|msisdn|psno|cpuid|chipid|uniqueno|oaid|android_id|account"
    r"|device_name|hostname|bdaddr|(?<![a-z])(?:sn|mac|uuid)(?![a-z]))[\w.-]{0,80}"
)
_IDENTIFIER = re.compile(rf"^(?:\[{_KEY}\]: \[(.{{6,}})\]|{_KEY}=(.{{6,}}))$".encode(), re.I | re.M)
_PERSONAL = re.compile(
    rb"(?<=Account \{name=)[^,}\n\"]+|(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[A-Za-z]{2,}"
    rb"|\b(?:[0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}\b"
)


def command_file(folder: Path, step: checkup.Step) -> Path:
    return folder / COMMANDS / f"{re.sub(r'[^a-z]+', '-', step.name.lower())}.txt"


def mask(folder: Path, known: Iterable[str], spared: Iterable[str] = ()) -> None:
    """Each value keeps its length, which the report's records depend on."""
    texts = {path: path.read_bytes() for path in files_under(folder).values() if path.suffix in _TEXT}
    secrets = {value.encode() for value in known if len(value) > 3}
    secrets |= {b"".join(found) for text in texts.values() for found in _IDENTIFIER.findall(text)}
    secrets -= {b"unknown", *(value.encode() for value in spared)}
    for path, text in texts.items():
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, b"X" * len(secret))
        path.write_bytes(_PERSONAL.sub(lambda found: b"X" * len(found[0]), text))


def judge(folder: Path) -> list[Check]:
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    if manifest["unreachable"]:
        return [_failure("adb", manifest["unreachable"])]
    checks = [_check("adb", True, "it answers"), *_commands(folder, manifest, checkup.BEFORE_RUNS)]
    for name, run in manifest["runs"].items():
        try:
            checks += _run(folder, name, run, virtual=manifest["virtual"])
        except LabError as error:
            checks.append(_failure(name, error.message))
    checks += _commands(folder, manifest, checkup.after_runs(APP))
    left = manifest["not_restored"]
    cure = "Keep it connected: the lab restores it as soon as it can."
    return [*checks, _check("restored", not left, left or "its settings are as they were", cure)]


def _commands(folder: Path, manifest: dict[str, Any], steps: Iterable[checkup.Step]) -> Iterator[Check]:
    for step in steps:
        if (done := manifest["commands"].get(step.name)) is None:
            continue  # the bundle is older than the step, or the phone has no use for it
        if done["error"]:
            yield _failure(step.name, done["error"])
        else:
            output = command_file(folder, step).read_text(encoding="utf-8", errors="replace")
            yield _check(step.name, *step.judge(done["exit_code"], output), step.cure)


def _run(bundle: Path, name: str, run: dict[str, Any], *, virtual: bool) -> Iterator[Check]:
    folder = bundle / run["folder"]
    if run["error"]:
        yield _failure(name, run["error"])
        return
    result = _reread(folder, run)
    if error := result.launches[0].error:
        raise error
    label = " (virtual)" if virtual else ""
    if run["captures"]:
        expected = capture.Expectation(CAPTURED.mode, CAPTURED.first, CAPTURED.last)
        cycles = capture.decode(
            folder / LAUNCH / CAPTURE, expect=expected, vgfs=[bundle / GRAPH], synthetic=virtual
        )
        yield _check(name, True, f"{cycles['total']:,.0f} NX cycles{label}")
        return
    detail = f"{SCENARIO_RUNNER.read(folder / LAUNCH, WARMUP, REPEAT).sample_ms:.3g} ms{label}"
    right, cure = run["outputs_passed"], "The example's output is known, so suspect the runner or the driver."
    yield _check(name, right, f"{detail}, output {'as expected' if right else 'WRONG'}", cure)
    if not result.conditions["fixed_performance"]:
        yield _check(name, None, "fixed-performance mode was refused", "Expect more spread between launches.")


def _reread(folder: Path, run: dict[str, Any]) -> BatchResult:
    report = folder / EVIDENCE / evidence.REPORT
    # Only the runner's kind counts here, so any file can stand for the executable.
    runner = Runner(SCENARIO_RUNNER, executable=File.of(report) if run["executable"] else None)
    payload = Payload({}, ())
    launch = Launch(LAUNCH, payload, SCENARIO_RUNNER.command(payload, WARMUP + REPEAT), TIMEOUT_S)
    batch = Batch("doctor", 0, Fence("doctor", 0), runner, (launch,))
    hashes = {name: File.of(path).sha256 for name, path in files_under(folder).items()}
    with tempfile.TemporaryDirectory() as scratch:
        return read_report(parse_records(report.read_bytes()), hashes, batch, Path(scratch), PHONE, APP)


def _check(name: str, ok: bool | None, detail: str, cure: str | None = None) -> Check:
    return {"name": name, "ok": ok, "detail": detail, "cure": None if ok else cure}


def _failure(name: str, message: str) -> Check:
    """An error's message is its cause, then its cure."""
    cause, _, cure = message.partition(". ")
    return _check(
        name, False, cause, cure or "Save a bundle with --bundle: it has the log and each command's output."
    )
