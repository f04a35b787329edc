"""Keeps what the phone said of a batch as it came, for when the batch or its results turn out bad."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nxlab_agent.android.records import parse_records
from nxlab_agent.contract import EVIDENCE
from nxlab_agent.errors import LabError

REPORT, LOG, EXIT_REASON = "report.txt", "logcat.txt", "exit-reason.txt"
COMMANDS = "commands.txt"  # of a traced batch


def keep(destination: Path, said: Mapping[str, bytes]) -> None:
    """`said` is the script's latest record of each name."""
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
                (destination / EVIDENCE / name).write_bytes(content + b"\n")
