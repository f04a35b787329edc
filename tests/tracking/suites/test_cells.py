"""What tells one cell of a suite from another."""

import pytest

from nxlab.errors import InputError
from nxlab.runners import registry
from support.bench import Bench
from support.played import write_workload
from support.virtual import write_apk


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "lab") as bench:
        yield bench


def test_two_runners_of_one_workload_have_a_series_each(bench, tmp_path):
    for name in ("old", "new"):
        write_apk(apk := tmp_path / f"{name}.apk")
        apk.write_bytes(apk.read_bytes() + name.encode())
        file = {"name": apk.name, "sha256": bench.lab.blobs.put(apk)}
        registry.add(bench.lab.database, bench.lab.blobs, name, file, None)
    bench.add_suite(workload={"options": [{"runner": "old"}]})
    (alone,) = bench.night()["measured"]
    bench.add_suite(workload={"options": [{"runner": "old"}, {"runner": "new"}]})
    old, new = bench.night()["measured"]
    assert (old["workload"], new["workload"]) == ("net", "net runner=new")
    assert alone["series"] == old["series"] != new["series"]


def test_each_table_of_options_is_checked_when_the_suite_is_added(bench):
    with pytest.raises(InputError, match="pnsr"):
        bench.add_suite(workload={"options": [{}, {"scores": ["pnsr"]}]})


def test_a_suspect_whose_series_has_ended_leaves_nights_partial(bench, tmp_path):
    bench.add_suite(workload={"devices": ["id=a"]})
    for slowness in (1, 1, 1, 1, 1.2):
        bench.slowness["a"] = slowness
        night = bench.night()
    assert [one["watched"] for one in night["unconfirmed"]] == [True]
    folder = write_workload(tmp_path / "net", 10)
    (folder / "workload.toml").write_text("[defaults]\nrepeat = 7")
    bench.add_suite(workload={"devices": ["id=a"], "subject": bench.subject(10, folder)})
    night = bench.night()
    assert (night["state"], [one["watched"] for one in night["unconfirmed"]]) == ("partial", [False])
    assert [one["state"] for one in bench.regressions()] == ["unconfirmed"]


def test_random_weights_in_a_cell_do_not_excuse_it_from_its_baselines_quality(bench):
    export = bench.lab.exporter.export

    def with_random_weights(*arguments):
        exported = export(*arguments)
        exported.report["warnings"].append({"code": "random-weights", "message": "They are random."})
        return exported

    bench.publish()
    bench.lab.exporter.export = with_random_weights
    bench.add_suite(workload={"subject": bench.model(10), "baseline": "net@main", "devices": ["id=a"]})
    bench.night()
    _, cell, baseline = bench.jobs()
    assert [job.options.get("timing_only") for job in (cell, baseline)] == [True, None]
