"""Lays the stored results of two jobs side by side. They were measured apart, so this gives figures and no verdict."""

import shlex
from collections.abc import Iterator

from nxlab.cycles import layer_moves
from nxlab.documents.jobs import Job, Run
from nxlab.documents.requests import JobRequest
from nxlab.documents.results import signature
from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT, ListedReading, metric_of
from nxlab.report import nightly_wording, wording
from nxlab.report.blocks import Block, Drawing, Note, Report, Section, Table
from nxlab.spec import measurement
from nxlab.spec.options import Options
from nxlab.store.records import JobRecord

_HEADERS = ["metric", ">A", ">B", ">change"]
_UNLIKE = "not alike"


def report(a: Job, b: Job, *, is_scored_alike: bool) -> Report:
    pairs = list(_pairs(a, b))
    blocks = [_section(one, other, is_scored_alike) for one, other in pairs]
    headline = "There is nothing to lay side by side until both jobs have a result."
    if pairs:
        first, second = (run["latency_ms"] for run in pairs[0])
        assert first and second
        times = (
            f"{wording.ms(one['median'])} {one['source']}" + " in part" * bool(run["left_out"])
            for one, run in ((second, pairs[0][1]), (first, pairs[0][0]))
        )
        headline = "B took {}, and A {}.".format(*times)
    apart = (
        "The jobs ran at different times, so a change may be the phone's. Only a comparison gives a verdict."
    )
    return Report(
        id=f"{a['id']}-{b['id']}",
        name=f"{b['name']} beside {a['name']}" if a["name"] != b["name"] else f"Two jobs of {a['name']}",
        state="no verdict",
        headline=headline,
        blocks=blocks,
        cautions=[
            Note(apart, "soft"),
            *(Note(one, "virtual") for one in wording.notices(a["runs"] + b["runs"])),
        ],
        last_line=[],
        footer="",
    )


def is_scored_alike(a: JobRecord, b: JobRecord) -> bool:
    first, second = (
        (
            job.sides[0].dataset_files or job.sides[0].workload,
            job.sides[0].subject.get("feed"),
            job.options.get("score_range"),
        )
        for job in (a, b)
    )
    return first == second


def request(a: JobRecord, b: JobRecord) -> JobRequest:
    return {"kind": "compare", "subjects": [{"job": a.id}, {"job": b.id}], "options": _options(b)}


def command(a: JobRecord, b: JobRecord) -> str:
    return shlex.join(["nxlab", "compare", a.id, b.id, *measurement.flags(_options(b))])


def _options(b: JobRecord) -> Options:
    """A comparison runs where B was asked to, and as B was."""
    _, options = measurement.again(b.options, scored=False)
    if "virtual" in b.options:
        options["virtual"] = 1
    elif "device" in b.options:
        options["device"] = b.options["device"]
    return options


def _pairs(a: Job, b: Job) -> Iterator[tuple[Run, Run]]:
    """Pairs the runs on one phone, or else on one model. Jobs with neither in common give their first runs."""
    firsts, seconds = ([run for run in job["runs"] if run["latency_ms"]] for job in (a, b))
    found = False
    for second in seconds:
        alike = [one for one in firsts if _phone(one)[1:] == _phone(second)[1:]]
        if alike:
            found = True
            yield next((one for one in alike if _phone(one) == _phone(second)), alike[0]), second
    if firsts and seconds and not found:
        yield firsts[0], seconds[0]


def _phone(run: Run) -> tuple[str, str | None, str]:
    assert run["device"]  # as it has a result
    return run["device"]["id"], run["device"]["model"], run["device"]["kind"]


def _is_alike(metric: str, a: Run, b: Run) -> bool:
    """Work that left NX would look like fewer cycles, and a sustained run's latency is its worst window's."""
    first, second = (
        (
            _phone(run)[2],
            sorted(one["name"] for one in run["left_out"]),
            metric == "cycles" and (run["backend"], signature(run["off_nx"])),
            metric == "latency" and run["sustained"] is None,
        )
        for run in (a, b)
    )
    return first == second


def _section(a: Run, b: Run, is_scored_alike: bool) -> Section:
    def by_title(run: Run) -> dict[str, ListedReading]:
        return {
            nightly_wording.score_name(one["metric"], one)
            if "against" in one
            else metric_of(one["metric"]).title: one
            for one in run["readings"]
        }

    firsts, seconds, rows = by_title(a), by_title(b), []
    for title, reading in (firsts | seconds).items():
        metric = metric_of(reading["metric"])
        first, second = (side[title]["value"] if title in side else None for side in (firsts, seconds))
        if first is None or second is None:
            change = "-"
        elif metric.is_score:
            change = wording.score_number(metric.name, second - first, "+") if is_scored_alike else _UNLIKE
        elif not _is_alike(metric.name, a, b):
            change = _UNLIKE
        else:
            change = wording.change(second / first if first else None)
        rows.append([title, metric.shown(first), metric.shown(second), change])
    rows.append(["backend", a["backend"], b["backend"], ""])
    blocks: list[Block] = [Table(_HEADERS, rows, "pair")]
    if any(row[-1] == _UNLIKE for row in rows):
        why = "Not alike: other samples, another kind of device or run, or other operators off NX."
        blocks.append(Note(why, "soft"))
    launches = [("A", a["latency_ms"]), ("B", b["latency_ms"])]
    if _phone(a)[2] == _phone(b)[2]:
        blocks.append(Drawing("launches", [launches, "a dot for each, and a bar at the median"]))
        if a["cycles"] and b["cycles"]:
            moves = layer_moves.moved(
                a["cycles"]["layers"], b["cycles"]["layers"], DEFAULT_MIN_EFFECT_PERCENT / 100
            )
            blocks.append(Drawing("moves", [moves, b["cycles"]["source"] == "synthetic"]))
    names = [wording.run_name(run) for run in (a, b)]
    return Section(names[0] if names[0] == names[1] else "A on {}, B on {}".format(*names), blocks)
