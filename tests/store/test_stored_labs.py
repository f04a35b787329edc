"""A lab that any release stored opens in this one, says what it said then, and finishes its work.

These tests reach the lab only as its users do, by the command line and HTTP.
"""

import contextlib
import csv
import hashlib
import html
import io
import itertools
import json
import re
import tarfile
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fixtures.stored_lab import IN_FLIGHT, LABS, PHONES, SETTINGS, TIMINGS, http, the_same_phones
from nxlab import __version__
from support.lab import LabFolder
from support.routes import every_route
from support.virtual import Phone, Script, virtual_pool, wait_until

RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in LABS.glob("*.tar.xz"))
WAYS = ("in place", "restored into PostgreSQL")
# What later releases changed on purpose. The changelog has each.
CHANGED_KEYS = ("protected", "best")
POSTPONED_KEYS = ("next_at", "stale_at")  # by the script that stores a lab
SIFTED_FILES = ("device.log", "logcat.txt", "report.txt")


@contextlib.contextmanager
def opened(release, way, folder, request, settings=SETTINGS, **environment):
    """Yields the lab, serving, with `then`, which holds what the release answered."""
    with tarfile.open(LABS / f"{release}.tar.xz") as archive:
        unused = "backup/" if way == "in place" else "lab/"
        archive.extractall(folder, (one for one in archive if not one.name.startswith(unused)), filter="data")
    then = SimpleNamespace(**json.loads((folder / "answers.json").read_text()))
    if way != "in place":
        environment["NXLAB_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    with LabFolder(folder / "lab", settings, environment) as lab:
        suspended = [] if way == "in place" else lab.json("restore", folder / "backup")["suspended_tokens"]
        lab.serve()
        if suspended:
            lab.run("token", "resume", *suspended)
        with http(lab.url, then.token) as lab.web:
            lab.then, lab.get = then, lambda path: lab.web.get(f"/api/v1/{path}").raise_for_status().json()
            yield lab


@pytest.fixture(scope="module", params=itertools.product(RELEASES, WAYS), ids=" ".join)
def old(request, tmp_path_factory):
    """It has neither phones nor Docker, so nothing that was in flight gets anywhere."""
    folder = tmp_path_factory.mktemp("stored")
    with opened(*request.param, folder, request, DOCKER_HOST=f"unix://{folder}/none") as lab:
        yield lab


def answers(lab, kind):
    """Returns the release's documents under /api/v1/KIND/, by id."""
    found = ((re.fullmatch(rf"{kind}/([^/]+)", path), answer) for path, answer in lab.then.get.items())
    return {match[1]: answer for match, answer in found if match}


def differences(then, now, where):
    """Yields what has gone or changed. A later release may add keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - {*CHANGED_KEYS, *POSTPONED_KEYS}:
            yield from differences(then[key], now.get(key, "(gone)"), f"{where}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{number}]")
    elif then != now:
        yield f"{where}: {then!r:.200} became {now!r:.200}"


def figures(job, *, cycles=True):
    """Returns the latencies and cycles that any account of the job must give, of both sides of a comparison."""
    measured = [
        side
        for run in job["runs"]
        for side in ([run["comparison"]["a"], run["comparison"]["b"]] if run["comparison"] else [run])
    ]
    latencies = [one["latency_ms"]["median"] for one in measured if one["latency_ms"]]
    return latencies + [one["cycles"]["total"] for one in measured if cycles and one["cycles"]]


def not_shown(wanted, text):
    """Returns the figures that are not in the text to three digits or more."""
    words = html.unescape(re.sub(r"<style.*?</style>|<[a-z/][^>]*>", " ", text, flags=re.DOTALL))
    numbers = [float(one.replace(",", "")) for one in re.findall(r"\d[\d,]*(?:\.\d+)?", words)]
    return [one for one in wanted if pytest.approx(one, rel=0.005) not in numbers]


def test_this_release_has_stored_a_lab():
    assert __version__ in RELEASES, "run tests/fixtures/stored_lab.py"


def test_the_lab_holds_every_kind_of_job_in_every_state(old):
    jobs = answers(old, "jobs").values()
    ended = ("passed", "failed", "error", "cancelled")
    assert {(job["kind"], job["state"]) for job in jobs} == {
        *itertools.product(("run", "compare"), (*ended, "partial")),
        *itertools.product(["export"], ended),
    }
    assert {job["verdict"] for job in jobs} == {None, "same", "improved", "regressed", "inconclusive"}
    assert {state for _, state in old.then.unfinished.values()} == {"queued", "running"}
    assert {one["state"] for one in answers(old, "regressions").values()} == {
        *("unconfirmed", "confirmed", "accepted", "dismissed", "recovered", "cleared", "retired")
    }


def test_every_document_says_what_it_said(old):
    found = []
    for path, then in old.then.get.items():
        now = old.get(path + "?limit=1000" * (path == "audit"))
        if path == "audit":  # which a restore adds to
            now["entries"] = [one for one in now["entries"] if one["id"] <= then["entries"][0]["id"]]
            now["entries"] = now["entries"][: len(then["entries"])]
        elif path == "tokens":  # one of which is in use
            then, now = ([(one["name"], one["role"]) for one in each["tokens"]] for each in (then, now))
        elif path == "suites":
            then, now = ([one for one in each[path] if one["name"] != IN_FLIGHT] for each in (then, now))
        elif path.endswith("/files"):
            then, now = (sorted(one["path"] for one in each["files"]) for each in (then, now))
        found += differences(then, now, path)
    assert found == []
    listed = {job["id"]: job for job in old.get("jobs?limit=1000")["jobs"]}
    for name, job in answers(old, "jobs").items():
        assert [one["latency_ms"] for one in listed[name]["figures"]] == [
            run["latency_ms"]["median"] for run in job["runs"] if run["latency_ms"]
        ]


def test_every_job_has_been_given_its_parent(old):
    places = {job["id"]: (job["role"], job["parent"]) for job in old.get("jobs?limit=1000")["jobs"]}
    for name, sweep in answers(old, "sweeps").items():
        assert {places[row["job"]["id"]] for row in sweep["rows"]} == {("variant", name)}
    for name, night in answers(old, "nights").items():
        assert {places[one["job"]] for one in night["measured"]} <= {("cell", name)}
    roles = {(job["user"].partition(":")[0], places[name][0]) for name, job in answers(old, "jobs").items()}
    assert {role for user, role in roles if user == "suite"} == {"cell", "baseline"}
    assert {role for user, role in roles if user == "nxlab"} == {"confirmation"}


def test_every_file_is_as_it_was(old):
    # A restore has checked every file's hash already.
    for job, hashes in list(old.then.files.items())[:: 8 if "NXLAB_DATABASE_URL" in old.environment else 1]:
        # Of a file that every launch has, one copy is enough.
        for path in {re.sub(r"launches/[^/]+", "", path): path for path in hashes}.values():
            content = old.web.get(f"/api/v1/jobs/{job}/files/{path}").raise_for_status().content
            assert hashlib.sha256(content).hexdigest() == hashes[path] or path.endswith(SIFTED_FILES), path
    assert old.json("verify")["damaged"] == []


def test_every_route_answers_and_every_page_has_its_figures(old):
    jobs, then = answers(old, "jobs"), old.then
    shown = {name: figures(job) for name, job in jobs.items()}
    for name, sweep in answers(old, "sweeps").items():
        shown[name] = [one["latency_ms"] for one in sweep["results"] if one["latency_ms"]]
    for name, history in answers(old, "series").items():
        shown[name] = [history["points"][-1]["latency_ms"]]
    for name, regression in answers(old, "regressions").items():
        shown[name] = [regression["evidence"][0][end]["latency_ms"] for end in ("last_good", "first_bad")]
    reruns = [name for name, job in jobs.items() if job["user"] != "ci"]
    values = {
        "jobs/{job}": [*then.shown.values(), *then.unfinished, *reruns[::5]],
        "sweeps/{sweep}": answers(old, "sweeps"),
        "series/{series}": answers(old, "series"),
        "regressions/{regression}": answers(old, "regressions"),
        "nights/{night}": answers(old, "nights"),
        "incidents/{incident}": answers(old, "incidents"),
        "models/{model}": {
            one["series"]["name"].partition("@")[0] for one in answers(old, "series").values()
        },
        "suites/{name}": [one["name"] for one in then.get["suites"]["suites"]],
        "runners/{name}": [one["name"] for one in then.get["runners"]["runners"]],
        "published/{reference}": [
            f"{one['name']}@{one['tag']}" for one in then.get["published"]["published"]
        ],
    }
    for route in (one.removeprefix("GET ") for one in every_route() if one.startswith("GET ")):
        if route.endswith(("/files/{path:path}", "/bundle", ".png", "/doctor", "/images")):
            continue  # files, bundles and frames have their own tests, and the others ask Docker
        parameter = re.search(r"\w+/(\{\w+\})", route)
        for value in values[parameter[0]] if parameter else [""]:
            response = old.web.get(route.replace(parameter[1], value) if parameter else route)
            assert response.status_code == 200, (response.url, response.text, old.log()[-3000:])
            if response.headers["content-type"].startswith("text/html"):
                # A night's or an incident's number may be a regression's too.
                wanted = [] if re.search("{night}|{incident}", route) else shown.get(value, [])
                assert not_shown(wanted, response.text) == [], response.url


def test_the_command_line_and_its_reports_have_the_figures(old, tmp_path):
    if "NXLAB_DATABASE_URL" in old.environment:
        shown = {name: old.then.shown[name] for name in ("tiny", "regressed")}  # they are made from the JSON
    else:
        shown = old.then.shown
    for name, job_id in shown.items():
        job, junit, markdown = (
            old.then.get[f"jobs/{job_id}"],
            tmp_path / f"{name}.xml",
            tmp_path / f"{name}.md",
        )
        saving = ["--out", tmp_path / name] if name in ("tiny", "regressed", "crashed", "export") else []
        code = old.then.exit_codes[job_id]
        done = old.run("status", job_id, "--junit", junit, "--markdown", markdown, *saving, code=code)
        assert not_shown(figures(job), done.stdout) == [], name
        if job["kind"] != "compare" or job["verdict"] in (
            "regressed",
            "improved",
        ):  # it shows only what moved
            assert not_shown(figures(job, cycles=False), markdown.read_text()) == [], name
        cases = ElementTree.parse(junit).getroot()
        assert (cases.find(".//failure") is not None) == (job["state"] == "failed"), name
        if saving:
            saved = json.loads((tmp_path / name / "result.json").read_text())
            assert list(differences(job, saved, name)) == []
    assert "blend" in old.run("jobs", "--limit", 1000).stdout and old.run("layers", shown["tiny"]).stdout
    for name, sweep in answers(old, "sweeps").items():
        latencies = [one["latency_ms"] for one in sweep["results"] if one["latency_ms"]]
        reports = ["--junit", tmp_path / f"{name}.xml", "--markdown", tmp_path / f"{name}.md"]
        done = old.run("status", name, *reports, code={"passed": 0, "partial": 4}[sweep["state"]])
        assert not_shown(latencies, done.stdout) == not_shown(latencies, reports[-1].read_text()) == []


def test_the_history_and_the_regressions_print_what_they_did(old):
    then, now = (
        {(row["job"], row["device"]): row for row in csv.DictReader(io.StringIO(text))}
        for text in (old.then.csv, old.run("history", "--all", "--csv", "-").stdout)
    )
    settled = {key: row for key, row in then.items() if IN_FLIGHT not in str(row)}
    assert len(settled) > 30 and list(differences(settled, now, "csv")) == []
    listed = old.run("regressions", "--all").stdout
    for number, regression in answers(old, "regressions").items():
        assert re.search(rf"^ *{number} ", listed, re.MULTILINE)
        if regression["open"]:
            percent = round(100 * abs(regression["ratio"] - 1), 1)
            assert not_shown([percent], old.run("regressions", "show", number, code=None).stdout) == []
    for suite in old.then.get["suites"]["suites"]:
        if suite["name"] != IN_FLIGHT:
            code = {"passed": 0, "failed": 1, "partial": 4}[suite["last_night"]["state"]]
            assert "tiny" in old.run("suite", "report", suite["name"], code=code).stdout


def test_the_metrics_of_results_are_as_they_were(old):
    then, now = (
        [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        for text in (old.then.metrics, old.web.get("/metrics").raise_for_status().text)
    )
    results = [one for one in then if "workload" in one.labels and IN_FLIGHT not in str(one.labels)]
    assert len({one.name for one in results}) > 3
    for one in results:
        alike = (
            other for other in now if other.name == one.name and one.labels.items() <= other.labels.items()
        )
        assert one.value in [other.value for other in alike], one


@pytest.fixture(scope="module")
def phones(tmp_path_factory):
    with virtual_pool(tmp_path_factory.mktemp("virtual"), 2, script=Script(**TIMINGS)) as pool:
        yield [Phone(pool, device) for device in pool.list()]


def ended(lab, path):
    return wait_until(lambda: (found := lab.get(path))["finished_at"] and found, 900)


@pytest.mark.docker
@pytest.mark.parametrize("way", [WAYS[0], pytest.param(WAYS[1], marks=pytest.mark.long)])
@pytest.mark.parametrize("release", [pytest.param(RELEASES[0], marks=pytest.mark.long), *RELEASES[1:]])
def test_work_in_flight_is_finished(release, way, phones, tmp_path, request):
    with (
        the_same_phones(phones, tmp_path / "adb") as settings,
        opened(release, way, tmp_path, request, settings) as lab,
    ):
        jobs = {name: ended(lab, f"jobs/{job}") for job, (name, _) in lab.then.unfinished.items()}
        failed = {name: job["error"] for name, job in jobs.items() if job["state"] != "passed"}
        # 0.1.0 kept no float outputs of a quantised model, so there is nothing to earn its publishing.
        is_judged = release != "0.1.0"
        if not is_judged:
            assert failed.pop(f"{IN_FLIGHT}-queued")["code"] == "not-judged"
        assert {error["code"] for error in failed.values()} == {"regressed"}, failed
        jobs = {name.removeprefix(f"{IN_FLIGHT}-"): job for name, job in jobs.items()}
        assert (jobs["running-compare"]["verdict"], jobs["queued-compare"]["verdict"]) == (
            "same",
            "regressed",
        )
        for name, phone in zip(("running-compare", "running"), PHONES, strict=True):
            (run,) = jobs[name]["runs"]
            assert [one["device"] for one in run["attempts"]] == [phone] and run["outputs"]["passed"], run
        # It stated no precision, which meant fp32 before 0.3.0.
        precision = "fp32" if release in ("0.1.0", "0.2.0") else "int8"
        assert jobs["exporting"]["subjects"][0]["export"]["precision"] == precision
        assert jobs["queued"]["published"] == (f"{IN_FLIGHT}-queued@main" if is_judged else None)
        if "scored" in jobs:
            scores = lab.then.get[f"jobs/{lab.then.shown['scored']}"]["runs"][0]["quality"]["scores"]
            assert list(differences(scores, jobs["scored"]["runs"][0]["quality"]["scores"], "scores")) == []
            assert jobs["sustained"]["runs"][0]["sustained"]["series"]
        assert ended(lab, f"suites/{IN_FLIGHT}/report")["state"] == "passed"

        def suspect():
            listed = lab.get("regressions")["regressions"]
            return [(one["state"], one["causes"]) for one in listed if IN_FLIGHT in one["series"]["name"]]

        assert wait_until(suspect) == [("confirmed", ["model"])]

        # What was stored can be used again, and continues its series.
        again = lab.json("rerun", lab.then.shown["regressed"], code=1)
        assert again["verdict"] == "regressed"
        frames = np.random.default_rng(1).random((2, 4, 3, 16, 16), np.float32)
        np.savez(tmp_path / "frames.npz", input_0=frames[0], input_1=frames[1] - 0.5)
        quick = ["--device", "id=phone-a", "--repeat", 3, "--warmup", 1, "--no-mlia"]
        quick += ["--dataset", tmp_path / "frames.npz"]
        scored = lab.json("compare", "blend@main", "blend@main", *quick)
        assert "cosine" in {one["metric"] for one in scored["results"]} and scored["verdict"] == "same"
        assert lab.json("submit", "blend@main", "--name", "blend", "--publish", "main", *quick)["published"]
        before = {one["id"] for one in lab.get("series")["series"]}
        night = lab.json("suite", "run", "both")
        assert {one["series"] for one in night["measured"]} <= before and len(night["measured"]) == 2
        wait_until(lambda: all(job["finished_at"] for job in lab.get("jobs")["jobs"]))
        assert lab.json("verify")["damaged"] == []


@pytest.mark.docker
def test_an_attempt_is_not_resumed_on_another_phone_at_the_same_address(phones, tmp_path, request):
    with (
        the_same_phones(phones, tmp_path / "adb", ("a-stranger", "another")) as settings,
        opened(
            RELEASES[-1], WAYS[0], tmp_path, request, settings, DOCKER_HOST=f"unix://{tmp_path}/none"
        ) as lab,
    ):
        (job,) = (job for job, (name, _) in lab.then.unfinished.items() if name == f"{IN_FLIGHT}-running")
        error = wait_until(lambda: lab.get(f"jobs/{job}")["runs"][0]["attempts"][0]["error"])
    assert error["code"] == "device-replaced"
