"""Published names: NAME@TAG stands for the workload of a job that passed."""

import time
from dataclasses import replace

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.checks import Error
from nxlab.documents.convert import iso
from nxlab.documents.export import ASKED_AS
from nxlab.documents.lab import Published, TagHistory
from nxlab.errors import InputError
from nxlab.jobs import people
from nxlab.spec import measurement
from nxlab.spec.options import OPTIONS, Subject
from nxlab.store import audit, jobs, published, runs, suites
from nxlab.store.database import Connection
from nxlab.store.records import JobHead, JobRecord, PublishedRecord
from nxlab.userfiles import did_you_mean
from nxlab.workloads.formats import format_of


def publish(connection: Connection, job: JobHead, tag: str) -> str:
    """Moves the tag to the job, and returns a line for the job's log."""
    holder, reference = published.find(connection, job.name, tag), f"{job.name}@{tag}"
    # Jobs end in any order; the name belongs to the one submitted last.
    if holder and jobs.get(connection, holder.job_id).seq > job.seq:
        return f"{reference} stays with a job that was submitted later"
    record = PublishedRecord(job.name, tag, job.id, time.time(), job.user)
    if holder:
        record = replace(record, owner=holder.owner, protected=holder.protected)
        _note_changes(
            connection, reference, jobs.get(connection, holder.job_id), jobs.get(connection, job.id)
        )
    published.put(connection, record)
    published.add_move(connection, record, _workload(connection, job.id), job.user)
    audit.add(connection, job.user, "published.publish", reference, {"job": job.id})
    return f"published as {reference}"


def as_holder_is(connection: Connection, subject: Subject, name: str, tag: str) -> Subject:
    """A model that states no precision, backend or threads is published with the tag's, so that its series goes on."""
    holder = published.find(connection, name, tag)
    side = jobs.get(connection, holder.job_id).sides[0] if holder else None
    export = side.export if side else None
    if side and export and "backend" in export and _is_model(subject):
        subject = {"backend": export["backend"], **subject}
        if "threads" in side.subject and subject["backend"] == export["backend"]:
            subject = {"threads": side.subject["threads"], **subject}
    if "upload" in subject and export and (precision := ASKED_AS.get(export["precision"])):
        return {"default_precision": precision, **subject}
    return subject


def _is_model(subject: Subject) -> bool:
    return "upload" in subject and format_of(subject["upload"]["entry"]) is not None


def refused(connection: Connection, job: JobHead) -> Error | None:
    """Fails a job that may not move its tag, which another may have taken or protected while it ran."""
    why = "publish" in job.options and _why_fixed(connection, job.name, job.options["publish"], job.user)
    return {"kind": "input", "code": "forbidden", "message": f"Not published: {why}"} if why else None


def require_movable(connection: Connection, name: str, tag: str, user: str) -> None:
    if why := _why_fixed(connection, name, tag, user):
        raise InputError(why, "forbidden")


def protect(connection: Connection, reference: str, user: str, *, on: bool, owner: str | None = None) -> None:
    """Sets whether only its owner may move a name. With `owner`, also hands it over."""
    holder = _named(connection, reference)
    people.require_owner(connection, user, holder.owner, reference, "change")
    if owner and not people.is_known(connection, owner):  # a slip would lock its owner out
        raise InputError(f"There is no user {owner!r}. Give the name of their token.", "not-found")
    published.put(connection, replace(holder, protected=on, owner=owner or holder.owner))


def job_of(connection: Connection, reference: str) -> JobRecord:
    return jobs.get(connection, _named(connection, reference, ", and there is no such file").job_id)


def owner_of(connection: Connection, reference: str) -> str | None:
    name, _, tag = reference.rpartition("@")
    holder = published.find(connection, name, tag)
    return holder.owner if holder else None


def is_timing_only(connection: Connection, reference: str) -> bool:
    name, _, tag = reference.rpartition("@")
    holder = published.find(connection, name, tag)
    return holder is not None and jobs.get(connection, holder.job_id).options.get("timing_only", False)


def documents(connection: Connection) -> list[Published]:
    users = _baseline_users(connection)
    return [_document(connection, one, users) for one in published.everything(connection)]


def history(connection: Connection, reference: str) -> TagHistory:
    holder = _named(connection, reference)
    return {
        "schema_version": SCHEMA_VERSION,
        **_document(connection, holder, _baseline_users(connection)),
        "history": [
            {
                "job": one.job_id,
                "workload": one.workload,
                "user": one.user,
                "published_at": iso(one.published_at),
            }
            for one in published.moves(connection, holder.name, holder.tag)
        ],
    }


def _note_changes(connection: Connection, reference: str, old: JobRecord, new: JobRecord) -> None:
    """Results are judged only within a series, so a publisher must hear of it when the tag starts another."""
    before, now, notes = _series_terms(old), _series_terms(new), []
    if changes := [
        f"{key} {before[key]} to {now[key]}" for key in now if before.get(key, now[key]) != now[key]
    ]:
        notes.append(
            f"{reference} changes from {', and from '.join(changes)}, so its speed is not held against job "
            f"{old.id}'s. For that, run `nxlab compare {old.id} {new.id}`."
        )
    export = new.sides[0].export
    if export and export["precision"] != "int8" and not export["precision_stated"]:
        notes.append(f"It is {export['precision']} as {reference} was. Give --precision to change that.")
    for run in runs.of_job(connection, new.id) if notes else ():
        if run.result:
            runs.update(connection, run.id, result={**run.result, "notes": [*run.result["notes"], *notes]})


def _series_terms(job: JobRecord) -> dict[str, object]:
    side, plan = job.sides[0], job.plan
    assert plan  # as the job has passed
    named = measurement.series_options(side.as_made, plan)
    terms: dict[str, object] = {"precision": named["precision"]} if side.export else {}
    terms["shape"] = " ".join("x".join(map(str, dims)) for dims in side.input_shapes.values()) or "none"
    for key, option in OPTIONS.items():
        if option.series and key != "precision":
            value = named.get(key, option.default)
            terms[option.word.replace("_", " ")] = f"{value or 0} s" if option.form == "time" else value
    return terms


def _named(connection: Connection, reference: str, also: str = "") -> PublishedRecord:
    name, _, tag = reference.rpartition("@")
    if holder := published.find(connection, name, tag):
        return holder
    hint = did_you_mean(reference, [f"{one.name}@{one.tag}" for one in published.everything(connection)])
    raise InputError(
        f"Nothing is published as {reference}{also}.{hint} "
        "Publish with `nxlab submit PATH --name NAME --publish TAG`.",
        "not-found",
    )


def _why_fixed(connection: Connection, name: str, tag: str, user: str) -> str | None:
    """Says why the user may not move the tag, or returns None if they may."""
    holder = published.find(connection, name, tag)
    if not (holder and holder.protected) or user == holder.owner or people.is_admin(connection, user):
        return None
    return (
        f"{name}@{tag} is protected, so only {holder.owner} or an admin can move it. Publish under another tag, "
        f"or ask them for `nxlab published protect {name}@{tag} --owner {user}`."
    )


def _baseline_users(connection: Connection) -> dict[str, list[str]]:
    """Returns the suites that have each NAME@TAG as a baseline."""
    found: dict[str, list[str]] = {}
    for suite in suites.everything(connection):
        for baseline in {one["baseline"] for one in suite.definition["workloads"] if "baseline" in one}:
            found.setdefault(baseline, []).append(suite.name)
    return found


def _workload(connection: Connection, job_id: str) -> str:
    return str(jobs.get(connection, job_id).sides[0].workload)


def _document(connection: Connection, one: PublishedRecord, users: dict[str, list[str]]) -> Published:
    return {
        "name": one.name,
        "tag": one.tag,
        "workload": _workload(connection, one.job_id),
        "job": one.job_id,
        "published_at": iso(one.published_at),
        "owner": one.owner,
        "protected": one.protected,
        "timing_only": is_timing_only(connection, f"{one.name}@{one.tag}"),
        "baseline_of": users.get(f"{one.name}@{one.tag}", []),
    }
