"""Building runners."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from nxlab.api.access import Admin, TheLab, Viewer
from nxlab.api.streaming import Lines, stream
from nxlab.documents.requests import RunnerBuildRequest
from nxlab.jobs import builds, runners

router = APIRouter(tags=["runners"])


@router.post("/runner-builds", response_class=Lines)
def build_runner(body: RunnerBuildRequest, lab: TheLab, _: Admin) -> Lines:
    """Streams; the build stops if the caller goes."""
    return stream(lambda progress, abandoned: builds.build(lab, body, progress, abandoned))


@router.get("/runners/{name}/file", response_class=FileResponse)
def download_runner(name: str, lab: TheLab, _: Viewer) -> FileResponse:
    with lab.database.read() as connection:
        runner = runners.get(connection, name)
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return FileResponse(lab.blobs.path(runner.sha256), headers=headers, media_type="application/octet-stream")
