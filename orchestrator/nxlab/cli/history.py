"""`nxlab history` lists the tracked series and their points, or writes them as CSV."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option, write_text
from nxlab.cli.history_csv import as_csv
from nxlab.documents import SCHEMA_VERSION
from nxlab.errors import InputError
from nxlab.report import nightly_wording, wording
from nxlab.userfiles import did_you_mean

if TYPE_CHECKING:
    from nxlab.documents.nightly import Change, Histories, Point, Series, SeriesList


@click.command()
@click.argument("name", required=False)
@click.option("--all", "retired", is_flag=True, help="List retired series too.")
@click.option(
    "--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N points of each series."
)
@click.option(
    "--csv", "table", type=PATH, metavar="FILE", help="Write the points as CSV; - is standard output."
)
@click.option("--changes", is_flag=True, help="Also look back for steps and drift, with no reruns.")
@json_option
def history(
    name: str | None, retired: bool, limit: int | None, table: Path | None, changes: bool, as_json: bool
) -> None:
    """List the tracked series, or give the points of NAME.

    NAME is a suite, a workload, SUITE/WORKLOAD, a published NAME@TAG or a series' id.
    """
    if as_json and table == Path("-"):
        raise InputError("--json and --csv - would both print. Give --csv a file, or leave one out.")
    if changes and table is not None and not as_json:
        raise InputError("A CSV file holds only points. Leave --csv out, or add --json to get the changes.")
    client = connect()
    listed = client.series(retired=retired or name is not None)
    if name is None and table is None and not changes:
        output.report(listed, as_json, _show_series)
        return
    chosen = [one for one in listed["series"] if name is None or name in _names(one)]
    if name is not None and not chosen:
        hint = did_you_mean(name, {known for one in listed["series"] for known in _names(one)})
        raise InputError(
            f"No series is called {name!r}.{hint} `nxlab history --all` lists them.", "not-found"
        )
    document: Histories = {
        "schema_version": SCHEMA_VERSION,
        "histories": [client.history(one["id"], limit, changes=changes) for one in chosen],
    }
    if table == Path("-"):
        click.echo(as_csv(document["histories"]).encode(), nl=False)
    elif table is not None:
        # Without a byte-order mark, Excel reads UTF-8 as the local code page.
        write_text(table, "\ufeff" + as_csv(document["histories"]))
        points = sum(len(one["points"]) for one in document["histories"])
        output.note(f"Wrote {wording.count(points, 'point')} to {table}")
    if as_json or table is None:
        output.report(document, as_json, _show_points)


def _names(series: Series) -> set[str]:
    in_suite = {series["suite"], f"{series['suite']}/{series['name']}"} if series["suite"] else set()
    return {series["id"], series["name"], *in_suite}


def _show_series(document: SeriesList) -> None:
    if not document["series"]:
        output.line("No series is tracked. Run a suite, or `nxlab submit PATH --name NAME --publish TAG`.")
        return
    metrics = nightly_wording.columns([one["latest"] for one in document["series"]])
    rows = [
        [
            one["id"],
            nightly_wording.series_name(one) + (", retired" if one["retired_at"] else ""),
            *(nightly_wording.cell(one["latest"], metric) for metric in metrics),
            nightly_wording.minute(one["latest"]["measured_at"]),
            f"{seen['least_change_percent']:.1f} %" if (seen := one["sensitivity"]) else "-",
            str(one["open_regressions"] or ""),
            one["variant"],
        ]
        for one in document["series"]
    ]
    titles = [f">{metric.title}" for metric in metrics]
    output.table(["series", "name", *titles, "measured", ">sees", ">regressions", "variant"], rows)


def _show_points(document: Histories) -> None:
    for one in document["histories"]:
        output.line(
            (nightly_wording.series_name(one["series"]), "bold"), (f"  {one['series']['variant']}", "dim")
        )
        if seen := one["series"]["sensitivity"]:
            output.line(
                f"  It sees new artifacts that are {seen['least_change_percent']:.1f} % slower on their first night. "
                f"Its points differ by {seen['noise_percent']:.1f} %"
                + (", and all new artifacts are tested side by side." if seen["interleaves"] else ".")
            )
        starts = {
            found["first_bad_point"]: found for found in one["regressions"] if found["state"] != "cleared"
        }
        metrics = nightly_wording.columns(one["points"])
        rows = [
            [
                nightly_wording.minute(point["measured_at"]),
                point["device"],
                *(nightly_wording.cell(point, metric) for metric in metrics),
                point["job"],
                ", ".join(f"{key}={value}" for key, value in point["labels"].items()),
                f"{found['direction']} ({found['id']}, {found['state']})"
                if (found := starts.get(point["id"]))
                else "",
            ]
            for point in one["points"]
        ]
        titles = [f">{metric.title}" for metric in metrics]
        output.table(["measured", "device", *titles, "job", "labels", ""], rows, indent=2)
        _show_scores(one["points"])
        if "changes" in one:
            _show_changes(one["changes"])
        output.line()
    for notice in wording.notices_for({one["series"]["kind"] for one in document["histories"]}):
        output.line((notice, "yellow"))


def _show_scores(points: list[Point]) -> None:
    tracks = [track for track in nightly_wording.tracks(points) if track.metric.is_score]
    if not tracks:
        return
    rows = [
        [
            nightly_wording.minute(point["measured_at"]),
            point["job"],
            *(track.metric.shown(track.by_point.get(point["id"])) for track in tracks),
        ]
        for point in points
        if point["scores"]
    ]
    output.line()
    output.table(["measured", "job", *(f">{track.title}" for track in tracks)], rows, indent=2)


def _show_changes(changes: list[Change]) -> None:
    if not changes:
        output.line("  In hindsight no change stands out. One needs five points on each side.")
        return
    output.line("  In hindsight, unchecked by reruns:")
    rows = [
        [
            f"{nightly_wording.what_moved(one)} {one['kind']}",
            nightly_wording.how_far(one),
            nightly_wording.minute(one["first_bad"]["measured_at"]),
            one["last_good"]["job"],
            one["first_bad"]["job"],
        ]
        for one in changes
    ]
    output.table(["what", ">change", "from", "job before", "job after"], rows, indent=4)
