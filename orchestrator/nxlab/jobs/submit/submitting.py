"""Jobs that the lab submits for itself, where nobody is there to be refused."""

from collections.abc import Iterable

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED, Error
from nxlab.documents.requests import JobRequest
from nxlab.errors import LabError
from nxlab.jobs.submit import submission
from nxlab.store.tables import jobs


def submit(lab: Lab, request: JobRequest, user: str) -> tuple[str | None, Error | None]:
    """The job's id, or why there is none."""
    try:
        return submission.submit(lab, request, user), None
    except LabError as error:
        return None, error_document(error)


def unfinished(connection: sa.Connection, job_ids: Iterable[str | None]) -> set[str]:
    if not (wanted := set(filter(None, job_ids))):
        return set()
    return set(
        connection.scalars(sa.select(jobs.c.id).where(jobs.c.id.in_(wanted), jobs.c.state.in_(UNFINISHED)))
    )
