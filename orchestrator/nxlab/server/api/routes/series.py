"""Series and their history."""

from typing import Annotated

from fastapi import APIRouter, Query

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.nightly import History, SeriesList
from nxlab.server.api.access import TheLab, Viewer
from nxlab.tracking.regressions import views

router = APIRouter(prefix="/series", tags=["series"])


@router.get("")
def list_series(lab: TheLab, _: Viewer, retired: bool = False) -> SeriesList:
    """With their latest results. `retired` adds those that nothing continues."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "series": views.all_series(connection, retired=retired)}


@router.get("/{series}")
def history(
    series: str,
    lab: TheLab,
    _: Viewer,
    limit: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    changes: bool = False,
) -> History:
    """The newest `limit` points, or all, oldest first. `changes` adds the steps and drift in the last 1,000."""
    with lab.database.read(slow=True) as connection:
        found = views.history(connection, series, limit)
        if changes:
            found["changes"] = views.changes(connection, series)
        return found
