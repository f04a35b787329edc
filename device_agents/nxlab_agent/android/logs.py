"""Picks the lines about the runner out of a phone's log. Other apps can log anything, so theirs are never kept."""

import re
from collections import Counter
from collections.abc import Iterator

from nxlab_agent.android.readings import LogLine, parse_log_line
from nxlab_agent.android.script import SHELL_FILES
from nxlab_agent.contract import App

_SYSTEM_TAGS = {
    *("ActivityManager", "ActivityTaskManager", "PackageManager", "GpuService", "GpuStats"),
    *("lowmemorykiller", "lmkd", "ProcessManager"),
}
_KERNEL_PID = 0
_GPU = re.compile(r"mali|kbase", re.I)
_STARTED = re.compile(r"Start proc (\d{1,9}):([^/\s]+)")
_ANY_PACKAGE = re.compile(r"\b[a-z]\w*\.[a-z]")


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
