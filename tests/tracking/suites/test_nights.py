"""Suites and regressions from the command line, on virtual devices with scripted timings."""

import csv
import io
import json
import shlex

import pytest

from support.scored_suite import scored_night
from support.scripted import SHARPEN, Scripted
from support.virtual import wait_until, write_apk, write_layer
from support.workloads import VGFS

pytestmark = pytest.mark.docker
STEADY = {"launch_noise": 0.001, "iteration_noise": 0.0}
HEAVIER = f"replace = {{ network = '{VGFS / 'heavier.vgf'}' }}"


@pytest.fixture(scope="module")
def _scripted(lab):
    return Scripted(lab, 2)


@pytest.fixture
def pool(lab, _scripted, webhook):
    _scripted.reset()
    lab.client.virtual_up(2, script=STEADY)
    webhook.bodies.clear()
    yield _scripted
    for suite in lab.client.suites()["suites"]:
        lab.client.remove_suite(suite["name"])
    assert "Traceback" not in lab.log()


@pytest.fixture
def add(lab, tmp_path):
    def add(name, head="", workload="", capture="false", each="device"):
        (path := tmp_path / f"{name}.toml").write_text(
            f"devices = 'kind=virtual'\neach = '{each}'\n{head}\n"
            f"[options]\nlaunches = 3\nrepeat = 2\nwarmup = 1\nmlia = false\ncapture = {capture}\n"
            f"[[workloads]]\npath = '{SHARPEN}'\n{workload}\n"
        )
        return lab.client.add_suite(path)

    return add


def night(lab, name):
    return lab.client.wait_night(lab.client.run_suite(name)["id"])


def history(lab, name, count=2):
    for started in [lab.client.run_suite(name) for _ in range(count)]:
        assert lab.client.wait_night(started["id"])["state"] == "passed"


def alerts(webhook):
    return [
        message for message in webhook.bodies if message["event"] in ("regression", "improvement", "incident")
    ]


def test_a_heavier_model_gives_one_regression_that_a_kill_does_not_repeat(lab, pool, add, webhook):
    add("heavy", "labels = { commit = 'good' }", capture="true")
    history(lab, "heavy")
    add("heavy", "labels = { commit = '=bad' }", HEAVIER, capture="true")
    started = lab.client.run_suite("heavy")
    wait_until(lambda: lab.client.jobs(user="nxlab:confirm")["jobs"])
    lab.kill()
    text = lab.run("suite", "report", "heavy", "--wait", code=1).stdout
    assert "cause: model" in text
    assert "1 regressed" in text
    (found,) = lab.client.night(started["id"])["regressed"]
    assert lab.client.regressions()["regressions"] == [found]
    assert (found["causes"], found["series"]["virtual"]) == (["model"], True)

    latency, cycles, memory = lab.client.regression(found["id"])["evidence"]
    assert [one["state"] for one in (latency, cycles, memory)] == ["confirmed"] * 3
    assert [(test["test"], test["verdict"]) for test in cycles["tests"]] == [
        ("artifacts", "regressed"),
        ("phone", "same"),
    ]
    reruns = [job["id"] for job in lab.client.jobs(100, user="nxlab:confirm")["jobs"]]
    assert sorted(reruns) == sorted(latency["jobs"] + cycles["jobs"] + memory["jobs"])
    gained = cycles["first_bad"]["cycles"] - cycles["last_good"]["cycles"]
    assert sum(move["change"] for move in cycles["layers"]) == pytest.approx(gained, rel=0.05)
    assert json.loads(lab.run("regressions", "--json", "show", found["id"]).stdout)["id"] == found["id"]
    shown = lab.run("regressions", "show", found["id"]).stdout
    for words in (
        "commit=good",
        "commit==bad",
        cycles["layers"][0]["name"],
        "Virtual device",
        latency["compare"],
    ):
        assert words in shown
    assert lab.json(*shlex.split(latency["compare"])[1:], "--no-capture", code=1)["verdict"] == "regressed"

    later = lab.json("suite", "run", "heavy", code=1)
    assert (later["regressed"], len(later["still_open"])) == ([], 1)
    assert [message["regression"]["id"] for message in wait_until(lambda: alerts(webhook))] == [found["id"]]
    accepted = lab.json("regressions", "accept", found["id"], "--reason", "more layers")
    assert (accepted["state"], lab.client.regressions()["regressions"]) == ("accepted", [])

    rows = list(csv.DictReader(io.StringIO(lab.run("history", "heavy", "--csv", "-").stdout)))
    assert [row["virtual"] for row in rows] == ["yes"] * 8
    assert float(rows[4]["cycles"]) == cycles["first_bad"]["cycles"]


def test_new_firmware_on_all_phones_gives_one_regression(lab, pool, add, webhook):
    add("update")
    history(lab, "update")
    for device in pool.ids:
        pool.fault(device, "firmware=next", "slow=1.2")
    assert [one["watched"] for one in night(lab, "update")["unconfirmed"]] == [True]
    (found,) = night(lab, "update")["regressed"]
    assert (found["causes"], found["ratio"]) == (["firmware"], pytest.approx(1.2, abs=0.02))
    assert night(lab, "update")["state"] == "failed"
    assert len(wait_until(lambda: alerts(webhook))) == 1


def test_one_slow_night_raises_nothing_and_a_phone_that_stays_slow_gives_one_regression(
    lab, pool, add, webhook
):
    add("worn")
    history(lab, "worn")
    pool.fault(pool.ids[1], "slow=1.2")
    assert "watching" in lab.run("suite", "run", "worn").stdout
    pool.fault(pool.ids[1], "clear")
    history(lab, "worn", 1)
    assert (lab.client.regressions()["regressions"], alerts(webhook)) == ([], [])

    pool.fault(pool.ids[1], "slow=1.2")
    assert [night(lab, "worn")["state"] for _ in range(3)] == ["passed"] * 3
    (found,) = night(lab, "worn")["regressed"]
    assert (found["causes"], found["device"]) == (["phone"], pool.ids[1])
    assert night(lab, "worn")["state"] == "failed"
    assert len(wait_until(lambda: alerts(webhook))) == 1
    assert lab.client.dismiss(found["id"])["state"] == "dismissed"


def test_a_slow_phone_with_ten_series_raises_one_alert_and_closes_when_it_recovers(
    lab, pool, webhook, tmp_path
):
    phone = pool.ids[0]
    (path := tmp_path / "ten.toml").write_text(
        f"devices = 'id={phone}'\n[options]\nlaunches = 1\nrepeat = 2\nwarmup = 1\nmlia = false\ncapture = false\n"
        + "".join(f"[[workloads]]\nname = 'w{n}'\npath = '{SHARPEN}'\n" for n in range(10))
    )
    lab.client.add_suite(path)
    history(lab, "ten", 1)
    pool.fault(phone, "slow=1.08")
    assert [night(lab, "ten")["state"] for _ in range(5)] == ["passed"] * 3 + ["failed"] * 2
    (found,) = lab.json("incidents")["incidents"]
    assert (found["cause"], found["subject"], found["virtual"], len(found["series"])) == (
        "phone",
        phone,
        True,
        10,
    )
    assert found["ratio"] == pytest.approx(1.08, abs=0.01)

    pool.fault(phone, "clear")
    assert "recovered" in lab.run("suite", "run", "ten").stdout
    assert (lab.client.incident(found["id"])["state"], lab.client.incidents()["incidents"]) == (
        "recovered",
        [],
    )
    (alert,) = wait_until(lambda: alerts(webhook))
    assert (alert["event"], alert["incident"]["id"], phone in alert["text"]) == (
        "incident",
        found["id"],
        True,
    )


@pytest.mark.long
def test_a_budget_against_a_published_name_and_a_wrong_output_fail_the_night(lab, pool, add):
    one = f"id={pool.ids[0]}"
    lab.finish(SHARPEN, name="sharpen", publish="v1", device=one, launches=1, repeat=2, capture=False)
    budget = f"devices = '{one}'\nbaseline = 'sharpen@v1'\nmax_slowdown_percent = 5\n"
    add(
        "gate",
        workload=f"{budget}\n"
        f"[[workloads]]\nname = 'heavy'\npublished = 'sharpen@v1'\n{budget}{HEAVIER}\n"
        f"[[workloads]]\nname = 'wrong'\npath = '{SHARPEN}'\n{budget}replace.network = '{VGFS / 'wrong.vgf'}'",
    )
    report = night(lab, "gate")
    heavy, wrong = report["failed"]
    assert (report["state"], heavy["workload"], wrong["workload"]) == ("failed", "heavy", "wrong")
    assert "not within 5 % of sharpen@v1" in heavy["message"]
    assert "Wrong output" in wrong["message"]
    assert [(one["suite"], one["name"]) for one in lab.client.series()["series"] if one["suite"]] == [
        ("gate", "heavy"),
        ("gate", "sharpen"),
    ]


@pytest.mark.long
def test_a_slower_runner_is_blamed_even_after_the_old_one_was_removed(lab, pool, add, tmp_path):
    write_layer(layer := tmp_path / "libVkLayerNeuralStatistics.so")
    for name, slowdown in (("old", 1.0), ("new", 1.2)):
        write_apk(tmp_path / f"{name}.apk", variant=name, slowdown=slowdown)
        lab.client.add_runner(tmp_path / f"{name}.apk", layer, name)
    add("runner")
    history(lab, "runner")
    lab.client.set_default_runner("new")
    lab.client.remove_runner("old")
    assert [found["causes"] for found in night(lab, "runner")["regressed"]] == [["runner"]]


def test_a_model_that_is_offline_gives_a_partial_report_and_no_finding(lab, pool, add, webhook):
    (other,) = [
        one["id"] for one in lab.client.virtual_up(1, "Other", STEADY)["devices"] if one["model"] == "Other"
    ]

    add("two", each="model")
    history(lab, "two", 1)
    lab.client.virtual_fault(other, "unplug")
    pool.until(other, state="offline")
    pool.until(*pool.ids, state="idle")
    add("two", "queue_timeout = 4", each="model")
    for _ in range(2):
        report = lab.json("suite", "run", "two", code=4)
        (missing,) = report["not_run"]
        assert "model=Other" in missing["target"]
        assert f"{other} is offline" in missing["message"]
        assert (len(report["measured"]), report["regressed"], report["improved"]) == (1, [], [])
    points = {one["series"]["model"]: one["points"] for one in lab.json("history", "two")["histories"]}
    assert {model: len(each) for model, each in points.items()} == {"Other": 1, "Virtual-G2": 3}
    assert alerts(webhook) == []


def test_a_fall_in_scores_is_one_regression_and_a_new_data_set_is_none(lab, pool, webhook, tmp_path):
    device = f"id={pool.ids[0]}"
    assert [scored_night(lab, tmp_path, device, waves)["regressed"] for waves in (2, 40)] == [[], []]
    (found,) = scored_night(lab, tmp_path, device, worse=True)["regressed"]
    assert (found["causes"], found["ratio"], found["metric"]) == (["model"], None, "psnr")
    psnr, ssim = lab.client.regression(found["id"])["evidence"]
    assert (psnr["jobs"], len(psnr["jobs"]), ssim["score"]["difference"] < 0) == (ssim["jobs"], 1, True)

    points = lab.client.history(found["series"]["id"])["points"]
    first, good, bad = (next(one for one in point["scores"] if one["name"] == "psnr") for point in points)
    assert first["value"] > good["value"] + 1
    assert psnr["score"]["difference"] == pytest.approx(bad["value"] - good["value"])
    assert f"{bad['value']:.2f} dB" in lab.run("history", "scored").stdout
    assert f"{good['value']:.2f} dB on" in lab.run("regressions", "show", found["id"]).stdout
    assert "psnr of output 1 against target" in wait_until(lambda: alerts(webhook))[0]["text"]


def test_a_score_under_the_baselines_fails_the_first_night(lab, pool, tmp_path):
    device = f"id={pool.ids[0]}"
    lab.finish(SHARPEN, name="scored", publish="v1", device=device, launches=1, repeat=1, capture=False)
    report = scored_night(lab, tmp_path, device, waves=30, worse=True, baseline="scored@v1")
    (failed,) = report["failed"]
    assert (report["state"], len(report["measured"]), report["regressed"]) == ("failed", 1, [])
    assert "scored@v1" in failed["message"] and "psnr" in failed["message"]
