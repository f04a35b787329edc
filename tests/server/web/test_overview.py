"""The front page of a lab with more jobs than it lists."""

from nxlab.server.web import pages
from nxlab.store.tables import jobs
from support.bench import Bench


def test_the_counts_are_of_all_jobs_and_a_backlog_hides_no_finished_one(tmp_path):
    with Bench(tmp_path / "lab") as bench:
        ended, *others = (bench.submit() for _ in range(72))
        bench.lab.submissions.cancel(ended, "owner")
        with bench.lab.database.write() as connection:
            connection.execute(jobs.update().where(jobs.c.id.in_(others[:31])).values(state="running"))
        page = bench.read(pages.overview)
    assert "40 waiting, 31 running" in page
    assert "And 11 older" in page
    assert ended in page.partition("Recent jobs")[2]
