"""Jobs outlive their devices and their coordinator. The `pool` fixture checks that no phone stays changed."""

import contextlib
import itertools
import json
import signal
import sqlite3

import pytest

from nxlab.home import Home
from support.lab import LabFolder
from support.scripted import QUICK, QUICK_FLAGS, SHARPEN
from support.virtual import wait_until

pytestmark = pytest.mark.docker


def start_slow(lab, pool, selector="kind=virtual", wall_s=3):
    pool.script(wall_s=wall_s)
    job_id = lab.client.submit(SHARPEN, device=selector, **QUICK)["id"]
    device = wait_until(lambda: lab.client.job(job_id)["runs"][0]["device"])["id"]
    pool.until_launching(device)
    return job_id, device


def test_submits_at_once_share_the_lab_and_never_a_device(lab, pool):
    pool.script(wall_s=0.2)
    lab.run("stop")
    submits = [lab.start("submit", SHARPEN, "--virtual", 2, *QUICK_FLAGS, "--json") for _ in range(3)]
    jobs = [json.loads(process.communicate()[0]) for process in submits]
    assert [job["state"] for job in jobs] == ["passed"] * 3
    assert {job["id"] for job in jobs} <= {job["id"] for job in lab.json("jobs")["jobs"]}
    for device, phone in pool.phones.items():
        attempts = [
            one for job in jobs for run in job["runs"] for one in run["attempts"] if one["device"] == device
        ]
        leases = sorted((one["started_at"], one["released_at"]) for one in attempts)
        assert len(leases) == 3
        assert all(first[1] <= second[0] for first, second in itertools.pairwise(leases))
        assert not any(launch["overlapped"] for launch in phone.launches())


@pytest.mark.long
def test_a_device_lost_in_one_job_of_five_costs_one_attempt(lab, pool):
    """Field case 3."""
    assert lab.finish(SHARPEN, device="kind=virtual", **QUICK)["state"] == "passed"
    second, lost = start_slow(lab, pool)
    pool.fault(lost, "unplug")
    rest = [lab.client.submit(SHARPEN, device="kind=virtual", capture=False, **QUICK)["id"] for _ in range(3)]
    (run,) = lab.client.wait(second)["runs"]
    first, retry = run["attempts"]
    assert (first["device"], first["error"]["kind"], first["error"]["code"]) == (
        lost,
        "device",
        "device-lost",
    )
    assert (run["state"], retry["state"]) == ("passed", "passed")
    assert run["device"]["id"] == retry["device"] != lost
    assert [lab.client.wait(job)["state"] for job in rest] == ["passed"] * 3
    assert "Device lost" in lab.run("status", second).stdout


@pytest.mark.parametrize("fault", ["adbd-restart", "reboot"])
def test_a_job_passes_after_its_only_device_restarts(lab, pool, fault):
    job_id, device = start_slow(lab, pool, f"id={pool.ids[0]}", wall_s=2)
    pool.fault(device, fault)
    (run,) = lab.client.wait(job_id)["runs"]
    assert run["state"] == "passed"
    assert len(run["latency_ms"]["samples"]) == 2


def test_a_killed_coordinator_resumes_the_batch_and_the_phone_is_restored(lab, pool):
    """Field case 7: killed while the layer's settings are on."""
    phone = pool.phones[device := pool.ids[0]]
    phone.shell("settings put global gpu_debug_app owners.game")
    before, started = pool.owned_state(), len(phone.launches())
    job_id, _ = start_slow(lab, pool, f"id={device}")
    wait_until(lambda: phone.launches()[-1]["layer"] and len(phone.launches()) > started)
    lab.kill()
    job = lab.json("status", job_id, "--wait")
    assert [attempt["state"] for attempt in job["runs"][0]["attempts"]] == ["passed"]
    assert len(phone.launches()) == started + 3
    assert pool.owned_state() == before
    phone.shell("settings delete global gpu_debug_app")


def test_a_phone_that_rebooted_while_its_lab_was_away_is_restored_when_the_lab_returns(lab, pool):
    before = pool.owned_state()
    job_id, device = start_slow(lab, pool, f"id={pool.ids[0]}")
    lab.kill()
    pool.phones[device].fault("reboot")
    assert pool.owned_state() != before
    assert lab.json("status", job_id, "--wait")["state"] == "passed"
    assert pool.owned_state() == before


def test_cancel_stops_a_running_and_a_waiting_job(lab, pool):
    before = pool.owned_state()
    running, device = start_slow(lab, pool, f"id={pool.ids[0]}", wall_s=300)
    waiting = lab.run("submit", SHARPEN, "--device", f"id={device}", "--detach").stdout.strip()
    assert f"{device} is busy with job {running}" in lab.run("status", waiting).stdout
    assert lab.json("cancel", waiting)["runs"][0]["attempts"] == []
    assert lab.json("cancel", running)["state"] == "cancelled"
    assert pool.owned_state() == before
    assert lab.json("status", running, code=4)["runs"][0]["latency_ms"] is None

    pool.script()
    again = lab.json("rerun", running)
    assert again["id"] != running
    assert (again["state"], again["plan"]) == ("passed", lab.client.job(running)["plan"])


def test_a_job_cancelled_while_no_worker_ran_ends_only_once_its_phone_is_restored(lab, pool):
    before = pool.owned_state()
    job_id, _ = start_slow(lab, pool, f"id={pool.ids[0]}", wall_s=300)
    lab.kill()
    with contextlib.closing(sqlite3.connect(Home(lab.home).database)) as database, database:
        database.execute("UPDATE jobs SET cancel = 1 WHERE id = ?", [job_id])
    assert lab.client.wait(job_id)["state"] == "cancelled"
    assert pool.owned_state() == before


def test_ctrl_c_says_what_became_of_the_job(lab, pool):
    pool.script(wall_s=300)
    with lab.start("submit", SHARPEN, "--device", f"id={pool.ids[0]}", *QUICK_FLAGS) as process:
        pool.until_launching(pool.ids[0])
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    (job,) = lab.client.jobs(1)["jobs"]
    assert (process.returncode, job["state"]) == (130, "cancelled")
    assert f"Job {job['id']} was cancelled" in said


def test_two_labs_that_share_a_phone_take_turns(lab, pool, tmp_path):
    phone = pool.phones[device := pool.ids[0]]
    shared = f"[local]\nadb_port = {phone.pool.adb_port()}\nstart_server = false\n"
    with LabFolder(tmp_path, shared) as other:
        other.client.devices(refresh=True)
        ours, _ = start_slow(lab, pool, f"id={device}", wall_s=300)
        theirs = other.client.submit(SHARPEN, device=f"id={device}", **QUICK)["id"]
        wait_until(lambda: "in use by another lab" in (other.client.job(theirs)["runs"][0]["waiting"] or ""))
        pool.script()
        lab.client.cancel(ours)
        (run,) = other.client.wait(theirs)["runs"]
    assert (run["state"], run["device"]["virtual"], run["latency_ms"]["source"]) == (
        "passed",
        True,
        "emulated",
    )
    assert not any(launch["overlapped"] for launch in phone.launches())
