"""Adds to a result what its graph says: each layer's shapes, and the advice."""

from nxlab.documents.jobs import Measurement
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.library import StoredWorkload
from nxlab.measurements.graph import explain
from nxlab_agent.contract import CAPTURE


def add(session: Session, outcome: Outcome) -> None:
    results: list[tuple[int, str, Measurement]] = [(0, "", outcome.measurement)]
    if comparison := outcome.comparison:
        results = [(0, "a-", comparison["a"]), (1, "b-", comparison["b"]), (1, "b-", outcome.measurement)]
    for position, prefix, result in results:
        capture = next(session.folder.glob(f"batch-*/{prefix}*/{CAPTURE}"), None)
        graphs = graphs_of(session.workloads[position])
        result["advice"] = explain.explain(graphs, result["cycles"], capture, result["off_nx"] or ())


def graphs_of(workload: StoredWorkload) -> explain.Graphs:
    return explain.graphs_of(workload.vgfs, workload.files["scenario.json"].path)
