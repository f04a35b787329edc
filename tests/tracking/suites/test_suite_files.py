"""Suite files, roles and exports. No device is needed."""

import csv
import io
import re
import shutil

import pytest

from nxlab.cli.history_csv import as_csv
from nxlab.client import Client
from nxlab.errors import LabError
from nxlab.tracking.regressions import views
from support.scripted import SHARPEN
from support.virtual import wait_until

WORKLOAD = "[[workloads]]\npath = 'work load'\n"


@pytest.fixture(scope="module")
def url(lab):
    return lab.serve()


@pytest.fixture
def write(lab, url, tmp_path):
    shutil.copytree(SHARPEN, tmp_path / "work load")

    def write(text, encoding="utf-8"):
        (path := tmp_path / "nightly.toml").write_bytes(text.encode(encoding))
        return path

    yield write
    for suite in lab.client.suites()["suites"]:
        lab.client.remove_suite(suite["name"])


def test_the_starter_suite_is_added_listed_and_removed(lab, write, tmp_path):
    lab.run("init", tmp_path / "new")
    added = lab.run("suite", "add", tmp_path / "new" / "suite.toml")
    assert "2 jobs a night" in added.stdout
    assert "No device matches kind=virtual" in added.stderr
    assert re.search(r"starter +2 +30 2 \* \* \* \(UTC\) .* 02:30 UTC", lab.run("suite", "list").stdout)
    assert lab.json("suite", "remove", "starter")["suites"] == []


def test_a_file_from_windows_multiplies_out_and_a_night_with_no_device_is_an_error(lab, write):
    text = (
        "devices = ['tag=a', 'tag=b']\n[options]\nprecision = 'int8'\n"
        "[[workloads]]\npath = '.\\work load\\scenario.json'\noptions = [{repeat = 1}, {repeat = 2}, {}]\n"
    )
    assert lab.client.add_suite(write(text.replace("\n", "\r\n"), "utf-16"))["jobs_per_night"] == 6
    night = lab.json("suite", "run", "nightly", code=3)
    assert len({(one["workload"], one["target"]) for one in night["not_run"]}) == 6
    assert (night["measured"], night["failed"], lab.client.series()["series"]) == ([], [], [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "'workloads' is missing"),
        ("corn = '0 2 * * *'\n" + WORKLOAD, "Did you mean 'cron'"),
        ("[[workload]]\npath = 'work load'", "Did you mean 'workloads'"),
        (WORKLOAD + "shape = ['1,2']", "Did you mean 'shapes'"),
        (WORKLOAD + "options = [{ lanches = 3 }]", "Did you mean 'launches'"),
        (WORKLOAD + "options = { launches = true }", "valid integer"),
        ("cron = '0 2 * * *'\n" + WORKLOAD, "needs a `zone`"),
        ("cron = '2am'\nzone = 'UTC'\n" + WORKLOAD, "five fields"),
        ("queue_timeout = 'a while'\n" + WORKLOAD, "30m"),
        ("name = 'a/b'\n" + WORKLOAD, "suite name"),
        ("devices = 'modle=Pixel'\n" + WORKLOAD, "Did you mean 'model'"),
        ("[[workloads]]\npath = 'workload'", "Did you mean 'work load'"),
        ("[[workloads]]\npath = 'net@main'", "write published"),
        ("[[workloads]]\npublished = 'net@main'", "Nothing is published"),
        (WORKLOAD + "published = 'net@main'", "either"),
        (WORKLOAD + WORKLOAD, "its own `name`"),
        (WORKLOAD + "shapes = [1, 0]", "positive whole numbers"),
        (WORKLOAD + "toolchains = ['any']", "already exported"),
        (WORKLOAD + "options = { runner = 'none' }", "no runner"),
        (WORKLOAD + "baseline = 'v1'", "NAME@TAG"),
        (WORKLOAD + "max_slowdown_percent = 5", "needs a `baseline`"),
        (WORKLOAD + "max_latency_ms = nan", "finite"),
        (WORKLOAD + f"devices = {[f'tag={n}' for n in range(1001)]}", "the limit is 1000"),
        # No such file exists, so these are counted before any is read.
        ("[[workloads]]\npath = 'absent'\n" * 5000, "5000 jobs a night"),
        ("toolchains = ['a', 'b']\n" + "[[workloads]]\npath = 'absent.py:f'\n" * 501, "1002 jobs a night"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_by_name_and_changes_nothing(lab, write, text, words):
    with pytest.raises(LabError, match=re.escape(words)) as refusal:
        lab.client.add_suite(write(text))
    assert (refusal.value.kind, "nightly.toml" in refusal.value.message) == ("input", True)
    assert lab.client.suites()["suites"] == []


def test_a_suite_is_its_owners_and_a_repeated_request_is_one_night(lab, url, write):
    ana, bo, guest = (
        Client(url, lab.client.create_token(name, role)["token"])
        for name, role in (("ana", "submitter"), ("bo", "submitter"), ("guest", "viewer"))
    )
    ana.add_suite(path := write(WORKLOAD))
    for refused in (
        lambda: bo.add_suite(path),
        lambda: bo.remove_suite("nightly"),
        lambda: guest.run_suite("nightly"),
        lambda: guest.dismiss(1),
    ):
        with pytest.raises(LabError) as refusal:
            refused()
        assert refusal.value.code == "forbidden"
    assert len({bo.run_suite("nightly", request_id="once")["id"] for _ in range(2)}) == 1
    for missing in (
        lambda: bo.run_suite("nighty"),
        lambda: bo.regression(10**30),
        lambda: bo.history("none"),
    ):
        with pytest.raises(LabError) as refusal:
            missing()
        assert refusal.value.code == "not-found"


@pytest.mark.long
def test_the_schedule_starts_a_night_by_itself(lab, write):
    lab.client.add_suite(write("name = 'minutely'\ncron = '* * * * *'\nzone = 'UTC'\n" + WORKLOAD))
    night = wait_until(lambda: lab.client.suites()["suites"][0]["last_night"])
    assert night["user"] is None
    assert lab.client.suites()["suites"][0]["next_at"][:10] > night["date"]


@pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
def test_text_stays_text_in_a_spreadsheet(bench):
    bench.publish(labels={"note": 'é, "x"\n=1'})
    (series,) = bench.read(views.all_series)
    history = bench.read(views.history, series["id"])

    def row(job):
        history["points"][0]["job"] = job
        (only,) = csv.DictReader(io.StringIO(as_csv([history])))
        return only

    for text in ("=1+1", "+1", "-x", "@SUM(A1)", " =1", "12e45678", "00123456", "1-2", "TRUE", "mar-1"):
        assert row(text)["job"] == f"'{text}"
    plain = row("3fa81c02")
    assert (plain["job"], plain["cycles"], plain["labels"]) == ("3fa81c02", "", r'{"note": "é, \"x\"\n=1"}')
    assert float(plain["latency_ms"]) == series["latest"]["latency_ms"]
