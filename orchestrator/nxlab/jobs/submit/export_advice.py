"""The advice that needs no device."""

from dataclasses import replace

from nxlab.cycles.graph.explain import explain
from nxlab.jobs.kinds.advice import graphs_of
from nxlab.jobs.library import Library
from nxlab.store.records import Side


def added(library: Library, side: Side) -> Side:
    if side.export is None or side.workload is None:
        return side
    advice = explain(graphs_of(library.get(side.workload)), None)
    return replace(side, export={**side.export, "advice": advice})
