"""What enters and leaves the queue, in a lab with no worker and with played phones."""

import pytest

from nxlab.errors import InputError
from nxlab.fleet import control
from nxlab.jobs import naming, views
from nxlab.jobs.queue import waiting
from nxlab.runners import registry
from support.bench import Bench
from support.virtual import write_apk


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "lab") as bench:
        yield bench


def document(bench, job_id):
    return bench.read(lambda connection: views.document(connection, naming.job_called(connection, job_id)))


def compare(bench, runner=None, **options):
    subject = bench.subject(10) | ({"runner": runner} if runner else {})
    return bench.lab.submissions.submit(
        {"kind": "compare", "subjects": [subject] * 2, "options": options}, "u"
    )


def test_no_run_waits_for_a_device_that_has_left_the_lab(bench):
    jobs = bench.submit(each="device"), bench.submit()

    def remove(device, **options):
        bench.set_away(device)
        with bench.lab.database.write() as connection:
            control.forget(connection, device)
        waiting.drop_stranded(bench.lab.database, bench.lab.transitions, **options)
        return [run["state"] for job in jobs for run in document(bench, job)["runs"]]

    assert remove("a") == ["not-run", "queued", "queued"]
    assert remove("b", named_only=True) == ["not-run", "not-run", "queued"]
    assert remove("b") == ["not-run"] * 3
    with pytest.raises(InputError, match="No device matches id=a; id=b"):
        bench.lab.submissions.complete(jobs[0])
    bench.plug("b")
    bench.lab.submissions.complete(jobs[0])
    assert [run["state"] for run in document(bench, jobs[0])["runs"]] == ["not-run", "queued"]


def test_a_comparisons_least_launches_are_never_cut_by_its_budget(bench):
    assert document(bench, compare(bench, launches=100))["plan"]["max_launches"] >= 100
    with pytest.raises(InputError, match="--max-launches"):
        compare(bench, launches=9, max_launches=8)


def test_a_runner_is_refused_where_it_would_be_ignored(bench, tmp_path):
    write_apk(apk := tmp_path / "new.apk")
    registry.add(
        bench.lab.database,
        bench.lab.blobs,
        "new",
        {"name": apk.name, "sha256": bench.lab.blobs.put(apk)},
        None,
    )
    bench.plug("host", kind="host")
    with pytest.raises(InputError, match="no effect on the host device"):
        compare(bench, "new", device="kind=host")
    assert document(bench, compare(bench, device="kind=host"))["state"] == "queued"
