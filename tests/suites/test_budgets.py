"""A baseline's budget covers latency and cycles, whatever else its comparison finds."""

import numpy as np
import pytest

from nxlab.jobs.quality import verdicts
from nxlab.measurements.quality.choice import Asked
from nxlab.store import runs, suites
from nxlab.suites import reports
from support.bench import Bench


@pytest.mark.parametrize(("cosine", "verdict"), [(1.0, "same"), (0.5, "regressed")])
def test_a_score_neither_breaks_a_budget_nor_leaves_it_undecided(tmp_path, cosine, verdict):
    with Bench(tmp_path / "lab") as bench:
        bench.publish(10)
        budget = {"devices": ["id=a"], "baseline": "net@main", "max_slowdown_percent": 20}
        bench.add_suite(10, workload=budget)
        assert bench.night()["state"] == "passed"
        (run,) = bench.read(runs.of_job, bench.jobs()[-1].id)
        # As two exported models are scored on their example input.
        a, b = ({Asked(0, "cosine", "float"): np.array([value])} for value in (1.0, cosine))
        (row,) = verdicts.compared(a, b, run.device, is_example=True, is_sequence=False, are_identical=False)
        assert row["verdict"] == verdict
        run.result["comparison"]["results"].append(row)
        with bench.lab.database.write() as connection:
            runs.update(connection, run.id, result=run.result)
            report = reports.conclude(connection, suites.last_night(connection, "s"))
    assert (report["failed"], report["not_run"], len(report["measured"])) == ([], [], 1)
