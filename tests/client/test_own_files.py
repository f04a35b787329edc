"""Saving a result replaces the last one, all of it, and nothing else."""

import hashlib
import json
import os
import shutil
import zipfile

import pytest

from nxlab.client.result_folder import LIST
from nxlab_agent.contract import EVIDENCE
from support.team import refused
from support.virtual import write_apk
from support.workloads import DATA

ON_A = {"device": "id=a", "launches": 1, "capture": False}


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def failed(team):
    """A job of a graph, whose wrong output leaves evidence."""
    phone = team.bench.phones["a"]
    run = phone.run

    def with_evidence(batch, destination, *more):
        write(destination / EVIDENCE / "logcat.txt", "why")
        return run(batch, destination, *more)

    phone.run = with_evidence
    job = team.finish(team.ann, DATA / "tiny", **ON_A)
    assert job["state"] == "failed"
    return job["id"]


@pytest.fixture
def passed(team):
    return team.finish(team.ann, **ON_A | {"device": "id=b"})["id"]


def as_an_earlier_release_left_it(folder):
    (folder / LIST).unlink()


@pytest.mark.parametrize("name", ["model.vgf", "result.json", "a/outputs/output.npy", "b/device.log"])
def test_a_users_file_is_refused_before_there_is_a_job(team, out, name):
    mine = write(out / name)
    said = team.run("ann", "submit", DATA / "tiny", "--out", out, code=2).stderr
    assert f"{mine} is in the way" in said
    assert (team.ann.jobs()["jobs"], contents(out)) == ([], {name: b"mine"})


@pytest.mark.parametrize("name", ["scenario.json", "workload.toml", "model.pte", "expected/output_0.npy"])
def test_an_export_foresees_its_own_names(team, out, tmp_path, name):
    subject = team.ann.subject(write(tmp_path / "net" / "net.py", "def build(): ..."))
    write(out / name)
    team.ann.require_free(out, [subject])
    with refused("file-exists", name):
        team.ann.require_free(out, [subject], exporting=True)


@pytest.mark.parametrize("name", ["model.vgf", "result.json", "a/evidence/batch-0/logcat.txt", "a"])
def test_fetch_changes_nothing_if_any_file_is_in_the_way(team, failed, out, name):
    write(out / name, '{"kind": "run"}')
    before = contents(out)
    with refused("file-exists", name, f"nxlab fetch {failed}"):
        team.ann.fetch(failed, out)
    assert contents(out) == before


@pytest.mark.parametrize("is_listed", [True, False], ids=["today", "0.2.0"])
def test_nothing_of_a_failure_stands_beside_a_later_pass(team, failed, passed, out, tmp_path, is_listed):
    team.ann.fetch(failed, out)
    assert {"model.vgf", "a/evidence/batch-0/logcat.txt"} <= contents(out).keys()
    if not is_listed:
        as_an_earlier_release_left_it(out)
    team.ann.fetch(passed, out)
    team.ann.fetch(passed, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh") and not (out / "a").exists()


@pytest.mark.parametrize("is_listed", [True, False], ids=["today", "0.2.0"])
def test_what_the_user_added_or_changed_stays(team, failed, passed, out, is_listed):
    team.ann.fetch(failed, out)
    if not is_listed:
        as_an_earlier_release_left_it(out)
    later = (out / "result.json").stat().st_mtime + 5
    mine = ["model.vgf", "a/outputs/notes.txt", "a/outputs/output.npy", "export/model.tosa"]
    for name in mine:
        os.utime(write(out / name), (later, later))
    saved = {path.relative_to(out).as_posix() for path in team.ann.fetch(passed, out)}
    assert {name: data for name, data in contents(out).items() if name not in saved} == dict.fromkeys(
        mine, b"mine"
    )


@pytest.mark.parametrize("is_listed", [True, False], ids=["today", "0.2.0"])
def test_a_result_saved_beside_its_own_workload_never_takes_the_graph(team, passed, out, is_listed):
    shutil.copytree(DATA / "tiny", out, copy_function=shutil.copyfile)
    before, subject = contents(out), team.ann.subject(out)
    team.ann.require_free(out, [subject])
    team.bob.fetch(team.finish(team.ann, subject, **ON_A)["id"], out)
    if not is_listed:
        as_an_earlier_release_left_it(out)
    team.bob.fetch(passed, out)
    assert before.items() <= contents(out).items()


def test_a_list_cannot_remove_what_is_outside_its_folder(team, passed, out, tmp_path):
    mine = write(tmp_path / "elsewhere" / "notes.txt")
    names = ["../elsewhere/notes.txt", str(mine), "link/notes.txt"]
    write(
        out / LIST,
        json.dumps({"files": dict.fromkeys(names, hashlib.sha256(b"mine").hexdigest()), "export": []}),
    )
    (out / "link").symlink_to(mine.parent)
    team.ann.fetch(passed, out)
    assert mine.read_text() == "mine"


@pytest.fixture
def sweep(team, tmp_path):
    for name in ("one", "two"):
        team.boss.add_runner(write_apk(tmp_path / f"{name}.apk", variant=name), name=name)
    started = team.ann.sweep(team.workload(), {"runner": ["one", "two"]}, launches=1)
    team.bench.drain()
    return started["id"]


@pytest.mark.parametrize("is_listed", [True, False], ids=["today", "0.2.0"])
def test_a_sweeps_files_go_together(team, sweep, passed, out, is_listed):
    team.run("ann", "fetch", sweep, "--out", out)
    if not is_listed:
        rows = json.loads((out / "result.json").read_text())["rows"]
        assert all((out / row["job"]["id"] / "result.json").exists() for row in rows)
        as_an_earlier_release_left_it(out)
    assert set(team.ann.fetch(passed, out)) == {out / name for name in contents(out)}
    write(out / "report.html")
    with refused("file-exists", "report.html"):
        team.ann.require_free_for_sweep(out)


def test_a_report_replaces_only_a_report(team, sweep, passed, tmp_path):
    team.add_suite(team.ann)
    team.night(team.ann)
    commands = [
        ["status", passed, "--junit"],
        ["status", passed, "--markdown"],
        ["status", sweep, "--junit"],
        ["report", passed, "--out"],
        ["history", "--csv"],
    ]
    path = write(tmp_path / "report", "")
    for command in commands:  # each over the one before
        team.run("ann", *command, path)
    team.run("ann", "fetch", sweep, "--out", tmp_path / "sweep")
    team.run("ann", "history", "--csv", tmp_path / "sweep" / "sweep.csv")

    write(path, "<testsuites><testsuite name='pytest'/></testsuites>")
    jobs = team.ann.jobs()["jobs"]
    varied = ["sweep", team.workload(), "--vary", "runner=one"]
    for command in (*commands[3:], ["submit", team.workload(), "--junit"], [*varied, "--csv"]):
        assert f"{path} is in the way" in team.run("ann", *command, path, code=2).stderr
    assert "pytest" in path.read_text() and team.ann.jobs()["jobs"] == jobs


def test_githubs_step_summary_is_added_to(team, passed, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := write(tmp_path / "summary", "Built.\n")))
    team.run("ann", "status", passed, "--markdown", summary)
    assert summary.read_text().startswith("Built.\n### nxlab")


def test_a_runner_or_a_bundle_replaces_no_file_of_the_users(team, sweep, tmp_path):
    team.ann.fetch_runner("one", target := tmp_path / "app.apk")
    team.ann.fetch_runner("two", target)
    assert target.read_bytes() == (tmp_path / "two.apk").read_bytes()
    write_apk(target, variant="mine")
    with refused("file-exists", "app.apk"):
        team.ann.fetch_runner("one", target)
    assert zipfile.is_zipfile(target)
    with refused("file-exists", "app.apk"):
        team.boss.check_phone("a", target)
