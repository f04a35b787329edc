"""Phones without NX, on scripted devices."""

import pytest

from nxlab.errors import LabError
from nxlab.fleet.selectors import Target
from nxlab.jobs.submit import planning
from nxlab.store.records import Side
from nxlab_agent.android.readings import Gpu, has_nx
from nxlab_agent.contract import Health
from support.scripted import QUICK, QUICK_FLAGS, SHARPEN


@pytest.mark.docker
def test_nx_work_passes_an_ordinary_phone_by_and_leaves_it_untouched(lab, pool):
    ordinary, with_nx = pool.ids
    pool.fault(ordinary, "no-nx")
    pool.until(ordinary, state="idle")
    phone = pool.phones[ordinary]
    before = phone.snapshot()["files"], phone.launches(), pool.owned_state()[ordinary]
    assert [one["id"] for one in lab.client.devices("kind=virtual,nx=no")["devices"]] == [ordinary]

    job = lab.finish(SHARPEN, device="kind=virtual", each="device", **QUICK)
    assert (job["state"], [run["device"]["id"] for run in job["runs"]]) == ("passed", [with_nx])

    refused = lab.run("submit", SHARPEN, "--device", f"id={ordinary}", *QUICK_FLAGS, code=2)
    assert "--backend cpu" in " ".join(refused.stderr.split())
    assert (phone.snapshot()["files"], phone.launches(), pool.owned_state()[ordinary]) == before


@pytest.mark.docker
def test_a_phone_found_to_lack_nx_as_its_run_begins_runs_nothing(lab, pool):
    device = pool.ids[0]
    phone = pool.phones[device]
    launches = phone.launches()
    pool.fault(device, "slow=1")  # so that the pool clears it afterwards
    phone.fault("no-nx")  # behind the lab's back
    try:
        job = lab.finish(SHARPEN, device=f"id={device}", **QUICK, queue_timeout_s=2)
    except LabError as error:  # The lab's own probe came first.
        assert error.code == "no-nx"
    else:
        assert job["state"] == "error"
    assert phone.launches() == launches
    pool.until(device, state="idle")


@pytest.mark.docker
def test_a_run_gives_its_load_and_the_peak_memory_of_its_process(lab, pool):
    (run,) = lab.finish(SHARPEN, device="kind=virtual", **QUICK)["runs"]
    found = {one["metric"]: one["value"] for one in run["readings"]}
    assert found["load"] == 40  # as scripted
    assert found["peak_memory"] == 1024 * max(one["peak_memory_kib"] for one in run["launch_conditions"])
    assert 2**20 < found["peak_memory"] < 2**28


@pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
def test_a_phone_that_only_came_to_charge_holds_up_no_cpu_work(bench):
    def models():
        on_cpu = [Side("model", {}, None, backend="cpu")]
        return [one.model for one in bench.read(planning.targets, {"each": "model"}, on_cpu)]

    bench.plug("own", model="Charging")
    bench.phones["own"].health = Health(nx=False)
    bench.set_away("own", False)
    assert models() == ["Charging", "Phone"]
    bench.set_away("own")
    assert models() == ["Phone"]


def test_a_run_that_an_earlier_release_queued_still_needs_nx():
    assert Target.decode('["", null, null, null]').needs_nx


@pytest.mark.parametrize(
    ("driver", "gpu", "nx"),
    [("adreno", Gpu(), False), ("mali", Gpu(), None), ("mali", Gpu("Mali-G2", True), True)],
)
def test_another_makers_driver_rules_nx_out_where_the_gpu_service_is_silent(driver, gpu, nx):
    assert has_nx({"ro.hardware.vulkan": driver}, gpu) is nx
