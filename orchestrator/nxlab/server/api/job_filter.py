"""The query that chooses jobs, for the API's list and for the page."""

import time
from typing import Annotated

from fastapi import Depends, Query

from nxlab.documents.jobs import JobKind, JobState
from nxlab.errors import InputError
from nxlab.store import enums
from nxlab.store.jobs import Filter


def _filter(
    state: JobState | None = None,
    user: str | None = None,
    name: str | None = None,
    kind: JobKind | None = None,
    search: Annotated[str | None, Query(description="A part of the name, in any case")] = None,
    commit: Annotated[str | None, Query(description="The start of the label `commit`")] = None,
    label: Annotated[list[str] | None, Query(description="KEY=VALUE; all must match")] = None,
    within_s: Annotated[float | None, Query(gt=0, le=1e12, description="Submitted this recently")] = None,
) -> Filter:
    pairs = [one.partition("=") for one in label or ()]
    if malformed := [key for key, equals, _ in pairs if not equals]:
        raise InputError(f"The label {malformed[0]!r} is not KEY=VALUE.")
    return Filter(
        state=enums.JobState(state) if state else None,
        user=user,
        name=name,
        kind=kind,
        search=search,
        commit=commit,
        labels={key: value for key, _, value in pairs},
        since=time.time() - within_s if within_s else None,
    )


JobFilter = Annotated[Filter, Depends(_filter)]
