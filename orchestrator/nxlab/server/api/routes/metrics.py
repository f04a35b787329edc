"""What Prometheus scrapes."""

from fastapi import APIRouter, Response
from prometheus_client import generate_latest

from nxlab.server.api.access import TheLab, Viewer
from nxlab.server.metrics.collector import LabCollector

router = APIRouter(tags=["metrics"])
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"  # which Prometheus 2 and 3 both read


@router.get("/metrics", response_class=Response)
def metrics(lab: TheLab, _: Viewer) -> Response:
    """The lab's metrics, in Prometheus's text format."""
    return Response(generate_latest(LabCollector(lab)), media_type=_TEXT_FORMAT)
