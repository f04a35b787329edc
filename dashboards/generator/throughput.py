"""Queue and throughput."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import frame
from .panels import graph, number, stacked

_ENDINGS = {"passed": "green", "partial": "yellow", "failed": "red", "error": "orange", "cancelled": "gray"}
_STAGES = "Stages: export, queue (waiting for a device), device (the lease) and analysis."


def _stage_quantile(quantile: float) -> dict[str, str]:
    buckets = "max by (stage, le) (rate(nxlab_stage_duration_seconds_bucket[1h]))"
    return {"{{stage}}": f"histogram_quantile({quantile}, {buckets})"}


def build() -> Dashboard:
    page = frame.lab_page("The queue in nxlab", "/")
    waiting, longest_wait = "max(nxlab_queue_runs)", "max(nxlab_queue_longest_wait_seconds)"
    attempts = "max by (outcome, fault) (increase(nxlab_attempts_total[1h]))"
    totals = [
        number("Runs waiting", "For a device, now.", "short", waiting, page),
        number("Longest wait", "Of the runs that are waiting now.", "s", longest_wait, page, red_from=3600),
        number("Jobs running", "Now.", "short", 'max(nxlab_jobs{state="running"})', page),
        number(
            "Jobs ended",
            "In the time range, however they ended.",
            "short",
            "round(sum(max by (state) (increase(nxlab_jobs_finished_total[$__range]))))",
            page,
        ),
    ]
    queue = [
        graph(
            "Queue",
            "A job has a run for each device that it needs. A queued job may still be exporting.",
            "short",
            {"runs waiting": waiting, "jobs {{state}}": "max by (state) (nxlab_jobs)"},
            page,
        ).min(0),
        graph(
            "Longest wait over time",
            "If this rises while devices are idle, no working device matches what a job asked for.",
            "s",
            {"longest wait": longest_wait},
            page,
        ).min(0),
    ]
    jobs = graph(
        "Jobs per hour",
        "Jobs that ended in the hour before each point, by how they ended.",
        "short",
        {"{{state}}": "max by (state) (increase(nxlab_jobs_finished_total[1h]))"},
        page,
    )
    outcomes = graph(
        "Attempts per hour",
        "By outcome, and by whose fault it was. Only faults of a device or a host are retried.",
        "short",
        {"{{outcome}} (fault: {{fault}})": attempts},
        page,
    )
    estimate = f"Estimated from coarse buckets, over the hour before each point. {_STAGES}"
    stages = [
        graph("Stage duration, median", estimate, "s", _stage_quantile(0.5), page).min(0),
        graph("Stage duration, p95", estimate, "s", _stage_quantile(0.95), page).min(0),
    ]
    return frame.dashboard(
        "throughput",
        "Queue and throughput",
        "How long work waits, how much gets done, and where the time goes.",
        since="24h",
        page=page,
        variables=[],
        rows=[(4, totals), (8, queue), (8, [stacked(jobs, _ENDINGS), stacked(outcomes)]), (8, stages)],
    )
