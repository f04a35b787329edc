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


def test_a_series_that_its_workload_has_left_is_watched_no_longer(bench, tmp_path):
    bench.add_suite(workload={"devices": ["id=a"]})
    for slowness in (1, 1, 1, 1, 1.2):
        bench.slowness["a"] = slowness
        night = bench.night()
    assert [one["watched"] for one in night["unconfirmed"]] == [True]
    folder = write_workload(tmp_path / "net", 10)
    (folder / "workload.toml").write_text("[defaults]\nrepeat = 7")
    bench.add_suite(workload={"devices": ["id=a"], "subject": bench.subject(10, folder)})
    assert bench.night()["unconfirmed"] == []
    assert [one["state"] for one in bench.regressions()] == ["retired"]
