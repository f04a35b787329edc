"""Adds to a result what its graph says: each layer's shapes, and the advice."""

import functools

from nxlab.cycles.graph import explain
from nxlab.documents.jobs import Measurement
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.library import StoredWorkload
from nxlab.workloads.scenario import SCENARIO
from nxlab_agent.contract import CAPTURE

_graphs_of = functools.lru_cache(maxsize=32)(explain.graphs_of)  # stored files are named by their content


def add(session: Session, outcome: JudgedRun) -> None:
    results: list[tuple[int, str, Measurement]] = [(0, "", outcome.measurement)]
    if comparison := outcome.comparison:
        results = [(0, "a-", comparison["a"]), (1, "b-", comparison["b"]), (1, "b-", outcome.measurement)]
    for position, prefix, result in results:
        captured = (
            one for one in session.launched if one.launch.capture and one.launch.name.startswith(prefix)
        )
        capture = next((one.folder / CAPTURE for one in captured), None)
        graphs = graphs_of(session.workloads[position])
        result["advice"] = explain.explain(graphs, result["cycles"], capture, result["off_nx"] or ())


def graphs_of(workload: StoredWorkload) -> explain.Graphs:
    scenario = workload.files.get(SCENARIO)
    return _graphs_of(tuple(workload.vgfs), scenario.path if scenario else None)
