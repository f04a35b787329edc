"""Decides what the reports of a sweep and of a night say. Each of those is many jobs."""

from collections.abc import Iterator

from nxlab.documents.nightly import Night, Outcome
from nxlab.documents.sweeps import Sweep
from nxlab.readings import value_of
from nxlab.report import jobs, nightly_wording, sweep_table, wording
from nxlab.report.blocks import Block, Drawing, Failure, In, Note, Report, Section, State, Table


def of_sweep(sweep: Sweep) -> Report:
    groups, rows = sweep_table.by_model(sweep["results"]), sweep["rows"]
    legends = {title: sweep_table.legend(group) for title, group in groups.items()}
    blocks: list[Block] = []
    for title, group in groups.items():
        cells = [sweep_table.cells(result, group) for result in group]
        table = Table(
            sweep_table.headers(group),
            [[*figures, State(state), job] for *figures, state, job in cells],
            strong=[number for number, result in enumerate(group) if result["best"]],
            indent=0,
        )
        legend = [Note(legends[title], "soft", where=~In.TERMINAL)] if legends[title] else []
        variants = Drawing("variants", [table, group], [table])
        gains = [Note(said)] if (said := sweep_table.gains(group)) else []
        blocks.append(Section(title, [variants, *gains, *legend, Drawing("trade_offs", [group])]))
    blocks += (Note(legend, where=In.TERMINAL) for legend in dict.fromkeys(legends.values()) if legend)
    blocks += (Failure(names, error) for names, error in sweep_table.failures(sweep))
    best = dict.fromkeys(sweep_table.variant_name(one["variant"]) for one in sweep["results"] if one["best"])
    passed = sum(row["job"]["state"] == "passed" for row in rows)
    tally = f": {passed} of {wording.count(len(rows), 'variant')} passed"
    return Report(
        id=sweep["id"],
        name=sweep["name"],
        state=sweep["state"],
        tags=["virtual"] * any(result["virtual"] for result in sweep["results"]),
        headline=f"best trade-offs are {', '.join(best)}" if best else "",
        cautions=[
            *(Note(notice, "virtual") for notice in sweep_table.notices(sweep)),
            *(Note(warning, "warn", "warning") for warning in sweep_table.warnings(sweep)),
        ],
        blocks=blocks,
        last_line=[f"{sweep['id']} ({sweep['name']}) ", State(sweep["state"]), tally],
        footer=sweep["id"],
        members=[jobs.report(row["job"]) for row in rows],
    )


def of_night(night: Night) -> Report:
    name = f"Suite {night['suite']}, {night['date']}"
    return Report(
        id=str(night["id"]),
        name=night["suite"],
        state=night["state"],
        headline=f"{nightly_wording.tally(night)}." if night["finished_at"] else "",
        blocks=[*_findings(night), *_measured(night), *map(Note, night["progress"])],
        last_line=[f"{name}, ", State(night["state"])],
        footer=name,
        started_at=night["started_at"],
    )


def _measured(night: Night) -> Iterator[Block]:
    if not night["measured"]:
        return
    costs, rows = wording.costs_among(night["measured"]), []
    for one in night["measured"]:
        values = [metric.shown(value_of(one["readings"], metric)) for metric in costs]
        rows.append([one["workload"], _where(one), *values, one["job"] or "", one["message"]])
    headers = ["workload", "device", *(f">{metric.title}" for metric in costs), "job", ""]
    blocks: list[Block] = [Table(headers, rows, indent=0)]
    if any(one["virtual"] for one in night["measured"]):
        blocks.append(Note(wording.VIRTUAL_NOTICE, "virtual"))
    yield Section("", blocks)


def _findings(night: Night) -> Iterator[Block]:
    findings = {
        "regressed": night["regressed"],
        "improved": night["improved"],
        "unconfirmed": [one for one in night["unconfirmed"] if not one["watched"]],
        "watched": [one for one in night["unconfirmed"] if one["watched"]],
        "still open": night["still_open"],
    }
    told = [(one["id"], f"{one['summary']}; {one['state']}") for one in night["incidents"]]
    said = {"incidents": [note for one in told for note in _leading_to("incidents", *one)]}
    for state, found in findings.items():
        alone = (one for one in found if not one["incident"])
        said[state] = [
            note for one in alone for note in _leading_to("regressions", one["id"], one["summary"])
        ]
    said["watched"][:0] = [Note(one["summary"]) for one in night["spells"]]
    for state, outcomes in {"failed": night["failed"], "not run": night["not_run"]}.items():
        said[state] = [
            Note(
                f"{one['workload']} on {_where(one)}: {one['message']}",
                path=f"jobs/{one['job']}" if one["job"] else "",
            )
            for one in outcomes
        ]
    yield from (Section("", lines, state) for state, lines in said.items() if lines)
    if night["state"] == "failed" and any(one["open"] for one in night["incidents"]):
        yield Note(
            "Nights fail while an incident is open. Mend it, or use `nxlab incidents accept` or `dismiss`.",
            where=In.TEXT,
        )
    if night["state"] == "failed" and (said["regressed"] or said["still open"]):
        yield Note(
            "Nights fail while a regression is open. Undo it, or use `nxlab regressions accept` or `dismiss`.",
            where=In.TEXT,
        )


def _leading_to(kind: str, number: int, summary: str) -> list[Note]:
    """A page has a link where the other formats have a command."""
    return [
        Note(f"{summary} (`nxlab {kind} show {number}`)", where=In.TEXT),
        Note(summary, path=f"{kind}/{number}", where=In.PAGE),
    ]


def _where(outcome: Outcome) -> str:
    return (outcome["device"] or outcome["target"]) + (" (virtual)" if outcome["virtual"] else "")
