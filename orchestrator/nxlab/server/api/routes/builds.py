"""Building runners."""

from fastapi import APIRouter

from nxlab.documents.requests import RunnerBuildRequest
from nxlab.runners import builds
from nxlab.server.api.access import Admin, TheLab
from nxlab.server.api.streaming import Lines, stream

router = APIRouter(tags=["runners"])


@router.post("/runner-builds", response_class=Lines)
def build_runner(body: RunnerBuildRequest, lab: TheLab, _: Admin) -> Lines:
    """Streams; the build stops if the caller goes."""
    return stream(
        lambda progress, abandoned: builds.build(
            lab.database, lab.artifacts, lab.images, body, progress, abandoned
        )
    )
