"""Keeps what the phone said of a batch, for when the batch or its results turn out bad.

Other apps can log anything, so only the lines about the runner are kept of the phone's log.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from nxlab_agent.android.readings import LogLine, parse_log_line
from nxlab_agent.android.records import parse_records, read_records, record
from nxlab_agent.android.script import SHELL_FILES
from nxlab_agent.contract import DEVICE_LOG, EVIDENCE, App
from nxlab_agent.errors import LabError

_SYSTEM_TAGS = {
    *("ActivityManager", "ActivityTaskManager", "PackageManager", "GpuService", "GpuStats"),
    *("lowmemorykiller", "lmkd", "ProcessManager"),
}
_KERNEL_PID = 0
_GPU = re.compile(r"mali|kbase", re.I)
_STARTED = re.compile(r"Start proc (\d{1,9}):([^/\s]+)")
_ANY_PACKAGE = re.compile(r"\b[a-z]\w*\.[a-z]")

REPORT, LOG, EXIT_REASON = "report.txt", "logcat.txt", "exit-reason.txt"
COMMANDS = "commands.txt"  # of a traced batch


def of_system(log: str, app: App) -> str:
    """Sifts the whole log. A line that cannot be read goes too, as it may be the end of another app's."""
    return "".join(f"{text}\n" for text, is_ours in _judged(log, app) if is_ours)


def of_launch(log: str, app: App) -> str:
    """Sifts a launch's log. What is not in logcat's format was printed by the runner or the command that started it."""
    return "\n".join(text for text, is_ours in _judged(log, app) if is_ours is not False)


def _judged(log: str, app: App) -> Iterator[tuple[str, bool | None]]:
    """Gives each line with whether it is about the runner, or with None if it is not in logcat's format."""
    crash = re.compile(rf"pid: (\d{{1,9}}), .*>>> (?:{re.escape(app.package)}|{SHELL_FILES}/\S+) <<<")
    texts = log.split("\n")
    lines = [parse_log_line(text) for text in texts]
    # A pid can be used again, so a process is a pid and the number of times that Android has started one with it.
    starts: Counter[int] = Counter()
    writers, ours, reporters = [], set(), set()
    for line in lines:
        writers.append(line and (line.pid, starts[line.pid]))
        if line is None:
            continue
        if line.tag == "ActivityManager" and (started := _STARTED.match(line.text)):
            starts[pid := int(started[1])] += 1
            if started[2] == app.package:
                ours.add((pid, starts[pid]))
        if line.tag in app.tags or (line.tag == "AndroidRuntime" and f"Process: {app.package}," in line.text):
            ours.add((line.pid, starts[line.pid]))
        elif line.tag == "DEBUG" and (crashed := crash.match(line.text)):
            ours.add((pid := int(crashed[1]), starts[pid]))
            reporters.add((line.pid, starts[line.pid]))
    for text, line, writer in zip(texts, lines, writers, strict=True):
        # A crash's reporter ends at once, and the log does not say who has its pid next.
        is_report = line is not None and line.tag == "DEBUG" and writer in reporters
        yield text, (writer in ours or is_report or _is_the_systems(line, app.package)) if line else None


def _is_the_systems(line: LogLine, package: str) -> bool:
    """The kernel's lines about the GPU and Android's about the runner count, unless they name another app too."""
    if line.pid == _KERNEL_PID:
        is_about, text = bool(_GPU.search(line.tag + line.text)), re.sub(r"\S*\.mali\b|\.c:", "", line.text)
    else:
        is_about, text = line.tag in _SYSTEM_TAGS and package in line.text, line.text
    ours = rf"{re.escape(package)}[\w.]*|com\.android\.shell"
    return is_about and not _ANY_PACKAGE.search(re.sub(ours, "", text))


def keep(destination: Path, said: Mapping[str, bytes], app: App, *, whole: bool) -> None:
    """`said` is the script's latest record of each name. Only a checkup keeps the `whole` log."""
    report = said.get("report", b"")
    reasons = [f"batch: {said['error'].decode(errors='replace')}"] if "error" in said else []
    with suppress(LabError):  # the report of a killed worker may be cut
        for name, text in parse_records(report + b"\n" if report else b"").items():
            if name.endswith(("/outcome", "/exit")) or name == "error":
                reasons += [f"{name}: {text}"] if text else []
    reasons += [said["exit"].decode(errors="replace")] if "exit" in said else []
    files = {REPORT: report, LOG: said.get("logcat", b""), EXIT_REASON: "\n".join(reasons).encode()}
    files[COMMANDS] = said.get("trace", b"")
    with suppress(OSError):  # a full disk must not hide the batch's own result
        for name, content in files.items():
            if content:
                (destination / EVIDENCE).mkdir(parents=True, exist_ok=True)
                (destination / EVIDENCE / name).write_bytes(
                    content + b"\n" if whole else sifted(name, content + b"\n", app)
                )


def sifted(name: str, content: bytes, app: App) -> bytes:
    """Gives a file of a batch without other apps' lines of the log."""
    if name == REPORT:
        records = []
        with suppress(LabError):  # A record that is cut is left out.
            for part, body in read_records(io.BytesIO(content)):
                records.append(record(part, sifted(DEVICE_LOG, body, app) if part.endswith("/log") else body))
        return b"".join(records)
    sift = {LOG: of_system, DEVICE_LOG: of_launch}.get(name)
    return (
        sift(content.decode(errors="surrogateescape"), app).encode(errors="surrogateescape")
        if sift
        else content
    )
