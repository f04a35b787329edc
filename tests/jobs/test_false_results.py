"""Nothing that went wrong passes as a result, and each fault says whose it is."""

from xml.etree import ElementTree

import pytest

from support.scripted import QUICK, QUICK_FLAGS, SHARPEN

pytestmark = pytest.mark.docker


@pytest.mark.parametrize(
    ("fault", "kind", "code"),
    [
        ("crash", "workload", "crash"),
        ("no-layer", "device", "capture-missing"),
        ("incomplete-capture", "device", "capture-incomplete"),
        ("empty-capture", "device", "capture-empty"),
        ("zero-capture", "device", "capture-all-zero"),
        ("stuck-layer", "device", "layer-on"),
    ],
)
def test_a_fault_gives_no_false_number(lab, pool, fault, kind, code):
    device = pool.ids[0]
    pool.fault(device, fault)
    job = lab.finish(SHARPEN, device=f"id={device}", **QUICK)
    (run,) = job["runs"]
    assert (job["error"]["kind"], job["error"]["code"]) == (kind, code)
    assert job["state"] == ("failed" if kind == "workload" else "error")
    assert run["cycles"] is None
    if code.startswith("capture-"):  # the timed launches had the layer off, and stand
        assert run["latency_ms"]["median"] == pytest.approx(2, rel=0.1)
        assert (run["outputs"]["passed"], run["cycles_error"]) == (True, job["error"])
    else:
        assert (run["latency_ms"], run["outputs"]["passed"]) == (None, None)
    assert [attempt["error"]["code"] for attempt in run["attempts"]] == [code] * (
        1 if kind == "workload" or fault in ("empty-capture", "zero-capture") else 3
    )
    assert lab.device(device)["state"] != "quarantined"


def test_a_hang_ends_at_the_timeout(lab, pool):
    pool.fault(pool.ids[0], "hang")
    job = lab.json("submit", SHARPEN, "--device", f"id={pool.ids[0]}", "--timeout", 2, *QUICK_FLAGS, code=1)
    assert (job["error"]["kind"], job["error"]["code"]) == ("workload", "hang")


def test_a_wrong_output_fails_everywhere_it_is_shown(lab, pool, tmp_path):
    pool.fault(pool.ids[0], "wrong-output")
    reports = ["--junit", tmp_path / "junit.xml", "--markdown", tmp_path / "report.md"]
    name = '[red]<b>"é|@all'
    shown = lab.run("submit", SHARPEN, "--virtual", 2, *QUICK_FLAGS, *reports, "--name", name, code=1).stdout
    assert "WRONG" in shown
    assert name in shown
    job = lab.client.job(lab.client.jobs(1)["jobs"][0]["id"])
    assert [run["state"] for run in job["runs"]] == ["failed", "passed"]
    wrong = next(check for check in job["runs"][0]["outputs"]["checks"] if not check["passed"])
    assert wrong["worst"]["actual"] != wrong["worst"]["expected"]

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite.find("testcase").get("classname") == name
    assert suite.find("testcase/failure").get("type") == "workload.wrong-output"
    assert suite.find("testcase/failure").text == job["runs"][0]["error"]["message"]
    assert [case.get("name") for case in suite.iter("testcase")] == ["Virtual-G2", "Virtual-G2 #2"]
    assert pool.ids[0] in suite.find("testcase/system-out").text
    markdown = (tmp_path / "report.md").read_text()
    assert "WRONG" in markdown
    assert "times are emulated" in markdown
    assert "<b>" not in markdown
    assert "@all" not in markdown


def test_budgets(lab, pool):
    where = ["--device", "kind=virtual", *QUICK_FLAGS, "--no-capture"]
    passed = lab.json("submit", SHARPEN, *where, "--max-latency", 100, "--require-check")
    assert passed["runs"][0]["cycles"] is None
    assert lab.json("submit", SHARPEN, *where, "--max-latency", 0.5, code=1)["error"]["code"] == "too-slow"
    unchecked = lab.json("submit", SHARPEN / "sharpen.vgf", *where, "--require-check", code=1)
    assert (unchecked["error"]["code"], unchecked["runs"][0]["outputs"]["passed"]) == ("unchecked", None)


def test_a_throttled_launch_is_redone_and_a_missing_sensor_waits_for_nothing(lab, pool):
    """Field case 11."""
    hot, blind = pool.ids
    pool.fault(hot, "hot-after=2")
    pool.fault(blind, "no-sensor")
    cooled, unknown = lab.finish(SHARPEN, virtual=2, **QUICK)["runs"]
    assert (cooled["state"], unknown["state"]) == ("passed", "passed")
    assert any("throttled" in note for note in cooled["notes"])
    assert cooled["conditions"]["thermal_status_after"] == 0
    assert cooled["latency_ms"]["max"] < 1.2 * unknown["latency_ms"]["median"]
    assert unknown["conditions"]["gpu_after_c"] is None


def test_a_failed_job_publishes_nothing(lab, pool):
    pool.fault(pool.ids[0], "wrong-output")
    bad, good = (
        lab.finish(SHARPEN, device=f"id={one}", name=name, publish="main", **QUICK)
        for one, name in zip(pool.ids, ("bad", "good"), strict=True)
    )
    assert (bad["published"], good["published"]) == (None, "good@main")
    assert "good@main" in lab.run("submit", "god@main", "--virtual", 1, code=2).stderr
    again = lab.finish("good@main", device=f"id={pool.ids[1]}", **QUICK)
    assert again["runs"][0]["provenance"]["workload"] == good["runs"][0]["provenance"]["workload"]


def test_an_earlier_jobs_files_never_pass_for_a_later_ones(lab, pool, tmp_path):
    def saved(**options):
        job = lab.finish(SHARPEN, device=f"id={pool.ids[0]}", **QUICK | options)
        return set(lab.client.fetch(job["id"], tmp_path))

    saved()
    (mine := tmp_path / pool.ids[0] / "notes.txt").touch()
    later = saved(capture=False, launches=1)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*later, mine}
