"""Gathers what needs a person, for the top of the home page. What the lab is still settling by itself is kept apart."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from nxlab.admin.retention import HELD_BACK
from nxlab.documents.nightly import FindingSummary, IncidentSummary, Night, Outcome, SeriesName
from nxlab.fleet import views as fleet
from nxlab.jobs import viewers
from nxlab.report import nightly_wording, wording
from nxlab.store import devices, notices, runs, suites
from nxlab.store.database import Connection
from nxlab.tracking.regressions import incident_views
from nxlab.tracking.regressions import views as regression_views
from nxlab.tracking.suites import views as suite_views

_LONG_WAIT_S = 2 * 3600
_NAMED = 3
_CURES = {
    "needs-attention": "",
    "quarantined": "It is tried again by itself; resume it once it is mended.",
    "offline": "Check its cable, or remove it from the lab.",
}


@dataclass(frozen=True)
class Item:
    state: str
    title: str
    detail: str
    path: str  # of the page on which to deal with it


@dataclass(frozen=True)
class Morning:
    needs: Sequence[Item]
    watched: Sequence[Item]
    nights: Sequence[Night]  # the last that each suite finished


def of_lab(connection: Connection, *, is_viewer: bool) -> Morning:
    found = findings(connection)
    last = (suites.last_finished_night(connection, name) for name in suites.names(connection))
    nights = [suite_views.night(connection, one.id) for one in last if one]
    nights = [viewers.night(connection, one) for one in nights] if is_viewer else nights
    needs = [
        *(one for one in found if one.state != "unconfirmed"),
        *(item for night in nights for item in _of_night(night)),
        *_of_fleet(connection),
        *_of_upkeep(connection),
    ]
    spells = [
        Item("watched", one["summary"], "It becomes an incident if it lasts.", f"nights/{night['id']}")
        for night in nights
        for one in night["spells"]
    ]
    return Morning(needs, [*spells, *(one for one in found if one.state == "unconfirmed")], nights)


def findings(connection: Connection, series_ids: Collection[str] | None = None) -> list[Item]:
    """Lists what is open, in these series or in all. An incident stands for its regressions."""

    def is_wanted(series: SeriesName) -> bool:
        return series_ids is None or series["id"] in series_ids

    incidents = incident_views.newest(connection)
    covered = {one["id"] for one in incidents}
    return [
        *(_of_incident(one) for one in incidents if any(is_wanted(move["series"]) for move in one["series"])),
        *(
            _of_regression(one)
            for one in regression_views.newest(connection)
            if one["direction"] == "regressed" and one["incident"] not in covered and is_wanted(one["series"])
        ),
    ]


def _of_incident(one: IncidentSummary) -> Item:
    moved = _few([move["series"]["name"] for move in one["series"]])
    detail = f"Incident #{one['id']}, since {one['first_bad_at'][:10]}, in {moved}."
    return Item("incident", one["summary"], detail, f"incidents/{one['id']}")


def _of_regression(one: FindingSummary) -> Item:
    away = f" It waits for {', '.join(one['waiting_for'])}." if one["waiting_for"] else ""
    return Item(
        "regressed" if one["state"] == "confirmed" else one["state"],
        one["summary"],
        f"Regression #{one['id']}, since {one['first_bad_at'][:10]}.{away}",
        f"regressions/{one['id']}",
    )


def _of_night(night: Night) -> Iterator[Item]:
    """A workload that failed on several phones is one item, and so is all that did not run."""
    failed: dict[str, list[Outcome]] = {}
    for one in night["failed"]:
        failed.setdefault(one["workload"], []).append(one)
    for workload, (first, *others) in failed.items():
        phones = _few([one["device"] or one["target"] for one in (first, *others)])
        path = f"jobs/{first['job']}" if first["job"] else f"nights/{night['id']}"
        yield Item(
            "failed", f"{night['suite']}/{workload} on {phones}", first["message"].partition("\n")[0], path
        )
    if missing := night["not_run"]:
        title = f"{night['suite']} has no result for {_few([one['workload'] for one in missing])}"
        yield Item("not run", title, missing[0]["message"].partition("\n")[0], f"nights/{night['id']}")


def _of_fleet(connection: Connection) -> Iterator[Item]:
    """A host that is down stands for its phones."""
    down = [host for host in fleet.host_documents(connection) if host["state"] == "down"]
    known = [fleet.document(one) for one in devices.everything(connection)]
    for host in down:
        # A lab whose phones are all elsewhere has no adb server of its own, and that is no outage.
        if its := sum(one["host"] == host["name"] for one in known):
            title = f"Host {host['name']}, with {wording.count(its, 'device')}"
            yield Item("down", title, host["reason"] or "", "#devices")
    for device in known:
        if device["state"] in _CURES and device["host"] not in [host["name"] for host in down]:
            reason = f"{(device['reason'] or '').rstrip('.')}. " if device["reason"] else ""
            title = f"{device['id']} ({device['model'] or 'unknown model'})"
            yield Item(device["state"], title, f"{reason}{_CURES[device['state']]}", "#devices")


def _of_upkeep(connection: Connection) -> Iterator[Item]:
    for suite in suite_views.all_suites(connection):
        if suite["stale"]:
            detail = f"It last measured something at {nightly_wording.minute(suite['measured_at'])}."
            yield Item(
                "stale",
                f"Suite {suite['name']}",
                detail if suite["measured_at"] else "It has never measured anything.",
                "series",
            )
    if (first_at := runs.first_queued_at(connection)) and (waited_s := time.time() - first_at) > _LONG_WAIT_S:
        title = f"A job has waited {waited_s / 3600:.0f} hours for a device"
        yield Item("queued", title, "The queue says why.", "#queue")
    if held := notices.find(connection, HELD_BACK):
        yield Item("held back", "Old jobs are not being removed", held.text, "jobs")


def _few(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMED]) + (f" and {len(distinct) - _NAMED} more" if distinct[_NAMED:] else "")
