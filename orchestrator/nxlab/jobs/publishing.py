"""Published names: NAME@TAG stands for the workload of a job that passed."""

import time

from nxlab.documents.convert import iso
from nxlab.documents.lab import Published
from nxlab.errors import InputError
from nxlab.store import jobs, published
from nxlab.store.database import Connection
from nxlab.store.records import JobHead, JobRecord, PublishedRecord
from nxlab.userfiles import did_you_mean


def publish(connection: Connection, job: JobHead, tag: str) -> str:
    """Returns a line for the job's log."""
    holder = published.find(connection, job.name, tag)
    # Jobs end in any order; the name belongs to the one submitted last.
    if holder and jobs.get(connection, holder.job_id).seq > job.seq:
        return f"{job.name}@{tag} stays with a job that was submitted later"
    published.put(connection, PublishedRecord(job.name, tag, job.id, time.time(), job.user))
    return f"published as {job.name}@{tag}"


def job_of(connection: Connection, reference: str) -> JobRecord:
    name, _, tag = reference.rpartition("@")
    if holder := published.find(connection, name, tag):
        return jobs.get(connection, holder.job_id)
    hint = did_you_mean(reference, [f"{one.name}@{one.tag}" for one in published.everything(connection)])
    raise InputError(
        f"Nothing is published as {reference}, and there is no such file.{hint} "
        "Publish with `nxlab submit PATH --name NAME --publish TAG`.",
        "not-found",
    )


def documents(connection: Connection) -> list[Published]:
    return [
        {
            "name": one.name,
            "tag": one.tag,
            "workload": str(jobs.get(connection, one.job_id).sides[0].workload),
            "job": one.job_id,
            "published_at": iso(one.published_at),
        }
        for one in published.everything(connection)
    ]
