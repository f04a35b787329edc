"""A failing disk: a damaged file is the lab's fault, everything notices, and sending it again mends it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from nxlab.admin import backup
from nxlab.admin.doctor import quick_check
from nxlab.client import Client
from nxlab.home import Home
from nxlab.limits import MIB
from nxlab.store.artifacts import files_under
from nxlab_agent.contract import File
from support.lab import LabFolder
from support.team import refused


def flip(path):
    """As a disk does it, leaving the size and the times."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def stored(team, path):
    return team.lab.blobs.path(File.of(path).sha256)


def checked_workload(team, size=4):
    """Played phones give four ones."""
    folder = team.workload()
    (folder / "expected").mkdir(exist_ok=True)
    np.save(folder / "expected/out.npy", np.ones(4, np.uint8))
    np.save(folder / "in.npy", np.ones(size, np.uint8))
    scenario = json.loads((folder / "scenario.json").read_text())
    scenario["resources"].append(
        {"buffer": {"uid": "in", "size": size, "shader_access": "readonly", "src": "in.npy"}}
    )
    scenario["commands"][0]["dispatch_compute"]["bindings"].append({"set": 0, "id": 1, "resource_ref": "in"})
    (folder / "scenario.json").write_text(json.dumps(scenario))
    return folder


@pytest.mark.parametrize("name", ["expected/out.npy", "in.npy"])
def test_a_flipped_bit_is_a_lab_fault_that_sending_the_file_mends(team, name):
    folder = checked_workload(team, size=8)
    assert team.finish(team.ann, folder, name="net", publish="main")["runs"][0]["outputs"]["passed"]
    queued = team.ann.submit("net@main")
    flip(stored(team, folder / name))
    team.bench.drain()
    error = team.ann.job(queued["id"])["error"]
    assert (error["kind"], error["code"]) == ("lab", "damaged-file") and name in error["message"]
    with refused("damaged-file", name):
        team.ann.submit("net@main")
    assert {device["state"] for device in team.ann.devices(refresh=True)["devices"]} == {"idle"}
    assert team.finish(team.bob, folder)["state"] == "passed"
    assert team.finish(team.ann, "net@main")["state"] == "passed"

    flip(stored(team, folder / name))  # and a submission that brings the file never sees the damage
    assert team.finish(team.bob, folder)["state"] == "passed"
    assert team.boss.verify()["damaged"] == []


def test_a_large_file_is_read_again_only_if_it_was_written_or_a_run_fails(team, monkeypatch):
    folder = checked_workload(team, size=MIB)
    team.finish(team.ann, folder, name="net", publish="main")
    large, hashed, of = stored(team, folder / "in.npy"), [], File.of
    monkeypatch.setattr(File, "of", lambda path: hashed.append(path) or of(path))
    assert [team.finish(team.ann, source)["state"] for source in (folder, "net@main")] == ["passed"] * 2
    assert hashed and large not in hashed

    flip(large)
    error = team.finish(team.ann, "net@main", max_latency_ms=1)["error"]  # a failure, whatever its cause
    assert error["code"] == "damaged-file"
    team.finish(team.ann, folder)
    large.write_bytes(large.read_bytes()[:-1] + b"?")
    with refused("damaged-file"):
        team.ann.submit("net@main")


def test_a_suites_lost_file_is_found_and_not_blamed_on_its_workload(team):
    team.add_suite(team.ann)
    stored(team, team.workload() / "work.comp").unlink()
    assert [(one["problem"], one["name"]) for one in team.boss.verify()["damaged"]] == [
        ("missing", "work.comp")
    ]
    assert (team.night(team.ann)["failed"], team.events()) == ([], ["night-partial"])
    team.add_suite(team.ann)
    assert (team.night(team.ann)["state"], team.boss.verify()["damaged"]) == ("passed", [])


def test_a_backup_holds_a_data_sets_outputs_but_no_later_attempt(team, tmp_path):
    job = team.finish(team.ann, team.ann.subject(checked_workload(team), dataset=np.ones((3, 4), np.uint8)))
    folder = team.lab.artifacts.jobs / job["id"]
    files = files_under(folder).keys()
    assert any(name.startswith("samples-") for name in files)
    shutil.copytree(folder / job["runs"][0]["attempts"][0]["id"], folder / f"{job['id']}-1-2")
    backup.backup(team.lab.home, None, tmp_path / "saved")
    backup.restore(home := Home(tmp_path / "new"), None, tmp_path / "saved")
    assert files_under(home.root / "artifacts/jobs" / job["id"]).keys() == files


def test_verify_doctor_and_fetch_notice(team, tmp_path):
    folder = checked_workload(team, size=8)
    job = team.finish(team.ann, folder)["id"]
    assert "none damaged" in team.run("boss", "verify").stdout and quick_check(team.lab.artifacts)["ok"]
    flip(stored(team, folder / "in.npy"))
    assert quick_check(team.lab.artifacts)["ok"] is False
    stored(team, folder / "expected/out.npy").unlink()
    flip(output := min(team.lab.artifacts.jobs.glob(f"{job}/*/batch-0/*/outputs/out.npy")))

    report = json.loads(team.run("boss", "verify", "--json", code=1).stdout)
    assert {(one["name"] or one["path"], one["problem"], *one["jobs"]) for one in report["damaged"]} == {
        ("in.npy", "damaged", job),
        ("expected/out.npy", "missing", job),
        (str(output.relative_to(team.lab.artifacts.root)), "damaged", job),
    }
    assert report["checked"] > 3 and report["database"] == "ok"
    assert "out.npy is damaged" in team.run("ann", "fetch", job, "--out", tmp_path / "out", code=3).stderr
    assert (tmp_path / "out/result.json").exists() and list(tmp_path.glob("out/*/launches/*/profiling.json"))
    team.boss.gc(0)
    assert team.boss.verify()["damaged"] == []


def test_backup_and_restore_notice(team, tmp_path):
    folder = checked_workload(team, size=8)
    job = team.finish(team.ann, folder)["id"]
    backup.backup(team.lab.home, None, old := tmp_path / "old")
    flip(blob := stored(team, folder / "in.npy"))
    flip(next(team.lab.artifacts.jobs.glob(f"{job}/*/batch-0/*/profiling.json")))
    saved = LabFolder(team.lab.home.root).json("backup", tmp_path / "saved", code=4)
    assert [name.partition("/")[0] for name in saved["damaged"]] == ["damaged", "jobs"]
    assert backup.restore(Home(tmp_path / "new"), None, tmp_path / "saved")["damaged"] == saved["damaged"]

    # 0.1.0 copied a damaged file as it was, and listed the hash of that.
    name, manifest = (
        f"artifacts/blobs/{blob.parent.name}/{blob.name}",
        json.loads((old / "backup.json").read_text()),
    )
    flip(old / name)
    manifest["files"][name] = File.of(old / name).sha256
    (old / "backup.json").write_text(json.dumps(manifest))
    assert len(backup.restore(Home(tmp_path / "older"), None, old)["damaged"]) == 1
    assert not (tmp_path / "older" / name).exists()


@pytest.mark.parametrize("lost", ["upload", "results"])
def test_backup_restore_and_verify_notice_what_is_missing(team, tmp_path, lost):
    folder = checked_workload(team, size=8)
    job = team.finish(team.ann, folder)["id"]
    if lost == "upload":
        (path := stored(team, folder / "in.npy")).unlink()
    else:
        shutil.rmtree(path := next(team.lab.artifacts.jobs.glob(f"{job}/*")))
    missing = [str(path.relative_to(team.lab.artifacts.root))]
    assert LabFolder(team.lab.home.root).json("backup", tmp_path / "saved", code=4)["damaged"] == missing
    assert LabFolder(tmp_path / "new").json("restore", tmp_path / "saved", code=4)["damaged"] == missing
    assert [one["path"] for one in team.boss.verify()["damaged"]] == missing


def test_a_backup_is_private_and_its_tokens_stay_off_until_an_admin_resumes_them(team, tmp_path):
    team.finish(team.ann)
    (saved := tmp_path / "saved").mkdir(0o755)
    LabFolder(team.lab.home.root).run("backup", saved)
    team.boss.revoke_token("bob")
    with LabFolder(tmp_path / "new") as lab:
        assert "ann, bob, boss, guest" in lab.run("restore", saved).stderr
        written = {*saved.rglob("*"), *lab.home.rglob("*")} - {lab.home / "lab.toml"}
        assert len(written) > 20 and [path for path in written if path.stat().st_mode & 0o077] == []
        with Client(lab.serve(), team.tokens["ann"]) as ann, Client(lab.url, team.tokens["bob"]) as bob:
            with refused("unauthenticated", "nxlab token resume ann"):
                ann.jobs()
            assert lab.run("token", "resume", "ann", "guest").stdout.count("suspended") == 2
            assert len(ann.jobs()["jobs"]) == 1
            with refused("unauthenticated", "suspended"):
                bob.jobs()
            assert "no token 'anne'" in lab.run("token", "resume", "anne", code=2).stderr


# Dies at the first call of that name, as under kill -9.
KILLED_RESTORE = """
import os, pathlib, shutil, signal, sys
from nxlab.admin import backup
from nxlab.store import copying, schema
owner, name = {"files": (copying, "restore"), "tables": (schema, "claim_folder"), "all": (shutil, "move")}[sys.argv[2]]
setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
backup.main("restore", sys.argv[1])
"""


@pytest.mark.parametrize("after", ["files", "tables", "all"])
def test_a_killed_restore_is_repeated_and_no_lab_starts_on_half_of_one(team, tmp_path, after):
    job = team.finish(team.ann)["id"]
    backup.backup(team.lab.home, None, saved := tmp_path / "saved")
    home = Home(tmp_path / "new")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_RESTORE, saved, after], env={**os.environ, "NXLAB_HOME": str(home.root)}
    )
    assert killed.returncode == -signal.SIGKILL
    with refused("conflict", "nxlab restore"):
        type(team.lab)(home, None, private=True)
    assert backup.restore(home, None, saved)["jobs"] == 1
    lab = type(team.lab)(home, None, private=True)
    assert (lab.artifacts.jobs / job).is_dir() and lab.verifier.verify(print)["damaged"] == []
    assert home.settings.read_text() == team.lab.home.settings.read_text()
    lab.database.close()


def test_backing_up_a_cut_database_names_the_cause(team, tmp_path):
    team.finish(team.ann)
    backup.backup(team.lab.home, None, tmp_path / "saved")
    cut = LabFolder(tmp_path / "cut")
    shutil.copy(tmp_path / "saved/lab.db", cut.home)
    os.truncate(cut.home / "lab.db", (cut.home / "lab.db").stat().st_size // 2)
    assert "database is damaged" in cut.run("backup", tmp_path / "again", code=3).stderr
    assert not any((tmp_path / "again").iterdir())
