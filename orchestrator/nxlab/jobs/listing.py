"""Jobs as lists show them."""

from collections import defaultdict
from collections.abc import Sequence

from nxlab.documents.jobs import Figures, ListedJob
from nxlab.jobs import views
from nxlab.store import job_lists
from nxlab.store.database import Connection
from nxlab.store.records import JobHead


def listed(connection: Connection, jobs: Sequence[JobHead]) -> list[ListedJob]:
    figures: dict[str, list[Figures]] = defaultdict(list)
    for one in job_lists.figures(connection, [job.id for job in jobs]):
        figures[one.job_id].append(
            Figures(
                device=one.device, device_model=one.device_model, latency_ms=one.latency_ms, cycles=one.cycles
            )
        )
    broken = views.broken_budgets(connection, jobs)
    return [{**views.summary(job, broken.get(job.id)), "figures": figures[job.id]} for job in jobs]
