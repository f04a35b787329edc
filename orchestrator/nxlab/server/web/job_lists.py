"""Folds a list of jobs: reruns under their job, and variants, cells and steps under their sweep, night or bisection."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urlencode

from nxlab.documents.jobs import ListedJob
from nxlab.jobs import sweeps, views
from nxlab.report import wording
from nxlab.store import jobs, suites
from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, JobState
from nxlab.store.jobs import Link

# These bound a page's work, whatever the lab's history and the size of its nights.
_READ_FOR_EACH = 60  # links, for each family that is wanted
_SHOWN_MEMBERS = 12
_GROUPS = {"variant": "sweep", "cell": "night", "baseline": "night", "bisection": "bisection"}
_MEMBERS = {"job": "rerun", "sweep": "job", "night": "job", "bisection": "step"}


class Root(NamedTuple):
    kind: str  # job, sweep, night or bisection
    id: str


@dataclass(frozen=True)
class Family:
    """A job with its reruns has a `head`. A sweep, a night and a bisection have a `title` in its place."""

    head: ListedJob | None
    title: str
    state: str  # a night's, which its jobs' states do not give
    path: str  # of the page that has them all
    members: Sequence[ListedJob]  # those that are shown, newest first
    left_out: int
    tally: str


@dataclass(frozen=True)
class Listing:
    families: Sequence[Family]
    older_than: str | None  # the job after which the next page starts, if there may be one


def folded(connection: Connection, wanted: jobs.Filter, most: int, *, finished_only: bool = False) -> Listing:
    """Lists up to `most` families, each where its newest job would stand. One parent's jobs are not folded."""
    room = most * _READ_FOR_EACH
    links = (
        jobs.last_finished(connection, room)
        if finished_only
        else jobs.matching_links(connection, room, wanted)
    )
    roots = {} if wanted.parent else _roots(connection, links)
    groups: dict[Root, list[Link]] = defaultdict(list)
    last = links[-1].id if len(links) == room else None
    for at, link in enumerate(links):
        root = roots.get(link.id, Root("job", link.id))
        if root not in groups and len(groups) == most:
            last = links[at - 1].id
            break
        groups[root] += [link] if root != ("job", link.id) else []
    # A family that is too large to show gives its troubles first.
    shown = {
        root: {
            one.id for one in sorted(members, key=lambda one: one.state == JobState.PASSED)[:_SHOWN_MEMBERS]
        }
        for root, members in groups.items()
    }
    ids = {root.id for root in groups if root.kind == "job"}.union(*shown.values())
    listed = {job["id"]: job for job in views.listed_jobs(connection, jobs.heads(connection, ids))}
    families = [
        _family(
            connection, root, members, [listed[one.id] for one in members if one.id in shown[root]], listed
        )
        for root, members in groups.items()
    ]
    return Listing(families, last)


def _roots(connection: Connection, links: Sequence[Link]) -> dict[str, Root]:
    """Follows reruns up to what they began with. A rerun of a job that gc has removed stands alone."""
    known, asked = {link.id: link for link in links}, set[str]()
    while absent := {one.parent for one in known.values() if one.parent and one.role not in _GROUPS} - asked:
        asked |= absent
        known |= {link.id: link for link in jobs.links(connection, absent - known.keys())}
    roots = {}
    for link in links:
        top = link
        while top.role not in _GROUPS and top.parent in known:
            top = known[top.parent]
        # Whoever runs a night's or a sweep's job again looks for it by itself, so only the lab's reruns go deeper.
        if top.role in _GROUPS and top.parent and link.role != "rerun":
            roots[link.id] = Root(_GROUPS[top.role], top.parent)
        else:
            roots[link.id] = Root("job", top.id)
    return roots


def _family(
    connection: Connection,
    root: Root,
    members: Sequence[Link],
    shown: Sequence[ListedJob],
    listed: Mapping[str, ListedJob],
) -> Family:
    title, state, path = "", "", f"jobs?{urlencode({'parent': root.id})}"
    if root.kind == "sweep":
        title, path = (
            f"Sweep of {sweeps.name_of(jobs.get(connection, members[0].id))}",
            f"sweeps/{quote(root.id)}",
        )
    elif root.kind == "bisection":
        title = f"Bisection of {shown[0]['name']}"
    elif root.kind == "night":
        title = f"Night {root.id}"  # gc may have removed it
        if night := suites.find_night(connection, int(root.id)):
            title, state, path = f"{night.suite}, night of {night.date}", night.state, f"nights/{night.id}"
    # Finding a slower commit is a step's purpose, and finding a slower model a confirmation's.
    states = Counter(
        one.state.value
        for one in members
        if one.state != JobState.PASSED
        and (one.role not in ("bisection", "confirmation") or one.state in UNFINISHED_JOBS)
    )
    tally = [wording.count(len(members), _MEMBERS[root.kind]), *(f"{n} {name}" for name, n in states.items())]
    head = listed[root.id] if root.kind == "job" else None
    return Family(head, title, state, path, shown, len(members) - len(shown), ", ".join(tally))
