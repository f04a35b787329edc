"""Images, and the analysis of captures made by hand."""

import threading

from fastapi import APIRouter

from nxlab.cycles import analysis
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Images
from nxlab.documents.requests import AnalyzeRequest
from nxlab.server.api.access import Admin, Submitter, TheLab, Viewer
from nxlab.server.api.streaming import Lines, stream
from nxlab_agent.contract import Progress

router = APIRouter(tags=["tools"])


@router.get("/images")
def list_images(lab: TheLab, _: Viewer) -> Images:
    return {"schema_version": SCHEMA_VERSION, "images": lab.images.describe()}


@router.post("/images/{name}/build", response_class=Lines)
def build(name: str, lab: TheLab, caller: Admin) -> Lines:
    """Streams; does nothing if the image is built."""

    def work(progress: Progress, abandoned: threading.Event) -> Images:
        lab.exporter.lock_packages(name, progress)
        lab.images.ensure(name, progress)
        return list_images(lab, caller)

    return stream(work)


@router.post("/analyses", response_class=Lines)
def analyze(body: AnalyzeRequest, lab: TheLab, _: Submitter) -> Lines:
    """Streams; decodes an uploaded capture."""
    return stream(lambda progress, _: analysis.analyze(lab.artifacts, lab.mlia, body, progress))
