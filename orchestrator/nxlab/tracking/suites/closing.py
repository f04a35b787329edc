"""Keeps an edit from escaping judgement by changing a workload and its shapes or options at once.

Such an edit starts a new series, which has no history. So the next night also runs the new artifacts in the way that
the old series was run, as a closing cell, and that series judges them.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from nxlab.spec.options import OPTIONS, Options, Subject
from nxlab.store import jobs, regressions, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import JobState
from nxlab.store.nightly_records import Cell
from nxlab.tracking.suites import cells

_SUFFIX = " (as before)"


def due(connection: Connection, suite: str, tonight: Sequence[Cell]) -> list[Cell]:
    """A closing cell runs until it has had its answer, and then for as long as its series has a regression open."""
    last = suites.last_night(connection, suite)
    entries = suites.entries_of(connection, last.id) if last else []
    keys, old_keys = {cell.key for cell in tonight}, {one.cell.key for one in entries if not one.cell.closing}
    old_names = {one.cell.name for one in entries if not one.cell.closing}
    found: dict[tuple[str, str], Cell] = {}
    ended = [one for one in entries if one.cell.key not in keys]
    known = series.of_suite(connection, suite) if ended else []
    for entry in ended:
        old, job = entry.cell, jobs.find(connection, entry.job_id)
        if not (own := [one.id for one in known if one.cell == old.key]):
            continue
        if old.closing:
            answered = job is not None and job.state in (JobState.PASSED, JobState.FAILED)
            is_refused = entry.error is not None and entry.error["kind"] == "input"
            if (answered or is_refused) and not regressions.open_of(connection, *own):
                continue
        candidates = [cell for cell in tonight if old.closing or cell.key not in old_keys]
        renamed = [cell for cell in candidates if old.closing or cell.name not in old_names]
        heirs = [cell for cell in candidates if cell.name == old.name] or [
            cell for cell in renamed if cells.source_of(cell.subject) == cells.source_of(old.subject)
        ]
        was_judged = not old.closing and job is not None and job.state == JobState.PASSED
        for cell in _as_before(suite, old, heirs):
            if not (was_judged and "upload" in cell.subject and cell.subject == old.subject):
                found.setdefault((cell.key, cell.options.get("device", "")), cell)
    return list(found.values())


def _as_before(suite: str, old: Cell, heirs: Sequence[Cell]) -> Iterator[Cell]:
    """Gives the old cell with its heirs' artifacts, the likeliest heir first. It has no budget of its own."""

    def differences(heir: Cell) -> int:
        return sum(heir.subject.get(key) != old.subject.get(key) for key in ("runner", "toolchain"))

    _, _, numbers, toolchain = json.loads(old.key)
    label = old.label.removesuffix(_SUFFIX) + _SUFFIX
    for heir in sorted(heirs, key=differences):
        kept = {"shapes", "default_precision", *(key for key, option in OPTIONS.items() if option.series)}
        if toolchain:
            kept.add("toolchain")
        if "runner" in numbers or heir.subject.get("backend") != old.subject.get("backend"):
            kept.add("runner")
        yield replace(
            old,
            label=label,
            subject=cast(Subject, _mixed(old.subject, heir.subject, kept)),
            options=cast(
                Options, _mixed(old.options, heir.options, kept) | {"name": f"{suite}/{label}"[:1000]}
            ),
            max_latency_ms=None,
            baseline=None,
            interleave=True,  # it may get no second point
            closing=True,
        )


def _mixed(old: Subject | Options, new: Subject | Options, kept: set[str]) -> dict[str, Any]:
    return {key: value for key, value in new.items() if key not in kept} | {
        key: value for key, value in old.items() if key in kept
    }
