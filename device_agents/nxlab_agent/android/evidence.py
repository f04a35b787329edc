"""Keeps what the phone said of a batch, for when the batch or its results turn out bad."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nxlab_agent.android import logs
from nxlab_agent.android.records import parse_records, read_records, record
from nxlab_agent.contract import DEVICE_LOG, EVIDENCE, App
from nxlab_agent.errors import LabError

REPORT, LOG, EXIT_REASON = "report.txt", "logcat.txt", "exit-reason.txt"
COMMANDS = "commands.txt"  # of a traced batch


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
    sift = {LOG: logs.of_system, DEVICE_LOG: logs.of_launch}.get(name)
    return (
        sift(content.decode(errors="surrogateescape"), app).encode(errors="surrogateescape")
        if sift
        else content
    )
