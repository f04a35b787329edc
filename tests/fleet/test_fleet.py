"""Devices come and go from the pool by themselves, or when told to."""

import pytest

from support.scripted import QUICK, QUICK_FLAGS, SHARPEN
from support.virtual import wait_until

pytestmark = pytest.mark.docker


def test_a_virtual_device_never_stands_in_for_a_phone(lab, pool):
    error = lab.json("submit", SHARPEN, code=3)["error"]
    assert all(f"{device}: its kind is virtual" in error["message"] for device in pool.ids)
    assert "--virtual 1" in error["message"]
    misspelt = lab.json("submit", SHARPEN, "--device", "kind=virtual,model=Virtual-G3", code=2)["error"]
    assert "Did you mean 'Virtual-G2'?" in misspelt["message"]


def test_a_flat_phone_is_held_and_returns_by_itself(lab, pool):
    """Field case 6."""
    pool.fault(device := pool.ids[0], "low-battery")
    pool.until(device, state="held")
    job = lab.client.submit(SHARPEN, device=f"id={device}", **QUICK)
    assert "battery at" in job["runs"][0]["waiting"]
    pool.phones[device].fault("clear")  # behind the lab's back
    assert lab.client.wait(job["id"])["state"] == "passed"


def test_a_phone_that_ran_flat_since_its_last_probe_starts_nothing(lab, pool):
    phone = pool.phones[device := pool.ids[0]]
    started = len(phone.launches())
    phone.fault("low-battery")
    job = lab.finish(SHARPEN, device=f"id={device}", queue_timeout_s=5, **QUICK)
    phone.fault("clear")
    assert (job["runs"][0]["state"], len(phone.launches())) == ("not-run", started)
    assert "battery at" in job["error"]["message"]


def test_a_queue_deadline_gives_a_partial_result_that_rerun_completes(lab, pool):
    present, away = pool.ids
    lab.run("devices", "drain", away, "--reason", "new cable")
    job = lab.json(
        "submit",
        SHARPEN,
        "--device",
        "kind=virtual",
        "--each",
        "device",
        "--queue-timeout",
        5,
        *QUICK_FLAGS,
        code=4,
    )
    assert (job["state"], [run["state"] for run in job["runs"]]) == ("partial", ["passed", "not-run"])
    assert "new cable" in job["error"]["message"]
    started = len(pool.phones[present].launches())
    lab.run("devices", "resume", away)
    whole = lab.json("rerun", job["id"], "--missing")
    assert (whole["id"], whole["state"], whole["runs"][0]) == (job["id"], "passed", job["runs"][0])
    assert len(pool.phones[present].launches()) == started


def test_tags_models_priorities_and_drained_hosts(lab, pool):
    lab.run("devices", "tag", pool.ids[1], "rack1")
    assert [
        device["id"] for device in lab.json("devices", "--device", "kind=virtual,tag=rack1")["devices"]
    ] == pool.ids[1:]
    assert '"drained"' in lab.run("hosts", "--json", "drain", "virtual").stdout
    tagged = {"device": "kind=virtual,tag=rack1", "each": "model", "capture": False, **QUICK}
    low, high = (lab.client.submit(SHARPEN, priority=priority, **tagged) for priority in (0, 5))
    assert "host is drained" in low["runs"][0]["waiting"]
    lab.run("hosts", "resume", "virtual")
    (later,), (sooner,) = (lab.client.wait(job["id"])["runs"] for job in (low, high))
    assert later["device"]["id"] == sooner["device"]["id"] == pool.ids[1]
    assert sooner["attempts"][0]["started_at"] < later["attempts"][0]["started_at"]


def test_a_reservation_lapses_and_the_phone_is_cleaned(lab, pool):
    """Field case 8."""
    phone = pool.phones[device := pool.ids[0]]
    before = pool.owned_state()
    first = lab.json("devices", "reserve", device, "--for", "8s")["devices"][0]["reservation"]["id"]
    phone.shell("settings put global enable_gpu_debug_layers 1")
    job = lab.client.wait(lab.client.submit(SHARPEN, device=f"id={device}", **QUICK)["id"])
    assert (job["state"], pool.owned_state()) == ("passed", before)

    second = lab.client.reserve(f"id={device}", 600)["devices"][0]["reservation"]["id"]
    assert "lapsed" in lab.run("devices", "release", first, code=2).stderr
    assert second in lab.run("devices", "release", device, code=2).stderr
    assert lab.device(device)["state"] == "reserved"
    assert lab.json("devices", "release", second)["devices"][0]["reservation"] is None


def test_a_phone_that_needs_a_person_says_what_to_do(lab, pool):
    pool.fault(device := pool.ids[0], "locked")
    pool.until(device, state="needs-attention")
    assert "unlock" in lab.run("devices").stdout
    checks = {check["name"]: check for check in lab.json("doctor", code=3)["checks"]}
    assert checks["docker"]["ok"]
    assert checks[f"device {pool.ids[1]} (virtual)"]["ok"]
    locked = checks[f"device {device} (virtual)"]
    assert (locked["ok"], "unlock" in locked["detail"], bool(locked["cure"])) == (False, True, True)


def test_a_bad_workload_never_quarantines_a_phone(lab, pool):
    pool.fault(device := pool.ids[0], "crash")
    assert [lab.finish(SHARPEN, device=f"id={device}", **QUICK)["state"] for _ in range(3)] == ["failed"] * 3
    wait_until(lambda: lab.device(device)["state"] == "idle")
